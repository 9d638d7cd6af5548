"""Plot a measure along an axis that an experiment varies: length, rivals, dose, gap or position."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from attnshare.analysis.plots.series import Panel, Series, series_of
from attnshare.analysis.plots.style import GREY, PUBLISHED, as_text, curve, length_axis, series_style, y_axis
from attnshare.analysis.renaming import as_measured
from attnshare.analysis.statistics.groups import (
    ARM,
    DESIGN,
    Labels,
    given,
    groups,
    has,
    tabulate,
    unfixed,
    untreated,
    with_planted,
)
from attnshare.analysis.statistics.intervals import mean, rate
from attnshare.analysis.statistics.outcomes import outcomes
from attnshare.analysis.statistics.variant_names import numbered
from attnshare.analysis.tables.lengths import MANY_RIVALS, by_length, by_rivals, with_chance_rivals
from attnshare.analysis.tables.positions import chance_of
from attnshare.errors import AttnshareError, suggest
from attnshare.results.columns import LABEL_PREFIX
from attnshare.results.conditions import Role
from attnshare.results.folder import BASE

COLUMN_OF = {"accuracy": "correct", "loss": "loss", "share": "share", "surprise": "lp_long"}  # for each measure
# The role of each baseline of a position task, with its label and its dashes.
BASELINE_LINES: tuple[tuple[Role, str, str], ...] = (
    ("gold_alone", "gold alone", "--"),
    ("no_context", "closed-book", ":"),
)


def _outcomes(trials: pd.DataFrame) -> Labels:
    row = outcomes(trials)
    if has(trials, "lp_long"):
        row |= mean("surprise", -trials["lp_long"], trials["haystack"])
    return row


def _draw_along(
    trials: pd.DataFrame,
    x: str,
    measure: str,
    panel: Panel,
    shifted: Callable[[pd.Series, float], pd.Series] | None = None,
    apart: Sequence[str] = ("condition", "filler"),
) -> list[Series]:
    """Draw a curve of the measure against x for each series. `shifted` moves a series sideways on a log axis."""
    if measure not in COLUMN_OF:
        raise AttnshareError(f"Unknown measure {measure!r}. {suggest(str(measure), COLUMN_OF)}")
    trials = trials[given(trials, x) & given(trials, COLUMN_OF[measure])]
    if trials.empty:
        raise AttnshareError(f"This plot needs trials with {x} and {COLUMN_OF[measure]}, and there are none.")
    drawn = series_of(trials, panel, apart)
    for series in drawn:
        table = tabulate(series.trials, [x], _outcomes)
        if shifted:
            places = shifted(table[x], series.shift)
        elif pd.api.types.is_numeric_dtype(table[x]):
            places = table[x] + series.shift * np.ptp(trials[x].to_numpy(float)) / 25
        else:
            places = table[x].map(as_text)
        curve(panel.ax, places, table, measure, series.name, **series.style)
    y_axis(panel.ax, measure)
    return drawn


def _draw_published(ax: Axes, table: pd.DataFrame, x: str, y: str, series: Series) -> None:
    if has(table, y):
        ax.plot(table[x], table[y], label=f"{series.name}, published", **series.style | PUBLISHED)


def along_axis(trials: pd.DataFrame, measure: str, panel: Panel, x: str) -> None:
    """Plot along an axis of a task's own. A baseline that has no place on that axis is a level line."""
    trials = untreated(trials)
    _draw_along(trials, x, measure, panel)
    level = trials[panel.declared.is_baseline(trials) & ~given(trials, x) & given(trials, COLUMN_OF[measure])]
    for labels, baseline in groups(level if _is_one_arm(trials) else level.iloc[:0], ["task", "condition"]):
        name = as_text(panel.declared.condition(labels).in_table)
        panel.ax.axhline(_outcomes(baseline)[measure], color=GREY, linestyle="--", linewidth=0.8, label=name)
    panel.ax.set_xlabel(as_text(x.removeprefix(LABEL_PREFIX)))


