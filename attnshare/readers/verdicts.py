"""Read a user's own verdicts. Each names its reply by `trial`, or by `question` and `reply`, and has `correct`."""

from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.readers.cells import cell_text, flag, is_blank, plain
from attnshare.readers.files import column_name
from attnshare.readers.messages.reading import read_reply
from attnshare.readers.tables import Record, frame_rows, numbered, records

COLUMNS = ("correct", "verdict", "accepted")
WORDS = {"right": True, "correct": True, "wrong": False, "incorrect": False}


@dataclass(frozen=True)
class Verdict:
    is_right: bool
    trial: str | None
    question: str
    reply: str | None  # a verdict that names its trial need not quote it
    where: str  # for messages


def read_verdicts(source: Any) -> list[Verdict]:
    """Read verdicts from a file, a DataFrame or dicts. A row whose `correct` is empty has no verdict."""
    name = str(source) if isinstance(source, str | PathLike) else "verdicts"
    verdicts = []
    for place, row in _rows(source):
        where = f"{name}, {place}"
        cell = next((row[column] for column in COLUMNS if column in row), None)
        if is_blank(cell):
            continue
        try:
            verdicts.append(_verdict(row, bool(verdict_in(cell)), where))
        except ValueError as error:
            raise AttnshareError(f"{where}: {str(error).removesuffix('.')}.") from None
    if not verdicts:
        raise AttnshareError(f"{name} has no verdict. It needs a column named correct, with true or false.")
    return verdicts


def _rows(source: Any) -> Iterator[tuple[str, Record]]:
    if isinstance(source, str | PathLike):
        return records(Path(source), COLUMNS)
    return numbered(frame_rows(source) if hasattr(source, "columns") else plain(list(source)), column_name, "verdicts")


def verdict_in(cell: Any) -> bool | None:
    return None if is_blank(cell) else flag(WORDS.get(str(cell).strip().lower(), cell), "correct")


def _verdict(row: Record, is_right: bool, where: str) -> Verdict:
    trial = cell_text(row.get("trial")).strip() or None
    column = next((name for name in ("reply", "output", "response") if name in row), None)
    if trial is None and column is None:
        raise ValueError("it does not say which reply it is about. Give a trial, or a question and a reply")
    question = cell_text(row.get("question_text", row.get("question")))
    return Verdict(is_right, trial, question, read_reply(row[column]) if column else None, where)
