"""Read a user's documents as chunks: a text file is one, and so is each record of JSON Lines or CSV."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from attnshare.errors import AttnshareError
from attnshare.files import DELIMITED, FORMULA, JSON_LINES, Record, column_name, kind, read_text, records
from attnshare.tasks.passages import Passage

log = logging.getLogger(__name__)
Document: TypeAlias = str | PathLike[str] | Mapping[str, Any] | pd.DataFrame
MOST_CHUNKS, MOST_CHARACTERS = 2000, 5_000_000


@dataclass(frozen=True, eq=False)
class Chunk:
    id: str
    passage: Passage
    record: Record  # every field, as it was given

    def field(self, name: str) -> Any:
        values = (value for key, value in self.record.items() if column_name(key) == column_name(name))
        return next((value for value in values if value is not None and str(value).strip()), None)


def read_chunks(documents: Sequence[Document]) -> list[Chunk]:
    chunks: dict[str, Chunk] = {}
    characters = 0
    for where, fallback, record in _records(documents):
        chunk = _chunk(where, fallback, record)
        if chunk.id in chunks:
            raise AttnshareError(f"{where}: the id {chunk.id!r} is used twice. Give each chunk its own.")
        chunks[chunk.id] = chunk
        characters += len(chunk.passage.title) + len(chunk.passage.text)
        if len(chunks) > MOST_CHUNKS or characters > MOST_CHARACTERS:
            raise AttnshareError(
                f"The documents are over the limit of {MOST_CHUNKS:,} chunks or {MOST_CHARACTERS:,} characters. "
                "Give only those that go into one prompt."
            )
    if not chunks:
        raise AttnshareError("There are no documents to inspect.")
    return list(chunks.values())


def _chunk(where: str, fallback: str, record: Record) -> Chunk:
    text = record.get("text")
    if isinstance(text, bool) or not isinstance(text, str | int | float) or not str(text).strip():
        found = "it is empty or not text" if "text" in record else f"it has {', '.join(record) or 'no fields'}"
        raise AttnshareError(f"{where}: each chunk needs a text field, and {found}.")
    id, title = ("" if record.get(key) is None else str(record[key]).strip() for key in ("id", "title"))
    if re.search(r"[\ud800-\udfff]", f"{id}{title}{text}"):
        raise AttnshareError(f"{where}: the text has half of a Unicode surrogate pair. Repair or remove it.")
    return Chunk(id or fallback, Passage(title, str(text).strip()), record)


def _name(key: object) -> str:
    """Our three fields in any spelling. The user's others keep theirs."""
    return column_name(str(key)) if column_name(str(key)) in ("id", "title", "text") else str(key).strip()


def _records(documents: Sequence[Document]) -> Iterator[tuple[str, str, Record]]:
    """Where each record is, an id for it if it has none, and the record."""
    number = 0
    for document in documents:
        if isinstance(document, Mapping | pd.DataFrame):
            table = document if isinstance(document, pd.DataFrame) else None
            rows = [document] if table is None else table.astype(object).where(table.notna(), None).to_dict("records")
            for row in rows:
                number += 1
                yield f"chunk {number}", str(number), {_name(key): value for key, value in row.items()}
        elif Path(document).is_dir():
            yield from _folder(Path(document), prefixed=len(documents) > 1)
        else:
            names = [Path(other).name for other in documents if isinstance(other, str | PathLike)]
            path = Path(document)
            yield from _file(path, path.name if names.count(path.name) == 1 else path.as_posix())


def _folder(folder: Path, prefixed: bool) -> Iterator[tuple[str, str, Record]]:
    found = False
    for path in sorted(folder.rglob("*")):
        inside = path.relative_to(folder)
        if path.is_file() and not any(part.startswith(".") for part in inside.parts):
            try:
                for record in _file(path, (path if prefixed else inside).as_posix()):
                    found = True
                    yield record
            except AttnshareError as error:
                if kind(path) in JSON_LINES + DELIMITED:
                    raise
                log.warning(f"{error} It is left out.")
    if not found:
        raise AttnshareError(f"The folder {folder} has no text files or chunks.")


def _file(path: Path, name: str) -> Iterator[tuple[str, str, Record]]:
    if kind(path) in JSON_LINES + DELIMITED:
        for number, (line, record) in enumerate(records(path, ("text",), _name), 1):
            if kind(path) in DELIMITED:
                record = {key: cell.removeprefix("'") if FORMULA.match(cell) else cell for key, cell in record.items()}
            yield f"{path}, {line}", f"{name}:{number}", record
        return
    text = read_text(path)
    if not text.strip():
        raise AttnshareError(f"{path} is empty.")
    modified = datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat(timespec="seconds")
    yield str(path), name, {"id": name, "title": path.name, "text": text, "modified": modified}
