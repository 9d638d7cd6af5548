"""Results to standard output; progress and warnings to standard error. Whatever a user wrote stays plain text."""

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

from attnshare.readers.files import inert

LINE_EVERY = 20  # seconds between lines of progress in a log


def say(text: str = "") -> None:
    print(inert(text), flush=True)


def warn(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)


class Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(f"Note: {record.getMessage()}")


def say_json(value: Any, indent: int | None = None) -> None:
    print(json.dumps(_strict(value), indent=indent, allow_nan=False), flush=True)


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity: a missing number is null, and a knock-out's dose is "-inf"."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return _strict(value.tolist())
    if isinstance(value, list):
        return list(map(_strict, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def say_table(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(*(Column(Text(inert(h))) for h in headings), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(inert(value.replace("\n", " "))) for value in row))
    console = Console(width=1000, highlight=False)  # a cell is never folded, so a row is one line
    with console.capture() as captured:
        console.print(table)
    say(title)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), end="\n\n", flush=True)


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """A bar with the time left, or a line now and then where standard error is a log."""
    console = Console(stderr=True)
    name = TextColumn("{task.description}", markup=False)
    columns = (name, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "left")
    bar = Progress(*columns, console=console, disable=not console.is_terminal, speed_estimate_period=3600)
    tasks, last_line = {}, 0.0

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
            left, last_line = bar.tasks[tasks[model]].time_remaining, time.monotonic()
            warn(f"{model}: {done / total:.0%}" + (f", {timedelta(seconds=int(left))} left" if left else ""))

    try:
        yield update
    finally:
        if console.is_terminal:
            bar.stop()
