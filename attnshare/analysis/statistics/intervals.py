"""Estimates with 95% intervals that cluster on the haystack, since the trials of one haystack are not independent.

Every interval comes from the jackknife that deletes one haystack at a time, with t(G - 1) for G haystacks. Each
deletion is a subtraction from sums, so the cost is linear in the trials, however many haystacks there are.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.proportion import proportion_confint

FEWEST_FOR_FITS, FEWEST_FOR_MEANS = 8, 3  # with fewer haystacks than this there is no interval
FEWEST_OF_A_CLASS = 5  # an AUROC's interval needs so many haystacks with a wrong reply, and as many with a right one
Bounds = tuple[float, float]
UNBOUNDED = (-np.inf, np.inf)


@dataclass(frozen=True)
class Estimate:
    """A statistic, and its value without each haystack in turn."""

    value: float
    deleted: np.ndarray

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.deleted - other.deleted)

    def __truediv__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value / other.value, self.deleted / other.deleted)

    @property
    def variance(self) -> float:
        return float((len(self.deleted) - 1) * self.deleted.var())

    def columns(self, name: str, bounds: Bounds = UNBOUNDED, fewest: int = FEWEST_FOR_FITS) -> dict[str, float]:
        """Give the value and its interval as the columns NAME, NAME_low and NAME_high."""
        n_haystacks = len(self.deleted)
        margin = stats.t.ppf(0.975, n_haystacks - 1) * self.variance**0.5 if n_haystacks >= fewest else np.nan
        return _columns(name, self.value, *np.clip([self.value - margin, self.value + margin], *bounds))


@dataclass(frozen=True)
class Regression:
    r2: Estimate
    slopes: list[Estimate]


def _columns(name: str, value: float, low: float, high: float) -> dict[str, float]:
    return {name: float(value), f"{name}_low": float(low), f"{name}_high": float(high)}


def regress(outcome: np.ndarray, predictors: np.ndarray, haystacks: np.ndarray) -> Regression | None:
    """Fit least squares with an intercept. Return None if the data cannot identify it. Haystacks count from 0."""
    data = np.column_stack([np.ones(len(outcome)), predictors, outcome]).astype(float)
    n_trials, n_columns = data.shape
    scale = data[:, 1:].std(axis=0)
    if n_trials < n_columns or (scale < 1e-9).any():
        return None
    data[:, 1:] = (data[:, 1:] - data[:, 1:].mean(axis=0)) / scale
    if np.linalg.matrix_rank(data[:, :-1].T @ data[:, :-1] / n_trials, tol=1e-9) < n_columns - 1:
        return None
    fitted = OLS(data[:, -1], data[:, :-1]).fit()
    deleted_coefficients, deleted_r2 = _fits_without_each(data, haystacks)
    units = scale[-1] / scale[:-1]
    slopes = [Estimate(fitted.params[i] * unit, deleted_coefficients[:, i] * unit) for i, unit in enumerate(units, 1)]
    return Regression(Estimate(fitted.rsquared, deleted_r2), slopes)


def _fits_without_each(data: np.ndarray, haystacks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the coefficients and the R² without each haystack. The columns of `data` are 1, the predictors, and y."""
    total = data.T @ data
    sums = np.empty((haystacks.max() + 1, *total.shape))
    for i, j in zip(*np.triu_indices(len(total)), strict=True):
        sums[:, i, j] = sums[:, j, i] = total[i, j] - np.bincount(haystacks, data[:, i] * data[:, j])
    xx, xy, yy = sums[:, :-1, :-1], sums[:, :-1, -1], sums[:, -1, -1]
    if (np.abs(np.linalg.det(xx / len(data))) < 1e-12).any():  # one haystack carries a predictor alone
        return np.full(xy.shape, np.nan), np.full(len(xy), np.nan)
    coefficients = np.linalg.solve(xx, xy[..., None])[..., 0]
    residual = yy - (coefficients * xy).sum(axis=1)
    around_mean = np.maximum(yy - xy[:, 0] ** 2 / xx[:, 0, 0], 1e-300)
    return coefficients, 1 - residual / around_mean


def mean_of(values: pd.Series, haystacks: pd.Series) -> Estimate:
    """Estimate the mean of the values that are not missing."""
    is_known = values.notna()
    numbers = values[is_known].to_numpy(dtype=float)
    if not len(numbers):
        return Estimate(np.nan, numbers)
    codes = pd.factorize(haystacks[is_known])[0]
    remaining = np.maximum(len(numbers) - np.bincount(codes), 1)
    return Estimate(numbers.mean(), (numbers.sum() - np.bincount(codes, numbers)) / remaining)


def mean(name: str, values: pd.Series, haystacks: pd.Series, bounds: Bounds = UNBOUNDED) -> dict[str, float]:
    return mean_of(values, haystacks).columns(name, bounds, FEWEST_FOR_MEANS)


