"""The columns of a trial in which the model thought first."""

from collections.abc import Sequence

from attnshare.prompt import COPIES
from attnshare.reading import Reading
from attnshare.tasks.task import Row


def thought_columns(reading: Reading, heads: Sequence[Sequence[int]] | None) -> Row:
    """Describe the thought before a reading. The shares are taken in these heads, if the prompt has a needle."""
    thought = reading.thought
    if thought is None:
        return {}
    row: Row = {
        "thought": thought.text,
        "thought_tokens": len(thought.ids) if thought.text else 0,
        "thought_finished": thought.is_finished,
        "thought_outcome": "found" if thought.copies else "never_found",
    }
    if heads and "needle" in reading.mass:
        pairs = [(layer, head) for layer, head in heads]
        row["share_copies"] = sum(reading.share(span, pairs) for span in ("needle", COPIES) if span in reading.mass)
        layers = [reading.layers.index(layer) for layer, _ in pairs]
        shares = thought.steps.mass["needle"][:, layers, [head for _, head in pairs]].mean(axis=1)
        row["share_peak"] = float(shares.max()) if row["thought_tokens"] else None
    return row
