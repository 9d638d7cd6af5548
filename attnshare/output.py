"""Write files and pages safely. Whatever a user wrote stays text, in a terminal, a spreadsheet or a browser."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from attnshare.errors import AttnshareError
from attnshare.writing_systems import SURROGATE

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


def render_page(template: str, **values: object) -> str:
    """Fill in one of the HTML templates. Every value is escaped, and the page loads nothing from anywhere."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("attnshare.pages"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return SURROGATE.sub("\ufffd", environment.get_template(template).render(**values))


def write_page(template: str, out: Path, **values: object) -> Path:
    page = render_page(template, **values)
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(page, encoding="utf-8")
    return out
