"""Write files safely. Whatever a user wrote stays text, in a terminal or a spreadsheet."""

import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

from attnshare.errors import AttnshareError

DRAFT = ".draft-"  # the start of the name of a file that is being written
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
FORMULA = re.compile(r"'*[=+\-@\t\r]")  # a spreadsheet runs a cell that starts so, unless one more apostrophe leads


def inert(text: str) -> str:
    """Spell out every character that would steer a terminal."""
    return CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{text}" if FORMULA.match(text) else text


def slug(text: str) -> str:
    """Turn any text into something that can be part of a file's name."""
    return re.sub(r"[^A-Za-z0-9.]+", "-", text).strip("-.")[:80] or "unnamed"


def brief(text: str, most: int) -> str:
    """Put a text on one line, and cut it to at most so many characters."""
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most - 1]}…"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's errors, while `path` is being written, into a message that names it."""
    try:
        yield
    except OSError as error:
        raise AttnshareError(f"Cannot write to {path}: {error.strerror or error}.") from None


def require_output(path: Path, suffixes: Collection[str]) -> None:
    """Find out now, and not after the work, whether a file can be written."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise AttnshareError(f"{path} must be a file named {' or '.join(suffixes)}.")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path.parent).close()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file beside `path`, and rename it at the end. So `path` is always whole: the earlier file, or the new one.

    Every file that attnshare writes goes through here.
    """
    target = path.resolve()  # a link stays a link
    draft = target.with_name(f"{DRAFT}{uuid.uuid4().hex}")
    with writing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def write_file(path: Path, text: str, encoding: str = "utf-8") -> Path:
    with replacing(path) as file:
        file.write(text.encode(encoding))
    return path


def cache_folder() -> Path:
    """Give the folder in which attnshare keeps what it needs from one run to the next."""
    from huggingface_hub.constants import HF_ASSETS_CACHE

    return Path(HF_ASSETS_CACHE) / "attnshare"
