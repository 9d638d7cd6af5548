"""A measure along an axis that an experiment varies: length, rivals, dose, gap or position."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter

from attnshare.analysis.plots import style
from attnshare.analysis.plots.style import GREY, PUBLISHED, Series, as_text, curve, series_of, series_style, y_axis
from attnshare.analysis.statistics.groups import DESIGN, Labels, given, groups, has, outcomes, table, untreated
from attnshare.analysis.statistics.intervals import mean, rate
from attnshare.analysis.tables.lengths import MANY_RIVALS, by_length, by_rivals
from attnshare.analysis.tables.positions import PUBLISHED_OPTIONS, SWEPT
from attnshare.errors import AttnshareError, suggest

NEEDS = {"accuracy": "correct", "loss": "loss", "share": "share", "surprise": "lp_long"}


def _outcomes(cell: pd.DataFrame) -> Labels:
    return outcomes(cell) | (mean("surprise", -cell["lp_long"], cell["haystack"]) if has(cell, "lp_long") else {})


def _along(
    trials: pd.DataFrame,
    x: str,
    measure: str,
    ax: Axes,
    hue: str | None,
    place: Callable[[pd.Series, float], pd.Series] | None = None,
    apart: Sequence[str] = ("condition", "filler"),
) -> list[Series]:
    if measure not in NEEDS:
        raise AttnshareError(f"Unknown measure {measure!r}. {suggest(str(measure), NEEDS)}")
    if (trials := trials[given(trials, x) & given(trials, NEEDS[measure])]).empty:
        raise AttnshareError(f"This plot needs trials with {x} and {NEEDS[measure]}, and there are none.")
    drawn = list(series_of(trials, hue, apart))
    for series in drawn:
        cells = table(series.trials, [x], _outcomes)
        if place:
            at = place(cells[x], series.shift)
        elif pd.api.types.is_numeric_dtype(cells[x]):
            at = cells[x] + series.shift * np.ptp(trials[x].to_numpy(float)) / 25
        else:
            at = cells[x].map(as_text)
        curve(ax, at, cells, measure, series.name, **series.style)
    y_axis(ax, measure)
    return drawn


def by_axis(trials: pd.DataFrame, x: str, measure: str, ax: Axes, hue: str | None) -> None:
    _along(untreated(trials), x, measure, ax, hue)
    ax.set_xlabel(as_text(x))


def length(trials: pd.DataFrame, measure: str, ax: Axes, hue: str | None) -> None:
    trials = untreated(trials[trials.reindex(columns=["length"])["length"] > 0])
    for series in _along(trials, "length", measure, ax, hue, lambda x, shift: x * 1.1**shift):
        if measure == "accuracy" and has(own := by_length(series.trials), "published_accuracy"):
            ax.plot(
                own["length"], own["published_accuracy"], label=f"{series.name}, published", **series.style | PUBLISHED
            )
    style.length_axis(ax, trials["length"].unique().tolist())


def accidental(trials: pd.DataFrame) -> pd.DataFrame:
    """The conditions in which rivals arise by chance."""
    if not has(trials, "rivals"):
        return trials.iloc[:0]
    trials = untreated(trials[~given(trials, "prefers")])
    return trials[trials.groupby("condition")["rivals"].transform("max") > 0]


def rivals(trials: pd.DataFrame, measure: str, ax: Axes, hue: str | None) -> None:
    if not (trials := accidental(trials)).empty:
        trials = trials.assign(rivals=trials["rivals"].clip(upper=MANY_RIVALS))
    for series in _along(trials, "rivals", measure, ax, hue):
        one_length = has(series.trials, "length") and series.trials["length"].nunique() == 1
        if measure == "loss" and one_length and has(own := by_rivals(series.trials, True), "published_loss"):
            ax.plot(own["rivals"], own["published_loss"], label=f"{series.name}, published", **series.style | PUBLISHED)
    counts = range(int(trials["rivals"].max()) + 1)
    ax.set_xticks(counts, [f"{k}+" if k == MANY_RIVALS else str(k) for k in counts])
    ax.set_xlabel("Rivals (records with the asked key)")


def planted(trials: pd.DataFrame) -> pd.DataFrame:
    return untreated(trials, ["intervention"]).drop(index=untreated(trials).index)


def planted_rivals(trials: pd.DataFrame, measure: str, ax: Axes, hue: str | None) -> None:
    trials = planted(trials)
    words = {"plain": "rivals worded like the needle", "outdated": "rivals marked as outdated"}
    trials = trials.replace({"rival_style": words})
    _along(trials, "rivals", measure, ax, hue or "rival_style", apart=("rival_style", "condition", "filler", "length"))
    ax.set_xticks(sorted(trials["rivals"].unique()))
    ax.set_xlabel("Rivals planted, k")
    if measure == "surprise":
        k = np.linspace(0, trials["rivals"].max())
        ax.plot(k, np.log1p(k), color=GREY, linestyle="--", label="perfect reader among k alike: ln(k + 1)")


def dose(trials: pd.DataFrame, measure: str, ax: Axes, hue: str | None) -> None:
    """Each line passes through the same trials unsteered. A knock-out has no place on the axis, so it stands apart."""
    if not has(trials, "target"):
        raise AttnshareError("This plot needs steered trials, and there are none.")
    if has(trials, "rivals"):
        trials = trials.assign(planted=trials["rivals"].where(trials["rival_style"] != "none"))
    lines, none = [], untreated(trials, ["intervention"])
    for labels, own in groups(trials.dropna(subset="target"), ["target", "intervention"]):
        keys = [key for key in (*DESIGN, "condition", "haystack", "length", "needle_index") if key in own]
        both = pd.concat([own, none.merge(own[keys].drop_duplicates()).assign(**labels)])
        lines.append(both[both["rivals"] != 0] if labels["target"] == "rivals" and "rivals" in both else both)
    both = pd.concat(lines, ignore_index=True)
    finite = sorted(both["dose"][np.isfinite(both["dose"])].unique()) or [0]
    apart = finite[0] - max(finite[-1] - finite[0], 1) / 3
    keys = ["intervention", "target", "condition", "rival_style", "planted"]
    for series in series_of(both, hue or "intervention", keys):
        cells = table(series.trials, ["dose"], _outcomes)
        for own, name in ((cells[np.isfinite(cells["dose"])], series.name), (cells[np.isinf(cells["dose"])], None)):
            if len(own) and measure in own:
                curve(ax, own["dose"].clip(lower=apart), own, measure, name, **series.style)
    ticks = ({apart: "−∞"} if np.isinf(both["dose"]).any() else {}) | {d: f"{d:g}".replace("-", "−") for d in finite}
    ax.set_xticks(list(ticks), list(ticks.values()))
    ax.set_xlabel(as_text(f"Dose on the {' or '.join(both['target'].unique())} (logits)"))
    y_axis(ax, measure)


def gap(trials: pd.DataFrame, measure: str, ax: Axes, hue: str | None) -> None:
    _along(trials, "gap", measure, ax, hue)
    if measure == "accuracy":
        chance = (1 / trials.reindex(columns=["options"])["options"].fillna(PUBLISHED_OPTIONS)).mean()
        ax.axhline(chance, color=GREY, linestyle="--", linewidth=0.8, label="chance")
    ax.set_xlabel("Gap (tokens)")
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def published_gaps(table: pd.DataFrame, longest: int, ax: Axes) -> None:
    for i, (labels, own) in enumerate(groups(table[table["gap"] <= max(1.2 * longest, 3750)], ["model"])):
        name = f"{labels['model'].split('/')[-1]}, masked, published"
        ax.plot(own["gap"], own["accuracy"], label=name, **series_style(4 + i), **PUBLISHED)


def position(trials: pd.DataFrame, measure: str, ax: Axes, hue: str | None) -> None:
    swept = trials[trials["condition"].isin(SWEPT)]
    _along(swept, "position", measure, ax, hue, apart=("condition", "size"))
    if measure == "accuracy" and len(swept[["model", "variant"]].drop_duplicates()) == 1:
        for name, words, dashes in (("oracle", "gold alone", "--"), ("closed_book", "closed-book", ":")):
            if len(own := trials[trials["condition"] == name]):
                ax.axhline(own["correct"].mean(), color=GREY, linestyle=dashes, linewidth=0.8, label=words)
    ax.set_xticks(sorted(swept["position"].unique()))
    ax.set_xlabel(f"Index of the gold item, among {' or '.join(f'{size:.0f}' for size in swept['size'].unique())}")


def retrieval(trials: pd.DataFrame, ax: Axes, hue: str | None) -> None:
    retrieved = trials[given(trials, "recall")]
    if retrieved.empty:
        raise AttnshareError("This plot needs trials behind a retriever, and there are none.")
    own = pd.concat([retrieved, trials[trials["condition"] == "closed_book"]]).assign(condition="reader's accuracy")
    n = len(_along(own, "size", "accuracy", ax, hue))
    recall = table(
        retrieved.drop_duplicates(["haystack", "size"]), ["size"], lambda c: rate("recall", c["recall"], c["haystack"])
    )
    curve(ax, recall["size"], recall, "recall", "retriever's recall", **series_style(n))
    ax.set_xticks(sorted(own["size"].unique()))
    ax.set(xlabel="Passages retrieved", ylabel="Questions (%)")
