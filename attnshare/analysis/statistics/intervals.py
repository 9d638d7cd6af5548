"""95% intervals that cluster on the haystack, since its trials are not independent.

All come from the delete-one-haystack jackknife with t(G - 1). Each deletion is a subtraction from
sums, so the cost is linear in the trials however many haystacks there are.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.proportion import proportion_confint

FEWEST_FOR_FITS, FEWEST_FOR_MEANS = 8, 3  # haystacks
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
        groups = len(self.deleted)
        margin = stats.t.ppf(0.975, groups - 1) * self.variance**0.5 if groups >= fewest else np.nan
        return _columns(name, self.value, *np.clip([self.value - margin, self.value + margin], *bounds))


@dataclass(frozen=True)
class Regression:
    r2: Estimate
    slopes: list[Estimate]


def _columns(name: str, value: float, low: float, high: float) -> dict[str, float]:
    return {name: float(value), f"{name}_low": float(low), f"{name}_high": float(high)}


def regress(outcome: np.ndarray, predictors: np.ndarray, haystacks: np.ndarray) -> Regression | None:
    """Least squares with an intercept, or None where the data cannot identify it. Haystacks count from 0."""
    z = np.column_stack([np.ones(len(outcome)), predictors, outcome]).astype(float)
    scale = z[:, 1:].std(axis=0)
    if len(z) < z.shape[1] or (scale < 1e-9).any():
        return None
    z[:, 1:] = (z[:, 1:] - z[:, 1:].mean(axis=0)) / scale
    total = z.T @ z
    if np.linalg.matrix_rank(total[:-1, :-1] / len(z), tol=1e-9) < z.shape[1] - 1:
        return None
    fitted = OLS(z[:, -1], z[:, :-1]).fit()

    sums = np.empty((haystacks.max() + 1, *total.shape))
    for i, j in zip(*np.triu_indices(len(total)), strict=True):
        sums[:, i, j] = sums[:, j, i] = total[i, j] - np.bincount(haystacks, z[:, i] * z[:, j])
    xx, xy, yy = sums[:, :-1, :-1], sums[:, :-1, -1], sums[:, -1, -1]
    if (np.abs(np.linalg.det(xx / len(z))) < 1e-12).any():  # one haystack carries a predictor alone
        betas, r2 = np.full(xy.shape, np.nan), np.full(len(xy), np.nan)
    else:
        betas = np.linalg.solve(xx, xy[..., None])[..., 0]
        r2 = 1 - (yy - (betas * xy).sum(axis=1)) / np.maximum(yy - xy[:, 0] ** 2 / xx[:, 0, 0], 1e-300)
    units = scale[-1] / scale[:-1]
    slopes = [Estimate(fitted.params[i] * unit, betas[:, i] * unit) for i, unit in enumerate(units, 1)]
    return Regression(Estimate(fitted.rsquared, r2), slopes)


def mean_of(values: pd.Series, haystacks: pd.Series) -> Estimate:
    known = values.notna()
    numbers, groups = values[known].to_numpy(dtype=float), pd.factorize(haystacks[known])[0]
    if not len(numbers):
        return Estimate(np.nan, numbers)
    remaining = np.maximum(len(numbers) - np.bincount(groups), 1)
    return Estimate(numbers.mean(), (numbers.sum() - np.bincount(groups, numbers)) / remaining)


def mean(name: str, values: pd.Series, haystacks: pd.Series, bounds: Bounds = UNBOUNDED) -> dict[str, float]:
    return mean_of(values, haystacks).columns(name, bounds, FEWEST_FOR_MEANS)


def rate(name: str, flags: pd.Series, haystacks: pd.Series) -> dict[str, float]:
    """Wilson's interval. Where trials share haystacks, it is taken at their effective number."""
    estimate, n = mean_of(flags, haystacks), float(flags.notna().sum())
    p, groups = estimate.value, len(estimate.deleted)
    if not n or (groups < n and groups < FEWEST_FOR_MEANS):
        return _columns(name, p, np.nan, np.nan)
    if groups < n:
        n = min(p * (1 - p) / max(estimate.variance, 1e-12), n) if 0 < p < 1 else groups
        n *= (stats.norm.ppf(0.975) / stats.t.ppf(0.975, groups - 1)) ** 2
    low, high = proportion_confint(p * n, n, method="wilson")
    return _columns(name, p, min(low, p), max(high, p))


def rate_change(name: str, differences: pd.Series, haystacks: pd.Series) -> dict[str, float]:
    """A paired change of a rate, from differences of -1, 0 or 1.

    The interval adds one pair that went up and one that went down (the Bonett-Price adjustment). Without them,
    a few pairs that all went the same way would give an interval of no width.
    """
    known = differences.notna()
    groups, distinct = pd.factorize(haystacks[known])
    padded = mean_of(pd.Series([*differences[known], 1, -1]), pd.Series([*groups, -1, -2]))
    value, low, high = differences.mean(), np.nan, np.nan
    if len(distinct) >= FEWEST_FOR_MEANS:
        margin = stats.t.ppf(0.975, len(distinct) - 1) * padded.variance**0.5
        low, high = np.clip([padded.value - margin, padded.value + margin], -1, 1)
    return _columns(name, value, np.minimum(low, value), np.maximum(high, value))


def auroc(scores: np.ndarray, positive: np.ndarray, haystacks: np.ndarray) -> Estimate | None:
    """How often a positive trial scores above a negative one. Haystacks count from 0."""
    n_positive, n_negative = np.bincount(haystacks, positive), np.bincount(haystacks, ~positive)
    pairs = (n_positive.sum() - n_positive) * (n_negative.sum() - n_negative)
    if not pairs.all():
        return None
    table = pd.DataFrame({"score": scores, "positive": positive, "haystack": haystacks})

    def below(*within: str) -> np.ndarray:
        """For each trial, how many of the other kind score below it. A tie counts half."""
        ranks = table.groupby(list(within))["score"].rank() if within else table["score"].rank()
        return np.asarray(ranks - table.groupby([*within, "positive"])["score"].rank())

    wins = np.where(positive, below(), n_positive.sum() - below())
    total, inside = wins[positive].sum(), np.bincount(haystacks, below("haystack") * positive)
    return Estimate(
        total / (n_positive.sum() * n_negative.sum()), (total - np.bincount(haystacks, wins) + inside) / pairs
    )
