"""Summarize the outcomes of one group of trials, alone or paired with another group."""

from collections.abc import Sequence

import pandas as pd

from attnshare.analysis.statistics.groups import Labels
from attnshare.analysis.statistics.intervals import mean, rate, rate_change
from attnshare.results.column_types import has


def outcomes(trials: pd.DataFrame) -> Labels:
    """Give the accuracy, the loss and the share of a group with their intervals, as far as its trials have them."""
    haystacks = trials["haystack"]
    row: Labels = {"n": len(trials), "haystacks": haystacks.nunique()}
    if has(trials, "correct"):
        row |= rate("accuracy", trials["correct"], haystacks)
    if has(trials, "loss"):
        row |= mean("loss", trials["loss"], haystacks) | {"median_loss": trials["loss"].median()}
    if has(trials, "share"):
        row |= mean("share", trials["share"], haystacks, (0, 1))
    if has(trials, "score"):
        row |= rate("score", trials["score"], haystacks)
    if has(trials, "empty"):
        row["empty"] = int(trials["empty"].sum())
    return row


def changes(trials: pd.DataFrame, reference: pd.DataFrame, on: Sequence[str], suffix: str) -> Labels:
    """Give each outcome's mean difference from the same trials in `reference`. Trials are paired `on` these columns."""
    keys = [key for key in on if key in trials]
    kept = keys + [column for column in ("correct", "loss", "share", "lp_long", "scored_sha256") if column in trials]
    pairs = trials[kept].merge(reference[kept], on=keys, suffixes=("", "_reference"))
    row: Labels = {}
    for column in ("correct", "loss", "share", "lp_long"):
        if has(pairs, column, f"{column}_reference"):
            difference = pairs[column].astype(float) - pairs[f"{column}_reference"].astype(float)
            if column == "lp_long" and has(pairs, "scored_sha256"):  # two models may each be scored in its own words
                ours, theirs = pairs["scored_sha256"], pairs["scored_sha256_reference"]
                difference = difference.mask(ours.notna() & theirs.notna() & (ours != theirs))
            if column == "correct":
                row |= rate_change(f"accuracy_{suffix}", difference, pairs["haystack"])
            else:
                row |= mean(f"{column}_{suffix}", difference, pairs["haystack"])
    return row
