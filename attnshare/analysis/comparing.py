"""Compare two runs on a user's questions, such as last week's retriever and this week's."""

import json
from dataclasses import dataclass

import pandas as pd

from attnshare.analysis.display.numbers import cell
from attnshare.analysis.statistics.groups import ARM, given, has, unfixed
from attnshare.analysis.statistics.intervals import rate_change
from attnshare.errors import AttnshareError
from attnshare.judging.diagnosis import DIAGNOSES
from attnshare.results import migrations
from attnshare.results.folder import BASE

OF_EACH_RUN = ["output", "correct", "diagnosis", "source"]


@dataclass(frozen=True, repr=False)
class Comparison:
    """How a new run differs from an old one, on the questions that both have. Accuracies are parts of 1."""

    old_accuracy: float
    new_accuracy: float
    accuracy_change: float
    accuracy_change_low: float
    accuracy_change_high: float
    pairs: pd.DataFrame  # a row for each question, with each run's reply, verdict, diagnosis and source
    diagnoses: pd.DataFrame  # the old and the new count of each, and its change
    only_old: int  # the number of questions that only this run has
    only_new: int
    paired_by: str
    fail_if_worse: float | None  # in points

    @property
    def mended(self) -> pd.DataFrame:
        return self.pairs[self.pairs["new_correct"] & ~self.pairs["old_correct"]]

    @property
    def broken(self) -> pd.DataFrame:
        return self.pairs[self.pairs["old_correct"] & ~self.pairs["new_correct"]]

    @property
    def failed(self) -> bool:
        """Whether accuracy fell by more than `fail_if_worse` points."""
        return self.fail_if_worse is not None and round(-100 * self.accuracy_change, 9) > self.fail_if_worse

    @property
    def findings(self) -> list[str]:
        sentences = [
            f"Accuracy went from {self.old_accuracy:.1%} to {self.new_accuracy:.1%} "
            f"({cell(vars(self), 'accuracy_change')} points), on {len(self.pairs):,} questions paired by "
            f"{self.paired_by}: {len(self.mended):,} mended and {len(self.broken):,} broken."
        ]
        if self.only_old or self.only_new:
            sentences.append(
                f"Left out are {self.only_old:,} that only the old run has, "
                f"and {self.only_new:,} that only the new one has."
            )
        if self.fail_if_worse is not None:
            outcome = "fails: accuracy fell" if self.failed else "passes: accuracy did not fall"
            sentences.append(f"The gate {outcome} by more than {self.fail_if_worse:g} points.")
        return sentences

    def __repr__(self) -> str:
        return "\n".join(self.findings)


def compared(old: pd.DataFrame, new: pd.DataFrame, names: tuple[str, str], fail_if_worse: float | None) -> Comparison:
    """Pair the replies as given. `names` are the two runs', for messages."""
    old, new = _as_given(old, names[0]), _as_given(new, names[1])
    if _judge_of(old) != _judge_of(new):
        raise AttnshareError(
            f"{names[0]} was judged by {_judge_of(old)}, and {names[1]} by {_judge_of(new)}, so a change could be the "
            f"judge's. Judge one again, as in `attnshare judge {names[0]} --judge NAME --out FOLDER`."
        )
    has_ids = all(given(run, "id").all() for run in (old, new))
    has_texts = all(given(run, "question_text").all() for run in (old, new))
    column, words = ("id", "their id") if has_ids else ("question_text" if has_texts else "haystack", "their text")
    old, new = _keyed(old, new, column), _keyed(new, old, column)
    shared = new.index.intersection(old.index, sort=False)
    if shared.empty:
        raise AttnshareError(f"{names[0]} and {names[1]} have no question in common, going by {words}.")

    pairs = new.loc[shared].reindex(columns=["id", "question", "question_text", "expected"])
    for prefix, run in (("old_", old), ("new_", new)):
        pairs = pairs.join(run.reindex(columns=OF_EACH_RUN).astype({"correct": bool}).add_prefix(prefix))
    differences = pairs["new_correct"].astype(int) - pairs["old_correct"]
    return Comparison(
        float(pairs["old_correct"].mean()),
        float(pairs["new_correct"].mean()),
        **rate_change("accuracy_change", differences, pd.Series(shared.get_level_values(0), shared)),
        pairs=pairs.reset_index(drop=True),
        diagnoses=_diagnoses(pairs),
        only_old=len(old) - len(shared),
        only_new=len(new) - len(shared),
        paired_by=words,
        fail_if_worse=fail_if_worse,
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


def _keyed(run: pd.DataFrame, other: pd.DataFrame, column: str) -> pd.DataFrame:
    """Index a run by question. Questions that share a key are told apart by their answers, and then by their order."""

    def spelt(trials: pd.DataFrame) -> pd.Series:
        values = trials[column].map(lambda value: int(value) if isinstance(value, float) and value % 1 == 0 else value)
        return values.astype(str).str.split().str.join(" ")

    keys = spelt(run)
    is_shared = keys.duplicated(keep=False) | keys.isin(spelt(other)[spelt(other).duplicated()])
    answers = run.reindex(columns=["expected_sha256"])["expected_sha256"].astype(str).where(is_shared, "").fillna("")
    return run.set_index(
        pd.MultiIndex.from_arrays(
            [keys, answers, run.groupby([keys, answers]).cumcount()], names=["key", "answers", "nth"]
        )
    )


def _diagnoses(pairs: pd.DataFrame) -> pd.DataFrame:
    counts = pd.DataFrame({run: pairs[f"{run}_diagnosis"].value_counts() for run in ("old", "new")})
    if counts.isna().all().any():  # a run that traced nothing has no diagnoses to compare
        counts = counts.iloc[:0]
    counts = counts.reindex([name for name in DIAGNOSES if name in counts.index]).fillna(0).astype(int)
    return counts.assign(change=counts["new"] - counts["old"]).rename_axis("diagnosis").reset_index()
