import pytest
from hypothesis import given
from hypothesis import strategies as st

import attnshare
from attnshare.errors import AttnshareError
from attnshare.judging.judge import JUDGES
from attnshare.judging.matching import states
from attnshare.judging.published_rule import contains
from attnshare.judging.replies import picked_option
from attnshare.model.tokenizer import StopAt
from attnshare.question import Question
from attnshare.questions.prompts import reply_text
from attnshare.questions.style import Style

RIGHT = [
    ("O’Dea", "It was O'Dea."),
    ("Tromso", "\n**Tromso**"),
    ("no", "No, it is not."),
    ("Yes.", "yes"),
    ("35", "It is 35."),
    ("3.50", "$3.5 each"),
    ("1000", "about 1,000 people"),
    ("-5", "It fell to −5 degrees"),
    ("1995", "1990–1995"),
    ("19", "COVID-19"),
    ("The Beatles", "Beatles"),
    ("U.S.", "in the US"),
    ("J. K. Rowling", "by J.K. Rowling"),
    ("Ada", "It is Ada's."),
    ("Café", "CAFE\u0301"),
    ("30", "期限是３０天"),
    ("北京", "首都是北京。"),
    ("กรุงเทพ", "เมืองหลวงคือกรุงเทพครับ"),
    ("서울", "수도는 서울입니다"),
    ("5000", "يبلغ ٥٠٠٠ نسمة"),
    ("C++", "It is in C++."),
    ("+", "Use + here"),
    ("A", "Vitamin A."),
    ("2001", "on 5/6/2001"),
]
WRONG = [
    ("no", "I do not know."),
    ("no", "Sweden is in Northern Europe"),
    ("no", "Yes, there is no doubt"),
    ("35", "3.5 meters"),
    ("3", "3.5 meters"),
    ("5", "3.5 meters"),
    ("1", "counted in 2019"),
    ("19", "1990"),
    ("5", "It fell to -5"),
    ("-5", "pages 3-5"),
    ("000", "1,000"),
    ("Ada", "Adam"),
    ("Don", "I don't know"),
    ("C", "It is in C++."),
    ("A", "It is a barn"),
    ("Vitamin A", "Vitamin C"),
    ("30", "期限是300天"),
    ("Ada", ""),
]


def accepts(answers, reply, judge="words", question=""):
    return JUDGES[judge].verdicts([(Question(question, answers=answers), reply)])[0]


@pytest.mark.parametrize(("answer", "reply"), RIGHT + WRONG)
def test_a_reply_is_judged_by_whole_words_and_whole_numbers(answer, reply):
    assert accepts(("something else", answer), reply) == ((answer, reply) in RIGHT)
    if answer.strip(".").lower() not in ("yes", "no"):
        assert states(reply, [answer]) == ((answer, reply) in RIGHT)


@given(st.decimals(-(10**7), 10**7, places=2), st.decimals(-(10**7), 10**7, places=2), st.sampled_from(["{}", "{:,}"]))
def test_a_number_matches_only_its_own_value(answer, said, spelling):
    for number in (answer, said):
        assert accepts((str(answer + 0),), f"It is {spelling.format(number + 0)}.") == (number == answer)


@pytest.mark.parametrize(
    ("reply", "picked"),
    [
        ("B", 1),
        ("b.", 1),
        ("(C) green", 2),
        ("**B**: New York", 1),
        ("The answer is A.", 0),
        ("The answer is A because", 0),
        ("It is in New York", 1),
        ("I would say B here", 1),
        ("The barn is brown", None),
        ("A barn is brown", None),
        ("York or green", None),
        ("E", None),
        ("Option A is wrong, so the answer is C.", 2),
        ("答案是C", 2),
        ("A or C", None),
    ],
)
def test_a_reply_picks_an_option_by_its_letter_or_its_text(reply, picked):
    assert picked_option(reply, ["York", "New York", "green"]) == picked


