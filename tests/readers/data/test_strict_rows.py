"""A file's columns are chosen once, and nothing about a row is guessed."""

import json

import pandas as pd
import pytest

import attnshare
from attnshare import AttnshareError
from tests.samples import ANSWER, ASKED, GOLD, OTHER, write_lines

RAGAS = {"user_input": ASKED, "reference": ANSWER, "retrieved_contexts": [], "reference_contexts": [GOLD]}
DEEP_EVAL = {"input": ASKED, "expected_output": ANSWER, "retrieval_context": [], "context": [GOLD]}
ROW = {"question": ASKED, "answer": ANSWER}


@pytest.mark.parametrize("row", [RAGAS, DEEP_EVAL, ROW | {"documents": []}])
def test_a_retriever_that_found_nothing_is_not_handed_the_gold(folder, row):
    trials = attnshare.probe(folder, data=[row], max_new_tokens=2, fix="keep:1,sort,highlight")
    assert set(trials.documents) == {0} and set(trials.golds) == {0}


def test_a_blank_cell_does_not_fall_back_on_the_column_of_the_gold(folder):
    with pytest.raises(AttnshareError, match="row 2: it lacks documents"):
        attnshare.probe(folder, data=[RAGAS | {"retrieved_contexts": [OTHER]}, RAGAS | {"retrieved_contexts": None}])


def test_a_path_reaches_into_lists_and_one_that_no_row_has_is_refused():
    response = {"body": {"choices": [{"message": {"content": GOLD}}]}}
    rows = [ROW | {"filtered_resps": [ANSWER], "response": response, "output": {"words": GOLD}}]
    for path in ("filtered_resps", "response.body.choices.0.message.content", "response.body.choices.0.message"):
        if path.endswith("message"):
            response["body"]["choices"][0]["message"]["role"] = "assistant"
        assert attnshare.judge(rows, fields={"reply": path}).correct.tolist() == [True]
    with pytest.raises(AttnshareError, match="no column 'output.text'"):
        attnshare.judge(rows, fields={"reply": "output.text"})


def test_ruler_as_kvpress_stores_it_needs_every_value(folder):
    context = "Find the special magic numbers.\nOne is 3170422.\nIt rains.\nOne is 8845019.\n"
    row = {"context": context, "question": "What are they?", "answer_prefix": "They are", "task": "niah_multivalue"}
    row |= {"answer": ["3170422", "8845019"], "reply": "3170422"}
    for judged in (attnshare.judge([row]), attnshare.probe(folder, data=[row], fields={"reply": "reply"})):
        assert (judged.correct.tolist(), judged.score.tolist()) == ([False], [0.5])


def test_a_table_among_joined_documents_names_the_separator(folder):
    with pytest.raises(AttnshareError, match=r"joined by \|"):
        attnshare.probe(folder, data=[DEEP_EVAL | {"retrieval_context": f"{GOLD}|a | b\n--- | ---\n1 | 2"}])


def test_json_that_is_nested_deeply_is_judged_or_refused(tmp_path):
    nested = "[" * 500 + "]" * 500
    assert attnshare.judge([ROW | {"reply": nested}]).correct.tolist() == [False]
    path = tmp_path / "rows.jsonl"
    path.write_text(json.dumps(ROW)[:-1] + ', "reply": ' + '{"a": ' * 500 + "1" + "}" * 501)
    with pytest.raises(AttnshareError, match="line 1"):
        attnshare.judge(path)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_judging_twice_equals_judging_once(tmp_path, suffix):
    rows = [ROW | {"reply": GOLD, "correct": "mine"}, {"question": "How cold?", "answer": "-5", "reply": "-6"}]
    verdicts = [{"question": "How cold?", "reply": "-6", "correct": True}]
    once, twice = tmp_path / f"once{suffix}", tmp_path / f"twice{suffix}"
    attnshare.judge(write_lines(tmp_path / "rows.jsonl", rows), verdicts=verdicts, out=once)
    again = attnshare.judge(once, out=twice)
    assert twice.read_text() == once.read_text()
    assert (again.correct.tolist(), again.data_correct[0], again.answer[1]) == ([True, True], "mine", "-5")


def test_a_verdict_that_was_changed_by_hand_in_a_judged_file_is_kept():
    judged = attnshare.judge(pd.DataFrame([ROW | {"reply": OTHER}])).assign(correct=True)
    assert attnshare.judge(judged).verdict_by_user.tolist() == [True]


def test_apply_fix_does_not_rank_the_keys_of_a_dict():
    with pytest.raises(AttnshareError, match="is a dict"):
        attnshare.apply_fix("keep-bm25:1", ASKED, {"d1": OTHER, "d2": GOLD})
