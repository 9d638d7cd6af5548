"""Read rows that need no documents: the questions of `inspect`, replies to judge, and multiple-choice rows."""

from dataclasses import replace
from itertools import count
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.question import Question
from attnshare.readers.data.rows import Row, logged_question
from attnshare.readers.data.ruler import ruler_question
from attnshare.readers.data.source import Data, Fields, answerable
from attnshare.readers.messages.reading import conversation_in
from attnshare.readers.tables import Record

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


def read_replies(data: Data, fields: Fields) -> tuple[list[Question], list[Record]]:
    """Read replies with their questions and answers. Give the cells of each row too."""
    cells: list[Record] = []

    def understand(row: Row) -> Question:
        cells.append(row.cells)
        is_log = row.layout.kind == "prompt" and conversation_in(row.cells) is not None
        log = logged_question(row) if is_log else None
        if not row.layout.reply and (log is None or log.reply is None):
            row.layout = replace(row.layout, reply=_reply_column(row))
        answers = [answer.strip() for answer in row.answers()]
        present = {
            "answer": answers or row.is_unanswerable(),
            "reply": "reply" in fields or row.present(row.layout.reply) or (log and log.reply is not None),
        }
        row.require(present, '{"question": "Who built it?", "answer": "Ada", "reply": "It was Ada."}')
        if is_log:
            return logged_question(row)
        if row.layout.kind == "ruler":
            return ruler_question(row, data.path)
        question = row.as_question(answers)
        return row.with_choices(question) if row.has_choices(answers) else question

    questions = data.read(fields, understand)
    if not questions:
        raise AttnshareError(f"{data} has no replies.")
    return questions, cells


def _reply_column(row: Row) -> tuple[str, ...]:
    """Find the column of a row's reply. Of several, none is guessed at."""
    columns = row.present(row.layout.usual_reply)
    if len(columns) > 1:
        raise ValueError(f"{' and '.join(columns)} could each be the reply. Name one, as in --field reply={columns[0]}")
    return columns or ("reply",)


def read_multiple_choice(data: Data, fields: Fields | None = None) -> list[Question]:
    def understand(row: Row) -> Question:
        present = {"question": row.question().strip(), "answer": row.answers()}
        row.require(present, '{"question": "Which?", "choices": ["a", "b"], "answer": "B"}')
        return row.with_choices(row.as_question(row.answers()))

    with data.unchanged():
        return data.read(fields or {}, understand)
