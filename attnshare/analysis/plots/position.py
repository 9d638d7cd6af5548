"""Plots of Lost in the Middle: the curve over positions, and a reader behind a retriever."""

import pandas as pd
from matplotlib.axes import Axes

from attnshare.analysis.groups import groups
from attnshare.analysis.plots.style import GREY, curve, look, y_axis


def plot_positions(table: pd.DataFrame, baselines: pd.DataFrame, measure: str, *, ax: Axes) -> Axes:
    series = list(groups(table, ["condition"]))
    for i, (labels, own) in enumerate(series):
        x = own["position"] + (i - (len(series) - 1) / 2) * own["size"] / 60
        curve(ax, x, own, measure, labels["condition"].replace("_", "-"), **look(labels["condition"]))
    if measure == "accuracy":
        for row in baselines.to_dict("records"):
            dashes = "--" if row["condition"] == "oracle" else ":"
            ax.axhline(row["accuracy"], color=GREY, linestyle=dashes, label=row["condition"].replace("_", "-"))
    ax.set_xticks(sorted(table["position"].unique()))
    ax.set_xlabel(f"Index of the gold item, among {table['size'].iloc[0]}")
    y_axis(ax, measure)
    return ax


def plot_retrieval(table: pd.DataFrame, *, ax: Axes) -> Axes:
    retrieved = table[table["size"] > 0]
    curve(ax, retrieved["size"], retrieved, "recall", "retriever's recall", **look(1))
    curve(ax, table["size"], table, "accuracy", "reader's accuracy", **look(0))
    ax.set_xticks(table["size"])
    y_axis(ax, "accuracy")
    ax.set(xlabel="Passages retrieved", ylabel="Questions (%)")
    return ax
