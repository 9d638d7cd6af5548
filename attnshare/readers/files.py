"""Users' files, read as they are really saved: text, and records from CSV, JSON, JSON Lines or Parquet."""

import ast
import csv
import gzip
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from types import SimpleNamespace
from typing import Any, TextIO

from attnshare.errors import AttnshareError, first_line

Record = dict[str, Any]
JSON_LINES, DELIMITED = (".jsonl", ".ndjson"), (".csv", ".tsv")
PARQUET = (".parquet", ".pq")
TABLES = (*DELIMITED, ".json", *JSON_LINES, *PARQUET)
MOST_TEXT = 20_000_000  # characters in a text file, or in a cell
HEADER_WITHIN = 20  # lines
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
SURROGATE = re.compile(r"[\ud800-\udfff]")
FORMULA = re.compile(r"'*[=+\-@\t\r]")  # a spreadsheet would run a cell that starts so, unless an apostrophe leads


def inert(text: str) -> str:
    """With whatever would steer a terminal spelt out."""
    return CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def spreadsheet_text(text: str) -> str:
    return f"'{text}" if FORMULA.match(text) else text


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
    path: Path, needs: Collection[str], name: Callable[[str], str] = column_name, bare: str | None = None
) -> Iterator[tuple[str, Record]]:
    """Each record with its place, keys passed through `name`. A CSV's header is its row with one of `needs`."""
    if kind(path) not in TABLES:
        raise AttnshareError(f"{path} must be CSV, JSON, JSON Lines or Parquet, named {', '.join(TABLES)}.")
    if kind(path) in (".json", *PARQUET):
        yield from numbered(
            _json(path, needs, name) if kind(path) == ".json" else _parquet(path), name, str(path), bare
        )
        return
    with opened(path) as file:
        yield from _json_lines(path, file, name) if kind(path) in JSON_LINES else _delimited(path, file, needs, name)


def numbered(
    rows: Iterable[object], name: Callable[[str], str], source: str, bare: str | None = None
) -> Iterator[tuple[str, Record]]:
    """`bare` is the field that a row of nothing but text stands for."""
    for number, row in enumerate(rows, 1):
        row = {bare: row} if bare and isinstance(row, str) else row
        if not isinstance(row, Mapping):
            raise AttnshareError(f"{source}, row {number}: expected named fields, not {type(row).__name__}.")
        yield f"row {number}", {name(str(key)): value for key, value in row.items()}


def cell_text(value: object) -> str:
    """A cell as the user wrote it."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and value.is_integer():  # a column of numbers with a gap in it
        return str(int(value))
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"expected text, and found {repr(value)[:60]}")
    text = "" if value is None else str(value)
    if not text.isascii() and SURROGATE.search(text):
        raise ValueError("its text has half of a Unicode surrogate pair")
    return text


def listed(value: object) -> Any:
    """A table's cell holds a list as JSON, or as Python prints one."""
    if isinstance(value, str) and value.strip().startswith("[") and value.strip().endswith("]"):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
                return parse(value.strip())
    return value


def _json(path: Path, needs: Collection[str], name: Callable[[str], str]) -> Iterator[object]:
    """An array, read as it streams past; or objects, of which one may hold the array."""
    import ijson

    with opened(path) as file:
        array = file.read(4096).lstrip().startswith("[")
        file.seek(0)
        stream = SimpleNamespace(read=lambda size: file.read(size).encode())
        try:
            for value in ijson.items(stream, "item" if array else "", use_float=True, multiple_values=True):
                wraps = not array and isinstance(value, dict) and not set(map(name, value)) & set(needs)
                lists = [own for own in value.values() if isinstance(own, list)] if wraps else []
                yield from lists[0] if len(lists) == 1 else [value]
        except ijson.JSONError as error:
            cause = " ".join(str(error).partition("(right here)")[0].split())  # with the text around the fault
            raise AttnshareError(f"{path} is not valid JSON: {cause[:200]}") from None


def _parquet(path: Path) -> Iterator[object]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        for batch in pq.ParquetFile(path).iter_batches(1024):
            yield from batch.to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise AttnshareError(f"{path} is not a whole Parquet file: {first_line(error)}") from None


def _json_lines(path: Path, file: TextIO, name: Callable[[str], str]) -> Iterator[tuple[str, Record]]:
    for number, line in enumerate(file, 1):
        if line.strip():
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise AttnshareError(f"{path}, line {number}: not one JSON object on one line ({cause}).") from None
            if not isinstance(record, dict):
                raise AttnshareError(f"{path}, line {number}: expected a JSON object, not {type(record).__name__}.")
            yield f"line {number}", {name(key): value for key, value in record.items()}


def _delimited(
    path: Path, file: TextIO, needs: Collection[str], name: Callable[[str], str]
) -> Iterator[tuple[str, Record]]:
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
                yield f"line {number}", {column: cell for column, cell in zip(header, cells, strict=False) if column}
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
