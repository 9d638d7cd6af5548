"""Up to what length a model can be trusted, and what each cause of failure costs it.

A length is usable if it and every shorter one keep 85% of the accuracy on the short prompt. The rule is NoLiMa's.
"""

import numpy as np
import pandas as pd

from attnshare.analysis.statistics.groups import DESIGN, Labels, given, groups, has, untreated
from attnshare.analysis.statistics.intervals import FEWEST_FOR_MEANS, mean, rate

KEPT = 0.85
# Each condition adds one cause to the one before it.
CAUSES = {"masked": "distance", "neutral": "dilution", "lookalike": "look-alikes", "conflict": "a conflicting record"}


def by_usable_length(trials: pd.DataFrame) -> pd.DataFrame:
    """`certain` says whether the intervals on both sides of that length agree with it."""
    if not has(trials, "length", "correct"):
        return pd.DataFrame()
    trials = untreated(trials, ["intervention"])
    trials = trials[given(trials, "length") & given(trials, "correct") & (trials["length"] > 0)]
    planted = trials["rivals"].where(trials["rival_style"] != "none") if has(trials, "rivals") else np.nan
    rows = []
    for labels, own in groups(
        trials.assign(planted=planted), [*DESIGN, "condition", "filler", "rival_style", "planted"]
    ):
        found, scale = _found(own, labels)
        cells = [
            (int(length), rate("a", flags, own["haystack"][flags.index]))
            for length, flags in found.groupby(own["length"])
        ]
        known = has(own, "correct_short")
        base = own["correct_short"].mean() if known else scale * cells[0][1]["a"]
        least = KEPT * base / scale
        failed = next((i for i, (_, cell) in enumerate(cells) if cell["a"] < least - 1e-9 or not base), len(cells))
        bound = "below" if not failed else "at_least" if failed == len(cells) else "measured"
        length, kept = cells[max(failed - 1, 0)]
        row = labels | {"usable_length": length, "bound": bound, "base_accuracy": float(base), "accuracy": kept["a"]}
        holds, falls = not failed or kept["a_low"] >= least, failed == len(cells) or cells[failed][1]["a_high"] < least
        if failed < len(cells):
            row |= {"failing_length": cells[failed][0]} | {
                f"failing_accuracy{k[1:]}": v for k, v in cells[failed][1].items()
            }
        rows.append(row | {"certain": bool(holds and falls), "n": len(own)})
    return pd.DataFrame(rows)


def _found(trials: pd.DataFrame, labels: Labels) -> tuple[pd.Series, int]:
    """Among k records worded like the needle, a perfect reader gives any value: the right one, once in k + 1."""
    if labels.get("rival_style") != "outdated" and has(trials, "prefers"):
        return trials["prefers"] != "neither", 1
    alike = labels["planted"] or 0 if labels.get("rival_style") == "plain" else int(labels["condition"] == "conflict")
    return trials["correct"], alike + 1


def by_cause(trials: pd.DataFrame) -> pd.DataFrame:
    """`cost` is the paired rise in loss over the condition before. `lead` is the costliest cause's over the next."""
    if not has(trials, "length", "loss"):
        return pd.DataFrame()
    rows = []
    trials = untreated(trials[trials["condition"].isin(CAUSES) & (trials["length"] > 0)])
    for labels, own in groups(trials, [*DESIGN, "length"]):
        keys = [key for key in ("haystack", "needle_index") if key in own]
        losses = own.pivot_table("loss", keys, "condition").dropna()
        steps = [condition for condition in CAUSES if condition in losses]
        if len(steps) < 2 or steps != list(CAUSES)[: len(steps)] or losses.empty:
            continue
        costs = losses[steps].diff(axis=1).assign(masked=losses["masked"])
        if "conflict" in costs:
            costs["conflict"] -= np.log(2)  # what a perfect reader pays, with two values to choose from
        haystacks = costs.index.get_level_values("haystack").to_series(index=costs.index)
        first, second = costs.mean().nlargest(2).index
        for condition in steps:
            cell = own[own["condition"] == condition]
            row = labels | {
                "cause": CAUSES[condition],
                "condition": condition,
                "n": len(costs),
                "haystacks": haystacks.nunique(),
            }
            row |= mean("cost", costs[condition], haystacks)
            row |= mean("share", cell["share"], cell["haystack"], (0, 1)) if has(cell, "share") else {}
            rows.append(row | (mean("lead", costs[first] - costs[second], haystacks) if condition == first else {}))
    table = pd.DataFrame(rows)
    return table[table["haystacks"] >= FEWEST_FOR_MEANS] if rows else table
