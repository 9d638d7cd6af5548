"""Which trials belong together, and a summary of one such cell."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from attnshare.analysis.results.columns import COUNTS
from attnshare.analysis.statistics.intervals import mean, rate, rate_change
from attnshare.folder import arm_name
from attnshare.share import TOP_K

Labels = dict[str, Any]
# Trials that differ in one of these are never pooled.
ARM = ["model", "variant"]
SELECTION = ["top_k", "read_at", "head_set"]  # how the share was taken
SETUP = ["task", "needles", "wording", "chat_template", "source", *SELECTION]
DESIGN = ["task", *ARM, *SETUP[1:]]
TREATMENT = ["rival_style", "intervention", "target", "dose"]


def has(trials: pd.DataFrame, *columns: str) -> bool:
    return all(column in trials and trials[column].notna().any() for column in columns)


def given(trials: pd.DataFrame, *columns: str) -> pd.Series:
    """Whether each trial has a value in one of these."""
    return trials.reindex(columns=list(columns)).notna().any(axis=1)


def only(trials: pd.DataFrame, rows: pd.Series) -> pd.DataFrame:
    """These rows, without the columns that only others have."""
    return trials[rows].dropna(axis=1, how="all") if rows.any() else trials.iloc[:0]


def untreated(trials: pd.DataFrame, by: Sequence[str] = ("intervention", "rival_style")) -> pd.DataFrame:
    """Without steering or planted rivals."""
    marks = trials.reindex(columns=list(by))
    return trials[(marks.isna() | marks.eq("none")).all(axis=1)]


def varying(trials: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    return [key for key in keys if key in trials and trials[key].nunique(dropna=False) > 1]


def groups(trials: pd.DataFrame, by: Sequence[str]) -> Iterator[tuple[Labels, pd.DataFrame]]:
    keys = [key for key in by if key in trials]
    if trials.empty:
        return
    if not keys:
        yield {}, trials
        return
    for values, group in trials.groupby(keys, dropna=False, sort=True):
        yield {key: _label(key, value) for key, value in zip(keys, values, strict=True)}, group


def _label(key: str, value: Any) -> Any:
    """Beside another task's rows, a column of counts has gaps, and so holds floats."""
    return None if pd.isna(value) else int(value) if key in COUNTS else value


def table(
    trials: pd.DataFrame, by: Sequence[str], summary: Callable[[pd.DataFrame], Mapping[str, Any]]
) -> pd.DataFrame:
    return pd.DataFrame([labels | dict(summary(group)) for labels, group in groups(trials, by)])


def outcomes(cell: pd.DataFrame) -> Labels:
    haystacks = cell["haystack"]
    row: Labels = {"n": len(cell), "haystacks": haystacks.nunique()}
    if has(cell, "correct"):
        row |= rate("accuracy", cell["correct"], haystacks)
    if has(cell, "loss"):
        row |= mean("loss", cell["loss"], haystacks) | {"median_loss": cell["loss"].median()}
    if has(cell, "share"):
        row |= mean("share", cell["share"], haystacks, (0, 1))
    if has(cell, "score"):
        row |= rate("score", cell["score"], haystacks)
    if has(cell, "empty"):
        row["empty"] = int(cell["empty"].sum())
    return row


def changes(cell: pd.DataFrame, reference: pd.DataFrame, on: Sequence[str], suffix: str) -> Labels:
    """Mean differences from the same trials in `reference`, with paired intervals."""
    keys = [key for key in on if key in cell]
    kept = keys + [column for column in ("correct", "loss", "share", "lp_long") if column in cell]
    pairs = cell[kept].merge(reference[kept], on=keys, suffixes=("", "_reference"))
    row: Labels = {}
    for name, column, interval in (
        ("accuracy", "correct", rate_change),
        ("loss", "loss", mean),
        ("share", "share", mean),
        ("lp_long", "lp_long", mean),
    ):
        if has(pairs, column, f"{column}_reference"):
            difference = pairs[column].astype(float) - pairs[f"{column}_reference"].astype(float)
            row |= interval(f"{name}_{suffix}", difference, pairs["haystack"])
    return row


def describe(labels: Mapping[str, Any]) -> str:
    """A design in words. What is as published goes unsaid."""
    labels = {key: _label(key, labels[key]) for key in DESIGN if key in labels}
    words = [arm_name(str(labels["model"]), labels.get("variant"))] if labels.get("model") else []
    if (labels.get("needles") or 1) > 1:
        words.append(f"{labels['needles']} needles")
    if labels.get("wording") not in (None, "published"):
        words.append(f"wording {labels['wording']}")
    if labels.get("chat_template"):
        words.append("chat template")
    if labels.get("source") not in (None, "given", "generated"):
        words.append(str(labels["source"]))
    if labels.get("head_set"):
        words.append(f"{labels['top_k']} heads from {labels['head_set']}")
    elif labels.get("top_k") not in (None, TOP_K):
        words.append(f"top {labels['top_k']} heads")
    if labels.get("read_at") == "answer":
        words.append("read at the deciding token")
    return ", ".join(words)
