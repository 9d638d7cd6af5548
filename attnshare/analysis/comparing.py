"""Compare two runs on a user's questions, such as last week's retriever and this week's."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from attnshare.analysis.display.numbers import cell
from attnshare.analysis.pairing import paired
from attnshare.analysis.statistics.groups import MODEL_VARIANT, unfixed
from attnshare.analysis.statistics.intervals import rate_change
from attnshare.defaults import BASE
from attnshare.errors import AttnshareError
from attnshare.grounding.fitted import fitted
from attnshare.judging.diagnosis import DIAGNOSES
from attnshare.results import migrations
from attnshare.results.column import Holds
from attnshare.results.column_types import given, has
from attnshare.results.columns import REPLY_SOURCE
from attnshare.results.contents import holds

GOLD_LOST = "gold_lost"
OUTCOMES = DIAGNOSES | {GOLD_LOST: "no document holds the answer any more"}


@dataclass(frozen=True, repr=False)
class Comparison:
    """How a new run differs from an old one, on the questions that both have. Accuracies are parts of 1.

    Runs without answers have no accuracy. They go by the part of their replies that the documents support.
    """

    old_accuracy: float
    new_accuracy: float
    accuracy_change: float
    accuracy_change_low: float
    accuracy_change_high: float
    old_supported: float
    new_supported: float
    supported_change: float
    supported_change_low: float
    supported_change_high: float
    pairs: pd.DataFrame  # a row for each question or repeat, with each run's reply, verdict, diagnosis and source
    diagnoses: pd.DataFrame  # the old and the new count of each, and its change
    missing: pd.DataFrame  # the questions, or repeats of one, that the old run judged and the new one did not
    only_new: int  # the number of questions that only the new run has
    notes: list[str]
    fail_if_worse: float | None  # in points
    allow_missing: bool

    @property
    def only_old(self) -> int:
        return len(self.missing)

    @property
    def has_answers(self) -> bool:
        return not math.isnan(self.accuracy_change)

    @property
    def mended(self) -> pd.DataFrame:
        return self.pairs[self.pairs["new_correct"].isin([True]) & self.pairs["old_correct"].isin([False])]

    @property
    def broken(self) -> pd.DataFrame:
        return self.pairs[self.pairs["old_correct"].isin([True]) & self.pairs["new_correct"].isin([False])]

    @property
    def became_unsupported(self) -> pd.DataFrame:
        return self.pairs[(self.pairs["old_supported"] == 1) & (self.pairs["new_supported"] == 0)]

    @property
    def became_supported(self) -> pd.DataFrame:
        return self.pairs[(self.pairs["old_supported"] == 0) & (self.pairs["new_supported"] == 1)]

    @property
    def _gated(self) -> tuple[str, str]:
        """The name of the change that the gate goes by, and the words for what it is a change of."""
        if self.has_answers:
            return "accuracy_change", "accuracy"
        return "supported_change", "the part of replies that are supported"

    @property
    def failed(self) -> bool:
        """Whether the gated rate fell by more than `fail_if_worse` points, or the new run lacks a question."""
        return bool(self._reasons_to_fail)

    @property
    def _reasons_to_fail(self) -> list[str]:
        if self.fail_if_worse is None:
            return []
        reasons = []
        change, words = self._gated
        if round(-100 * getattr(self, change), 9) > self.fail_if_worse:
            reasons.append(f"{words} fell by more than {self.fail_if_worse:g} points")
        if self.only_old and not self.allow_missing:
            reasons.append(
                f"the new run lacks {self.only_old:,} that the old one judged. If the set shrank on purpose, "
                "pass --allow-missing"
            )
        return reasons

    @property
    def findings(self) -> list[str]:
        n_questions = self.pairs["cluster"].nunique()
        repeats = f" in {len(self.pairs):,} pairs of replies" if len(self.pairs) > n_questions else ""
        change, words = self._gated
        sentences = []
        if self.has_answers:
            sentences.append(
                f"Accuracy went from {self.old_accuracy:.1%} to {self.new_accuracy:.1%} "
                f"({cell(vars(self), change)} points), on {n_questions:,} questions{repeats}: "
                f"{len(self.mended):,} mended and {len(self.broken):,} broken."
            )
        else:
            sentences.append(
                f"Supported replies went from {self.old_supported:.1%} to {self.new_supported:.1%} "
                f"({cell(vars(self), change)} points), on {n_questions:,} questions{repeats} that have no answers."
            )
        if getattr(self, change) and getattr(self, f"{change}_low") < 0 < getattr(self, f"{change}_high"):
            sentences.append("The interval includes zero, so chance alone could give such a change.")
        if not math.isnan(self.supported_change):
            sentences.append(
                f"Of the replies, {len(self.became_unsupported):,} became unsupported by their documents, and "
                f"{len(self.became_supported):,} became supported. {fitted().rates}"
            )
        if self.only_old or self.only_new:
            sentences.append(
                f"Left out are {self.only_old:,} that only the old run has, "
                f"and {self.only_new:,} that only the new one has."
            )
        sentences += self.notes
        if self.failed:
            sentences.append(f"The gate fails: {', and '.join(self._reasons_to_fail)}.")
        elif self.fail_if_worse is not None:
            sentences.append(f"The gate passes: {words} did not fall by more than {self.fail_if_worse:g} points.")
        return sentences

    def __repr__(self) -> str:
        return "\n".join(self.findings)


def compared(
    old: pd.DataFrame, new: pd.DataFrame, names: tuple[str, str], fail_if_worse: float | None, allow_missing: bool
) -> Comparison:
    """Pair the replies as given. `names` are the two runs', for messages."""
    old, new = _as_given(old, names[0]), _as_given(new, names[1])
    has_answers = has(old, "correct") or has(new, "correct")
    old, new = _with_verdicts(old, names[0], has_answers), _with_verdicts(new, names[1], has_answers)
    if has_answers and _judge_of(old) != _judge_of(new):
        raise AttnshareError(
            f"{names[0]} was judged by {_judge_of(old)}, and {names[1]} by {_judge_of(new)}, so a change could be the "
            f"judge's. Judge one again, as in `attnshare judge {names[0]} --judge NAME --out FOLDER`."
        )
    pairs, missing, only_new, n_surplus = paired(old, new)
    if pairs.empty:
        raise AttnshareError(
            f"{names[0]} and {names[1]} have no question in common. If one kept no text, both need the same key."
        )
    notes = []
    if holds(old, Holds.LOGGED) != holds(new, Holds.LOGGED):
        logged, generated = names if holds(old, Holds.LOGGED) else reversed(names)
        notes.append(f"The replies of {logged} are logged ones, and those of {generated} were generated.")
    if n_surplus:
        notes.append(
            f"The new run has {n_surplus:,} more repeats than the old one. Each question's worst replies count."
        )

    for run in ("old", "new"):
        is_checked = pairs[f"{run}_risk"].notna()
        pairs[f"{run}_supported"] = (pairs[f"{run}_unsupported_sentences"] == 0).astype(float).where(is_checked)
    if has_answers:
        has_lost_gold = (pairs["old_golds"] > 0) & (pairs["new_golds"] == 0) & ~pairs["new_correct"]
        pairs["new_diagnosis"] = pairs["new_diagnosis"].mask(has_lost_gold & given(pairs, "new_diagnosis"), GOLD_LOST)
    else:
        pairs = pairs.assign(old_correct=np.nan, new_correct=np.nan)
    return Comparison(
        **_change(pairs, "correct", "accuracy"),
        **_change(pairs, "supported", "supported"),
        pairs=pairs,
        diagnoses=_diagnoses(pairs),
        missing=missing,
        only_new=only_new,
        notes=notes,
        fail_if_worse=fail_if_worse,
        allow_missing=allow_missing,
    )


