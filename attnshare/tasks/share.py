"""The needle share: how much of the question's attention stays on the needle.

Heads are chosen in the short prompt, so the choice cannot see the loss that it predicts.
"""

from collections.abc import Sequence

import numpy as np

from attnshare.prompt import Head, Reading

TOP_K = 8
SINK = {"sink": (range(1),)}


def ranked_heads(reading: Reading, span: str = "needle") -> tuple[Head, ...]:
    """Every head, from the most mass on the span to the least."""
    mass = reading.mass[span]
    order = np.argsort(-mass, axis=None, kind="stable").tolist()
    return tuple((reading.layers[i // mass.shape[1]], i % mass.shape[1]) for i in order)


def share(reading: Reading, heads: Sequence[Head], span: str = "needle") -> float:
    return float(np.mean([reading.mass[span][reading.layers.index(layer), head] for layer, head in heads], dtype=float))


def contrast(short: Reading, long: Reading, chooser: Reading | None = None) -> dict[str, object]:
    """The columns that every task has. The heads come from `chooser`, by default the short prompt."""
    row: dict[str, object] = {
        "lp_short": short.log_probs[0],
        "lp_long": long.log_probs[0],
        "loss": short.log_probs[0] - long.log_probs[0],
    }
    if "needle" in long.mass:
        chooser = chooser or short
        heads = ranked_heads(chooser)[:TOP_K]
        row |= {
            "heads": [list(head) for head in heads],
            "top_k": len(heads),
            "share": share(long, heads),
            "share_short": share(chooser, heads),
            "share_sink": share(long, heads, "sink"),
        }
    return row
