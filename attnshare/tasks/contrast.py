"""Compute the columns that every task has, by contrasting a long prompt with its short one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from attnshare.reading import Reading
from attnshare.results.folder import mass_column
from attnshare.share import Head, Mass, top_heads
from attnshare.tasks.task import MASSES, Row


@dataclass(frozen=True)
class Masses:
    """Every head's mass in one trial, as the attention files store it."""

    layers: tuple[int, ...]
    columns: dict[str, Mass]


def contrast(short: Reading, long: Reading, selection: Reading | None = None, with_rivals: bool = False) -> Row:
    """Give a trial's loss and, if it has a needle, its shares.

    The heads are chosen in `selection`, or else in `short`.
    """
    row: Row = {"lp_short": short.log_probs[0], "lp_long": long.log_probs[0]}
    row["loss"] = row["lp_short"] - row["lp_long"]
    row |= compression_columns(long)
    if "needle" not in long.mass:
        return row
    selection = selection or short
    heads = selection.top_heads("needle")
    return (
        row
        | compression_columns(long, heads)
        | {
            "heads": [list(head) for head in heads],
            "top_k": len(heads),
            "share": long.share("needle", heads),
            "share_short": selection.share("needle", heads),
            "share_sink": long.share("sink", heads),
            "share_answer": deciding_share(long, selection, "needle"),
            MASSES: _masses(selection, long, ("needle", "rivals") if with_rivals else ("needle",)),
        }
    )


def compression_columns(reading: Reading, heads: Sequence[Head] = ()) -> Row:
    """Say what a cache policy kept of a prompt, and in these heads of its needle."""
    found = reading.compression
    if found is None:
        return {}
    if not heads or found.restored is None or found.on_needle is None or found.on_kept_needle is None:
        return {"cache_kept": found.kept}
    unchanged = Reading((), (), {"all": found.on_needle, "kept": found.on_kept_needle}, reading.layers)
    total = unchanged.share("all", heads)
    needle_kept = unchanged.share("kept", heads) / total if total else None
    return {"cache_kept": found.kept, "needle_kept": needle_kept, "lp_restored": found.restored.log_probs[0]}


def deciding_share(reading: Reading, selection: Reading, span: str) -> float:
    """Give a span's share at the deciding token, in the heads that attend to it most at that token of `selection`."""
    heads = top_heads(selection.mass_deciding[span], selection.layers)
    return Reading((), (), reading.mass_deciding, reading.layers).share(span, heads)


def _masses(short: Reading, long: Reading, spans: tuple[str, ...]) -> Masses:
    nothing = np.zeros_like(long.mass["needle"])
    columns = {}
    for prompt, reading in (("short", short), ("long", long)):
        for read_at, by_span in (("query", reading.mass), ("answer", reading.mass_deciding)):
            for span in spans:
                columns[mass_column(prompt, read_at, span)] = by_span.get(span, nothing)
    return Masses(long.layers, columns)
