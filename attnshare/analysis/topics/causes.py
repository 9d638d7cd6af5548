"""What each cause of failure costs: distance, dilution, look-alikes and a conflicting record."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from attnshare.analysis.display.numbers import cell
from attnshare.analysis.display.phrases import Claims, Row, doubt, sign_of
from attnshare.analysis.plots.layout import Drawn, is_drawn
from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.plots.style import as_text, curve, length_axis, series_style
from attnshare.analysis.statistics.groups import DESIGN, Labels, groups, rows_with, untreated
from attnshare.analysis.statistics.intervals import FEWEST_FOR_FITS, FEWEST_FOR_MEANS, mean
from attnshare.analysis.statistics.multiplicity import clear_signs
from attnshare.analysis.statistics.usable_length import equal_rivals
from attnshare.analysis.topic import Table, Topic, Writer
from attnshare.results.column_types import has
from attnshare.results.conditions import Condition
from attnshare.results.declarations import Declarations


def by_cause(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Give each cause's `cost`, which is its condition's paired rise in loss over the condition before it.

    The costliest cause also has `lead`, which is how much more it costs than the next.
    """
    if not has(trials, "length", "loss"):
        return pd.DataFrame()
    trials = untreated(trials[trials["length"] > 0])
    rows = []
    for labels, group in groups(trials, [*DESIGN, "length"]):
        steps = [condition for condition in declared.by_task[labels["task"]].conditions if condition.cause]
        rows += [labels | row for row in _causes(group, labels, steps)]
    return pd.DataFrame(rows)


def _has_collapsed(trials: pd.DataFrame, steps: list[Condition]) -> bool:
    """Tell whether the first two causes leave under half of the short prompt's accuracy."""
    if len(steps) < 3 or not has(trials, "correct", "correct_short"):
        return False
    second = trials[trials["condition"] == steps[1].name]
    return bool(second["correct"].mean() < second["correct_short"].mean() / 2)


def _causes(trials: pd.DataFrame, labels: Labels, steps: list[Condition]) -> list[Labels]:
    trials = trials[trials["condition"].isin([step.name for step in steps])]
    if trials.empty:
        return []
    keys = [key for key in ("haystack", "needle_index") if key in trials]
    losses = trials.pivot_table("loss", keys, "condition").dropna()
    measured = [step for step in steps if step.name in losses]
    if len(measured) < 2 or measured != steps[: len(measured)] or losses.empty:
        return []
    haystacks = losses.index.get_level_values("haystack").to_series(index=losses.index)
    if haystacks.nunique() < FEWEST_FOR_MEANS:
        return []

    costs = pd.DataFrame(index=losses.index)
    before = 0.0
    for step in measured:
        unavoidable = np.log1p(equal_rivals(labels, step))  # a perfect reader would pay that much
        costs[step.name] = losses[step.name] - before - unavoidable
        before = losses[step.name]
    costliest, runner_up = costs.mean().nlargest(2).index
    rows = []
    collapsed = _has_collapsed(trials, measured)
    for step in measured:
        row: Labels = {"cause": step.cause, "condition": step.name, "n": len(costs), "haystacks": haystacks.nunique()}
        row["collapsed"] = collapsed
        row |= mean("cost", costs[step.name], haystacks)
        cell = trials[trials["condition"] == step.name]
        if has(cell, "share"):
            row |= mean("share", cell["share"], cell["haystack"], (0, 1))
        if step.name == costliest:
            row |= mean("lead", costs[costliest] - costs[runner_up], haystacks)
        rows.append(row)
    return rows


def at_telling_length(causes: pd.DataFrame) -> pd.DataFrame:
    """Keep one length for each design: the longest of those that have enough haystacks and compare the most causes.

    Where plain filler has made the model collapse, there is nothing left for other causes to cost, so that is no guide.
    """
    kept = []
    for _, group in groups(causes, DESIGN):
        group = group if group["collapsed"].all() else group[~group["collapsed"]]
        enough = group[group["haystacks"] >= min(FEWEST_FOR_FITS, group["haystacks"].max())]
        n_causes = enough.groupby("length")["cause"].transform("size")
        fullest = enough[n_causes == n_causes.max()]
        kept.append(fullest[fullest["length"] == fullest["length"].max()])
    return pd.concat(kept) if kept else causes


def costliest_cause(table: pd.DataFrame, declared: Declarations) -> Claims:
    def cost(row: Row) -> str:
        amount = f"{cell(row, 'cost')} nats"
        if declared.condition(row).rivals:
            amount += " beyond what a perfect reader pays"
        return f"{row['cause']} ({amount})"

    table = at_telling_length(table)
    table = table.assign(sign=clear_signs(table, ["cost"])["cost"])
    for labels, group in groups(table, DESIGN):
        first, second = group.nlargest(2, "cost").to_dict("records")
        start = f"at {first['length']:,} tokens, "
        if first["sign"] <= 0:
            sentence = f"{start}even the largest cost, that of {cost(first)}, is not clearly above zero."
            yield labels, sentence + doubt(first, "cost", first["sign"])
        elif sign_of(first, "lead") <= 0:
            yield labels, f"{start}these trials cannot tell which costs more: {cost(first)} or {cost(second)}."
        elif len(group) == 2:
            yield labels, f"{start}{cost(first)} costs more than {cost(second)}."
        else:
            yield labels, f"{start}the costliest cause is {cost(first)}, ahead of {cost(second)}."


def _plot(table: pd.DataFrame, panel: Panel) -> None:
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


def _figures(sheet: Sheet) -> Iterator[Drawn]:
    panels = list(groups(sheet.study.table("causes"), DESIGN))
    usable = sheet.study.table("usable")
    if has(usable, "bound"):  # a cost means little for needles that the model cannot do at all
        doable = usable[usable["bound"] != "none"]
        panels = [(labels, rows) for labels, rows in panels if len(rows_with(doable, labels))]
    for figure in sheet.panels(_plot, panels, 2.2, sharey=True):
        caption = "What each cause adds to the loss, on the same haystacks."
        if is_drawn("collapsed", figure.axes):
            caption += (
                " In the grey stretch, plain filler alone makes the model collapse, so later causes have nothing left "
                "to cost."
            )
        yield Drawn("causes", "causes", figure, caption)


TOPIC = Topic(
    tables=[
        Table(
            "causes",
            "What each cause adds to the loss",
            "length cause n cost share",
            lambda study: by_cause(study.by_length, study.declared),
            rank=190,
        )
    ],
    headings={"cost": "cost, nats"},
    writers=[Writer("causes", costliest_cause, rank=180, figure="causes")],
    figures_of_all=_figures,
)
