"""Decide which trials belong together, and summarize one such group."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from attnshare.analysis.statistics.variant_names import natural_order
from attnshare.results.column import Holds
from attnshare.results.column_types import WHOLE_NUMBERS, given, has
from attnshare.results.contents import holding, holds
from attnshare.results.folder import full_name
from attnshare.results.migrations import EARLIER_WORDS
from attnshare.results.task_designs import LITERAL
from attnshare.share import TOP_K

Labels = dict[str, Any]  # a group's value in each of the columns that define it
MODEL_VARIANT = ["model", "variant"]
SELECTION = ["top_k", "read_at", "head_set"]  # how the share was taken
SETUP = ["task", "kind", "needles", "wording", "chat_template", "source", "judge", "evidence", *SELECTION]
DESIGN = ["task", *MODEL_VARIANT, *SETUP[1:]]  # trials that differ in one of these are never pooled
TREATMENT = ["rival_style", "intervention", "target", "dose"]


def only(trials: pd.DataFrame, rows: pd.Series) -> pd.DataFrame:
    """Keep the flagged rows, and drop the columns that only other rows have."""
    return trials[rows].dropna(axis=1, how="all") if rows.any() else trials.iloc[:0]


def untreated(trials: pd.DataFrame, by: Sequence[str] = ("intervention", "rival_style")) -> pd.DataFrame:
    """Keep the trials that had no steering and no planted rivals, or whichever of those `by` names."""
    treatments = trials.reindex(columns=list(by))
    return trials[(treatments.isna() | treatments.eq("none")).all(axis=1)]


def unfixed(trials: pd.DataFrame) -> pd.DataFrame:
    """Keep the trials, or the rows of a table, that were asked without a fix."""
    return trials[~given(trials, "fix")]


def of_known_questions(trials: pd.DataFrame) -> pd.DataFrame:
    """Keep the trials of a user's questions that the model answers with the gold alone, and label them `known`.

    `left_out` is the number of the other questions, in each design.
    """
    if not (holds(trials, Holds.QUESTIONS) and has(trials, "correct_short")):
        return trials.iloc[:0]
    trials = trials[holding(trials, Holds.QUESTIONS)]
    is_known = trials["correct_short"].isin([True])
    designs = [trials[key] for key in DESIGN if key in trials]
    left_out = trials["haystack"].mask(is_known).groupby(designs, dropna=False).transform("nunique")
    return trials.assign(known=True, left_out=left_out)[is_known]


def with_planted(trials: pd.DataFrame) -> pd.DataFrame:
    """Add `planted`, the number of rivals where they were planted. Rivals that arose by chance leave it blank."""
    if "rivals" not in trials or "rival_style" not in trials:
        return trials.assign(planted=float("nan"))
    return trials.assign(planted=trials["rivals"].where(trials["rival_style"] != "none"))


def varying(trials: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    """Pick out the columns that have more than one value."""
    return [key for key in keys if key in trials and trials[key].nunique(dropna=False) > 1]


def groups(trials: pd.DataFrame, by: Sequence[str]) -> Iterator[tuple[Labels, pd.DataFrame]]:
    """Yield each group of trials with its labels. A column that the trials lack is passed over."""
    keys = [key for key in by if key in trials]
    if trials.empty:
        return
    if not keys:
        yield {}, trials
        return
    columns = [_in_natural_order(trials[key]) if key == "variant" else trials[key] for key in keys]
    for values, group in trials.groupby(columns, dropna=False, sort=True, observed=True):
        yield {key: _label(key, value) for key, value in zip(keys, values, strict=True)}, group


def _in_natural_order(variants: pd.Series) -> pd.Series:
    return variants.astype(pd.CategoricalDtype(sorted(variants.dropna().unique(), key=natural_order)))


def _label(key: str, value: Any) -> Any:
    if pd.isna(value):
        return None
    return int(value) if key in WHOLE_NUMBERS else value  # a column of counts that has gaps holds floats


def tabulate(
    trials: pd.DataFrame, by: Sequence[str], summary: Callable[[pd.DataFrame], Mapping[str, Any]]
) -> pd.DataFrame:
    """Make a table with a row for each group, which holds its labels and its summary."""
    return pd.DataFrame([labels | dict(summary(group)) for labels, group in groups(trials, by)])


def describe(row: Mapping[str, Any]) -> str:
    """Put a row's design into words. Whatever is as published, or as by default, goes unsaid."""
    return ", ".join(design_words(row))


def design_words(row: Mapping[str, Any]) -> list[str]:
    labels = {key: _label(key, row[key]) for key in DESIGN if key in row}
    words = []
    if labels.get("model"):
        words.append(full_name(str(labels["model"]), labels.get("variant")))
    if labels.get("kind") not in (None, LITERAL):
        words.append(f"kind {labels['kind']}")
    if (labels.get("needles") or 1) > 1:
        words.append(f"{labels['needles']} needles")
    if labels.get("wording") not in (None, "published"):
        words.append("lead-in" if labels["wording"] == "lead-in" else f"wording {labels['wording']}")
    if labels.get("chat_template"):
        words.append("chat template")
    if labels.get("source") in ("bm25", "random"):
        words.append(f"{labels['source']} distractors")
    elif labels.get("source") not in (None, "given", "generated"):
        words.append(str(labels["source"]))
    if labels.get("judge") in ("words", EARLIER_WORDS):
        words.append(f"judged by {labels['judge']}")
    elif labels.get("judge") not in (None, "meaning"):
        words.append("judged by the " + str(labels["judge"]).replace("published", "published rule"))
    if labels.get("evidence") == "document":
        words.append("whole documents as needles")
    if labels.get("head_set"):
        words.append(f"{labels['top_k']} heads from {labels['head_set']}")
    elif labels.get("top_k") not in (None, TOP_K):
        words.append(f"top {labels['top_k']} heads")
    if labels.get("read_at") == "answer":
        words.append("read at the deciding token")
    return words


def common_design(trials: pd.DataFrame) -> Labels:
    """Give the part of the design that all these trials share."""
    differing = varying(trials, DESIGN)
    return {key: trials[key].iloc[0] for key in DESIGN if key in trials and key not in differing}


def rows_with(table: pd.DataFrame, labels: Labels) -> pd.DataFrame:
    for key, value in labels.items():
        if key in table:
            table = table[table[key].isna() if value is None else table[key] == value]
    return table
