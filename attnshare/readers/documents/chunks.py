"""Read a user's documents as chunks. A chunk is a record of a table or an export, a small file, or a file's section."""

import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from attnshare.errors import AttnshareError
from attnshare.output import FORMULA
from attnshare.question import Document
from attnshare.readers.cells import structured
from attnshare.readers.documents.sections import LONGEST_CHUNK, notebook_sections, sections, text_of_file
from attnshare.readers.files import column_name, read_text, suffix_of
from attnshare.readers.tables import DELIMITED, TABLES, Record, frame_rows, records
from attnshare.writing_systems import SURROGATE

log = logging.getLogger(__name__)
Given: TypeAlias = str | PathLike[str] | Mapping[str, Any] | pd.DataFrame
MOST_CHUNKS, MOST_CHARACTERS = 2000, 5_000_000
# Where a record keeps each thing: first in our layout, and then in LangChain's and LlamaIndex's exports.
TEXT = ("text", "page_content", "kwargs.page_content", "text_resource.text", "node.text", "node.text_resource.text")
ID = ("id", "id_", "node.id_", "kwargs.id")
TITLE = ("title", "metadata.title", "kwargs.metadata.title", "node.metadata.title", "node.extra_info.title")
MEANT_AS_CHUNKS = re.compile(r'\A(?:\s|//.*)*+\[\s*\{[\s\S]*?"(?:text|page_?content)"\s*:', re.IGNORECASE)


def field_of(chunk: Document, name: str) -> Any:
    """Return a field's value. A nested field goes by its path, such as metadata.date, or by its last name."""
    wanted, fields = column_name(name), flattened(chunk.record)
    keys = [key for key in fields if column_name(key) == wanted]
    keys += [key for key in fields if column_name(key).endswith(f".{wanted}")]
    return _first_filled(fields, keys)


class Found(NamedTuple):
    """A record that is to become a chunk."""

    where: str
    default_id: str
    record: Record


def flattened(record: Mapping[str, Any], prefix: str = "") -> Record:
    flat: Record = {}
    for key, value in record.items():
        if isinstance(value, Mapping) and prefix.count(".") < 4:
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _first_filled(fields: Record, keys: Sequence[str]) -> Any:
    for key in keys:
        value = fields.get(key)
        if value is not None and str(value).strip() and not isinstance(value, list):
            return value
    return None


def read_chunks(documents: Sequence[Given]) -> list[Document]:
    chunks: dict[object, Document] = {}
    characters = 0
    for found in _records(documents):
        chunk = _chunk(found)
        if chunk.id in chunks:
            raise AttnshareError(f"{found.where}: the id {chunk.id!r} is used twice. Give each chunk its own.")
        chunks[chunk.id] = chunk
        characters += len(chunk.title) + len(chunk.text)
        require_within_limits(len(chunks), characters)
    if not chunks:
        raise AttnshareError("There are no documents to inspect.")
    return list(chunks.values())


def require_within_limits(chunks: int, characters: int) -> None:
    if chunks > MOST_CHUNKS or characters > MOST_CHARACTERS:
        raise AttnshareError(
            f"The documents are over the limit of {MOST_CHUNKS:,} chunks or {MOST_CHARACTERS:,} characters. "
            "Give only those that go into one prompt."
        )


def _chunk(found: Found) -> Document:
    where, default_id, record = found
    fields = flattened(record)
    text = _first_filled(fields, TEXT)
    if isinstance(text, bool) or not isinstance(text, str | int | float):
        fault = "it is empty or not text" if set(TEXT) & set(fields) else f"it has {', '.join(record) or 'no fields'}"
        raise AttnshareError(f"{where}: each chunk needs a text field, and {fault}.")
    for key, value in fields.items():
        if SURROGATE.search(key + json.dumps(value, ensure_ascii=False, default=str)):
            raise AttnshareError(f"{where}: {key!a} has half of a Unicode surrogate pair. Repair or remove it.")

    def text_under(keys: Sequence[str]) -> str:
        value = _first_filled({key.lower(): value for key, value in fields.items()}, keys)
        return "" if value is None else str(value).strip()

    return Document(text_under(ID) or default_id, text_under(TITLE), str(text).strip(), record=record)


def _field_name(key: object) -> str:
    """Give the fields that we read one spelling. The user's other fields keep theirs, to be written back unchanged."""
    name = column_name(str(key)).replace("pagecontent", "page_content")
    return name if name in ("id", "title", "text", "page_content") else str(key).strip()


