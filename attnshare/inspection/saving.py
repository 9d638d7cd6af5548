"""Save what `inspect` found: records as JSON Lines or CSV. An input is never overwritten."""

import csv
import io
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from attnshare.errors import AttnshareError
from attnshare.output import require_output, spreadsheet_text, write_file
from attnshare.readers.cells import WrittenNumber, as_json
from attnshare.readers.files import suffix_of
from attnshare.readers.tables import Record

RECORD_SUFFIXES, PAGE_SUFFIXES = (".jsonl", ".csv"), (".html", ".htm")


def require_apart(out: Path, suffixes: Sequence[str], inputs: Sequence[object]) -> None:
    """Check that a file can be written, and that it is neither one of the inputs nor inside one."""
    for path in (Path(given) for given in inputs if isinstance(given, str | PathLike)):
        if out.resolve().is_relative_to(path.resolve()) or (out.exists() and path.exists() and out.samefile(path)):
            raise AttnshareError(f"{out} is among the inputs, which are never changed. Write somewhere else.")
    require_output(out, suffixes)


def write_records(records: Sequence[Record], out: Path) -> None:
    text = io.StringIO()
    if suffix_of(out) == ".csv":
        columns = list(dict.fromkeys(key for record in records for key in record))
        writer = csv.writer(text)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(record.get(column)) for column in columns] for record in records)
        encoding = "utf-8-sig"  # Excel needs the mark to read UTF-8
    else:
        text.writelines(as_json(record) + "\n" for record in records)
        encoding = "utf-8"
    write_file(out, text.getvalue(), encoding)


def _cell(value: object) -> object:
    if isinstance(value, list | dict):
        return as_json(value, ensure_ascii=False) if value else ""
    if isinstance(value, WrittenNumber):
        return value.spelling
    return spreadsheet_text(value) if isinstance(value, str) else value
