"""Accuracy, loss and share by condition and length, and by the needle's depth."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from attnshare.analysis.display.numbers import cell
from attnshare.analysis.display.phrases import Claims, Row, accuracy_trend
from attnshare.analysis.plots.curves import draw_along, draw_published
from attnshare.analysis.plots.layout import Drawn, label_left_only
from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.plots.style import LABELS, as_text, length_axis
from attnshare.analysis.published import with_published
from attnshare.analysis.renaming import as_measured
from attnshare.analysis.statistics.groups import DESIGN, Labels, groups, tabulate, unfixed, untreated
from attnshare.analysis.statistics.intervals import rate
from attnshare.analysis.statistics.outcomes import outcomes
from attnshare.analysis.topic import Table, Topic, Writer
from attnshare.results.column import Holds
from attnshare.results.column_types import given, has
from attnshare.results.contents import holds
from attnshare.results.declarations import Declarations

WAYS_OF_ASKING = {"as_given": "as given", "gold_alone": "with the gold alone", "no_context": "closed-book"}  # by role
BAND_EDGES = (0.3, 0.5, 0.7)  # of the depth, between the rows of its map


def by_length(trials: pd.DataFrame) -> pd.DataFrame:
    table = tabulate(untreated(trials), [*DESIGN, "fix", "condition", "filler", "length"], _outcomes_with_gold)
    return with_published(table, "accuracy", ["model", "condition", "filler", "length"])


def _outcomes_with_gold(trials: pd.DataFrame) -> Labels:
    """Where only some questions have gold, also give the accuracy on those. Only that compares with the gold alone."""
    has_gold = given(trials, "correct_short")
    if not holds(trials, Holds.QUESTIONS) or has_gold.all() or not has_gold.any():
        return outcomes(trials)
    return outcomes(trials) | rate("accuracy_with_gold", trials["correct"][has_gold], trials["haystack"][has_gold])


def _benchmark_scores(table: pd.DataFrame, declared: Declarations) -> Claims:
    """Give a benchmark's scores by its own rule, which may give part marks."""
    if not has(table, "score", "length", "accuracy"):
        return
    for labels, group in groups(table.dropna(subset="score"), DESIGN):
        tasks = []
        for task, rows in groups(group, ["condition"]):
            scores = " and ".join(f"{cell(row, 'score')} at {row['length']:,.0f}" for row in rows.to_dict("records"))
            tasks.append(f"{scores} tokens on {task['condition']}")
        sentence = f"the benchmark's own score is {'; '.join(tasks)}."
        if (group["score"] > group["accuracy"] + 1e-9).any():
            sentence += " Accuracy counts only full marks."
        yield labels, sentence


