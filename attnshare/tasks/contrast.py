"""The columns that every task has: a long prompt against its short one."""

from dataclasses import dataclass, replace

import numpy as np

from attnshare.folder import mass_column
from attnshare.prompt import Reading
from attnshare.share import READ_AT, Mass
from attnshare.tasks.task import MASSES, Row

SINK = {"sink": (range(1),)}


@dataclass(frozen=True)
class Masses:
    layers: tuple[int, ...]
    columns: dict[str, Mass]


def at_deciding_token(reading: Reading) -> Reading:
    return replace(reading, mass=reading.mass_deciding)


def contrast(short: Reading, long: Reading, selection: Reading | None = None, rivals: bool = False) -> Row:
    """The heads come from the head-selection prompt, by default the short one. Each row has heads of its own."""
    row: Row = {"lp_short": short.log_probs[0], "lp_long": long.log_probs[0]}
    row["loss"] = row["lp_short"] - row["lp_long"]
    if "needle" not in long.mass:
        return row
    selection = selection or short
    heads, none = selection.top_heads("needle"), np.zeros_like(long.mass["needle"])
    masses = {
        mass_column(prompt, read_at, span): mass.get(span, none)
        for prompt, reading in (("short", selection), ("long", long))
        for read_at, mass in zip(READ_AT, (reading.mass, reading.mass_deciding), strict=True)
        for span in ["needle"] + ["rivals"] * rivals
    }
    return row | {
        "heads": [list(head) for head in heads],
        "top_k": len(heads),
        "share": long.share("needle", heads),
        "share_short": selection.share("needle", heads),
        "share_sink": long.share("sink", heads),
        "share_answer": at_deciding_token(long).share("needle", at_deciding_token(selection).top_heads("needle")),
        MASSES: Masses(long.layers, masses),
    }
