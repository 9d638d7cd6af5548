"""What each fix gains over the plain prompt on the same questions, and what it costs."""

import numpy as np
import pandas as pd

from attnshare.analysis.statistics.groups import DESIGN, Labels, given, groups, has
from attnshare.analysis.statistics.intervals import mean_of, rate, rate_change
from attnshare.analysis.tables.comparisons import in_pairs, paired_difference, plain_variant, with_differences
from attnshare.questions.fixes import BM25, CONTROLS, RERANK, method_of
from attnshare.results.declarations import Declarations

SAME_QUESTION = ["haystack", "question", "length", "position"]


def by_fix(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """`accuracy_gap` is how far the plain prompt falls short of the gold alone, and `gap_recovered` is a part of it."""
    if not has(trials, "fix", "correct"):
        return pd.DataFrame()
    trials = trials[~declared.is_baseline(trials)]
    trials = trials.assign(reference=plain_variant(trials))
    rows = []
    for labels, group in groups(
        trials, [*(key for key in DESIGN if key != "variant"), "reference", "condition", "size"]
    ):
        unfixed = group[~given(group, "fix")]
        of_fix = {str(name): fixed for name, fixed in group.groupby("fix", sort=False)}
        for name, trials_of_fix in of_fix.items():
            fixed, plain = in_pairs(trials_of_fix, unfixed)
            if fixed.empty:
                continue
            row = labels | {
                "variant": fixed["variant"].iloc[0],
                "fix": name,
                "is_control": method_of(name) in (*CONTROLS, RERANK),
            }
            row |= {"n": len(fixed), "haystacks": fixed["haystack"].nunique()}
            row |= rate("accuracy", fixed["correct"], fixed["haystack"]) | {"plain_accuracy": plain["correct"].mean()}
            row |= paired_difference(fixed, plain, "change") | _gap(fixed, plain)
            if method_of(name) not in CONTROLS and (control := _bm25_control(name, of_fix)):
                over = paired_difference(fixed, of_fix[control], "over_bm25")
                row |= {"control": control} | {key: over[key] for key in over if key.startswith("accuracy")}
            rows.append(row | {"tokens_run": fixed["tokens_run"].mean(), "plain_tokens": plain["tokens_run"].mean()})
    return with_differences(pd.DataFrame(rows), ["accuracy"])


def _gap(fixed: pd.DataFrame, plain: pd.DataFrame) -> Labels:
    """Measure the gap, and the part of it that a fix recovers, on the questions that have gold."""
    if not has(plain, "correct_short"):
        return {}
    keys = [key for key in SAME_QUESTION if has(plain, key)]
    pairs = plain.dropna(subset="correct_short").merge(fixed[[*keys, "correct"]], on=keys, suffixes=("", "_fixed"))
    right, haystacks = pairs["correct"].astype(float), pairs["haystack"]
    gap, gain = pairs["correct_short"].astype(float) - right, pairs["correct_fixed"].astype(float) - right
    row: Labels = rate_change("accuracy_gap", gap, haystacks)
    if not gap.sum() > 0:
        return row | {"gap_recovered": np.nan}
    if not row["accuracy_gap_low"] > 0:  # a ratio has no bounded interval where its denominator may be zero
        return row | {"gap_recovered": gain.sum() / gap.sum()}
    return row | (mean_of(gain, haystacks) / mean_of(gap, haystacks)).columns("gap_recovered")


def _bm25_control(name: str, of_fix: dict[str, pd.DataFrame]) -> str | None:
    """Name the BM25 control that keeps as many documents as a fix, or else the most accurate one."""
    controls = [other for other in of_fix if method_of(other) == BM25]
    alike = [other for other in controls if other.partition(":")[2] == name.partition(":")[2].strip()]
    return max(alike or controls, key=lambda other: of_fix[other]["correct"].mean(), default=None)
