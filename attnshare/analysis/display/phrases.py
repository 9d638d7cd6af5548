"""What the findings have in common: reading an interval, and naming a row."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from scipy import stats

from attnshare.analysis.statistics.groups import DESIGN, groups
from attnshare.analysis.statistics.multiplicity import LEVEL
from attnshare.results.column_types import given
from attnshare.results.declarations import Declarations

Row = Mapping[str, Any]
# What a writer of findings yields: a row or labels with the design that it is about, and a sentence without that.
Claims = Iterator[tuple[Row, str]]
AFTER_CORRECTION = "after correcting for the number of comparisons"
FEWEST_TRIALS_SHOWN = 20  # a fit on fewer trials is stored in its table, and is neither printed nor drawn


def sign_of(row: Row, column: str) -> int:
    """Return 1 if a value's interval lies wholly above zero, -1 if it lies wholly below, and otherwise 0."""
    if row.get(f"{column}_low", math.nan) > 0:
        return 1
    return -1 if row.get(f"{column}_high", math.nan) < 0 else 0


def doubt(row: Row, column: str, clear_sign: int) -> str:
    """Say why an interval that excludes zero supports no claim. Otherwise say nothing."""
    return (
        f" Its interval excludes zero, but not {AFTER_CORRECTION}." if sign_of(row, column) and not clear_sign else ""
    )


def accuracy_trend(first: Row, last: Row, n_comparisons: int = 1) -> int:
    """Return 1 if the last row's accuracy is clearly above the first's, -1 if clearly below, and otherwise 0.

    The margin of the difference is Newcombe's, widened by Bonferroni's rule for so many comparisons.
    """
    lower, higher = sorted([first, last], key=lambda row: row["accuracy"])
    margin = math.hypot(lower["accuracy_high"] - lower["accuracy"], higher["accuracy"] - higher["accuracy_low"])
    margin *= stats.norm.isf(LEVEL / 2 / max(n_comparisons, 1)) / stats.norm.isf(LEVEL / 2)
    if not higher["accuracy"] - lower["accuracy"] > margin:
        return 0
    return 1 if higher is last else -1


def listed(phrases: Sequence[str], before_last: str = ", and ") -> str:
    """Join phrases as "a, b, and c"."""
    if len(phrases) < 2:
        return "".join(phrases)
    return ", ".join(phrases[:-1]) + before_last + phrases[-1]


def under(row: Row, declared: Declarations) -> str:
    """Name a row's condition, as the start of a sentence."""
    condition = declared.condition(row)
    if condition.role == "as_given":
        return "as given"
    return f"with {condition.phrase}" if condition.phrase else f"under {condition.in_table}"


def large_enough(fits: pd.DataFrame) -> pd.DataFrame:
    return fits[fits["n"] >= FEWEST_TRIALS_SHOWN] if "n" in fits else fits


def headline(table: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Keep each design's rows under the condition that leads its findings, and on known questions where it has such."""
    leading = []
    for _, group in groups(table, DESIGN):
        rows = declared.headline(group)
        is_known = given(rows, "known")
        leading.append(rows[is_known] if is_known.any() else rows)
    return pd.concat(leading) if leading else table


def subject_of(row: Row, declared: Declarations) -> str:
    return f"on known questions, {under(row, declared)}" if row.get("known") is True else under(row, declared)