def _accuracy(table: pd.DataFrame, declared: Declarations) -> Claims:
    table = unfixed(table[given(table, "accuracy")])
    n_curves = len(list(groups(table[given(table, "length")], [*DESIGN, "condition", "filler"])))
    for labels, group in groups(table, DESIGN):
        # The table is sorted by length, so each role keeps its row at the longest one.
        by_role: dict[str, Row] = {declared.condition(row).role: row for row in group.to_dict("records")}
        if "as_given" in by_role:
            yield labels, _ways_of_asking(by_role)
        if trends := list(_trends(group, declared, n_curves)):
            yield labels, f"accuracy {'; it '.join(trends)}."
        calm, busy = by_role.get("calm"), by_role.get("busy")
        if (
            calm
            and busy
            and has(group, "length")
            and calm["length"] == busy["length"]
            and accuracy_trend(calm, busy, n_curves // 2)
        ):
            sentence = (
                f"at the same {calm['length']:,.0f} tokens, accuracy is "
                f"{cell(calm, 'accuracy')} with {declared.condition(calm).in_sentence} and "
                f"{cell(busy, 'accuracy')} with {declared.condition(busy).in_sentence}."
            )
            yield labels, sentence


def _ways_of_asking(by_role: dict[str, Row]) -> str:
    """Give the accuracy as given, with the gold alone and closed-book. Each sentence rests on one set of questions."""
    as_given, alone = by_role["as_given"], by_role.get("gold_alone")
    ways = {role: way for role, way in WAYS_OF_ASKING.items() if role in by_role}
    of_some = ""
    if alone and alone["n"] < as_given["n"]:
        del ways["gold_alone"]
        of_some = (
            f" On the {alone['n']:,} that have gold, it is {cell(as_given, 'accuracy_with_gold')} as given and "
            f"{cell(alone, 'accuracy')} with the gold alone."
        )
    rates = [f"{cell(by_role[role], 'accuracy')} {way}" for role, way in ways.items()]
    questions = "question" if as_given["n"] == 1 else "questions"
    return f"accuracy is {', '.join(rates)} ({as_given['n']:,} {questions}).{of_some}"


def _trends(table: pd.DataFrame, declared: Declarations, n_curves: int) -> Iterator[str]:
    """Describe each curve whose accuracy clearly changes with length.

    A fall is measured from the curve's best point.
    """
    for _, curve in groups(table[given(table, "length") & given(table, "accuracy_low")], ["condition", "filler"]):
        rows = curve.to_dict("records")
        start, end = rows[0], rows[-1]
        if accuracy_trend(start, end, n_curves) < 0:
            start = max(rows, key=lambda row: row["accuracy"])
        trend, condition = accuracy_trend(start, end, n_curves), declared.condition(end)
        if trend and not condition.rivals:  # among equal rivals, accuracy says little
            yield (
                f"{'falls' if trend < 0 else 'rises'} from {cell(start, 'accuracy')} at {start['length']:,.0f} "
                f"tokens to {cell(end, 'accuracy')} at {end['length']:,.0f} with {condition.in_sentence}"
            )


def plot_length(trials: pd.DataFrame, measure: str, panel: Panel) -> None:
    trials = untreated(trials[trials.reindex(columns=["length"])["length"] > 0])
    for series in draw_along(trials, "length", measure, panel, lambda x, shift: x * 1.1**shift):
        if measure == "accuracy":
            draw_published(panel.ax, by_length(as_measured(series.trials)), "length", "published_accuracy", series)
    length_axis(panel.ax, trials["length"].unique().tolist())


def depth_grid(trials: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the mean loss, with a row for each band of depths and a column for each length."""
    is_inside = trials["depth"].dropna().between(0.1, 0.9).all()  # as a needle's depth is drawn
    edges = [0.1, *BAND_EDGES, 0.9] if is_inside else [0, *BAND_EDGES, 1]
    names = [f"{100 * low:.0f}–{100 * high:.0f}" for low, high in pairwise(edges)]
    bands = pd.cut(trials["depth"], edges, include_lowest=True, labels=names)
    return trials.groupby([bands, "length"], observed=False)["loss"].mean().unstack()


def plot_depth(
    trials: pd.DataFrame, ax: Axes, limits: tuple[float, float] | None = None, colour_bar: bool = True
) -> None:
    """Draw the mean loss by the needle's depth and the length. A cell without trials has no number."""
    grid = depth_grid(trials)
    low, high = limits or (min(grid.min().min(), 0), grid.max().max())
    look = {"annot": True, "fmt": "z.1f", "annot_kws": {"size": "small"}, "cbar_kws": {"label": "Mean loss (nats)"}}
    sns.heatmap(grid.astype(float), ax=ax, cmap="rocket_r", vmin=low, vmax=high, cbar=colour_bar, **look)
    names = [f"{length:,.0f}" for length in grid.columns]
    ax.set_xticks(np.arange(len(names)) + 0.5, names, rotation=90 if len(" ".join(names)) > 20 else 0)
    ax.set_yticks(np.arange(len(grid)) + 0.5, grid.index, rotation=0)
    ax.set(xlabel=LABELS["length"], ylabel="Needle depth (%)", facecolor="white", ylim=(len(grid), 0))
    ax.tick_params(length=0)


def _by_length(sheet: Sheet, trials: pd.DataFrame) -> Iterator[Drawn]:
    plain = unfixed(trials)
    with_length = untreated(plain[plain["length"] > 0]) if "length" in plain else plain.iloc[:0]
    if has(with_length, "correct") and with_length["length"].nunique() > 1:
        figure = sheet.by_condition(with_length, plot_length, "accuracy")
        yield Drawn("accuracy_by_length", "accuracy", figure, "How often the answer is right, as the prompt grows.")


def _by_depth(sheet: Sheet, trials: pd.DataFrame, _: Labels) -> Iterator[Drawn]:
    """Draw a heat map for each condition, all on one scale."""
    deep = untreated(trials[given(trials, "depth") & given(trials, "length")])
    if not (has(deep, "loss") and 1 < deep["length"].nunique() <= 12 and deep["depth"].between(0, 1).all()):
        return
    conditions = [group for _, group in groups(deep, ["condition"])]
    means = pd.concat(map(depth_grid, conditions))
    limits = min(means.min().min(), 0), means.max().max()
    figure, axes = sheet.canvas(len(conditions), 2.2, narrowest=0.9 + 0.3 * deep["length"].nunique())
    for group, ax in zip(conditions, axes, strict=True):
        plot_depth(group, ax, limits, colour_bar=ax is axes[-1])
        ax.set_title(as_text(group["condition"].iloc[0]))
    label_left_only(axes)
    yield Drawn("depth_by_length", "depth", figure, "Mean loss by where the needle lies and by length.")


TOPIC = Topic(
    tables=[
        Table(
            "lengths",
            "By condition and length",
            "condition length n accuracy score published_accuracy loss share",
            lambda study: by_length(study.by_length),
            rank=50,
            in_summary=unfixed,
        )
    ],
    writers=[
        Writer("lengths", _benchmark_scores, rank=80, figure="accuracy"),
        Writer("lengths", _accuracy, rank=160, figure="accuracy"),
    ],
    figures_of_setup=_by_length,
    figures_of_design=_by_depth,
)
