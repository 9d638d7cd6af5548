"""Write one value of a table as people read it: rounded to suit its column, with its interval in brackets."""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from attnshare.analysis.statistics.fits import PREDICTORS
from attnshare.results.columns import COLUMNS

# A stored column declares its format. A computed one is written as its name says.
POINTS = re.compile(r"accuracy_(change|gap|over_\w+)|supported_change")  # a difference between percentages
PERCENT = re.compile(r"(\w+_)?(accuracy|part|recovered|remaining|chosen)|accuracy_(?!p$)\w+|prefers_rival")
TWO_PLACES = re.compile(r"(loss|lp_|auroc)\w*|(\w+_)?(loss|slope)|surprise|ambiguity|cost|lead")
WORDS = PREDICTORS | {"at_least": "at least", "top_heads": "top heads", "random_heads": "random heads"}


def is_in_points(column: str) -> bool:
    return bool(POINTS.fullmatch(column))


def is_in_percent(column: str) -> bool:
    if column in COLUMNS:
        return COLUMNS[column].format.endswith("%")
    return bool(PERCENT.fullmatch(column)) and not is_in_points(column)


def number(value: Any, column: str) -> str:
    if column in COLUMNS and COLUMNS[column].format:
        return format(value, COLUMNS[column].format)
    if is_in_percent(column):
        return f"{value:.0%}"
    if is_in_points(column):
        return f"{100 * value:.1f}" if column.endswith("gap") else f"{100 * value:+z.1f}"
    if column == "dose":
        return _dose(value)
    if column.endswith("_p"):
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    if TWO_PLACES.fullmatch(column):
        return f"{value:z.2f}"
    if column.startswith(("r2", "share", "published_r2")):
        return f"{value:z.3f}"
    if isinstance(value, bool):
        return str(value).lower()
    if column.startswith("confidence"):
        return f"{value:.2g}"
    if column.endswith("tokens"):
        return f"{value:,.0f}"
    return f"{value:,.0f}" if value % 1 == 0 else f"{value:.4g}"


def _dose(dose: float) -> str:
    if dose == -math.inf:
        return "knock-out"
    return f"{dose:+g}" if dose else "0"


def cell(row: Mapping[str, Any], column: str) -> str:
    """Write a row's value in a column, followed by its interval if it has one."""
    value = row.get(column)
    if column == "usable_length":
        return usable_length(row)
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(number(item, column) for item in value)
    if isinstance(value, str):
        return WORDS.get(value, value) if column in ("predictor", "bound", "intervention") else value
    if pd.isna(value):
        return ""
    low, high = row.get(f"{column}_low"), row.get(f"{column}_high")
    if pd.isna(low):
        return number(value, column)
    interval = f"[{number(low, column)}, {number(high, column)}]".replace("%", "")
    return f"{number(value, column)} {interval}"


def usable_length(row: Mapping[str, Any]) -> str:
    """Write a usable length with its interval, and say no more than the lengths that were run can show."""
    if row["bound"] == "none":
        return "none"
    length, low, high = (row[f"usable_length{end}"] for end in ("", "_low", "_high"))
    if high == math.inf:
        return f"at least {low:,.0f}" if low else "not yet known"
    if row["bound"] == "below":
        return f"under {high:,.0f}"
    start = f"{low:,.0f}" if low else f"under {row['shortest_length']:,.0f}"
    return f"{length:,.0f} [{start} to {high:,.0f}]"


def short_names(models: Iterable[Any]) -> dict[str, str]:
    """Drop the owner or the folder from each model's name, if that still tells the models apart."""
    names = {model: PurePosixPath(str(model).replace("\\", "/")).name or str(model) for model in set(models)}
    return names if len(set(names.values())) == len(names) else {model: str(model) for model in names}
