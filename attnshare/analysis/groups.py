"""Which trials belong together, and a summary of one such cell."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from attnshare.analysis.columns import COUNTS
from attnshare.analysis.intervals import mean, rate, rate_change

Labels = dict[str, Any]
# Trials that differ in one of these are never pooled.
DESIGN = ["model", "needles", "wording", "chat_template", "source"]
TREATMENT = ["rival_style", "intervention", "target", "dose"]


def has(trials: pd.DataFrame, *columns: str) -> bool:
    return all(column in trials and trials[column].notna().any() for column in columns)


def of_task(trials: pd.DataFrame, *tasks: str) -> pd.DataFrame:
    return trials[trials["task"].isin(tasks)].dropna(axis=1, how="all")


def plain(trials: pd.DataFrame) -> pd.DataFrame:
    """Needle trials without steering or planted rivals."""
    return trials[(trials["intervention"] == "none") & (trials["rival_style"] == "none")]


def groups(trials: pd.DataFrame, by: Sequence[str]) -> Iterator[tuple[Labels, pd.DataFrame]]:
    keys = [key for key in by if key in trials]
    if trials.empty:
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
    if has(cell, "empty"):
        row["empty"] = int(cell["empty"].sum())
    return row


def changes(cell: pd.DataFrame, reference: pd.DataFrame, on: Sequence[str], suffix: str) -> Labels:
    """Mean differences from the same trials in `reference`, with paired intervals."""
    pairs = cell.merge(reference, on=[key for key in on if key in cell], suffixes=("", "_reference"))
    row: Labels = {}
    for name, column, interval in (
        ("accuracy", "correct", rate_change),
        ("loss", "loss", mean),
        ("share", "share", mean),
    ):
        if has(pairs, column):
            difference = pairs[column].astype(float) - pairs[f"{column}_reference"].astype(float)
            row |= interval(f"{name}_{suffix}", difference, pairs["haystack"])
    return row


def describe(labels: Mapping[str, Any]) -> str:
    """A design in words. What is as published goes unsaid."""
    words = [str(labels["model"])]
    if (labels.get("needles") or 1) > 1:
        words.append(f"{labels['needles']:.0f} needles")
    if labels.get("wording") not in (None, "published"):
        words.append(f"wording {labels['wording']}")
    if labels.get("chat_template"):
        words.append("chat template")
    if labels.get("source") not in (None, "given", "generated"):
        words.append(str(labels["source"]))
    return ", ".join(words)