def rate(name: str, flags: pd.Series, haystacks: pd.Series) -> dict[str, float]:
    """Give a rate with Wilson's interval. Where trials share haystacks, it is taken at their effective number."""
    is_known = flags.notna()
    values = flags[is_known].to_numpy(dtype=float)
    codes = pd.factorize(haystacks[is_known])[0]
    sizes = np.bincount(codes)
    is_clustered = len(sizes) < len(values)
    if not len(values) or (is_clustered and len(sizes) < FEWEST_FOR_MEANS):
        return _columns(name, values.mean() if len(values) else np.nan, np.nan, np.nan)
    if is_clustered:
        rates = np.bincount(codes, values) / sizes
        low, high = _lower_bound(rates, sizes), 1 - _lower_bound(1 - rates, sizes)
    else:
        low, high = proportion_confint(values.sum(), len(values), method="wilson")
    return _columns(name, values.mean(), min(low, values.mean()), max(high, values.mean()))


def _lower_bound(rates: np.ndarray, sizes: np.ndarray) -> float:
    """Give the lower end of the interval, from each haystack's rate and its number of trials.

    One more right answer can make the haystacks less alike, and so lower the plain bound. A better score must never
    do that. So the bound is also taken with the best haystacks capped at each level, and the highest one stands.
    """
    n_haystacks, n_trials = len(sizes), sizes.sum()
    distinct, counts = np.unique(np.column_stack([rates, sizes]), axis=0, return_counts=True)
    successes = np.minimum(distinct[:, 0], np.linspace(0, 1, 501)[:, None]) * distinct[:, 1]  # [cap, haystack]
    total = successes @ counts
    p = np.clip(total / n_trials, 0, 1)
    deleted = (total[:, None] - successes) / (n_trials - distinct[:, 1])
    variance = (n_haystacks - 1) * (deleted - (deleted @ counts)[:, None] / n_haystacks) ** 2 @ counts / n_haystacks
    n = n_trials / np.maximum(n_trials * variance / np.maximum(p * (1 - p), 1e-12), 1)
    n *= (stats.norm.ppf(0.975) / stats.t.ppf(0.975, n_haystacks - 1)) ** 2
    return float(proportion_confint(p * n, n, method="wilson")[0].max())


def rate_change(name: str, differences: pd.Series, haystacks: pd.Series) -> dict[str, float]:
    """Give the paired change of a rate, from differences of -1, 0 or 1.

    The interval adds one pair that went up and one that went down (the Bonett-Price adjustment). Without them,
    a few pairs that all went the same way would give an interval of no width.
    """
    is_known = differences.notna()
    codes, distinct = pd.factorize(haystacks[is_known])
    value = differences.mean()
    if len(distinct) < FEWEST_FOR_MEANS:
        return _columns(name, value, np.nan, np.nan)
    padded = mean_of(pd.Series([*differences[is_known], 1, -1]), pd.Series([*codes, -1, -2]))
    margin = stats.t.ppf(0.975, len(distinct) - 1) * padded.variance**0.5
    low, high = np.clip([padded.value - margin, padded.value + margin], -1, 1)
    return _columns(name, value, min(low, value), max(high, value))


def auroc(scores: np.ndarray, positive: np.ndarray, haystacks: np.ndarray) -> Estimate | None:
    """Estimate how often a positive trial scores above a negative one. Haystacks count from 0."""
    # scikit-learn gives the same value, but needs a call for each haystack that is left out. On 25,000 haystacks that
    # takes minutes, where this takes a tenth of a second.
    n_positive, n_negative = np.bincount(haystacks, positive), np.bincount(haystacks, ~positive)
    pairs_without_each = (n_positive.sum() - n_positive) * (n_negative.sum() - n_negative)
    if not pairs_without_each.all():
        return None
    table = pd.DataFrame({"score": scores, "positive": positive, "haystack": haystacks})

    def others_below(*within: str) -> np.ndarray:
        """Count, for each trial, the trials of the other kind that score below it. A tie counts half."""
        ranks = table.groupby(list(within))["score"].rank() if within else table["score"].rank()
        return np.asarray(ranks - table.groupby([*within, "positive"])["score"].rank())

    won_pairs = np.where(positive, others_below(), n_positive.sum() - others_below())  # that each trial is part of
    total = won_pairs[positive].sum()
    within_each = np.bincount(haystacks, others_below("haystack") * positive)  # these would be subtracted twice
    deleted = (total - np.bincount(haystacks, won_pairs) + within_each) / pairs_without_each
    if min(np.count_nonzero(n_positive), np.count_nonzero(n_negative)) < FEWEST_OF_A_CLASS:
        deleted[:] = np.nan  # two wrong replies that both score high would otherwise give an interval of no width
    return Estimate(total / (n_positive.sum() * n_negative.sum()), deleted)
