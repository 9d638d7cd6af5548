"""Up to what length a model can be trusted, and what each cause of failure costs it.

The usable length is where a falling curve of accuracy crosses 85% of the accuracy on the short prompt. The 85% is
NoLiMa's. But NoLiMa's base is the accuracy at 250 to 1,000 tokens, and it takes the longest length that passes.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attnshare.analysis.statistics.falling_curve import FallingCurve, fit_falling_curve
from attnshare.analysis.statistics.groups import DESIGN, Labels, groups, untreated, with_planted
from attnshare.analysis.statistics.intervals import rate
from attnshare.results.column_types import given, has
from attnshare.results.conditions import Condition
from attnshare.results.declarations import Declarations
from attnshare.results.task_designs import ORDERED_KINDS

LEAST_BASE = 0.5  # with less accuracy than this on the short prompt, no length is usable
NARROW = 2  # an interval is `certain` if its ends are within this factor


@dataclass(frozen=True)
class Curve:
    """The trials of one design and condition, at all lengths."""

    labels: Labels
    long: pd.DataFrame  # haystack, length and right
    base: pd.DataFrame  # haystack and right, for each short prompt
    best_possible: float  # the accuracy of a perfect reader
    base_length: int | None  # the length that stands in for the short prompt, where the trials lack its outcome

    counts_rivals: bool  # whether a rival's value counts as right, since it is worded like the needle

    @property
    def is_doable(self) -> bool:
        return bool(self.base["right"].mean() >= LEAST_BASE)

    @property
    def is_worth_drawing(self) -> bool:
        return self.is_doable and self.base_length is None and self.long["length"].nunique() > 1

    def fitted(self) -> FallingCurve:
        # Dividing by a perfect reader's accuracy would make a success count more than once, so the base is scaled.
        return fit_falling_curve(self.long, self.base.assign(right=self.base["right"] * self.best_possible))


def curves(trials: pd.DataFrame, declared: Declarations) -> Iterator[Curve]:
    if not has(trials, "length", "correct"):
        return
    trials = untreated(trials, ["intervention"])
    trials = with_planted(trials[given(trials, "correct") & (trials["length"] > 0)])
    for labels, group in groups(trials, [*DESIGN, "condition", "filler", "rival_style", "planted"]):
        found, best_possible = _found_the_record(group, labels, declared.condition(labels))
        long = group[["haystack", "length"]].assign(right=found.astype(float))
        counts_rivals = found.name == "prefers"
        if has(group, "correct_short"):
            # A question that is asked at several lengths has only one short prompt.
            shorts = group.assign(place=group.groupby(["haystack", "length"]).cumcount()).dropna(subset="correct_short")
            shorts = shorts.drop_duplicates(["haystack", "place"])
            base = shorts[["haystack"]].assign(right=shorts["correct_short"].astype(float))
            yield Curve(labels, long, base, best_possible, None, counts_rivals)
        else:
            shortest = long[long["length"] == long["length"].min()]
            right = shortest["right"] * min(1 / best_possible, 1 / max(shortest["right"].mean(), 1e-9))
            yield Curve(
                labels, long, shortest.assign(right=right), best_possible, int(long["length"].min()), counts_rivals
            )


def by_usable_length(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Find each curve's usable length. An interval that starts at 0, or ends at infinity, runs past the lengths."""
    as_given = trials[declared.has_role(trials, "as_given")]
    rows = []
    for curve in curves(trials, declared):
        row = curve.labels | _usable(curve)
        of_curve = as_given[as_given["haystack"].isin(curve.long["haystack"])]
        for labels, unpadded in groups(of_curve, DESIGN) if has(of_curve, "correct", "n_tokens") else ():
            if labels.items() <= curve.labels.items():
                row |= {"given_accuracy": unpadded["correct"].mean(), "given_tokens": unpadded["n_tokens"].median()}
        rows.append(row)
    return pd.DataFrame(rows)


def _usable(curve: Curve) -> Labels:
    lengths = sorted(map(int, curve.long["length"].unique()))
    row: Labels = {"usable_length": np.nan, "usable_length_low": np.nan, "usable_length_high": np.nan, "bound": "none"}
    row |= {"base_accuracy": curve.base["right"].mean(), "certain": False, "n": len(curve.long)}
    row |= {"shortest_length": lengths[0], "longest_length": lengths[-1]}
    if curve.base_length:
        row["base_length"] = curve.base_length
    else:
        row |= rate("base_accuracy", curve.base["right"], curve.base["haystack"])
    if not curve.is_doable:
        return row

    fitted = curve.fitted()
    length = int(np.clip(fitted.crossing, lengths[0], lengths[-1]).round())
    row |= {
        "usable_length": length,
        "usable_length_low": np.round(fitted.low),
        "usable_length_high": np.round(fitted.high),
    }
    row["bound"] = {0: "below", np.inf: "at_least"}.get(fitted.crossing, "measured")
    row["certain"] = fitted.high <= NARROW * fitted.low
    # An end that lies outside the lengths is known only to lie outside them.
    row["usable_length_low"] = min(row["usable_length_low"], lengths[-1])
    row["usable_length_high"] = max(row["usable_length_high"], lengths[0])

    def accuracy_at(at: int, name: str) -> Labels:
        cell = curve.long[curve.long["length"] == at]
        return dict(rate(name, cell["right"], cell["haystack"]))

    row["accuracy"] = accuracy_at(max(at for at in lengths if at <= length), "accuracy")["accuracy"]
    if failing := next((at for at in lengths if at > fitted.crossing), None):
        row |= {"failing_length": failing} | accuracy_at(failing, "failing_accuracy")
    return row


def equal_rivals(labels: Labels, condition: Condition) -> int:
    """Count the records that a perfect reader could not tell from the needle. Where the last one is right, it can."""
    return 0 if labels.get("kind") in ORDERED_KINDS else condition.rivals


def _found_the_record(trials: pd.DataFrame, labels: Labels, condition: Condition) -> tuple[pd.Series, float]:
    """Flag the trials that count as a success, and give the rate that a perfect reader would reach.

    Among records that are worded like the needle, any of their values counts. Where a table does not say whose value
    the model gave, only the needle's can count, and a perfect reader gives that once in k + 1.
    """
    n_alike = (labels["planted"] or 0) if labels.get("rival_style") == "plain" else equal_rivals(labels, condition)
    if n_alike and has(trials, "prefers"):
        return trials["prefers"] != "neither", 1.0
    return trials["correct"], 1 / (n_alike + 1)
