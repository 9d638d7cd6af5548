"""Plot a profile: the falling curves that give the usable lengths, and what each cause costs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.style import GREY, as_text, curve, length_axis, series_style, y_axis
from attnshare.analysis.statistics.falling_curve import KEPT
from attnshare.analysis.tables.usable import Curve

BAR_STEP = 0.055  # between the intervals under the curves


def usable(curves: Sequence[Curve], panel: Panel) -> None:
    """Draw each condition's fitted curve, as a part of the short prompt's accuracy, and its usable length."""
    ax = panel.ax
    for number, one in enumerate(sorted(curves, key=lambda one: panel.declared.place(one.labels))):
        condition = panel.declared.condition(one.labels)
        colour = series_style(number if condition.colour is None else condition.colour, "condition")["color"]
        base = one.base["right"].mean() * one.best_possible
        fitted = one.fitted()
        ax.plot(fitted.points["length"], fitted.points["kept"], color=colour, label=as_text(condition.in_table))
        cells = one.long.groupby("length")["right"].agg(["mean", "size"])
        areas = 2.2 * np.sqrt(cells["size"]).clip(upper=16)
        ax.scatter(cells.index, (cells["mean"] / base).clip(upper=1.08), areas, color=colour, linewidth=0, alpha=0.7)

        ends = np.clip([fitted.low, fitted.high], cells.index.min(), cells.index.max())
        height = -BAR_STEP * (number + 1.5)
        ax.plot(ends, [height, height], color=colour, linewidth=2, solid_capstyle="butt")
        for end, is_open, arrow in zip(ends, (fitted.low == 0, fitted.high == np.inf), "<>", strict=True):
            if is_open:  # the interval runs past the lengths that were measured
                ax.plot(end, height, marker=arrow, color=colour)
    ax.axhline(KEPT, color=GREY, linestyle="--", linewidth=0.9, label=f"usable: {KEPT:.0%}")
    ax.plot([], [], color=GREY, linewidth=2, label="usable length, 95% interval")
    length_axis(ax, sorted({length for one in curves for length in one.long["length"].unique()}))
    y_axis(ax, "accuracy")
    ax.set(
        ylabel="Accuracy kept (%)", ylim=(-BAR_STEP * (max(len(curves), 4) + 1.5), 1.12), yticks=np.linspace(0, 1, 5)
    )


def causes(table: pd.DataFrame, panel: Panel) -> None:
    """Draw each cause's cost across lengths, from the rows of the `causes` table for one design."""
    ax = panel.ax
    for number, (cause, rows) in enumerate(table.groupby("cause", sort=False)):
        style = series_style(panel.declared.condition(rows.iloc[0]).colour or 0, "condition")
        curve(ax, rows["length"] * 1.07 ** (number - 1.5), rows, "cost", as_text(cause), **style)
    ax.axhline(0, color="black", linewidth=0.6)
    for length in table.loc[table["collapsed"], "length"].unique():
        ax.axvspan(length / 2**0.5, length * 2**0.5, color="0.92", zorder=0, label="collapsed on plain filler")
    length_axis(ax, table["length"].unique().tolist())
    ax.set_ylabel("Cost (nats)")
