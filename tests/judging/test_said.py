"""A reply is judged and traced by its words alone, and no reply can crash the judge."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import attnshare
from attnshare.judging.judge import Judge
from attnshare.judging.said import said
from attnshare.question import Question
from tests.samples import ANSWER, ASKED, GOLD, OTHER

THOUGHTS = [
    "<think>{}</think>",
    "<thinking>{}</thinking>\n",
    "<seed:think>{}</seed:think>",
    "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>",
    "<|channel>thought\n{}<channel|>",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>",
    "analysis{}assistantfinal",
    "[THINK]{}[/THINK]",
    "{}</think>\n\n",
]
CITATIONS = [
    " [1]",
    "[^2]",
    " [Source 2]",
    " (Passage 4)",
    "【4†source】",
    "【4:0†fleet_report_2019.pdf】",
    " ([source](https://example.org/people/mira-oskel))",
    " https://example.org/mira-oskel/4",
]


def is_right(answer, reply, choices=()):
    return Judge().verdicts([(Question(ASKED, answers=(answer,), choices=choices), reply)])[0]


@given(
    st.sampled_from([ANSWER, "Jon Tarrow", "4", "2", "2019", "22"]),
    st.sampled_from([GOLD, OTHER, "It has 22 berths.", "It was not Mira Oskel."]),
    st.sampled_from(THOUGHTS),
    st.sampled_from(CITATIONS),
)
@settings(max_examples=300)
def test_a_thought_or_a_citation_changes_no_verdict(answer, reply, thought, citation):
    longer = thought.format(f"Could be {answer}.") + reply[:-1] + citation + "."
    assert said(longer).words == reply
    assert is_right(answer, longer) == is_right(answer, reply)


def test_a_thought_or_a_citation_changes_no_source(folder):
    reply = "Jon Tarrow repaired it{}."
    replies = [
        reply.format(""),
        *(thought.format(f"One note says {GOLD}") + reply.format("") for thought in THOUGHTS),
        *map(reply.format, CITATIONS),
    ]
    rows = [{"question": ASKED, "answer": ANSWER, "documents": [GOLD, OTHER], "reply": one} for one in replies]
    trials = attnshare.probe(folder, data=rows, fields={"reply": "reply"})
    assert trials.output.tolist() == replies
    assert len(trials[["correct", "source", "diagnosis"]].drop_duplicates()) == 1
    assert trials.confidence.tolist() == pytest.approx([trials.confidence[0]] * len(rows), rel=1e-3, abs=0)


@pytest.mark.hub
def test_a_logged_thought_is_not_traced_by_a_real_model():
    reply = f"<think>One note says {GOLD} I will go with the other name.</think>Jon Tarrow repaired it."
    row = {"question": ASKED, "answer": ANSWER, "documents": [GOLD, OTHER], "reply": reply}
    (trial,) = attnshare.probe(data=[row], fields={"reply": "reply"}, audit=False).itertuples()
    assert (trial.diagnosis, trial.source) == ("distracted", OTHER)


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        (ANSWER, "Answer: Mira Oskel\nOn a second reading I must change that.\nAnswer: Jon Tarrow"),
        ("yes", "Answer: yes\nWait, that line is about summer.\nFinal answer: no"),
        ("rouge", "Le toit n'est pas rouge."),
        ("Ilse Varn", "Die Brücke wurde nicht von Ilse Varn gebaut."),
        ("rojo", "El techo no es rojo."),
        ("vermelho", "O telhado não é vermelho."),
        ("rosso", "Il tetto non è rosso."),
        ("rood", "Het dak is niet rood."),
        ("красная", "Крыша не красная."),
        ("青石港", "渡船不在青石港。"),
        ("青石港", "青石港ではありません。"),
        ("서울", "서울이 아닙니다."),
        *(("$40", reply) for reply in ("40 cents", "40 pesos", "40%", "40 days", "It costs €40.")),
        ("5 MW", "5 mW"),
        ("100 MB", "100 Mb"),
        ("200%", "2 counts"),
        ("210", "2**10"),
        ("5 °C", "5 millicelsius"),
    ],
)
def test_these_are_wrong(answer, reply):
    assert not is_right(answer, reply)


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        (ANSWER, "Answer: Jon Tarrow\nNo, wait.\nAnswer: Mira Oskel"),
        (ANSWER, "Answer: Mira Oskel\n\nQuestion: Who repaired the tug?\nAnswer: Jon Tarrow"),
        (ANSWER, "It was [Mira Oskel](https://example.org/7)."),
        (ANSWER, "Mira Oskel <think>or was it Jon?</think>"),
        ("https://example.org/help", "See https://example.org/help."),
        ("example.org", "It is at [our site](https://example.org)."),
        ("rouge", "Le toit n'est pas bleu mais rouge."),
        ("青石港", r'"\u505c\u5728\u9752\u77f3\u6e2f\u3002"'),
        ("20 °C", "20 degrees Celsius"),
        ("1 kWh", "1000 Wh"),
        ("5 MW", "5 mw"),
        ("5 MW", "5,000 kW"),
        ("$40", "It costs 40."),
        ("4 March 2021", "2021/03/04"),
        ("1" * 29, f"It is {'1' * 29}."),
    ],
)
def test_these_are_right(answer, reply):
    assert is_right(answer, reply)


def test_an_option_may_be_a_small_letter():
    assert is_right("D", "The correct answer is d.", choices=("ash", "elm", "fir", "oak"))
    assert not is_right("A", "The answer is a tree.", choices=("ash", "elm", "fir", "oak"))


PIECES = (
    "0 7 31 9" + "9" * 40 + r" . , - $ % € °C kW Mb dB celsius millicelsius ppm million one hundred March 2021-00-99"
)
PIECES += r" [ ] ( ) { } ** \ \u \ud800 \u0041 <think> </think> not no answer: is A. 【 † 】 ² ½ ٣ 十 e 1e999 / ' and"
TEXTS = st.lists(st.sampled_from([*PIECES.split(), " ", " ", " ", "\n", "\ud800"]), max_size=12).map("".join)


@given(TEXTS | st.text(), TEXTS | st.text(), st.booleans())
@settings(max_examples=1500)
def test_no_text_crashes_the_judge(answer, reply, has_options):
    if has_options:
        assert is_right("A", reply, choices=(answer, "other")) in (True, False)
    else:
        assert is_right(answer, f"{reply} {answer}") in (True, False)
