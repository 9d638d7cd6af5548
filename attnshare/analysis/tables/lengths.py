"""Tables of outcomes by length, by the number of rivals, and by the dose of steering."""

import numpy as np
import pandas as pd

from attnshare.analysis.statistics.groups import DESIGN, Labels, given, groups, has, tabulate, untreated, with_planted
from attnshare.analysis.statistics.intervals import mean, rate
from attnshare.analysis.statistics.outcomes import changes, outcomes
from attnshare.analysis.tables.published import with_published

MANY_RIVALS = 6  # rivals that arose by chance are counted up to this, as published
SAME_TRIAL = ["haystack", "length", "filler", "needle_index"]


def by_length(trials: pd.DataFrame) -> pd.DataFrame:
    table = tabulate(untreated(trials), [*DESIGN, "fix", "condition", "filler", "length"], _outcomes_with_gold)
    return with_published(table, "accuracy", ["model", "condition", "filler", "length"])


def _outcomes_with_gold(trials: pd.DataFrame) -> Labels:
    """Where only some questions have gold, also give the accuracy on those. Only that compares with the gold alone."""
    has_gold = given(trials, "correct_short")
    if not has(trials, "golds") or has_gold.all() or not has_gold.any():
        return outcomes(trials)
    return outcomes(trials) | rate("accuracy_with_gold", trials["correct"][has_gold], trials["haystack"][has_gold])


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
        for count, cell in groups(group, ["rivals"]):
            row = labels | count | outcomes(cell) | changes(cell, without_rivals, SAME_TRIAL, "change")
            if has(cell, "lp_long", "prefers"):
                row |= mean("surprise", -cell["lp_long"], cell["haystack"])
                # Among k rivals that are worded like the needle, a perfect reader expects ln(k + 1) nats.
                row["ambiguity"] = np.log1p(count["rivals"]) if labels["rival_style"] == "plain" else 0.0
                row |= {
                    f"prefers_{whose}": (cell["prefers"] == whose).mean() for whose in ("needle", "rival", "neither")
                }
            rows.append(row)
    return pd.DataFrame(rows)


def by_dose(trials: pd.DataFrame) -> pd.DataFrame:
    """Pair each dose with the same trials unsteered (`_change`), and steered on random heads (`_over_control`)."""
    if not has(trials, "target"):
        return pd.DataFrame()
    rows: list[Labels] = []
    for labels, group in groups(with_planted(trials), [*DESIGN, "condition", "rival_style", "planted"]):
        for target in sorted(group["target"].dropna().unique()):
            # A trial without rivals has none to steer.
            steerable = group[group["rivals"] != 0] if target == "rivals" and "rivals" in group else group
            rows += [labels | row for row in _doses_on(target, steerable)]
    return pd.DataFrame(rows)


def _doses_on(target: str, trials: pd.DataFrame) -> list[Labels]:
    keys = [key for key in SAME_TRIAL if key in trials]
    steered = trials[trials["target"] == target]
    unsteered = trials[trials["intervention"] == "none"].merge(steered[keys].drop_duplicates(), on=keys)
    rows = []
    if not unsteered.empty:
        rows.append({"target": target, "intervention": "none", "dose": 0.0} | outcomes(unsteered))
    for labels, cell in groups(steered, ["target", "intervention", "dose"]):
        row = labels | outcomes(cell) | changes(cell, unsteered, keys, "change")
        if labels["intervention"] == "top_heads":
            control = steered[(steered["intervention"] == "random_heads") & (steered["dose"] == labels["dose"])]
            row |= changes(cell, control, keys, "over_control")
        rows.append(row)
    return rows
