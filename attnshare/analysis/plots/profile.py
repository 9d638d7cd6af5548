"""Plot a profile: the falling curves that give the usable lengths, and what each cause costs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.style import GREY, as_text, length_axis, series_style, y_axis
from attnshare.analysis.statistics.falling_curve import KEPT
from attnshare.analysis.tables.usable import Curve


def usable(curves: Sequence[Curve], panel: Panel) -> None:
    """Draw each condition's fitted curve in its band, as a part of the short prompt's accuracy, with the threshold."""
    ax = panel.ax
    for number, curve in enumerate(sorted(curves, key=lambda curve: panel.declared.place(curve.labels))):
        condition = panel.declared.condition(curve.labels)
        colour = series_style(number if condition.colour is None else condition.colour, "condition")["color"]
        base = curve.base["right"].mean() * curve.best_possible
        fitted = curve.fitted().points
        ax.fill_between(
            fitted["length"], fitted["kept_low"], fitted["kept_high"], color=colour, alpha=0.14, linewidth=0
        )
        ax.plot(fitted["length"], fitted["kept"], color=colour, label=as_text(condition.in_table))
        cells = curve.long.groupby("length")["right"].agg(["mean", "size"])
        areas = 2.2 * np.sqrt(cells["size"]).clip(upper=16)
        ax.scatter(cells.index, (cells["mean"] / base).clip(upper=1.08), areas, color=colour, linewidth=0, alpha=0.7)
    ax.axhline(KEPT, color=GREY, linestyle="--", linewidth=0.9, label=f"usable: {KEPT:.0%}")
    length_axis(ax, sorted({length for curve in curves for length in curve.long["length"].unique()}))
    y_axis(ax, "accuracy")
    ax.set(ylabel="Accuracy kept (%)", ylim=(-0.04, 1.12))


def causes(table: pd.DataFrame, panel: Panel) -> None:
    """Draw a bar for each cause, from the rows of the `causes` table for one design and length."""
    ax = panel.ax
    for place, row in enumerate(table.to_dict("records")):
        colour = series_style(panel.declared.condition(row).colour or 0, "condition")["color"]
        errors = [[row["cost"] - row["cost_low"]], [row["cost_high"] - row["cost"]]]
        ax.barh(place, row["cost"], 0.6, xerr=errors, color=colour, error_kw={"elinewidth": 0.7, "capsize": 1.5})
    ax.axvline(0, color="black", linewidth=0.6)
    ax.set_yticks(
        range(len(table)), [as_text(cause).replace("conflicting ", "conflicting\n") for cause in table["cause"]]
    )
    ax.set(xlabel=f"Cost at {table['length'].iloc[0]:,} tokens (nats)", ylim=(len(table) - 0.4, -0.6))
