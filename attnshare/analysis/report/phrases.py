"""What the findings have in common: reading an interval, and naming a row."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from attnshare.analysis.results.declarations import Declarations
from attnshare.analysis.statistics.groups import DESIGN, describe, groups

Row = Mapping[str, Any]


def sign_of(row: Row, column: str) -> int:
    """Return 1 if a value's interval lies wholly above zero, -1 if it lies wholly below, and otherwise 0."""
    if row.get(f"{column}_low", math.nan) > 0:
        return 1
    return -1 if row.get(f"{column}_high", math.nan) < 0 else 0


def accuracy_trend(first: Row, last: Row) -> int:
    """Return 1 if the last row's accuracy is clearly above the first's, -1 if clearly below, and otherwise 0."""
    if last["accuracy_low"] > first["accuracy_high"]:
        return 1
    return -1 if last["accuracy_high"] < first["accuracy_low"] else 0


def subject(row: Row, declared: Declarations) -> str:
    """Name a row's design and its condition, as the start of a sentence."""
    return f"{describe(row)}, {declared.condition(row).in_sentence}"


def headline(table: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Keep each design's rows under the condition that leads its findings."""
    leading = [declared.headline(group) for _, group in groups(table, DESIGN)]
    return pd.concat(leading) if leading else table
