"""Read a user's own verdicts. Each names its reply by `trial`, or by `question` and `reply`, and has `correct`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.readers.cells import cell_text, flag, is_blank, plain
from attnshare.readers.files import column_name
from attnshare.readers.tables import Record, frame_rows, numbered, records

COLUMNS = ("correct", "verdict", "accepted")
WORDS = {"right": True, "correct": True, "wrong": False, "incorrect": False}
Key = tuple[str, ...]  # a trial's id, or a question and a reply


@dataclass
class Verdicts:
    name: str  # for messages
    by_key: dict[Key, bool] = field(default_factory=dict)


def text_key(question: str, reply: str) -> Key:
    """Name a reply by its words. A spreadsheet may change its white space, or put an apostrophe before it."""
    return tuple(" ".join(text.split()).lstrip("'") for text in (question, reply))


def read_verdicts(source: Any) -> Verdicts:
    """Read verdicts from a file, a DataFrame or dicts. A row whose `correct` is empty has no verdict."""
    verdicts = Verdicts(str(source) if isinstance(source, str | PathLike) else "verdicts")
    for place, row in _rows(source):
        where = f"{verdicts.name}, {place}"
        cell = next((row[column] for column in COLUMNS if column in row), None)
        if is_blank(cell):
            continue
        try:
            verdict = bool(flag(WORDS.get(str(cell).strip().lower(), cell), "correct"))
        except ValueError as error:
            raise AttnshareError(f"{where}: {str(error).removesuffix('.')}.") from None
        if verdicts.by_key.setdefault(_key(row, where), verdict) != verdict:
            raise AttnshareError(f"{where} contradicts an earlier verdict on the same reply.")
    if not verdicts.by_key:
        raise AttnshareError(f"{verdicts.name} has no verdict. It needs a column named correct, with true or false.")
    return verdicts


def _rows(source: Any) -> Iterator[tuple[str, Record]]:
    if isinstance(source, str | PathLike):
        return records(Path(source), COLUMNS)
    return numbered(frame_rows(source) if hasattr(source, "columns") else plain(list(source)), column_name, "verdicts")


def _key(row: Record, where: str) -> Key:
    if not is_blank(row.get("trial")):
        return (cell_text(row["trial"]).strip(),)
    if not row.keys() & {"reply", "output"}:
        raise AttnshareError(f"{where} does not say which reply it is about. Give a trial, or a question and a reply.")
    question = row.get("question_text", row.get("question"))
    return text_key(cell_text(question), cell_text(row.get("reply", row.get("output"))))
