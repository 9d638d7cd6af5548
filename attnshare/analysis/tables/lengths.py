"""Summaries of trials by length, by rivals, and by dose."""

import numpy as np
import pandas as pd

from attnshare.analysis.statistics.groups import DESIGN, Labels, changes, given, groups, has, outcomes, table, untreated
from attnshare.analysis.statistics.intervals import mean
from attnshare.analysis.tables.published import with_published

MANY_RIVALS = 6  # accidental rivals are counted up to this, as published
SAME_TRIAL = ["haystack", "length", "filler", "needle_index"]


def by_length(trials: pd.DataFrame) -> pd.DataFrame:
    cells = table(untreated(trials), [*DESIGN, "condition", "filler", "length"], outcomes)
    return with_published(cells, "accuracy", ["model", "condition", "filler", "length"])


def by_rivals(trials: pd.DataFrame, within_length: bool = False) -> pd.DataFrame:
    """Rivals that arose by accident. They grow with length, so the study compares them within one."""
    trials = untreated(trials[~given(trials, "prefers")])
    if not has(trials, "rivals"):
        return pd.DataFrame()
    trials = trials[trials.groupby("condition")["rivals"].transform("max") > 0]
    keys = [*DESIGN, "condition", *["length"] * within_length, "rivals"]
    cells = table(trials.assign(rivals=trials["rivals"].clip(upper=MANY_RIVALS)), keys, outcomes)
    return with_published(cells, "rivals", ["model", "condition", "length", "rivals"])


def by_planted_rivals(trials: pd.DataFrame) -> pd.DataFrame:
    """`surprise` is -lp_long. Among k rivals worded like the needle, a perfect reader expects ln(k + 1)."""
    if not has(trials, "rivals"):
        return pd.DataFrame()
    planted = trials[(trials["intervention"] == "none") & (trials["rival_style"] != "none")]
    rows = []
    for labels, own in groups(planted, [*DESIGN, "condition", "filler", "length", "rival_style"]):
        for count, cell in groups(own, ["rivals"]):
            row = labels | count | outcomes(cell) | changes(cell, own[own["rivals"] == 0], SAME_TRIAL, "change")
            if has(cell, "lp_long", "prefers"):
                row |= mean("surprise", -cell["lp_long"], cell["haystack"])
                row["ambiguity"] = np.log1p(count["rivals"]) if labels["rival_style"] == "plain" else 0.0
                row |= {f"prefers_{who}": (cell["prefers"] == who).mean() for who in ("needle", "rival", "neither")}
            rows.append(row)
    return pd.DataFrame(rows)


def by_dose(trials: pd.DataFrame) -> pd.DataFrame:
    """Each dose, paired with the same trials unsteered (`_change`) and steered on random heads (`_over_control`)."""
    if not has(trials, "target"):
        return pd.DataFrame()
    rows: list[Labels] = []
    rivals = trials["rivals"] if "rivals" in trials else pd.Series(np.nan, trials.index)
    trials = trials.assign(rivals=rivals, planted=rivals.where(trials["rival_style"] != "none"))
    for labels, own in groups(trials, [*DESIGN, "condition", "rival_style", "planted"]):
        for target in sorted(own["target"].dropna().unique()):
            able = own[own["rivals"] != 0] if target == "rivals" else own  # the others have nothing to steer
            steered = able[able["target"] == target]
            keys = [key for key in SAME_TRIAL if key in own]
            unsteered = able[able["intervention"] == "none"].merge(steered[keys].drop_duplicates(), on=keys)
            if not unsteered.empty:
                rows.append(labels | {"target": target, "intervention": "none", "dose": 0.0} | outcomes(unsteered))
            for dose, cell in groups(steered, ["target", "intervention", "dose"]):
                row = labels | dose | outcomes(cell) | changes(cell, unsteered, keys, "change")
                if dose["intervention"] == "top_heads":
                    control = steered[(steered["intervention"] == "random_heads") & (steered["dose"] == dose["dose"])]
                    row |= changes(cell, control, keys, "over_control")
                rows.append(row)
    return pd.DataFrame(rows)
