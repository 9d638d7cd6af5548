"""One function a figure. Each draws on `ax`, or on the current axes, in your matplotlib settings, and returns the axes.

`trials` is a DataFrame of trials, a result folder, or a list of those. `hue` names the column that colour follows.
Models, variants and conditions are never pooled: those that `hue` does not tell apart differ in their dashes.
"""

from collections.abc import Callable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from attnshare.analysis.plots import curves, maps, regression
from attnshare.analysis.plots.style import as_text
from attnshare.analysis.results.results import Results
from attnshare.analysis.statistics.groups import DESIGN, has, untreated, varying
from attnshare.errors import AttnshareError
from attnshare.prompt import Reading

__all__ = [
    "accuracy_by_gap",
    "accuracy_by_length",
    "accuracy_by_position",
    "depth_by_length",
    "dose_response",
    "heads",
    "loss_by_length",
    "loss_by_rivals",
    "loss_by_share",
    "planted_rivals",
    "r2_by_model",
    "retriever_reader",
]


def _results(trials: Any, by: str | None = None, heads: bool = False) -> Results:
    return Results(trials if isinstance(trials, list | tuple) else [trials], by=by, heads=heads)


def _on(ax: Axes | None, draw: Callable[[Axes], None]) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.gca()
    draw(ax)
    if entries := dict(zip(*reversed(ax.get_legend_handles_labels()), strict=True)):
        ax.legend(entries.values(), entries.keys())
    return ax


def _plot(plot: Callable[..., None], trials: Any, ax: Axes | None, hue: str | None, *arguments: str) -> Axes:
    own = _results(trials).trials
    return _on(ax, lambda ax: plot(own, *arguments, ax, hue))


def _one_series(table: pd.DataFrame, keys: list[str], hue: str | None) -> pd.DataFrame:
    if differing := varying(table, [*keys, *filter(None, [hue])]):
        raise AttnshareError(f"A heat map shows one {differing[0]}, and these trials have several. Select one.")
    return table


def loss_by_share(trials: Any, *, ax: Axes | None = None, hue: str | None = None) -> Axes:
    """Each trial's loss against its share, with binned means and the least-squares line."""
    return _plot(regression.loss, trials, ax, hue, "share")


def loss_by_length(trials: Any, *, ax: Axes | None = None, hue: str | None = None) -> Axes:
    """The same, against length."""
    return _plot(regression.loss, trials, ax, hue, "length")


def r2_by_model(trials: Any, *, ax: Axes | None = None, hue: str | None = None) -> Axes:
    """R² on the share and on length, beside the published values. `hue` adds a row for each of its values."""
    table = _results(trials, None if hue in (*DESIGN, "condition") else hue).table("regression")
    return _on(ax, lambda ax: regression.r2(table, ax, hue))


def accuracy_by_length(trials: Any, *, ax: Axes | None = None, hue: str | None = None, y: str = "accuracy") -> Axes:
    """Here and below, `y` may be "accuracy", "loss" or "share"."""
    return _plot(curves.length, trials, ax, hue, y)


def loss_by_rivals(trials: Any, *, ax: Axes | None = None, hue: str | None = None, y: str = "loss") -> Axes:
    """Against the rivals that arose by chance."""
    return _plot(curves.rivals, trials, ax, hue, y)


def planted_rivals(trials: Any, *, ax: Axes | None = None, hue: str | None = None, y: str = "loss") -> Axes:
    """Against the rivals that were planted. y="surprise" adds what a perfect reader would pay."""
    return _plot(curves.planted_rivals, trials, ax, hue, y)


def dose_response(trials: Any, *, ax: Axes | None = None, hue: str | None = None, y: str = "accuracy") -> Axes:
    """Against the dose of steering, with its control."""
    return _plot(curves.dose, trials, ax, hue, y)


def accuracy_by_gap(trials: Any, *, ax: Axes | None = None, hue: str | None = None, y: str = "accuracy") -> Axes:
    """Multiple choice, against the gap."""
    return _plot(curves.gap, trials, ax, hue, y)


def accuracy_by_position(trials: Any, *, ax: Axes | None = None, hue: str | None = None, y: str = "accuracy") -> Axes:
    """Against the gold item's position."""
    return _plot(curves.position, trials, ax, hue, y)


def retriever_reader(trials: Any, *, ax: Axes | None = None, hue: str | None = None) -> Axes:
    """A retriever's recall and the reader's accuracy, against the passages retrieved."""
    return _plot(curves.retrieval, trials, ax, hue)


def depth_by_length(trials: Any, *, ax: Axes | None = None, hue: str | None = None) -> Axes:
    """Mean loss by the needle's depth and the length, for one model and condition."""
    own = untreated(_results(trials).trials)
    if not has(own, "depth", "length"):
        raise AttnshareError("This plot needs trials with depth and length, and there are none.")
    own = _one_series(own.dropna(subset=["depth", "length"]), [*DESIGN, "condition"], hue)
    return _on(ax, lambda ax: maps.depth(own, ax))


def heads(trials: Any, span: str | None = None, *, ax: Axes | None = None, hue: str | None = None) -> Axes:
    """From a reading, each head's mass on a span. From one model's trials, how often each head is chosen."""
    if not isinstance(trials, Reading):
        table = _one_series(_results(trials, heads=True).table("heads"), DESIGN, hue)
        return _on(ax, lambda ax: maps.chosen_heads(table, ax))
    name = next(iter(trials.mass)) if span is None and len(trials.mass) == 1 else str(span)
    trials.top_heads(name)  # refuses a span that the reading lacks
    return _on(ax, lambda ax: maps.heads(trials.mass[name], trials.layers, f"Attention on {as_text(name)}", ax))
