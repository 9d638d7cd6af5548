"""Time the judge's rules on long replies of the kinds that are hardest for patterns."""

from collections.abc import Iterator
from functools import partial

from attnshare.judging.judge import Judge
from attnshare.question import Question
from experiments.benchmark.speed import seconds

CHARACTERS = 100_000
REPEATED = [
    *"\n.$ *[(\\{<1a-,:A十",
    *(
        "1,",
        "1 ",
        "1.",
        "a.",
        "[1]",
        "[a](",
        "not Mira Oskel ",
        "Colm Oskel ",
        "<think>",
        "</think>",
        "answer: ",
        "no ",
    ),
    *("http://", "(A) ", "one ", "5 kW ", "Go. ", "$a", "\\u0041", "【", ". \n", "I do not ", "Document [1](Title:\n"),
]
QUESTIONS = [
    Question("Who?", answers=("Mira Oskel",)),
    Question("How much?", answers=("1,500 kW and 7 days",)),
    Question("Is it?", answers=("yes",)),
    Question("Which?", answers=("B",), choices=("ash", "elm")),
]


def long_replies() -> Iterator[str]:
    cases = [(question, unit * (CHARACTERS // len(unit))) for question in QUESTIONS for unit in REPEATED]
    words = [f"Word{chr(97 + n % 26)}{chr(97 + n // 26 % 26)}{chr(97 + n // 676)}" for n in range(4000)]
    cases.append((Question("What?", answers=(" ".join(words),)), " ".join(words[::-2] * 6)))
    Judge().verdicts([(QUESTIONS[1], "5 kW")])  # this loads the units
    taken, reply = max((seconds(partial(Judge().verdicts, [case])), case[1]) for case in cases)
    yield f"the judge on {len(cases)} replies of {CHARACTERS:,} characters: {taken:.2f} s at most, on {reply[:12]!r}..."
