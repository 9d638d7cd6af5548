"""The gold of a row that marks none, and the diagnoses that need it."""

import pytest

from attnshare.judging.diagnosis import diagnose
from attnshare.questions.gold import with_gold
from attnshare.readers.data.source import Data


def gold_of(question, answer, **cells):
    ((asked,),) = Data([{"question": question, "answer": answer, **cells}]).questions()
    return [document.text for document in with_gold(asked).golds]


@pytest.mark.parametrize(
    ("question", "answer", "gold", "other"),
    [
        (
            "How long is the trial?",
            "The free trial lasts 14 days.",
            "New users get a 14-day free trial.",
            "Refunds take 5 days.",
        ),
        (
            "How many gates has the Varn lock?",
            "4",
            "The Varn lock has four gates.",
            "The Tessel weir has 6 gates and lies on route 4.",
        ),
        ("How many gates has the Varn lock?", "4", "The Varn lock has four gates.", "The Tessel weir has 6 gates.[4]"),
    ],
)
def test_the_gold_is_the_document_that_supports_the_answer(question, answer, gold, other):
    assert gold_of(question, answer, documents=[other, gold]) == [gold]


@pytest.mark.parametrize(
    ("answer", "sentence"),
    [
        ("Ilse Marn", "The lock was designed by Prof. Ilse Marn."),
        ("Prof. Harl", "The lock was designed by Prof. Harl."),
        ("Ilse Marn", "The lock, approx. 40 m long, was designed by Mrs. Ilse Marn."),
        ("Ilse Marn", "The lock on the lower river was\ndesigned by Ilse Marn in the\nspring of that year."),
    ],
)
def test_the_gold_of_a_context_is_a_whole_sentence(answer, sentence):
    assert gold_of("Who designed the lock?", answer, context=f"It rains often. {sentence} It is grey.") == [sentence]


def test_a_row_of_a_table_keeps_its_header():
    table = "| lock | designer |\n|---|---|\n| Tessel | Odo Fenn |\n| Varn | Ilse Marn |"
    gold = gold_of("Who designed the Varn lock?", "Ilse Marn", context=table)
    assert gold == ["| lock | designer |", "|---|---|", "| Varn | Ilse Marn |"]


WRONG = {
    "correct": False,
    "output": "It was Odo Fenn.",
    "finished": True,
    "source_is_gold": False,
    "question_text": "Who?",
}


@pytest.mark.parametrize(
    ("changes", "gold_alone", "diagnosis"),
    [
        ({}, {"correct": True}, "distracted"),
        ({}, None, "unknown"),
        ({}, WRONG, "fails_alone"),
        ({"output": "The documents do not say."}, {"correct": True}, "refused"),
        ({"output": "Document [1](Title:", "finished": False}, {"correct": True}, "unfinished"),
        ({"reply_logged": True, "golds": 1}, None, "distracted"),
        ({"reply_logged": True, "golds": 0}, None, "unknown"),
    ],
)
def test_a_diagnosis_says_no_more_than_the_evidence(changes, gold_alone, diagnosis):
    assert diagnose(WRONG | changes, gold_alone) == diagnosis
