"""Read a user's documents as chunks: each record of a table or an export, a small file, or a long file's sections."""

import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from attnshare.errors import AttnshareError
from attnshare.questions.wording import Passage
from attnshare.readers.files import DELIMITED, FORMULA, SURROGATE, TABLES, Record, column_name, kind, records
from attnshare.readers.sections import LONGEST_CHUNK, sections, text_of_file

log = logging.getLogger(__name__)
Document: TypeAlias = str | PathLike[str] | Mapping[str, Any] | pd.DataFrame
Found = Iterator[tuple[str, str, Record]]  # where each record is, an id for it if it has none, and the record
MOST_CHUNKS, MOST_CHARACTERS = 2000, 5_000_000
# Ours, then LangChain's and LlamaIndex's.
TEXT = ("text", "page_content", "kwargs.page_content", "text_resource.text", "node.text", "node.text_resource.text")
MEANT_AS_CHUNKS = re.compile(r'\A\s*\[\{|"(?:text|page_?content)"\s*:', re.IGNORECASE)
ID, TITLE = ("id", "id_", "node.id_", "kwargs.id"), ("title", "metadata.title")


@dataclass(frozen=True, eq=False)
class Chunk:
    id: str
    passage: Passage
    record: Record  # every field, as it was given

    @cached_property
    def fields(self) -> Record:
        return _flat(self.record)

    def field(self, name: str) -> Any:
        """A nested field goes by its path, as in metadata.date, or by its own name."""
        wanted = column_name(name)
        keys = [key for key in self.fields if column_name(key) == wanted]
        keys += [key for key in self.fields if column_name(key).endswith(f".{wanted}")]
        return _first(self.fields, keys)


def _flat(record: Mapping[str, Any], prefix: str = "") -> Record:
    flat: Record = {}
    for key, value in record.items():
        nested = isinstance(value, Mapping) and prefix.count(".") < 4
        flat |= _flat(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def _first(fields: Record, keys: Sequence[str]) -> Any:
    values = (fields.get(key) for key in keys)
    return next(
        (value for value in values if value is not None and str(value).strip() and not isinstance(value, list)), None
    )


def read_chunks(documents: Sequence[Document]) -> list[Chunk]:
    chunks: dict[str, Chunk] = {}
    characters = 0
    for where, fallback, record in _records(documents):
        chunk = _chunk(where, fallback, record)
        if chunk.id in chunks:
            raise AttnshareError(f"{where}: the id {chunk.id!r} is used twice. Give each chunk its own.")
        chunks[chunk.id] = chunk
        require_within_limits(
            len(chunks), characters := characters + len(chunk.passage.title) + len(chunk.passage.text)
        )
    if not chunks:
        raise AttnshareError("There are no documents to inspect.")
    return list(chunks.values())


def require_within_limits(chunks: int, characters: int) -> None:
    if chunks > MOST_CHUNKS or characters > MOST_CHARACTERS:
        raise AttnshareError(
            f"The documents are over the limit of {MOST_CHUNKS:,} chunks or {MOST_CHARACTERS:,} characters. "
            "Give only those that go into one prompt."
        )


def _chunk(where: str, fallback: str, record: Record) -> Chunk:
    fields = _flat(record)
    text = _first(fields, TEXT)
    if isinstance(text, bool) or not isinstance(text, str | int | float):
        found = "it is empty or not text" if set(TEXT) & set(fields) else f"it has {', '.join(record) or 'no fields'}"
        raise AttnshareError(f"{where}: each chunk needs a text field, and {found}.")
    for key, value in fields.items():
        if SURROGATE.search(key + json.dumps(value, ensure_ascii=False, default=str)):
            raise AttnshareError(f"{where}: {key!a} has half of a Unicode surrogate pair. Repair or remove it.")
    id, title = ("" if (own := _first(fields, keys)) is None else str(own).strip() for keys in (ID, TITLE))
    return Chunk(id or fallback, Passage(title, str(text).strip()), record)


def _name(key: object) -> str:
    """The fields that we read, in any spelling. The user's others keep theirs."""
    name = column_name(str(key)).replace("pagecontent", "page_content")
    return name if name in ("id", "title", "text", "page_content") else str(key).strip()


def _records(documents: Sequence[Any]) -> Found:
    number = 0
    for document in documents:
        if isinstance(document, pd.DataFrame):
            rows = document.astype(object).where(document.notna(), None).to_dict("records")
        elif isinstance(document, Mapping) or hasattr(document, "model_dump"):  # LangChain's and LlamaIndex's objects
            rows = [document if isinstance(document, Mapping) else document.model_dump()]
        elif not isinstance(document, str | PathLike):
            raise AttnshareError(f"A document is a path, a dict or a DataFrame, not {type(document).__name__}.")
        else:
            rows, path = [], Path(document)
            names = [Path(other).name for other in documents if isinstance(other, str | PathLike)]
            name, alone = path.name if names.count(path.name) == 1 else path.as_posix(), len(documents) == 1
            yield from _folder(path, alone) if path.is_dir() else _file(path, name, alone)
        for row in rows:
            number += 1
            yield f"chunk {number}", str(number), {_name(key): value for key, value in row.items()}


def _folder(folder: Path, alone: bool) -> Found:
    paths = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    paths, found = [path for path in paths if not any(part[0] == "." for part in path.relative_to(folder).parts)], False
    for path in paths:
        own = _file(path, (path.relative_to(folder) if alone else path).as_posix(), alone and len(paths) == 1)
        try:
            _chunk(*(first := next(own)))  # a file that begins as chunks is the user's, and a later fault is an error
        except StopIteration:
            continue
        except AttnshareError as error:
            log.warning(f"{error} The file is left out.")
            continue
        found = True
        yield first
        yield from own
    if not found:
        raise AttnshareError(f"The folder {folder} has no text files or chunks.")


def _file(path: Path, name: str, alone: bool) -> Found:
    if kind(path) in TABLES and (kind(path) != ".json" or _lists_chunks(path)):
        for number, (place, record) in enumerate(records(path, TEXT[:2], _name, bare="text"), 1):
            if kind(path) in DELIMITED:
                record = {key: cell.removeprefix("'") if FORMULA.match(cell) else cell for key, cell in record.items()}
            yield f"{path}, {place}", f"{name}:{number}", record
        return
    if not (text := text_of_file(path)).strip():
        raise AttnshareError(f"{path} is empty.")
    require_within_limits(1, len(text))
    modified = datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat(timespec="seconds")
    parts = list(sections(text)) if alone or len(text) > LONGEST_CHUNK else []
    if len(parts) < 2:
        yield str(path), name, {"id": name, "title": path.name, "text": text, "modified": modified}
        return
    for number, (heading, own) in enumerate(parts, 1):
        title = f"{path.name}: {heading}" if heading else path.name
        yield str(path), name, {"id": f"{name}#{number}", "title": title, "text": own, "modified": modified}


def _lists_chunks(path: Path) -> bool:
    """Other JSON, such as a config, is a document like any text."""
    try:
        rows = islice(records(path, TEXT[:2], _name, bare="text"), MOST_CHUNKS)
        return any(set(TEXT) & set(_flat(row)) for _, row in rows)
    except AttnshareError:  # if it was meant as chunks, reading it as such names the fault
        return bool(MEANT_AS_CHUNKS.search(text_of_file(path)))
