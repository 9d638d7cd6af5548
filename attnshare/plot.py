"""One function for each figure. It draws on `ax` or the current axes, in your seaborn theme, and returns them.

`trials` is a DataFrame of trials, a result folder, or a list of those. `hue` names the column that colour follows.
Models, variants and conditions are never pooled: those that `hue` does not tell apart differ in their dashes.
Where a function takes `y`, that may be "accuracy", "loss" or "share".
"""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation

from attnshare.analysis.analysis import Results
from attnshare.analysis.display.numbers import short_names
from attnshare.analysis.plots import maps, readings, regression
from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.style import as_text
from attnshare.analysis.statistics.groups import DESIGN, MODEL_VARIANT, groups, untreated, varying
from attnshare.analysis.topics.comparisons import plot_numbered
from attnshare.analysis.topics.compression import plot_compression
from attnshare.analysis.topics.gaps import plot_gap
from attnshare.analysis.topics.lengths import plot_depth, plot_length
from attnshare.analysis.topics.positions import plot_position, plot_retrieval
from attnshare.analysis.topics.rivals import plot_planted_rivals, plot_rivals
from attnshare.analysis.topics.steering import plot_dose
from attnshare.errors import AttnshareError
from attnshare.reading import Reading
from attnshare.reply import Reply
from attnshare.results.column_types import has
from attnshare.results.folder import full_name
from attnshare.results.labels import column_of

__all__ = [
    "accuracy_by_gap",
    "accuracy_by_length",
    "accuracy_by_position",
    "across_variants",
    "attribution",
    "compression",
    "depth_by_length",
    "dose_response",
    "heads",
    "lens",
    "loss_by_length",
    "loss_by_rivals",
    "loss_by_share",
    "patching",
    "planted_rivals",
    "r2_by_model",
    "reply",
    "retriever_reader",
]
MOST_COVERED = 0.15  # of the axes, by a legend inside them


def _results(trials: Any, by: str | None = None, heads: bool = False) -> Results:
    return Results(trials if isinstance(trials, list | tuple) else [trials], by=by, heads=heads)


def _on(ax: Axes | None, draw: Callable[[Axes], None]) -> Axes:
    """Draw on these axes or the current ones, and add a legend in which each label stands once."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.gca()
    draw(ax)
    handles, labels = ax.get_legend_handles_labels()
    if entries := dict(zip(labels, handles, strict=True)):
        legend = ax.legend(entries.values(), entries.keys())
        if _area(legend) > MOST_COVERED * _area(ax):  # it would hide data, so it goes under the axis and its label
            below = ScaledTranslation(0, -0.04 * float(ax.xaxis.label.get_fontsize()), ax.figure.dpi_scale_trans)
            place: dict[str, Any] = {
                "loc": "upper center",
                "bbox_to_anchor": (0.5, 0),
                "bbox_transform": ax.transAxes + below,
            }
            ax.legend(entries.values(), entries.keys(), frameon=False, fontsize="small", **place)
    return ax


def _area(artist: Artist) -> float:
    box = artist.get_window_extent()
    return float(box.width * box.height)


def _plot(plot: Callable[..., None], trials: Any, ax: Axes | None, hue: str | None, *arguments: str) -> Axes:
    results = _results(trials)
    column = hue if hue is None or hue in results.trials else column_of(results.trials, hue) or hue
    return _on(ax, lambda ax: plot(results.trials, *arguments, Panel(ax, results.declared, column)))


def _one_series(table: pd.DataFrame, keys: list[str], hue: str | None) -> pd.DataFrame:
    if differing := varying(table, [*keys, *filter(None, [hue])]):
        raise AttnshareError(f"This plot shows one {differing[0]}, and these trials have several. Select one.")
    return table


def loss_by_share(trials: Any, *, ax: Axes | None = None, hue: str | None = None) -> Axes:
    """Plot each trial's loss against its share, with binned means and the least-squares line."""
    return _plot(regression.loss, trials, ax, hue, "share")


def loss_by_length(trials: Any, *, ax: Axes | None = None, hue: str | None = None) -> Axes:
    """Plot each trial's loss against its length, with binned means and the least-squares line."""
    return _plot(regression.loss, trials, ax, hue, "length")


def r2_by_model(trials: Any, *, ax: Axes | None = None, hue: str | None = None) -> Axes:
    """Plot the R² on the share and on length, beside the published values. `hue` adds a row for each of its values."""
    results = _results(trials, by=None if hue in (*DESIGN, "condition") else hue)
    table = results.table("regression")
    return _on(ax, lambda ax: regression.r2(table, Panel(ax, results.declared, results.by[0] if results.by else hue)))


def accuracy_by_length(trials: Any, *, ax: Axes | None = None, hue: str | None = None, y: str = "accuracy") -> Axes:
    """Plot `y` against the length of the prompt."""
    return _plot(plot_length, trials, ax, hue, y)


def across_variants(trials: Any, *, ax: Axes | None = None, hue: str | None = None, y: str = "loss") -> Axes:
    """Plot `y` across the variants that are named by a number, such as step100."""
    return _plot(plot_numbered, trials, ax, hue, y)


def loss_by_rivals(trials: Any, *, ax: Axes | None = None, hue: str | None = None, y: str = "loss") -> Axes:
    """Plot `y` against the number of rivals that arose by chance."""
    return _plot(plot_rivals, trials, ax, hue, y)


