"""Print results to standard output, and progress and notes to standard error. A user's text stays plain text."""

import json
import logging
import math
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from textwrap import fill
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text

from attnshare.output import inert

WIDEST_TABLE, GUTTER = 120, 3  # in columns of the terminal
BEFORE_INTERVAL = re.compile(r"(?<=[\d%]) (?=\[[-+\d])")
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
    """Print a table within `WIDEST_TABLE` columns. Headings are folded first, then intervals, and then long texts."""
    cells = [[inert(value.replace("\n", " ")) for value in row] for row in rows]
    headings = list(map(inert, headings))
    if _width([headings, *cells]) > WIDEST_TABLE:
        if _width([[max(heading.split(), key=len, default="") for heading in headings], *cells]) > WIDEST_TABLE:
            cells = [[BEFORE_INTERVAL.sub("\n", value) for value in row] for row in cells]
        widths = _widths([[""] * len(headings), *cells])
        headings = [
            fill(text, max(width, 6), break_long_words=False) for text, width in zip(headings, widths, strict=True)
        ]
    columns = [Column(Text(heading), overflow="fold") for heading in headings]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in cells:
        table.add_row(*map(Text, row))
    console = Console(width=WIDEST_TABLE, highlight=False)
    with console.capture() as captured:
        console.print(table)
    say(title)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), end=end, flush=True)


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(cell_len(line) for value in column for line in value.split("\n")) for column in zip(*rows, strict=True)]


def _width(rows: Sequence[Sequence[str]]) -> int:
    return sum(width + GUTTER for width in _widths(rows)) - GUTTER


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
