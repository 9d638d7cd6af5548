"""Compare two runs on a user's questions, such as last week's retriever and this week's."""

import json
from dataclasses import dataclass

import pandas as pd

from attnshare.analysis.display.numbers import cell
from attnshare.analysis.pairing import paired
from attnshare.analysis.statistics.groups import ARM, given, has, unfixed
from attnshare.analysis.statistics.intervals import rate_change
from attnshare.errors import AttnshareError
from attnshare.judging.diagnosis import DIAGNOSES
from attnshare.results import migrations
from attnshare.results.folder import BASE


@dataclass(frozen=True, repr=False)
class Comparison:
    """How a new run differs from an old one, on the questions that both have. Accuracies are parts of 1."""

    old_accuracy: float
    new_accuracy: float
    accuracy_change: float
    accuracy_change_low: float
    accuracy_change_high: float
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
    def mended(self) -> pd.DataFrame:
        return self.pairs[self.pairs["new_correct"] & ~self.pairs["old_correct"]]

    @property
    def broken(self) -> pd.DataFrame:
        return self.pairs[self.pairs["old_correct"] & ~self.pairs["new_correct"]]

    @property
    def failed(self) -> bool:
        """Whether accuracy fell by more than `fail_if_worse` points, or the new run lacks a question."""
        return bool(self._reasons_to_fail)

    @property
    def _reasons_to_fail(self) -> list[str]:
        if self.fail_if_worse is None:
            return []
        reasons = []
        if round(-100 * self.accuracy_change, 9) > self.fail_if_worse:
            reasons.append(f"accuracy fell by more than {self.fail_if_worse:g} points")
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
        sentences = [
            f"Accuracy went from {self.old_accuracy:.1%} to {self.new_accuracy:.1%} "
            f"({cell(vars(self), 'accuracy_change')} points), on {n_questions:,} questions{repeats}: "
            f"{len(self.mended):,} mended and {len(self.broken):,} broken."
        ]
        if self.accuracy_change and self.accuracy_change_low < 0 < self.accuracy_change_high:
            sentences.append("The interval includes zero, so chance alone could give such a change.")
        if self.only_old or self.only_new:
            sentences.append(
                f"Left out are {self.only_old:,} that only the old run has, "
                f"and {self.only_new:,} that only the new one has."
            )
        sentences += self.notes
        if self.failed:
            sentences.append(f"The gate fails: {', and '.join(self._reasons_to_fail)}.")
        elif self.fail_if_worse is not None:
            sentences.append(f"The gate passes: accuracy did not fall by more than {self.fail_if_worse:g} points.")
        return sentences

    def __repr__(self) -> str:
        return "\n".join(self.findings)


def compared(
    old: pd.DataFrame, new: pd.DataFrame, names: tuple[str, str], fail_if_worse: float | None, allow_missing: bool
) -> Comparison:
    """Pair the replies as given. `names` are the two runs', for messages."""
    old, new = _as_given(old, names[0]), _as_given(new, names[1])
    if _judge_of(old) != _judge_of(new):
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
    if has(old, "reply_logged") != has(new, "reply_logged"):
        logged, generated = names if has(old, "reply_logged") else reversed(names)
        notes.append(f"The replies of {logged} are logged ones, and those of {generated} were generated.")
    if n_surplus:
        notes.append(
            f"The new run has {n_surplus:,} more repeats than the old one. Each question's worst replies count."
        )

    by_question = pairs.groupby("cluster")[["old_correct", "new_correct"]].mean()
    # Every question weighs the same, so each counts as often as the one with the fewest repeats.
    fewest_repeats = pairs["cluster"].value_counts().min()
    differences = (by_question["new_correct"] - by_question["old_correct"]).repeat(fewest_repeats)
    return Comparison(
        float(by_question["old_correct"].mean()),
        float(by_question["new_correct"].mean()),
        **rate_change("accuracy_change", differences, differences.index.to_series()),
        pairs=pairs,
        diagnoses=_diagnoses(pairs),
        missing=missing,
        only_new=only_new,
        notes=notes,
        fail_if_worse=fail_if_worse,
        allow_missing=allow_missing,
    )


def _as_given(trials: pd.DataFrame, name: str) -> pd.DataFrame:
    trials = unfixed(trials[(trials["condition"] == "given") & given(trials, "correct")])
    if trials.empty or not has(trials, "golds"):
        raise AttnshareError(f"{name} has no judged replies to compare. Those come from probe --data, with answers.")
    if (trials["variant"] == BASE).any():
        trials = trials[trials["variant"] == BASE]
    if len(trials[ARM].drop_duplicates()) > 1:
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
    counts = counts.reindex([name for name in DIAGNOSES if name in counts.index]).fillna(0).astype(int)
    return counts.assign(change=counts["new"] - counts["old"]).rename_axis("diagnosis").reset_index()
