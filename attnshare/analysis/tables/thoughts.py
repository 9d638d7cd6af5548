"""What a thought gains, what becomes of the answer in it, and whether the share still explains the loss after it."""

import re

import pandas as pd

from attnshare.analysis.statistics.groups import DESIGN, Labels, given, groups, has, untreated
from attnshare.analysis.statistics.intervals import auroc, rate, regress
from attnshare.analysis.tables.comparisons import in_pairs, paired_difference
from attnshare.analysis.tables.fits import fittable, log_inverse
from attnshare.results.declarations import Declarations
from attnshare.results.folder import BASE

SHARES = ("share", "share_copies", "share_peak")


def by_thought(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Make a row for each budget, from the trials that were also run without a thought, if any were.

    `never_found` and `found_then_lost` count the wrong answers alone.
    """
    if not has(trials, "thought_tokens", "think"):
        return pd.DataFrame()
    trials = untreated(trials[~declared.is_baseline(trials)], ["intervention"])
    rows = []
    for _, group in groups(trials, [*(key for key in DESIGN if key != "variant"), "condition"]):
        for labels, thinking in groups(group[given(group, "thought_tokens")], [*DESIGN, "condition"]):
            without = re.sub(r" ?think \d+", "", labels["variant"]) or BASE
            paired, plain = in_pairs(thinking, group[(group["variant"] == without) & ~given(group, "thought_tokens")])
            if len(paired):
                thinking = paired
            row = labels | {"think": int(thinking["think"].max()), "n": len(thinking)}
            row["thought_tokens"] = thinking["thought_tokens"].mean()
            row["empty_thoughts"] = int((thinking["thought_tokens"] == 0).sum())
            row["unfinished_thoughts"] = int(thinking["thought_finished"].isin([False]).sum())
            rows.append(row | _outcomes(thinking, plain))
    return pd.DataFrame(rows)


def _outcomes(thinking: pd.DataFrame, plain: pd.DataFrame) -> Labels:
    if not has(thinking, "correct"):
        return {}
    wrong = thinking[thinking["correct"].isin([False])]
    row: Labels = rate("accuracy", thinking["correct"], thinking["haystack"])
    row |= {outcome: int((wrong["thought_outcome"] == outcome).sum()) for outcome in ("never_found", "found_then_lost")}
    if plain.empty:
        return row
    return row | {"plain_accuracy": plain["correct"].mean()} | paired_difference(thinking, plain, "change")


def by_share_after_thought(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Fit the loss on the log of each share, over all conditions. `r2_gain` is the gain over the needle's share."""
    if not has(trials, "share_copies", "loss"):
        return pd.DataFrame()
    trials = untreated(fittable(trials, declared), ["intervention"])
    rows = []
    for labels, group in groups(trials[given(trials, "share")], DESIGN):
        for name in SHARES:
            measured = group[given(group, name)]
            if measured.empty:
                continue
            haystacks, distinct = pd.factorize(measured["haystack"])
            loss = measured["loss"].to_numpy(float)
            fitted, plain = (regress(loss, log_inverse(measured[one]), haystacks) for one in (name, "share"))
            row = labels | {"predictor": name, "n": len(measured), "haystacks": len(distinct)}
            if fitted:
                row |= fitted.r2.columns("r2", (0, 1))
            if fitted and plain and name != "share":
                row |= (fitted.r2 - plain.r2).columns("r2_gain", (-1, 1))
            is_wrong = measured.reindex(columns=["correct"])["correct"].isin([False]).to_numpy()
            if area := auroc(-measured[name].to_numpy(float), is_wrong, haystacks):
                row |= area.columns("auroc", (0, 1))
            rows.append(row)
    return pd.DataFrame(rows)