def checkpoints(trials: pd.DataFrame, measure: str, panel: Panel) -> None:
    """Plot across the variants that are named by a number, such as the checkpoints of a training run."""
    trials = unfixed(untreated(trials[~panel.declared.is_baseline(trials)]))
    variants = as_measured(trials)["variant"]
    word, numbers = numbered(variants.unique())
    if not numbers:
        raise AttnshareError("This plot needs two or more variants that are named by a number, such as step100.")
    trials = trials.assign(checkpoint=variants.map(numbers), variant=BASE)
    apart = ("condition", "filler", "size", "gap")
    _draw_along(trials, "checkpoint", measure, replace(panel, arms=()), apart=apart)
    panel.ax.set_xlabel(as_text(word.capitalize() or "Variant"))
    panel.ax.xaxis.set_major_locator(MaxNLocator(4, integer=all(value % 1 == 0 for value in numbers.values())))


def _is_one_arm(trials: pd.DataFrame) -> bool:
    return len(trials[ARM].drop_duplicates()) == 1


def length(trials: pd.DataFrame, measure: str, panel: Panel) -> None:
    trials = untreated(trials[trials.reindex(columns=["length"])["length"] > 0])
    for series in _draw_along(trials, "length", measure, panel, lambda x, shift: x * 1.1**shift):
        if measure == "accuracy":
            _draw_published(panel.ax, by_length(as_measured(series.trials)), "length", "published_accuracy", series)
    length_axis(panel.ax, trials["length"].unique().tolist())


def rivals(trials: pd.DataFrame, measure: str, panel: Panel) -> None:
    trials = with_chance_rivals(trials)
    for series in _draw_along(trials, "rivals", measure, panel):
        if measure == "loss" and has(series.trials, "length") and series.trials["length"].nunique() == 1:
            _draw_published(
                panel.ax, by_rivals(as_measured(series.trials), within_length=True), "rivals", "published_loss", series
            )
    counts = range(int(trials["rivals"].max()) + 1)
    panel.ax.set_xticks(counts, [f"{k}+" if k == MANY_RIVALS else str(k) for k in counts])
    panel.ax.set_xlabel("Rivals")


def with_planted_rivals(trials: pd.DataFrame) -> pd.DataFrame:
    """Keep the unsteered trials in which rivals were planted."""
    return untreated(trials, ["intervention"]).drop(index=untreated(trials).index)


def planted_rivals(trials: pd.DataFrame, measure: str, panel: Panel) -> None:
    styles = {"plain": "rivals worded like the needle", "outdated": "rivals marked as outdated"}
    trials = with_planted_rivals(trials).replace({"rival_style": styles})
    by_style = replace(panel, hue=panel.hue or "rival_style")
    _draw_along(trials, "rivals", measure, by_style, apart=("rival_style", "condition", "filler", "length"))
    panel.ax.set_xticks(sorted(trials["rivals"].unique()))
    panel.ax.set_xlabel("Rivals planted, k")
    if measure == "surprise":
        k = np.linspace(0, trials["rivals"].max())
        panel.ax.plot(k, np.log1p(k), color=GREY, linestyle="--", label="perfect reader among k alike: ln(k + 1)")


def dose(trials: pd.DataFrame, measure: str, panel: Panel) -> None:
    """Plot against the dose of steering. A knock-out has no place on the axis, so it stands apart, to the left."""
    if not has(trials, "target"):
        raise AttnshareError("This plot needs steered trials, and there are none.")
    trials = _through_dose_zero(with_planted(trials))
    doses = sorted(trials["dose"][np.isfinite(trials["dose"])].unique()) or [0]
    knock_out_at = doses[0] - max(doses[-1] - doses[0], 1) / 3
    apart = ["intervention", "target", "condition", "rival_style", "planted"]
    for series in series_of(trials, replace(panel, hue=panel.hue or "intervention"), apart):
        table = tabulate(series.trials, ["dose"], _outcomes)
        is_finite = np.isfinite(table["dose"])
        for rows, name in ((table[is_finite], series.name), (table[~is_finite], None)):
            if len(rows) and measure in rows:
                curve(panel.ax, rows["dose"].clip(lower=knock_out_at), rows, measure, name, **series.style)
    ticks = {knock_out_at: "−∞"} if np.isinf(trials["dose"]).any() else {}
    ticks |= {value: f"{value:g}".replace("-", "−") for value in doses}
    panel.ax.set_xticks(list(ticks), list(ticks.values()))
    panel.ax.set_xlabel(as_text(f"Dose on the {' or '.join(trials['target'].unique())} (logits)"))
    y_axis(panel.ax, measure)


