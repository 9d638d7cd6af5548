"""Read the rows of a table: from JSON, JSON Lines, Parquet or delimited text, or from a DataFrame or a list."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from attnshare.errors import AttnshareError, first_line
from attnshare.readers.cells import WrittenNumber, plain
from attnshare.readers.delimited import delimited_rows
from attnshare.readers.files import column_name, opened, refuse_workbook, suffix_of

Record = dict[str, Any]
Rename = Callable[[str], str]
JSON_LINES, DELIMITED, PARQUET = (".jsonl", ".ndjson"), (".csv", ".tsv"), (".parquet", ".pq")
TABLES = (*DELIMITED, ".json", *JSON_LINES, *PARQUET)
SPACE = re.compile(r"\s*")
AS_WRITTEN = json.JSONDecoder(parse_float=WrittenNumber, parse_constant=lambda _: None)


def records(
    path: Path,
    needs: Collection[str],
    rename: Rename = column_name,
    bare: str | None = None,
    decoder: json.JSONDecoder = AS_WRITTEN,
) -> Iterator[tuple[str, Record]]:
    """Yield each row of a file with its place, such as "line 3". Its keys have passed through `rename`.

    `needs` are column names, of which any one marks the header row. `bare` is the column that a row of nothing but
    text stands for.
    """
    suffix = suffix_of(path)
    refuse_workbook(path)
    if suffix in (*DELIMITED, ".txt"):
        yield from delimited_rows(path, needs, rename)
    elif suffix in JSON_LINES:
        yield from _json_lines(path, rename, bare, decoder)
    elif suffix == ".json":
        yield from numbered(_json(path, needs, rename, decoder), rename, str(path), bare)
    elif suffix in PARQUET:
        yield from numbered(_parquet(path), rename, str(path), bare)
    else:
        raise AttnshareError(f"{path} must be CSV, JSON, JSON Lines or Parquet, named {', '.join(TABLES)}.")


def numbered(
    rows: Iterable[object], rename: Rename, source: str, bare: str | None = None
) -> Iterator[tuple[str, Record]]:
    """Yield rows that are already in memory as `records` would. `source` names them in a message."""
    for number, row in enumerate(rows, 1):
        if bare and isinstance(row, str):
            row = {bare: row}
        if not isinstance(row, Mapping):
            raise AttnshareError(f"{source}, row {number}: expected named fields, not {type(row).__name__}.")
        yield f"row {number}", {rename(str(key)): value for key, value in row.items()}


def frame_rows(frame: Any) -> list[Record]:
    """List a DataFrame's rows as ordinary values, with its numbers as they were before pandas stored them."""
    frame = frame.copy(deep=False)
    for name, column in frame.select_dtypes("floating").items():
        if column.isna().any() and (column.dropna() % 1 == 0).all() and column.abs().max() < 2**53:
            frame[name] = column.astype("Int64")  # a gap makes pandas hold whole numbers as floats
        elif column.dtype.itemsize == 4:
            frame[name] = column.astype(str).astype(float)
    return list(map(plain, frame.to_dict("records")))


def _json_lines(
    path: Path, rename: Rename, bare: str | None, decoder: json.JSONDecoder
) -> Iterator[tuple[str, Record]]:
    with opened(path) as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                row = decoder.decode(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise AttnshareError(f"{path}, line {number}: not one JSON object on one line ({cause}).") from None
            if bare and isinstance(row, str):
                row = {bare: row}
            if not isinstance(row, dict):
                raise AttnshareError(f"{path}, line {number}: expected a JSON object, not {type(row).__name__}.")
            yield f"line {number}", {rename(key): value for key, value in row.items()}


def _json(path: Path, needs: Collection[str], rename: Rename, decoder: json.JSONDecoder) -> Iterator[object]:
    """Yield the rows of a JSON file. The items of an array are parsed one at a time, which keeps a large file small."""
    with opened(path) as file:
        text = file.read()

    def after_space(position: int) -> int:
        return SPACE.match(text, position).end()  # type: ignore[union-attr]

    position = after_space(0)
    try:
        while position < len(text):
            if text[position] != "[":
                value, position = decoder.raw_decode(text, position)
                yield from _rows_in(value, needs, rename)
            else:
                position = after_space(position + 1)
                while not text.startswith("]", position):
                    value, position = decoder.raw_decode(text, position)
                    yield value
                    position = after_space(position)
                    if text.startswith(",", position):
                        position = after_space(position + 1)
                    elif not text.startswith("]", position):
                        raise json.JSONDecodeError("Expecting ',' or ']'", text, position)
                position += 1
            position = after_space(position)
    except (ValueError, RecursionError) as error:
        raise AttnshareError(f"{path} is not valid JSON: {first_line(error)}") from None


def _rows_in(value: Any, needs: Collection[str], rename: Rename) -> list[Any]:
    """Find the rows in one JSON object. It may be a row itself, wrap a list of rows, or be one of pandas' layouts."""
    if not isinstance(value, dict) or not value:
        return [value]
    members = list(value.values())
    has_needed_key = bool(set(map(rename, value)) & set(needs))
    if {"columns", "data"} <= set(value) <= {"columns", "index", "data"}:  # pandas' orient="split"
        return [dict(zip(value["columns"], row, strict=True)) for row in value["data"]]
    if all(isinstance(member, dict) and member.keys() == members[0].keys() for member in members):
        if not has_needed_key and set(map(rename, members[0])) & set(needs):  # one row for each key
            return members
        if has_needed_key or all(map(str.isdecimal, members[0])):  # pandas' default: one column for each key
            return [{name: column[index] for name, column in value.items()} for index in members[0]]
    if has_needed_key and len(members) > 1 and all(isinstance(member, list) for member in members):
        return [dict(zip(value, row, strict=True)) for row in zip(*members, strict=True)]  # one list for each column
    lists = [member for member in members if isinstance(member, list)]
    if not has_needed_key and len(lists) == 1:
        return lists[0]
    return [value]


def _parquet(path: Path) -> Iterator[object]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        for batch in pq.ParquetFile(path).iter_batches(1024):
            frame = batch.replace_schema_metadata().to_pandas(integer_object_nulls=True)
            yield from frame_rows(frame)
    except (pa.ArrowException, OSError) as error:
        raise AttnshareError(f"{path} is not a whole Parquet file: {first_line(error)}") from None
