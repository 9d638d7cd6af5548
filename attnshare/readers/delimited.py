"""Read CSV and TSV as people save and type them: with any usual separator, empty rows, and a title above the header."""

import csv
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.readers.files import MOST_TEXT, opened, suffix_of

HEADER_WITHIN = 20  # lines
SEPARATORS = {".csv": ",;\t|", ".tsv": "\t,;|", ".txt": "\t"}  # of two that serve equally, the earlier is taken


class NoHeader(AttnshareError):
    """No row of a file has any of the columns that are needed. `columns` are those of its likeliest header."""

    def __init__(self, message: str, columns: Collection[str] = ()) -> None:
        super().__init__(message)
        self.columns = list(columns)


@dataclass(frozen=True)
class Header:
    line: int  # counted from 1
    separator: str
    columns: list[str]
    is_spaced: bool  # whether a space follows the separator, as in a typed file; only then are spaces stripped


def delimited_rows(
    path: Path, needs: Collection[str], rename: Callable[[str], str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each row under the header with its line. The header is the row that has the most of `needs`."""
    csv.field_size_limit(MOST_TEXT)
    header = _find_header(path, needs, rename)
    columns = header.columns
    for column in columns:
        if column and columns.count(column) > 1:
            raise AttnshareError(f"{path}, line {header.line}: two columns are named {column!r}.")
    width = max(index for index, column in enumerate(columns) if column) + 1
    has_quoting = header.separator != "\t" or _is_validly_quoted(path, header)
    line = header.line + 1
    with opened(path) as file:
        reader = _reader(file, header, has_quoting)
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    if len(cells) < width or any(cell.strip() for cell in cells[len(columns) :]):
                        raise AttnshareError(f"{path}, line {line}: {len(cells)} cells under {width} columns.")
                    yield f"line {line}", {name: cell for name, cell in zip(columns, cells, strict=False) if name}
                line = header.line + reader.line_num + 1
        except csv.Error as error:
            raise AttnshareError(f"{path}, line {line}: not valid CSV ({error}).") from None


def _reader(lines: Iterable[str], header: Header, has_quoting: bool) -> Any:
    return csv.reader(
        islice(lines, header.line, None),
        delimiter=header.separator,
        skipinitialspace=header.is_spaced,
        quoting=csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE,
        strict=True,
    )


def _is_validly_quoted(path: Path, header: Header) -> bool:
    """Tell pandas' and Excel's kind of TSV, which quotes as CSV does, from the kind in which a quote is only text."""
    with opened(path) as file:
        try:
            for _ in _reader(file, header, has_quoting=True):
                pass
        except csv.Error:
            return False
    return True


def _find_header(path: Path, needs: Collection[str], rename: Callable[[str], str]) -> Header:
    with opened(path) as file:
        top = list(islice(file, HEADER_WITHIN))
    candidates = []
    for number, line in enumerate(top, 1):
        for separator in SEPARATORS[suffix_of(path)]:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            candidates.append(Header(number, separator, list(map(rename, cells)), f"{separator} " in line))

    def n_needed(header: Header) -> int:
        return len(set(header.columns) & set(needs))

    if not any(map(n_needed, candidates)):
        likeliest = next((header for header in candidates if len(set(header.columns)) > 1), None)
        columns = list(filter(None, likeliest.columns)) if likeliest else []
        names = " or ".join(map(repr, list(needs)[:4]))
        raise NoHeader(f"{path} has no header row with a column named {names}.", columns)
    return max(candidates, key=n_needed)
