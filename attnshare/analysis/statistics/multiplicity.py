"""Decide which of many comparisons are clear, so that chance alone gives a finding in at most 5% of reports.

All the comparisons of one kind in a table are one family, which is corrected by Holm's method.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

LEVEL = 0.05
ROUNDING = 1e-4  # a change that is smaller than this is no change


def are_clear(p_values: pd.DataFrame) -> pd.DataFrame:
    """Flag the p-values that survive the correction. A missing one is no test, and does not count."""
    # statsmodels' own function collects garbage at every call, which takes longer than a whole table.
    values = p_values.to_numpy(dtype=float)
    ordered = np.sort(values[~np.isnan(values)])
    passes = ordered <= LEVEL / np.arange(len(ordered), 0, -1)
    first_failure = ordered[~passes].min(initial=np.inf)
    return pd.DataFrame(values < first_failure, p_values.index, p_values.columns)


def clear_signs(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Give 1 or -1 where a difference is clearly above or below zero, and otherwise 0. Each needs its interval."""
    p_values = pd.DataFrame({column: _p_values(table, column) for column in columns}, table.index)
    signs = np.sign(table.reindex(columns=list(columns)).astype(float).fillna(0))
    return (signs * are_clear(p_values)).astype(int)


def _p_values(table: pd.DataFrame, column: str) -> np.ndarray:
    """Recover each p-value from the side of its 95% interval that faces zero."""
    value, low, high = table.reindex(columns=[column, f"{column}_low", f"{column}_high"]).to_numpy(dtype=float).T
    degrees = table.reindex(columns=["haystacks", "paired_haystacks"]).min(axis=1).to_numpy(dtype=float) - 1
    margin = np.maximum(np.where(value > 0, value - low, high - value), 1e-12)
    size = np.where(np.abs(value) < ROUNDING, 0, np.abs(value))
    return np.asarray(2 * stats.t.sf(stats.t.ppf(0.975, degrees) * size / margin, degrees))
