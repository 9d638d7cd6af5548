"""Many questions over the same documents: their file, and a row for each."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.inspection.result import Inspection
from attnshare.readers.files import (
    SURROGATE,
    TABLES,
    Record,
    cell_text,
    column_name,
    kind,
    numbered,
    read_text,
    records,
)

MOST_QUESTIONS = 10_000


def checked(text: str, name: str) -> str:
    if SURROGATE.search(text):
        raise AttnshareError(f"The {name} has a byte that is not UTF-8. Check your terminal's encoding.")
    if not text.strip():
        raise AttnshareError(f"The {name} is empty.")
    return text.strip()


def read_questions(source: Any) -> list[tuple[str, str | None]]:
    """Each with its right answer, if it has one. A text file has one a line."""
    rows: Iterable[tuple[str, Mapping[str, Any]]]
    name = str(source) if isinstance(source, str | PathLike) else "The questions"
    if not isinstance(source, str | PathLike):
        given = (
            source.astype(object).where(source.notna(), None).to_dict("records")
            if hasattr(source, "columns")
            else source
        )
        rows = numbered(given, column_name, name, bare="question")
    elif kind(Path(source)) in TABLES:
        rows = records(Path(source), ("question",), bare="question")
    else:
        rows = [("", {"question": line}) for line in read_text(Path(source)).split("\n") if line.strip()]
    questions = []
    for place, row in rows:
        if not str(row.get("question") or "").strip():
            raise AttnshareError(f"{name}, {place}: the question is missing.")
        try:
            question, answer = (cell_text(row.get(field)).strip() for field in ("question", "answer"))
        except ValueError as error:
            raise AttnshareError(f"{name}, {place}: {error}.") from None
        questions.append((question, answer or None))
        if len(questions) > MOST_QUESTIONS:
            raise AttnshareError(f"{name} is over the limit of {MOST_QUESTIONS:,} questions.")
    if not questions:
        raise AttnshareError(f"{name} has no questions.")
    return questions


def row_of(found: Inspection) -> Record:
    support = None if found.source is None else float(found.chunks["support"].max())
    return {key: value for key, value in found._record().items() if key not in ("model", "chunks")} | {
        "support": support
    }
