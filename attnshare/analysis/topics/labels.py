"""Outcomes by a user's label, and along any axis that a task of their own varies."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from attnshare.analysis.plots.curves import COLUMN_OF, curve_outcomes, draw_along, is_one_variant
from attnshare.analysis.plots.layout import Drawn
from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.plots.style import GREY, as_text
from attnshare.analysis.statistics.groups import DESIGN, groups, only, tabulate, untreated
from attnshare.analysis.statistics.outcomes import outcomes
from attnshare.analysis.study import Study
from attnshare.analysis.topic import Table, Topic
from attnshare.output import slug
from attnshare.results.column_types import given, has
from attnshare.results.columns import LABEL_PREFIX
from attnshare.results.declarations import Declarations
from attnshare.results.labels import column_of

OWN_AXES = {"length": ("length",), "gap": ("length", "gap"), "position": ("length", "size", "position")}
OUTCOMES = "n accuracy score loss share"


def further_axes(trials: pd.DataFrame, declared: Declarations) -> dict[str, str]:
    """Find the axes that tasks vary beyond their design's, which has tables of its own. Give each with its column."""
    axes = {}
    for task in trials["task"].unique():
        declaration = declared.by_task[task]
        for axis in declaration.axes:
            column = column_of(trials, axis)
            if axis not in OWN_AXES[declaration.design] and column and has(trials, column):
                axes[axis] = column
    return axes


def by_label(trials: pd.DataFrame, labels: Sequence[str]) -> pd.DataFrame:
    return tabulate(untreated(trials), list(dict.fromkeys([*DESIGN, "condition", *labels])), outcomes)


def _plot(trials: pd.DataFrame, measure: str, panel: Panel, x: str) -> None:
    """Plot along an axis of a task's own. A baseline that has no place on that axis is a level line."""
    trials = untreated(trials)
    draw_along(trials, x, measure, panel)
    level = trials[panel.declared.is_baseline(trials) & ~given(trials, x) & given(trials, COLUMN_OF[measure])]
    for labels, baseline in groups(level if is_one_variant(trials) else level.iloc[:0], ["task", "condition"]):
        name = as_text(panel.declared.condition(labels).in_table)
        panel.ax.axhline(curve_outcomes(baseline)[measure], color=GREY, linestyle="--", linewidth=0.8, label=name)
    panel.ax.set_xlabel(as_text(x.removeprefix(LABEL_PREFIX)))


def _by_axis(axis: str, column: str, study: Study) -> pd.DataFrame:
    return by_label(only(study.once, given(study.once, column)), [column]).rename(columns={column: axis})


def _tables_of_axes(study: Study) -> Iterator[Table]:
    for axis, column in further_axes(study.once, study.declared).items():
        yield Table(f"by_{axis}", f"By {axis}", f"condition {axis} {OUTCOMES}", partial(_by_axis, axis, column), rank=0)


def _figures(sheet: Sheet, trials: pd.DataFrame) -> Iterator[Drawn]:
    for axis, column in further_axes(trials, sheet.study.declared).items():
        figure = sheet.by_measure(trials, partial(_plot, x=column), "accuracy", "loss", "share")
        yield Drawn(f"accuracy_by_{slug(axis)}", "axis", figure, "Each outcome along an axis of this task's own.")


TOPIC = Topic(
    tables=[
        Table(
            "by",
            "By label",
            f"condition BY {OUTCOMES}",
            lambda study: by_label(study.once, study.by) if study.by else pd.DataFrame(),
            rank=10,
        )
    ],
    further_tables=_tables_of_axes,
    figures_of_setup=_figures,
)
