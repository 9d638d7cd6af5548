"""Write files safely. Whatever a user wrote stays text, in a terminal or a spreadsheet."""

import os
import re
import shutil
import socket
import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

import psutil

from attnshare.errors import AttnshareError

DRAFT = ".draft-"  # the start of the name of a file that is being written
ABANDONED_SECONDS = 3600  # a draft of another machine is removed once it is so old
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
FORMULA = re.compile(r"'*[=+\-@\t\r]")  # a spreadsheet runs a cell that starts so, unless one more apostrophe leads


def inert(text: str) -> str:
    """Spell out every character that would steer a terminal."""
    return CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{text}" if FORMULA.match(text) else text


def from_spreadsheet(cell: str) -> str:
    """Undo `spreadsheet_text`."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def slug(text: str) -> str:
    """Turn any text into something that can be part of a file's name."""
    return re.sub(r"[^A-Za-z0-9.]+", "-", text).strip("-.")[:80] or "unnamed"


def brief(text: str, most: int) -> str:
    """Put a text on one line, and cut it to at most so many characters."""
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most - 1]}…"


def distinct_labels(names: Sequence[object], most: int) -> dict[object, str]:
    """Shorten names so that no two are alike. Those with one start keep their ends, and any others get a number."""
    labels = [brief(str(name), most) for name in names]
    labels = [
        brief(str(name)[::-1], most)[::-1] if labels.count(label) > 1 else label
        for name, label in zip(names, labels, strict=True)
    ]
    return {
        name: f"{label} ({number})" if labels.count(label) > 1 else label
        for number, (name, label) in enumerate(zip(names, labels, strict=True), 1)
    }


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


def new_draft(folder: Path) -> Path:
    """Name a hidden file or folder to write into, and remove those that killed processes have left beside it."""
    folder.mkdir(parents=True, exist_ok=True)
    of_this_machine = f"{DRAFT}{slug(socket.gethostname())}_"
    for draft in folder.glob(f"{DRAFT}*"):
        with suppress(OSError):  # its writer may finish meanwhile
            if draft.name.startswith(of_this_machine):
                is_abandoned = not psutil.pid_exists(int(draft.name.split("_")[1]))
            else:
                is_abandoned = time.time() - draft.stat().st_mtime > ABANDONED_SECONDS
            if is_abandoned and draft.is_dir():
                shutil.rmtree(draft)
            elif is_abandoned:
                draft.unlink()
    return folder / f"{of_this_machine}{os.getpid()}_{uuid.uuid4().hex}"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file beside `path`, and rename it at the end. So `path` is always whole: the earlier file, or the new one.

    Every file that attnshare writes goes through here.
    """
    target = path.resolve()  # a link stays a link
    with writing(path):
        draft = new_draft(target.parent)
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
