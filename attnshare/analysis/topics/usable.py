"""Up to what length a model can be trusted."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from attnshare.analysis.display.numbers import cell, number, usable_length
from attnshare.analysis.display.phrases import FEWEST_TRIALS_SHOWN, Claims, Row
from attnshare.analysis.plots.layout import Drawn
from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.plots.style import GREY, as_text, length_axis, series_style, y_axis
from attnshare.analysis.statistics.falling_curve import KEPT
from attnshare.analysis.statistics.groups import DESIGN, groups, unfixed, untreated
from attnshare.analysis.statistics.usable_length import Curve, by_usable_length, curves
from attnshare.analysis.topic import Table, Topic, Writer
from attnshare.results.column_types import given
from attnshare.results.declarations import Declarations

ABOVE_CURVES, BAR_STEP = 1.14, 0.055  # the intervals stand in a strip of their own, so far apart
ANY_VALUE = "a rival's value counts as right"


def _usable_lengths(table: pd.DataFrame, declared: Declarations) -> Claims:
    """Without the outcome of the short prompt there is no real base, and so no finding."""
    table = untreated(table[~given(table, "base_length") & (table["n"] >= FEWEST_TRIALS_SHOWN)])
    for labels, group in groups(table, DESIGN):
        rows = [row for row in sorted(group.to_dict("records"), key=declared.place) if row["bound"] != "none"]
        if not rows:
            base = number(group["base_accuracy"].max(), "accuracy")
            yield labels, f"even the short prompt gets at most {base} right, so there is no usable length."
        elif any(map(_fails_as_given, rows)):
            sentence = (
                f"accuracy is already {number(rows[0]['given_accuracy'], 'accuracy')} as given, at about "
                f"{rows[0]['given_tokens']:,.0f} tokens, against {cell(rows[0], 'base_accuracy')} with the gold alone. "
                "So the rows' own distractors cost that much before any padding, and no usable length is given."
            )
            yield labels, sentence
        elif bounded := [row for row in rows if row["usable_length_low"] > 0 or row["usable_length_high"] < math.inf]:
            lengths = [f"{usable_length(row)} with {declared.condition(row).in_sentence}" for row in bounded]
            yield labels, f"the usable length, in tokens, is {'; '.join(lengths)}."


def _fails_as_given(row: Row) -> bool:
    """Tell whether the unpadded rows are shorter than the length at which the curve would fail, and fail already."""
    is_shorter = row.get("given_tokens", math.inf) < row["usable_length"]
    return bool(is_shorter and row["bound"] != "at_least" and row["given_accuracy"] < KEPT * row["base_accuracy"])


def _plot(found: Sequence[Curve], panel: Panel) -> None:
    """Draw each condition's fitted curve, as a part of the short prompt's accuracy, and its usable length."""
    ax = panel.ax
    for place, one in enumerate(sorted(found, key=lambda one: panel.declared.place(one.labels))):
        condition = panel.declared.condition(one.labels)
        colour = series_style(place if condition.colour is None else condition.colour, "condition")["color"]
        base = one.base["right"].mean() * one.best_possible
        fitted = one.fitted()
        name = condition.in_table + (f" ({ANY_VALUE})" if one.counts_rivals else "")
        ax.plot(fitted.points["length"], fitted.points["kept"], color=colour, label=as_text(name))
        cells = one.long.groupby("length")["right"].agg(["mean", "size"])
        areas = 2.2 * np.sqrt(cells["size"]).clip(upper=16)
        ax.scatter(cells.index, (cells["mean"] / base).clip(upper=1.08), areas, color=colour, linewidth=0, alpha=0.7)

        ends = np.clip([fitted.low, fitted.high], cells.index.min(), cells.index.max())
        height = ABOVE_CURVES + BAR_STEP * (place + 1)
        ax.plot(ends, [height, height], color=colour, linewidth=2, solid_capstyle="butt")
        for end, is_open, arrow in zip(ends, (fitted.low == 0, fitted.high == np.inf), "<>", strict=True):
            if is_open:  # the interval runs past the lengths that were measured
                ax.plot(end, height, marker=arrow, color=colour)
    ax.axhline(KEPT, color=GREY, linestyle="--", linewidth=0.9, label=f"usable: {KEPT:.0%}")
    ax.plot([], [], color=GREY, linewidth=2, label="usable length, 95% interval")
    length_axis(ax, sorted({length for one in found for length in one.long["length"].unique()}))
    y_axis(ax, "accuracy")
    top = ABOVE_CURVES + BAR_STEP * (max(len(found), 4) + 1)
    ax.axhspan(ABOVE_CURVES, top, color="0.94", linewidth=0, zorder=0)
    ax.set(ylabel="Accuracy kept (%)", ylim=(-0.04, top), yticks=np.linspace(0, 1, 5))
    ax.spines["left"].set_bounds(-0.04, ABOVE_CURVES)


def _figures(sheet: Sheet) -> Iterator[Drawn]:
    panels = []
    for labels, design in groups(unfixed(untreated(sheet.trials)), DESIGN):
        if found := [one for one in curves(design, sheet.study.declared) if one.is_worth_drawing]:
            panels.append((labels, found))
    caption = (
        "Accuracy as a part of the short prompt's. Each line is the fitted falling curve, and its usable length is "
        "where it crosses the dashed line. The bars in the grey strip are those lengths' 95% intervals. "
        "Larger dots have more trials."
    )
    for figure in sheet.panels(_plot, panels, 2.2, sharey=True):
        yield Drawn("usable_length", "usable", figure, caption)


TOPIC = Topic(
    tables=[
        Table(
            "usable",
            "Usable length: where accuracy falls to 85% of the base",
            "condition rival_style planted n usable_length base_accuracy base_length",
            lambda study: by_usable_length(unfixed(study.by_length), study.declared),
            rank=120,
            in_summary=lambda table: table[~given(table, "base_length")],
        )
    ],
    headings={
        "base_length": "base taken at",
        "base_accuracy": "base",
        "failing_length": "fails at",
        "failing_accuracy": "accuracy there",
    },
    writers=[Writer("usable", _usable_lengths, rank=170, figure="usable")],
    figures_of_all=_figures,
)
