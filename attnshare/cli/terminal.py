"""Print results to standard output, and progress and notes to standard error. A user's text stays plain text."""

import json
import logging
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text

from attnshare.output import inert

LINE_EVERY = 20  # seconds between lines of progress in a log


def say(text: str = "") -> None:
    print(inert(text), flush=True)


def warn(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)


class Notes(logging.Handler):
    """Prints the package's warnings as notes, each only once."""

    def __init__(self) -> None:
        super().__init__()
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        note = record.getMessage()
        if note not in self._printed:
            self._printed.add(note)
            warn(f"Note: {note}")


def say_json(value: Any, indent: int | None = None) -> None:
    print(json.dumps(_strict(value), indent=indent, allow_nan=False), flush=True)


def _strict(value: Any) -> Any:
    """Replace what JSON cannot hold. A missing number becomes null, and a knock-out's dose becomes "-inf"."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return _strict(value.tolist())
    if isinstance(value, list):
        return list(map(_strict, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def say_table(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]], end: str = "\n\n") -> None:
    table = Table(*(Column(Text(inert(h))) for h in headings), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(inert(value.replace("\n", " "))) for value in row))
    console = Console(width=1000, highlight=False)  # a cell is never folded, so a row is one line
    with console.capture() as captured:
        console.print(table)
    say(title)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), end=end, flush=True)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a function that shows progress: as a bar with the time left, or as a line now and then in a log."""
    console = Console(stderr=True)
    name = TextColumn("{task.description}", markup=False)
    columns = (name, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "left")
    bar = Progress(*columns, console=console, disable=not console.is_terminal, speed_estimate_period=3600)
    tasks = {}
    last_line = 0.0

    def update(model: str, done: int, total: int) -> None:
        nonlocal last_line
        if not total:
            return
        if model not in tasks:
            if console.is_terminal:
                bar.start()
            tasks[model] = bar.add_task(inert(model), total=total)
        bar.update(tasks[model], completed=done)
        if not console.is_terminal and (done == total or time.monotonic() - last_line > LINE_EVERY):
            last_line = time.monotonic()
            line = f"{model}: {done / total:.0%}"
            if seconds_left := bar.tasks[tasks[model]].time_remaining:
                line += f", {timedelta(seconds=int(seconds_left))} left"
            warn(line)

    try:
        yield update
    finally:
        if console.is_terminal:
            bar.stop()