def _change(pairs: pd.DataFrame, column: str, name: str) -> dict[str, Any]:
    """Give a rate in each run, and its change, on the pairs that have it in both."""
    columns = [f"old_{column}", f"new_{column}"]
    pairs = pairs.dropna(subset=columns)
    old, new = (pairs[one].astype(float).groupby(pairs["cluster"]).mean() for one in columns)
    # Every question weighs the same, so each counts as often as the one with the fewest repeats.
    differences = (new - old).repeat(min(pairs["cluster"].value_counts(), default=1))
    change = rate_change(f"{name}_change", differences, differences.index.to_series())
    return {f"old_{name}": float(old.mean()), f"new_{name}": float(new.mean())} | change


def _with_verdicts(trials: pd.DataFrame, name: str, has_answers: bool) -> pd.DataFrame:
    """Keep the replies that have a verdict. Without answers, a reply counts as right if its documents support it."""
    if has_answers:
        trials = trials[given(trials, "correct")]
    else:
        trials = trials[given(trials, "risk")]
        trials = trials.assign(correct=trials.get("unsupported_sentences", 0) == 0)
    if trials.empty:
        raise AttnshareError(
            f"{name} has no judged replies to compare. Those come from probe --data, either with answers in both runs, "
            "or with checked sentences."
        )
    return trials


def _as_given(trials: pd.DataFrame, name: str) -> pd.DataFrame:
    trials = trials.rename(columns={REPLY_SOURCE: "source"})
    trials = unfixed(trials[trials["condition"] == "given"])
    if trials.empty or not holds(trials, Holds.QUESTIONS):
        raise AttnshareError(f"{name} has no judged replies to compare. Those come from probe --data.")
    if (trials["variant"] == BASE).any():
        trials = trials[trials["variant"] == BASE]
    if len(trials[MODEL_VARIANT].drop_duplicates()) > 1:
        raise AttnshareError(f"{name} has several models or variants. In Python, give compare the trials of one.")
    return trials.sort_values("question")


def _judge_of(trials: pd.DataFrame) -> str:
    if not has(trials, "judge"):
        return "the published rule"
    name = " and ".join(sorted(migrations.with_earlier_judge_named(trials)["judge"].dropna().unique()))
    code = json.loads(trials["settings"].iloc[0]).get("code", {}) if has(trials, "settings") else {}
    return f"{name} ({code['judge'][:8]})" if name.startswith("function") and "judge" in code else name


def _diagnoses(pairs: pd.DataFrame) -> pd.DataFrame:
    counts = pd.DataFrame({run: pairs[f"{run}_diagnosis"].value_counts() for run in ("old", "new")})
    if counts.isna().all().any():  # a run that traced nothing has no diagnoses to compare
        counts = counts.iloc[:0]
    counts = counts.reindex([name for name in OUTCOMES if name in counts.index]).fillna(0).astype(int)
    return counts.assign(change=counts["new"] - counts["old"]).rename_axis("diagnosis").reset_index()
