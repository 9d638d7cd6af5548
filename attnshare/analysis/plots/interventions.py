"""Plots of the experiments that change one thing on purpose: rivals, a dose, or the gap."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter

from attnshare.analysis.groups import groups
from attnshare.analysis.plots.style import GREY, PUBLISHED, curve, look, y_axis


def plot_planted_rivals(table: pd.DataFrame, measure: str, *, ax: Axes) -> Axes:
    for labels, own in groups(table, ["rival_style"]):
        plain = labels["rival_style"] == "plain"
        name = "rivals worded like the needle" if plain else "rivals marked as outdated"
        curve(ax, own["rivals"] + (-0.05 if plain else 0.05), own, measure, name, **look(3 if plain else 0))
    ax.set_xticks(sorted(table["rivals"].unique()))
    ax.set_xlabel("Rivals planted, k")
    if measure == "surprise":
        k = np.linspace(0, table["rivals"].max())
        ax.plot(k, np.log1p(k), color=GREY, linestyle="--", label="perfect reader among k alike: ln(k + 1)")
        ax.set(ylabel="−log p(answer) (nats)", ylim=(0, None))
    else:
        y_axis(ax, measure)
    return ax


def plot_dose_response(table: pd.DataFrame, measure: str, *, ax: Axes) -> Axes:
    """A knock-out has no place on the axis, so it stands apart at the left."""
    finite = sorted(table["dose"][np.isfinite(table["dose"])].unique())
    apart = finite[0] - max(finite[-1] - finite[0], 1) / 3
    unsteered = table[table["intervention"] == "none"]
    for intervention, series in (("top_heads", 3), ("random_heads", 0)):
        own = pd.concat([table[table["intervention"] == intervention], unsteered]).drop_duplicates("dose")
        line, out = own[np.isfinite(own["dose"])].sort_values("dose"), own[np.isinf(own["dose"])]
        curve(ax, line["dose"], line, measure, intervention.replace("_", " "), **look(series))
        if not out.empty:
            curve(ax, [apart], out, measure, None, **look(series))
    ticks = ({apart: "−∞"} if np.isinf(table["dose"]).any() else {}) | {d: f"{d:g}".replace("-", "−") for d in finite}
    ax.set_xticks(list(ticks), list(ticks.values()))
    ax.set_xlabel(f"Dose on the {table['target'].iloc[0]} (logits)")
    y_axis(ax, measure)
    return ax


def plot_gaps(table: pd.DataFrame, measure: str, *, ax: Axes) -> Axes:
    for i, (labels, own) in enumerate(groups(table, ["condition"])):
        name = f"{labels['condition']} ({own['n'].max():,} questions)"
        curve(ax, own["gap"] + (i - 1) * table["gap"].max() / 60, own, measure, name, **look(labels["condition"]))
    if measure == "accuracy":
        ax.axhline(0.25, color=GREY, linestyle="--", linewidth=0.8, label="chance")
    ax.set_xlabel("Gap (tokens)")
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    y_axis(ax, measure)
    return ax


def plot_published_gaps(table: pd.DataFrame, longest: int, *, ax: Axes) -> Axes:
    for i, (labels, own) in enumerate(groups(table[table["gap"] <= max(1.2 * longest, 3750)], ["model"])):
        name = f"{labels['model'].split('/')[-1]}, masked, published"
        ax.plot(own["gap"], own["accuracy"], label=name, **look(4 + i), **PUBLISHED)
    return ax