SAME = [
    ("Ilse Marn", "Sure! Here is the answer:\n\n**Ilse Marn**"),
    ("Ilse Marn", "<think>\nThe first names him.\n</think>\n\nIlse Marn"),
    ("The free trial lasts 14 days.", "You get a 14-day free trial."),
    ("Visa, Mastercard and PayPal", "We accept PayPal, Visa and Mastercard."),
    ("Yes, on the Enterprise plan.", "Yes, SSO works with Okta on Enterprise."),
    ("yes", "Based on the documents, yes."),
    ("I don't know. The documents do not say.", "I couldn't find that in our help centre."),
    ("3", "three"),
    ("12 kg", "12kg"),
    ("3 km", "3 kilometres"),
    ("40 percent", "40%"),
    ("60 minutes", "one hour"),
    ("9 March 1931", "March 9, 1931"),
    ("1200", r"$\boxed{1{,}200}$"),
    ("12500", "12 500"),
    ("القاهرة", "بالقاهرة"),
]
NEAR_MISSES = [
    ("Ilse Marn", "<think>Maybe Ilse Marn.</think> Odo Fenn"),
    ("Ada", "[THINK]Is it Ada or Bob?\nBob.[/THINK]Bob"),
    ("Ilse Marn", "The documents do not say whether Ilse Marn built it."),
    ("Ilse Marn", "It was not Ilse Marn but Odo Fenn."),
    ("Ilse Marn", "It was Odo Marn."),
    ("no", "No information is given."),
    ("no", "No idea"),
    ("2", "According to Document [2], it has 5 arches."),
    ("2", "It has 5 arches [2]."),
    ("A-10", "B-10"),
    ("3.10", "3.1"),
    ("$40", "€40"),
    ("<5", ">5"),
    ("O-", "O positive"),
    ("two", "twenty-two"),
    ("500", "12 500"),
    ("三", "十三"),
]


@pytest.mark.parametrize("judge", ["words", pytest.param("meaning", marks=pytest.mark.hub)])
def test_another_wording_is_right_and_a_near_miss_is_wrong(judge):
    accepted = [(answer, reply) for answer, reply in SAME + NEAR_MISSES if accepts((answer,), reply, judge)]
    assert accepted == SAME


@pytest.mark.hub
def test_the_meaning_judge_takes_a_paraphrase_that_shares_no_word():
    case = ("It is free of charge.",), "It costs nothing."
    assert accepts(*case, "meaning", "What does a return cost?") and not accepts(*case, "words")


def test_the_published_rule_stays_as_it_is():
    assert contains("1990", ["19"]) and contains("I do not know", ["no"])


def test_a_reply_that_starts_with_a_line_break_is_its_first_line_with_text(tokenizer):
    ids = tokenizer.alone("\n\nTromso\nNext")
    is_finished = StopAt(tokenizer, ("\n",), after_text=True)
    n = next(n for n in range(1, len(ids) + 1) if is_finished(ids[:n]))
    assert reply_text(Style(tokenizer, False, stop=("\n",)), ids[:n]) == "Tromso"


ROWS = [{"question": "who built it", "answer": "Ada", "documents": ["Ada built it.", "It is red."]}]


def test_a_function_judges_in_probe_and_in_inspect_and_its_trials_stay_apart(folder, tmp_path):
    def anything(reply, answers):
        return answers == ["Ada"] and isinstance(reply, str)

    settings = {"data": ROWS, "max_new_tokens": 3}
    lenient, strict = (
        attnshare.probe(folder, judge=anything, out=tmp_path, **settings),
        attnshare.probe(folder, **settings),
    )
    assert lenient.correct.all() and not strict.correct.any()
    given = attnshare.summarize(lenient, strict)["lengths"].query("condition == 'given'")
    assert given.set_index("judge").accuracy.to_dict() == {"function anything": 1, "words": 0}
    assert attnshare.inspect({"text": "one"}, question="who", answer="Ada", judge=anything, model=folder).correct

    with pytest.raises(AttnshareError, match="judge was 'function anything' and is now 'words'"):
        attnshare.probe(folder, out=tmp_path, **settings)

    def anything(reply, answers):
        return False

    with pytest.raises(AttnshareError, match="The judge has changed"):
        attnshare.probe(folder, judge=anything, out=tmp_path, **settings)
    with pytest.raises(AttnshareError, match="must return True or False"):
        attnshare.probe(folder, judge=lambda reply, answers: "yes", **settings)
