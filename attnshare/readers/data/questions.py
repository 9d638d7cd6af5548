"""Read the questions of `inspect --questions`. They go through the same reader as the rows of `probe --data`."""

from typing import Any

from attnshare.errors import AttnshareError
from attnshare.output import brief
from attnshare.question import Example
from attnshare.readers.data.rows import Row
from attnshare.readers.data.source import Data, Fields, answerable

MOST_QUESTIONS = 10_000


def read_questions(source: Any, fields: Fields | None = None) -> list[Example]:
    """Read the questions in a file or a list, with their answers where it gives them. A text file has one a line."""
    try:
        data = Data(source)
    except AttnshareError as error:
        raise AttnshareError(f"questions: {error}.") from None
    n_read = 0

    def understand(row: Row) -> Example:
        nonlocal n_read
        n_read += 1
        if n_read > MOST_QUESTIONS:
            raise ValueError(f"that is over the limit of {MOST_QUESTIONS:,} questions")
        question = row.question().strip()
        row.require({"question": question}, '{"question": "Who built it?", "answer": "Ada"}')
        answers = tuple(answer.strip() for answer in row.answers())
        choices = row.choices() if answers and row.has_choices(answers[0]) else None
        return Example(row.where, question, answers, choices=choices, is_unanswerable=row.is_unanswerable())

    questions = answerable(data.read(fields or {}, understand, _describe, bare="question"))
    if not questions:
        raise AttnshareError(f"{data.path or 'The list'} has no questions.")
    return questions


def _describe(example: Example) -> str:
    answers = ", ".join(repr(brief(answer, 40)) for answer in example.answers[:3])
    return f"question {brief(example.question, 70)!r}; answers {answers or 'none'}"