def _through_dose_zero(trials: pd.DataFrame) -> pd.DataFrame:
    """Give each kind of steering a copy of its own trials unsteered, so that its line passes through dose 0."""
    unsteered = untreated(trials, ["intervention"])
    lines = []
    for labels, steered in groups(trials.dropna(subset="target"), ["target", "intervention"]):
        keys = [key for key in (*DESIGN, "condition", "haystack", "length", "needle_index") if key in steered]
        line = pd.concat([steered, unsteered.merge(steered[keys].drop_duplicates()).assign(**labels)])
        lines.append(line[line["rivals"] != 0] if labels["target"] == "rivals" and "rivals" in line else line)
    return pd.concat(lines, ignore_index=True)


def gap(trials: pd.DataFrame, measure: str, panel: Panel) -> None:
    _draw_along(trials, "gap", measure, panel)
    if measure == "accuracy":
        panel.ax.axhline(chance_of(trials), color=GREY, linestyle="--", linewidth=0.8, label="chance")
    panel.ax.set_xlabel("Gap (tokens)")
    panel.ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def published_gaps(table: pd.DataFrame, longest: int, ax: Axes) -> None:
    """Add the study's own curves, up to about the longest gap that we measured."""
    near = table[table["gap"] <= max(1.2 * longest, 3750)]
    for number, (labels, rows) in enumerate(groups(near, ["model", "condition"])):
        name = f"{labels['model'].split('/')[-1]}, {labels['condition']}, published"
        ax.plot(rows["gap"], rows["accuracy"], label=name, **series_style(number), **PUBLISHED)


def position(trials: pd.DataFrame, measure: str, panel: Panel) -> None:
    swept = trials[panel.declared.has_role(trials, "swept")]
    _draw_along(swept, "position", measure, panel, apart=("condition", "size"))
    if measure == "accuracy" and _is_one_arm(swept):
        for role, label, dashes in BASELINE_LINES:
            baseline = trials[panel.declared.has_role(trials, role)]
            if len(baseline):
                panel.ax.axhline(baseline["correct"].mean(), color=GREY, linestyle=dashes, linewidth=0.8, label=label)
    sizes = " or ".join(f"{size:.0f}" for size in swept["size"].unique())
    panel.ax.set_xticks(sorted(swept["position"].unique()))
    panel.ax.set_xlabel(f"Gold's index, among {sizes}")


def retrieval(trials: pd.DataFrame, panel: Panel) -> None:
    """Plot the reader's accuracy and the retriever's recall, against the number of passages retrieved."""
    retrieved = trials[given(trials, "recall")]
    if retrieved.empty:
        raise AttnshareError("This plot needs trials behind a retriever, and there are none.")
    reader = pd.concat([retrieved, trials[panel.declared.has_role(trials, "no_context")]])
    n_series = len(_draw_along(reader.assign(condition="reader's accuracy"), "size", "accuracy", panel))
    once = retrieved.drop_duplicates(["haystack", "size"])
    recall = tabulate(once, ["size"], lambda cell: rate("recall", cell["recall"], cell["haystack"]))
    curve(panel.ax, recall["size"], recall, "recall", "retriever's recall", **series_style(n_series))
    panel.ax.set_xticks(sorted(reader["size"].unique()))
    panel.ax.set(xlabel="Passages retrieved", ylabel="Questions (%)")