def _records(documents: Sequence[Any]) -> Iterator[Found]:
    file_names = [Path(document).name for document in documents if isinstance(document, str | PathLike)]
    is_alone = len(documents) == 1
    number = 0
    for document in documents:
        if not isinstance(document, str | PathLike):
            for row in _rows_in_memory(document):
                number += 1
                yield Found(f"chunk {number}", str(number), {_field_name(key): value for key, value in row.items()})
        elif (path := Path(document)).is_dir():
            yield from _of_folder(path, is_alone)
        else:
            yield from _of_file(path, path.name if file_names.count(path.name) == 1 else path.as_posix(), is_alone)


def _rows_in_memory(document: Any) -> Sequence[Mapping[str, Any]]:
    if isinstance(document, pd.DataFrame):
        return frame_rows(document)
    if isinstance(document, Mapping):
        return [document]
    if hasattr(document, "model_dump"):  # LangChain's and LlamaIndex's objects
        return [document.model_dump()]
    raise AttnshareError(f"A document is a path, a dict or a DataFrame, not {type(document).__name__}.")


def _of_folder(folder: Path, is_alone: bool) -> Iterator[Found]:
    """Read every file under a folder that is not hidden. One that cannot be read at all is left out with a note."""
    paths = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    paths = [path for path in paths if not any(part.startswith(".") for part in path.relative_to(folder).parts)]
    n_read = 0
    for path in paths:
        name = (path.relative_to(folder) if is_alone else path).as_posix()
        found = _of_file(path, name, is_alone and len(paths) == 1)
        try:
            first = next(found, None)
            if first is None:
                continue
            _chunk(first)  # a file that begins as chunks is meant as such, so a later fault in it is an error
        except AttnshareError as error:
            log.warning(f"{error} The file is left out.")
            continue
        n_read += 1
        yield first
        yield from found
    if not n_read:
        raise AttnshareError(f"The folder {folder} has no text files or chunks.")


def _of_file(path: Path, name: str, is_alone: bool) -> Iterator[Found]:
    """Read a table's rows, or a document's sections. A short document among others stays in one piece."""
    suffix = suffix_of(path)
    if suffix in TABLES and (suffix != ".json" or _lists_chunks(path)):
        for number, (place, record) in enumerate(records(path, TEXT[:2], _field_name, bare="text"), 1):
            where = f"{path}, {place}"
            yield Found(where, f"{name}:{number}", _from_cells(record, where) if suffix in DELIMITED else record)
        return

    if suffix == ".ipynb":
        parts = notebook_sections(path)
        text = "\n\n".join(cell for _, cell in parts)
    else:
        text = text_of_file(path)
        require_within_limits(1, len(text))
        parts = list(sections(text)) if is_alone or len(text) > LONGEST_CHUNK else []
    if not text.strip():
        raise AttnshareError(f"{path} is empty.")
    modified = datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat(timespec="seconds")
    if len(parts) < 2:
        yield Found(str(path), name, {"id": name, "title": path.name, "text": text, "modified": modified})
        return
    for number, (heading, section) in enumerate(parts, 1):
        title = f"{path.name}: {heading}" if heading else path.name
        yield Found(str(path), name, {"id": f"{name}#{number}", "title": title, "text": section, "modified": modified})


def _from_cells(record: Record, where: str) -> Record:
    """Undo what saving as CSV did: the apostrophe before a formula, and metadata that was spelt out as text."""
    record = {key: cell.removeprefix("'") if FORMULA.match(cell) else cell for key, cell in record.items()}
    try:
        return {key: structured(cell, key) if key.lower() == "metadata" else cell for key, cell in record.items()}
    except ValueError as error:
        raise AttnshareError(f"{where}: {error}.") from None


def _lists_chunks(path: Path) -> bool:
    """Tell whether a JSON file is a list of chunks and nothing else. Other JSON, such as a config, is one document."""
    text = read_text(path)
    try:
        content, end = json.JSONDecoder().raw_decode(text.strip())
        if isinstance(content, dict) and end == len(text.strip()) and not _is_only_rows(content):
            return False
        rows = islice(records(path, TEXT[:2], _field_name, bare="text"), MOST_CHUNKS)
        return any(set(TEXT) & set(flattened(row)) for _, row in rows)
    except (ValueError, RecursionError):  # if it was meant as chunks, reading it as such will name the fault
        return bool(MEANT_AS_CHUNKS.search(text))


def _is_only_rows(content: Mapping[str, Any]) -> bool:
    """Tell whether a JSON object only wraps a list of records, or is a table as pandas saves it."""
    members = list(content.values())
    if len(members) == 1 and isinstance(members[0], list):
        return all(isinstance(item, dict) for item in members[0])
    if set(content) in ({"columns", "data"}, {"columns", "index", "data"}, {"schema", "data"}):
        return True
    if not members or not all(isinstance(member, dict) and member.keys() == members[0].keys() for member in members):
        return False
    return all(map(str.isdecimal, content)) or all(map(str.isdecimal, members[0]))
