"""Users' files, read as they are really saved: text, and records from JSON Lines or CSV."""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TextIO

from attnshare.errors import AttnshareError

Record = dict[str, Any]
JSON_LINES, DELIMITED = (".jsonl", ".ndjson"), (".csv", ".tsv")
MOST_TEXT = 20_000_000  # characters in a text file, or in a cell
HEADER_WITHIN = 20  # lines


def kind(path: Path) -> str:
    """The suffix that tells the format, under any compression."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def slug(text: str) -> str:
    """Any text, as part of a file's name."""
    return re.sub(r"[^A-Za-z0-9.]+", "-", text).strip("-.")[:80] or "unnamed"


@lru_cache(maxsize=1024)
def column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


@contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise AttnshareError(f"{path} is not UTF-8 text. If it is text, save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise AttnshareError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AttnshareError(f"Cannot write to {path}: {error.strerror or error}.") from None


def require_output(path: Path, suffixes: Collection[str]) -> None:
    """Find out now, and not after the work, that a file cannot be written."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise AttnshareError(f"{path} must be a file named {' or '.join(suffixes)}.")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path.parent).close()


def read_text(path: Path) -> str:
    with opened(path) as file:
        text = file.read(MOST_TEXT + 1)
    if len(text) > MOST_TEXT:
        raise AttnshareError(f"{path} is over the limit of {MOST_TEXT:,} characters.")
    if "\0" in text:
        raise AttnshareError(f"{path} is a binary file, not UTF-8 text.")
    return text


def records(
    path: Path, needs: Collection[str], name: Callable[[str], str] = column_name
) -> Iterator[tuple[int, Record]]:
    """Each record with its line number, keys passed through `name`. A CSV's header is its row with one of `needs`."""
    if kind(path) not in JSON_LINES + DELIMITED:
        raise AttnshareError(f"{path} must be JSON Lines or CSV, named {', '.join(JSON_LINES + DELIMITED)}.")
    with opened(path) as file:
        yield from _json_lines(path, file, name) if kind(path) in JSON_LINES else _delimited(path, file, needs, name)


def _json_lines(path: Path, file: TextIO, name: Callable[[str], str]) -> Iterator[tuple[int, Record]]:
    for number, line in enumerate(file, 1):
        if line.strip():
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise AttnshareError(f"{path}, line {number}: not one JSON object on one line ({cause}).") from None
            if not isinstance(record, dict):
                raise AttnshareError(f"{path}, line {number}: expected a JSON object, not {type(record).__name__}.")
            yield number, {name(key): value for key, value in record.items()}


def _delimited(
    path: Path, file: TextIO, needs: Collection[str], name: Callable[[str], str]
) -> Iterator[tuple[int, Record]]:
    csv.field_size_limit(MOST_TEXT)
    top = list(islice(file, HEADER_WITHIN))
    skipped, delimiter, header = _header(path, top, needs, name)
    if repeated := [column for column in header if column and header.count(column) > 1]:
        raise AttnshareError(f"{path}, line {skipped}: two columns are named {repeated[0]!r}.")
    width = max(i for i, column in enumerate(header) if column) + 1
    reader = csv.reader(chain(top[skipped:], file), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = skipped + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                if len(cells) < width or any(cell.strip() for cell in cells[len(header) :]):
                    raise AttnshareError(f"{path}, line {number}: {len(cells)} cells under {width} columns.")
                yield number, {column: cell for column, cell in zip(header, cells, strict=False) if column}
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise AttnshareError(f"{path}, line {number}: not valid CSV ({error}).") from None


def _header(
    path: Path, top: Iterable[str], needs: Collection[str], name: Callable[[str], str]
) -> tuple[int, str, list[str]]:
    """The header's line number, separator and names. A title may stand above it."""
    found = []
    for number, line in enumerate(top, 1):
        for delimiter in ",;\t|":
            header = [name(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            if set(header) & set(needs):
                found.append((number, delimiter, header))
    if not found:
        raise AttnshareError(f"{path} has no header row with a column named {' or '.join(map(repr, needs))}.")
    return max(found, key=lambda candidate: len(set(candidate[2]) & set(needs)))
