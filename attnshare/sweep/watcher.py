"""How a caller follows a run that a public function makes. The commands use this for their progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

Progress = Callable[[str, int, int], None]  # it is told a variant's name, its finished tokens, and all its tokens


@dataclass
class Watcher:
    progress: Progress = lambda *_: None
    folder: Path | None = None  # where the run stores its trials
    stored: dict[str, int | None] = field(
        default_factory=dict
    )  # each variant's trials there; None if the variant failed


_current: ContextVar[Watcher] = ContextVar("watcher")


def current_watcher() -> Watcher:
    return _current.get(Watcher())


@contextmanager
def watching(progress: Progress) -> Iterator[Watcher]:
    """Follow the runs that are started inside this block."""
    watcher = Watcher(progress)
    token = _current.set(watcher)
    try:
        yield watcher
    finally:
        _current.reset(token)
