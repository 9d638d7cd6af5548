"""What rivals cost: those that arise by chance in competing filler, and those that are planted."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from attnshare.analysis.display.numbers import cell
from attnshare.analysis.display.phrases import Claims, under
from attnshare.analysis.plots.curves import draw_along, draw_published
from attnshare.analysis.plots.layout import Drawn
from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.plots.style import GREY
from attnshare.analysis.published import with_published
from attnshare.analysis.renaming import as_measured
from attnshare.analysis.statistics.groups import DESIGN, Labels, groups, tabulate, unfixed, untreated
from attnshare.analysis.statistics.intervals import mean
from attnshare.analysis.statistics.outcomes import changes, outcomes
from attnshare.analysis.statistics.pairs import SAME_TRIAL
from attnshare.analysis.topic import Table, Topic, Writer
from attnshare.output import slug
from attnshare.results.column_types import given, has
from attnshare.results.declarations import Declarations

MANY_RIVALS = 6  # rivals that arose by chance are counted up to this, as published


def with_chance_rivals(trials: pd.DataFrame) -> pd.DataFrame:
    """Keep the conditions in which rivals arise by chance, and count those rivals up to MANY_RIVALS."""
    trials = untreated(trials[~given(trials, "prefers")])
    if not has(trials, "rivals"):
        return trials.iloc[:0]
    trials = trials[trials.groupby("condition")["rivals"].transform("max") > 0]
    return trials.assign(rivals=trials["rivals"].clip(upper=MANY_RIVALS))


def by_rivals(trials: pd.DataFrame, within_length: bool = False) -> pd.DataFrame:
    """Tabulate by the rivals that arose by chance. They grow with length, so the study compares them within one."""
    keys = [*DESIGN, "condition", "length", "rivals"] if within_length else [*DESIGN, "condition", "rivals"]
    table = tabulate(with_chance_rivals(trials), keys, outcomes)
    return with_published(table, "rivals", ["model", "condition", "length", "rivals"])


def by_planted_rivals(trials: pd.DataFrame) -> pd.DataFrame:
    """Tabulate by planted rivals. `surprise` is -lp_long, and `ambiguity` is what a perfect reader would pay of it."""
    if not has(trials, "rivals"):
        return pd.DataFrame()
    planted = trials[(trials["intervention"] == "none") & (trials["rival_style"] != "none")]
    rows = []
    for labels, group in groups(planted, [*DESIGN, "condition", "filler", "length", "rival_style"]):
        without_rivals = group[group["rivals"] == 0]
        for count, at_count in groups(group, ["rivals"]):
            row = labels | count | outcomes(at_count) | changes(at_count, without_rivals, SAME_TRIAL, "change")
            if has(at_count, "lp_long", "prefers"):
                row |= mean("surprise", -at_count["lp_long"], at_count["haystack"])
                # Among k rivals that are worded like the needle, a perfect reader expects ln(k + 1) nats.
                row["ambiguity"] = np.log1p(count["rivals"]) if labels["rival_style"] == "plain" else 0.0
                row |= {
                    f"prefers_{whose}": (at_count["prefers"] == whose).mean()
                    for whose in ("needle", "rival", "neither")
                }
            rows.append(row)
    return pd.DataFrame(rows)


def _cost_of_planted(table: pd.DataFrame, declared: Declarations) -> Claims:
    for labels, group in groups(table, [*DESIGN, "condition", "length", "rival_style"]):
        most = group.iloc[-1].to_dict()
        if most["rivals"] and has(group, "surprise"):
            length = f" of {labels['length']:,} tokens" if labels.get("length") else ""
            sentence = (
                f"{under(labels, declared)}{length} and {most['rivals']} {labels['rival_style']} rivals, the answer "
                f"costs {cell(most, 'surprise')} nats, where a perfect reader expects {most['ambiguity']:.2f}."
            )
            yield labels, sentence


def plot_rivals(trials: pd.DataFrame, measure: str, panel: Panel) -> None:
    trials = with_chance_rivals(trials)
    for series in draw_along(trials, "rivals", measure, panel):
        if measure == "loss" and has(series.trials, "length") and series.trials["length"].nunique() == 1:
            draw_published(
                panel.ax, by_rivals(as_measured(series.trials), within_length=True), "rivals", "published_loss", series
            )
    counts = range(int(trials["rivals"].max()) + 1)
    panel.ax.set_xticks(counts, [f"{k}+" if k == MANY_RIVALS else str(k) for k in counts])
    panel.ax.set_xlabel("Rivals")


def with_planted_rivals(trials: pd.DataFrame) -> pd.DataFrame:
    """Keep the unsteered trials in which rivals were planted."""
    return untreated(trials, ["intervention"]).drop(index=untreated(trials).index)


def plot_planted_rivals(trials: pd.DataFrame, measure: str, panel: Panel) -> None:
    styles = {"plain": "rivals worded like the needle", "outdated": "rivals marked as outdated"}
    trials = with_planted_rivals(trials).replace({"rival_style": styles})
    by_style = replace(panel, hue=panel.hue or "rival_style")
    draw_along(trials, "rivals", measure, by_style, apart=("rival_style", "condition", "filler", "length"))
    panel.ax.set_xticks(sorted(trials["rivals"].unique()))
    panel.ax.set_xlabel("Rivals planted, k")
    if measure == "surprise":
        k = np.linspace(0, trials["rivals"].max())
        panel.ax.plot(k, np.log1p(k), color=GREY, linestyle="--", label="perfect reader among k alike: ln(k + 1)")


def _figures(sheet: Sheet, trials: pd.DataFrame) -> Iterator[Drawn]:
    trials = unfixed(trials)
    if not has(trials, "rivals"):
        return
    rivals, by_length = with_chance_rivals(trials), sheet.study.table("rivals_by_length")
    if not rivals.empty:
        # Rivals grow with length, so the study compares them within its longest. So do we, for its own models.
        about = ""
        published = _published_rows(by_length)
        if not published.empty and rivals["model"].isin(published["model"]).all():
            at_longest = rivals[rivals["length"] == published["length"].max()]
            if not at_longest.empty:
                rivals, about = at_longest, f"{published['length'].max():,.0f} tokens"
        caption = "Mean loss by the number of records that give the asked key another value."
        yield Drawn("loss_by_rivals", "rivals", sheet.by_condition(rivals, plot_rivals, "loss"), caption, about)
    for labels, planted in groups(with_planted_rivals(trials), ["task", "condition", "filler", "length"]):
        about = sheet.study.declared.condition(labels).in_sentence
        if labels.get("length"):
            about += f" of {labels['length']:,} tokens"
        figure = sheet.by_measure(planted, plot_planted_rivals, "loss", "surprise", "accuracy")
        caption = "What rivals cost at a fixed length."
        if has(planted, "lp_long"):
            caption += " The dashed line is what ambiguity alone would cost."
        name = f"planted_rivals_{slug(labels['condition'])}_{labels.get('length')}"
        yield Drawn(name, "planted", figure, caption, about)


def _published_rows(table: pd.DataFrame) -> pd.DataFrame:
    return table[given(table, "published_loss")]


def _with_many(row: Labels) -> Labels:
    return row | {"rivals": f"{MANY_RIVALS}+"} if row["rivals"] == MANY_RIVALS else row


TOPIC = Topic(
    tables=[
        Table(
            "planted_rivals",
            "By planted rivals",
            "condition length rival_style rivals n accuracy prefers_rival loss surprise ambiguity",
            lambda study: by_planted_rivals(study.by_length),
            rank=60,
        ),
        Table(
            "rivals",
            "By number of rivals",
            "condition rivals n accuracy loss",
            lambda study: by_rivals(study.by_length),
            rank=250,
            as_shown=_with_many,
        ),
        Table(
            "rivals_by_length",
            "By number of rivals and length",
            "length rivals n loss published_loss",
            lambda study: by_rivals(study.by_length, within_length=True),
            rank=260,
            in_summary=_published_rows,
            as_shown=_with_many,
        ),
    ],
    headings={"surprise": "−log p(answer)", "ambiguity": "perfect reader"},
    writers=[Writer("planted_rivals", _cost_of_planted, rank=100, figure="planted")],
    figures_of_setup=_figures,
)