def planted_rivals(trials: Any, *, ax: Axes | None = None, hue: str | None = None, y: str = "loss") -> Axes:
    """Plot `y` against the number of planted rivals. y="surprise" adds what a perfect reader would pay."""
    return _plot(plot_planted_rivals, trials, ax, hue, y)


def dose_response(trials: Any, *, ax: Axes | None = None, hue: str | None = None, y: str = "accuracy") -> Axes:
    """Plot `y` against the dose of steering, in the top heads and in random ones."""
    return _plot(plot_dose, trials, ax, hue, y)


def accuracy_by_gap(trials: Any, *, ax: Axes | None = None, hue: str | None = None, y: str = "accuracy") -> Axes:
    """Plot `y` against the gap between a multiple-choice problem and its options."""
    return _plot(plot_gap, trials, ax, hue, y)


def accuracy_by_position(trials: Any, *, ax: Axes | None = None, hue: str | None = None, y: str = "accuracy") -> Axes:
    """Plot `y` against the position of the gold item."""
    return _plot(plot_position, trials, ax, hue, y)


def retriever_reader(trials: Any, *, ax: Axes | None = None, hue: str | None = None) -> Axes:
    """Plot a retriever's recall and the reader's accuracy against the number of passages retrieved."""
    return _plot(plot_retrieval, trials, ax, hue)


def depth_by_length(trials: Any, *, ax: Axes | None = None, hue: str | None = None) -> Axes:
    """Draw a heat map of the mean loss by the needle's depth and the length, for one model and condition."""
    shown = untreated(_results(trials).trials)
    if not has(shown, "depth", "length"):
        raise AttnshareError("This plot needs trials with depth and length, and there are none.")
    shown = _one_series(shown.dropna(subset=["depth", "length"]), [*DESIGN, "condition"], hue)
    return _on(ax, lambda ax: plot_depth(shown, ax))


def heads(trials: Any, span: str | None = None, *, ax: Axes | None = None, hue: str | None = None) -> Axes:
    """Draw a map of heads: their mass on a span of a reading, or how often trials choose each.

    Trials of several models or variants are compared as dots, and so is a dict of readings by name.
    """
    if isinstance(trials, Reading):
        name = _span_of(trials, span)
        return _on(ax, lambda ax: maps.heads(trials.mass[name], trials.layers, f"Attention on {as_text(name)}", ax))
    if isinstance(trials, Mapping) and trials and all(isinstance(reading, Reading) for reading in trials.values()):
        name = _span_of(next(iter(trials.values())), span)
        for reading in trials.values():
            _span_of(reading, name)
        frames = {str(label): reading.to_frame() for label, reading in trials.items()}
        masses = {label: frame[frame["span"] == name] for label, frame in frames.items()}
        return _on(ax, lambda ax: maps.compared_heads(masses, "mass", f"attention on {as_text(name)}", ax))
    table = _results(trials, heads=True).table("heads")
    if not varying(table, MODEL_VARIANT):
        return _on(ax, lambda ax: maps.chosen_heads(_one_series(table, DESIGN, hue), ax))
    names = short_names(table["model"].unique())
    model_variants = {
        full_name(names[labels["model"]], labels.get("variant")): _one_series(rows, DESIGN, hue)
        for labels, rows in groups(table, MODEL_VARIANT)
    }
    return _on(ax, lambda ax: maps.compared_heads(model_variants, "chosen", "trials that choose a head", ax))


def _span_of(reading: Reading, span: str | None) -> str:
    name = next(iter(reading.mass)) if span is None and len(reading.mass) == 1 else str(span)
    reading.top_heads(name)  # refuses a span that the reading lacks
    return name


def reply(reply: Reply, *, ax: Axes | None = None) -> Axes:
    """Draw a heat map of a reply's tokens against the spans of its prompt. A thought is drawn as a line a span."""
    if not isinstance(reply, Reply) or not reply.mass:
        raise AttnshareError("This plot needs one reply from Model.generate, to a prompt that has spans.")
    if reply.thought_tokens:
        return _on(ax, lambda ax: readings.thought(reply.to_frame(), reply.copies, ax))
    return _on(ax, lambda ax: maps.reply(reply.to_frame(), ax))


def attribution(parts: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw what the strongest heads write from each span: to the right for the first answer, to the left against it."""
    if not isinstance(parts, pd.DataFrame) or not {"layer", "component", "head", "span", "logit"} <= set(parts):
        raise AttnshareError("This plot needs one table from Model.attribute.")
    return _on(ax, lambda ax: readings.attribution(parts, ax))


def lens(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot each answer's log-probability after each layer."""
    if not isinstance(table, pd.DataFrame) or not {"layer", "answer", "log_prob"} <= set(table):
        raise AttnshareError("This plot needs one table from Model.lens.")
    return _on(ax, lambda ax: readings.lens(table, ax))


def patching(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw what each head recovers as a map, or what each layer does as a line."""
    if not isinstance(table, pd.DataFrame) or not {"layer", "head", "recovered"} <= set(table):
        raise AttnshareError("This plot needs one table from Model.patch.")
    if table["recovered"].isna().all():
        raise AttnshareError("The two prompts give the answer the same log-probability, so there is no gap to recover.")
    return _on(ax, lambda ax: readings.patching(table, ax))


def compression(trials: Any, *, ax: Axes | None = None) -> Axes:
    """Plot accuracy against the part of the cache that is kept, for one model and condition."""
    results = _results(trials)
    table = results.table("compression")
    table = _one_series(table.assign(variant=table["reference"]), [*DESIGN, "condition"], None)
    return _on(ax, lambda ax: plot_compression(table, Panel(ax, results.declared)))
