"""Open a user's file as text, and say clearly why not if that fails."""

import gzip
import hashlib
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TextIO

from attnshare.errors import AttnshareError

MOST_TEXT = 20_000_000  # characters in a text file, or in a cell
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


def suffix_of(path: Path) -> str:
    """Return the suffix that tells a file's format. It is in lower case, and any .gz after it is ignored."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@lru_cache(maxsize=1024)
def column_name(name: str) -> str:
    """Give a column's or a setting's name one spelling: lower case, with underscores between its words."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def refuse_workbook(path: Path) -> None:
    if suffix_of(path) in WORKBOOKS:
        raise AttnshareError(f"{path} is a spreadsheet workbook, such as Excel's. Save its sheet as CSV (UTF-8).")


@contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    """Open a UTF-8 file, which may be gzipped. An error while it is open becomes a message that names the file."""
    refuse_workbook(path)
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise AttnshareError(f"{path} is not UTF-8 text. If it is text, save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise AttnshareError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def read_text(path: Path) -> str:
    with opened(path) as file:
        text = file.read(MOST_TEXT + 1)
    if len(text) > MOST_TEXT:
        raise AttnshareError(f"{path} is over the limit of {MOST_TEXT:,} characters.")
    if "\0" in text:
        raise AttnshareError(f"{path} is a binary file, not UTF-8 text.")
    return text


def sha256_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise AttnshareError(f"Cannot read {path}: {error.strerror}.") from None
