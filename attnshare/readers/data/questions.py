"""Read rows that have no documents: the questions of `inspect --questions`, and multiple-choice rows such as MMLU's."""

from dataclasses import replace
from itertools import count
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.question import Question
from attnshare.readers.data.rows import Row
from attnshare.readers.data.source import Data, Fields, answerable

MOST_QUESTIONS = 10_000


def read_questions(source: Any, fields: Fields | None = None) -> list[Question]:
    """Read the questions in a file or a list, with their answers where it gives them. A text file has one a line."""
    try:
        data = Data(source)
    except AttnshareError as error:
        raise AttnshareError(f"questions: {error}.") from None
    n_read = count(1)

    def understand(row: Row) -> Question:
        if next(n_read) > MOST_QUESTIONS:
            raise ValueError(f"that is over the limit of {MOST_QUESTIONS:,} questions")
        text = row.question().strip()
        row.require({"question": text}, '{"question": "Who built it?", "answer": "Ada"}')
        answers = [answer.strip() for answer in row.answers()]
        question = replace(row.as_question(answers), text=text, is_unanswerable=row.is_unanswerable())
        return row.with_choices(question) if row.has_choices(answers) else question

    questions = answerable(data.read(fields or {}, understand, bare="question"))
    if not questions:
        raise AttnshareError(f"{data.path or 'The list'} has no questions.")
    return questions


def read_multiple_choice(data: Data, fields: Fields | None = None) -> list[Question]:
    def understand(row: Row) -> Question:
        present = {"question": row.question().strip(), "answer": row.answers()}
        row.require(present, '{"question": "Which?", "choices": ["a", "b"], "answer": "B"}')
        return row.with_choices(row.as_question(row.answers()))

    with data.unchanged():
        return data.read(fields or {}, understand)
