"""Multiple choice across a gap, which is masked or visible."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter

from attnshare.analysis.display.numbers import cell
from attnshare.analysis.display.phrases import Claims
from attnshare.analysis.plots.curves import draw_along
from attnshare.analysis.plots.layout import Drawn
from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.plots.style import GREY, PUBLISHED, series_style
from attnshare.analysis.published import published, with_published
from attnshare.analysis.statistics.groups import DESIGN, Labels, groups
from attnshare.analysis.statistics.outcomes import changes, outcomes
from attnshare.analysis.topic import Table, Topic, Writer
from attnshare.results.column import Holds
from attnshare.results.column_types import has
from attnshare.results.contents import holds
from attnshare.results.declarations import Declarations

PUBLISHED_OPTIONS = 4  # in a multiple-choice question whose trial does not say


def chance_of(trials: pd.DataFrame) -> float:
    """Give the accuracy of guessing among the options of these multiple-choice trials."""
    return float((1 / trials.reindex(columns=["options"])["options"].fillna(PUBLISHED_OPTIONS)).mean())


def by_gap(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Tabulate by gap.

    `_change` is paired with the smallest gap, and `_over_masked` with the control of the same size.
    """
    same_question = ["haystack", "question"]
    rows: list[Labels] = []
    for design, of_design in groups(trials, DESIGN):
        controls = of_design[declared.has_role(of_design, "gap_control")]
        for labels, at_gap in groups(of_design, ["condition", "gap"]):
            row = design | labels | outcomes(at_gap) | {"chance": chance_of(at_gap)}
            curve = of_design[of_design["condition"] == labels["condition"]]
            if labels["gap"] > curve["gap"].min():
                row |= changes(at_gap, curve[curve["gap"] == curve["gap"].min()], same_question, "change")
            if labels["gap"] and declared.condition(row).role != "gap_control":
                row |= changes(at_gap, controls[controls["gap"] == labels["gap"]], same_question, "over_masked")
            rows.append(row)
    return with_published(pd.DataFrame(rows), "multiple_choice", ["model", "condition", "gap"])


def _across_gaps(table: pd.DataFrame, declared: Declarations) -> Claims:
    if not has(table, "accuracy"):
        return
    for labels, curve in groups(table, [*DESIGN, "condition"]):
        first, last = curve.iloc[0].to_dict(), curve.iloc[-1].to_dict()
        finding = (
            f"behind a {declared.condition(labels).in_table} gap, on {first['n']:,} questions, accuracy is "
            f"{cell(first, 'accuracy')} at {first['gap']:,} tokens and {cell(last, 'accuracy')} at {last['gap']:,}."
        )
        if first["accuracy_low"] <= first["chance"]:
            finding += " That is not clearly above chance to begin with."
        if last.get("empty", 0) > 0:
            finding += f" Replies with no option at the longest gap: {last['empty']:,.0f}."
        yield labels, finding


def plot_gap(trials: pd.DataFrame, measure: str, panel: Panel) -> None:
    draw_along(trials, "gap", measure, panel)
    if measure == "accuracy":
        panel.ax.axhline(chance_of(trials), color=GREY, linestyle="--", linewidth=0.8, label="chance")
    panel.ax.set_xlabel("Gap (tokens)")
    panel.ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def _plot_published(table: pd.DataFrame, longest: int, ax: Axes) -> None:
    """Add the study's own curves, up to about the longest gap that we measured."""
    near = table[table["gap"] <= max(1.2 * longest, 3750)]
    for number, (labels, rows) in enumerate(groups(near, ["model", "condition"])):
        name = f"{labels['model'].split('/')[-1]}, {labels['condition']}, published"
        ax.plot(rows["gap"], rows["accuracy"], label=name, **series_style(number), **PUBLISHED)


def _figures(sheet: Sheet, trials: pd.DataFrame) -> Iterator[Drawn]:
    if not holds(trials, Holds.GAPS):
        return
    figure = sheet.by_measure(trials, plot_gap, "accuracy", "loss", "share")
    if has(trials, "correct"):
        _plot_published(sheet.study.table("published_gaps"), trials["gap"].max(), figure.axes[0])
    yield Drawn("accuracy_by_gap", "gap", figure, "Multiple choice, with a gap between the problem and its options.")


TOPIC = Topic(
    needs=Holds.GAPS,
    tables=[
        Table(
            "gaps",
            "By gap",
            "condition gap n empty accuracy published_accuracy accuracy_change loss share",
            lambda study: by_gap(study.holding(Holds.GAPS), study.declared),
            rank=80,
        ),
        Table(
            "published_gaps",
            "Published, with a masked gap",
            "gap accuracy",
            lambda _: published("multiple_choice"),
            rank=290,
        ),
    ],
    writers=[Writer("gaps", _across_gaps, rank=110, figure="gap")],
    figures_of_setup=_figures,
)
