"""Up to what length a model can be trusted, and what each cause of failure costs it.

A length is usable if it and every shorter one keep 85% of the accuracy on the short prompt. The 85% is NoLiMa's. But
NoLiMa's base is the accuracy at 250 to 1,000 tokens, and it takes the longest length that passes, even after a failure.
"""

import numpy as np
import pandas as pd

from attnshare.analysis.results.declarations import Declarations
from attnshare.analysis.statistics.groups import DESIGN, Labels, given, groups, has, untreated, with_planted
from attnshare.analysis.statistics.intervals import FEWEST_FOR_MEANS, mean, rate
from attnshare.conditions import Condition

KEPT = 0.85


def by_usable_length(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Find each curve's usable length. `certain` says whether the intervals on both sides of it agree."""
    if not has(trials, "length", "correct"):
        return pd.DataFrame()
    trials = untreated(trials, ["intervention"])
    trials = with_planted(trials[given(trials, "correct") & (trials["length"] > 0)])
    curves = groups(trials, [*DESIGN, "condition", "filler", "rival_style", "planted"])
    return pd.DataFrame([labels | _usable(curve, labels, declared.condition(labels)) for labels, curve in curves])


def _usable(trials: pd.DataFrame, labels: Labels, condition: Condition) -> Labels:
    found, best_possible = _found_the_record(trials, labels, condition)
    by_length = {
        int(length): rate("accuracy", flags, trials["haystack"][flags.index])
        for length, flags in found.groupby(trials["length"])
    }
    lengths = list(by_length)
    if has(trials, "correct_short"):
        base = trials["correct_short"].mean()
    else:
        base = by_length[lengths[0]]["accuracy"] / best_possible
    least = KEPT * base * best_possible
    n_passed = next(
        (i for i, cell in enumerate(by_length.values()) if cell["accuracy"] < least - 1e-9 or not base), None
    )

    if n_passed is None:
        length, bound = lengths[-1], "at_least"
    else:
        length, bound = (lengths[n_passed - 1], "measured") if n_passed else (lengths[0], "below")
    row = {"usable_length": length, "bound": bound, "base_accuracy": float(base)}
    row["accuracy"] = by_length[length]["accuracy"]
    is_certain = bound == "below" or by_length[length]["accuracy_low"] >= least
    if n_passed is not None:
        failing = by_length[lengths[n_passed]]
        row |= {"failing_length": lengths[n_passed]} | {f"failing_{name}": value for name, value in failing.items()}
        is_certain = is_certain and failing["accuracy_high"] < least
    return row | {"certain": bool(is_certain), "n": len(trials)}


def _found_the_record(trials: pd.DataFrame, labels: Labels, condition: Condition) -> tuple[pd.Series, float]:
    """Flag the trials that count as a success, and give the rate that a perfect reader would reach.

    Among records that are worded like the needle, any of their values counts. Where a table does not say whose value
    the model gave, only the needle's can count, and a perfect reader gives that once in k + 1.
    """
    if labels.get("rival_style") != "outdated" and has(trials, "prefers"):
        return trials["prefers"] != "neither", 1.0
    n_alike = (labels["planted"] or 0) if labels.get("rival_style") == "plain" else condition.rivals
    return trials["correct"], 1 / (n_alike + 1)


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
        rows += [labels | row for row in _causes(group, steps)]
    return pd.DataFrame(rows)


def _causes(trials: pd.DataFrame, steps: list[Condition]) -> list[Labels]:
    trials = trials[trials["condition"].isin([step.name for step in steps])]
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
        costs[step.name] = losses[step.name] - before - np.log1p(step.rivals)  # a perfect reader would pay that much
        before = losses[step.name]
    costliest, runner_up = costs.mean().nlargest(2).index
    rows = []
    for step in measured:
        row: Labels = {"cause": step.cause, "condition": step.name, "n": len(costs), "haystacks": haystacks.nunique()}
        row |= mean("cost", costs[step.name], haystacks)
        cell = trials[trials["condition"] == step.name]
        if has(cell, "share"):
            row |= mean("share", cell["share"], cell["haystack"], (0, 1))
        if step.name == costliest:
            row |= mean("lead", costs[costliest] - costs[runner_up], haystacks)
        rows.append(row)
    return rows
