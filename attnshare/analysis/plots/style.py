"""One look for every figure: sized for a paper's columns, safe for colour-blind readers, fonts embedded."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullLocator, PercentFormatter

COLUMN, PAGE = 3.25, 6.75  # inches
COLOURS = sns.color_palette("colorblind")
MARKERS = "os^DvPX"
GREY = "0.4"
PUBLISHED: dict[str, Any] = {"markerfacecolor": "none", "linestyle": ":", "linewidth": 0.9}
LABELS = {
    "accuracy": "Accuracy (%)",
    "loss": "Loss (nats)",
    "share": "Needle share (fraction)",
    "length": "Filler length (tokens)",
}
# A series keeps its colour and marker in every figure.
SERIES = {"neutral": 0, "masked": 2, "competing": 3, "lookalike": 4, "text": 0, "whitespace": 1, "query_aware": 1}


def paper_style() -> AbstractContextManager[None]:
    sizes = dict.fromkeys(["xtick.labelsize", "ytick.labelsize", "legend.fontsize", "legend.title_fontsize"], 7)
    sizes |= dict.fromkeys(["font.size", "axes.labelsize", "axes.titlesize", "figure.titlesize"], 8)
    own = {
        "font.sans-serif": ["DejaVu Sans"],  # ships with matplotlib, so figures match on any machine
        "pdf.fonttype": 42,
        "svg.fonttype": "path",
        "svg.hashsalt": "attnshare",
        "text.parse_math": False,  # a model's name stays text
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "lines.markersize": 3.5,
        "savefig.dpi": 300,
    }
    return mpl.rc_context(sns.axes_style("ticks") | sns.plotting_context("paper") | sizes | own)


def look(series: str | int) -> dict[str, Any]:
    index = series if isinstance(series, int) else SERIES.get(series, 0)
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def curve(ax: Axes, x: Iterable[float], table: pd.DataFrame, y: str, label: str | None, **style: Any) -> None:
    """Estimates joined by a line, with their 95% intervals."""
    errors = np.abs([table[y] - table[f"{y}_low"], table[f"{y}_high"] - table[y]])
    ax.errorbar(list(x), table[y], errors, label=label, elinewidth=0.7, capsize=1.5, capthick=0.7, **style)


def y_axis(ax: Axes, measure: str) -> None:
    ax.set_ylabel(LABELS[measure])
    if measure == "accuracy":
        ax.set_ylim(-0.03, 1.03)
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0, symbol=""))
    elif measure == "share":
        ax.set_ylim(bottom=0)


def length_axis(ax: Axes, lengths: Sequence[int]) -> None:
    ax.set_xscale("log", base=2)
    ticks = [min(lengths)]
    for length in sorted(set(lengths)):  # as many as have room for a label
        if np.log(length / ticks[-1]) > np.log(max(lengths) / min(lengths)) / 7:
            ticks.append(length)
    ax.set_xticks(ticks)
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlabel(LABELS["length"])
