"""Fit a curve of accuracy that can only fall with length, and find where it crosses a part of the base accuracy.

The curve is two logistic pieces in log length, which meet at the crossing. Each piece has a few shapes to choose from,
such as one that ends on a plateau, and their slopes may differ at a cost. So lengths far from the crossing cannot pull
it to where those nearby disagree. Nor can a collapse at the longest length. Every such curve on a grid is tried. The
interval holds the crossings of all those that a likelihood-ratio test cannot reject, after scaling the test for trials
that share a haystack.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, logit

KEPT = 0.85  # the part of the base accuracy at which the curve is cut
SLOPES = np.geomspace(0.01, 1.5, 26)  # at the crossing, in parts of the base for each doubling of the length
# A shape is the top and the bottom of a logistic curve, as parts of the base. One whose top is above 1 is cut off at 1.
BEFORE = ((1.0, 0.0), (0.95, 0.0), (0.9, 0.0), (1.3, 0.0))
AFTER = ((1.0, 0.0), (1.0, 0.35), (1.0, 0.65), (1.3, 0.0))
SHAPE_COSTS = np.array([0, 0.5, 0.5, 0.5])  # in deviance, so that the plain shape serves where it can
COLLAPSE_COST = 2.0  # in deviance
KINK_COSTS = (np.log(SLOPES / SLOPES[:, None]) / 0.7) ** 2
BEYOND = np.array([0.25, 0.5, 1, 2, 4, 8, 16])  # crossings are tried this many doublings outside the lengths, too
QUANTILE = 0.98  # with few wrong answers the test is a little too sure, and 0.975 would cover under 95%
STEP = 0.06  # in doublings, between the crossings that are tried inside them
MOST_LENGTHS = 24  # more are put into bins

Curves = Sequence[np.ndarray]  # some curves of a grid, as their indices along each axis of its `deviance`


@dataclass(frozen=True)
class FallingCurve:
    """The crossing is in tokens. It is 0 if it lies before the shortest length, and infinite if past the longest."""

    crossing: float
    low: float
    high: float
    points: pd.DataFrame  # along the curve: length, and the part of the base that is `kept`


@dataclass(frozen=True)
class _Grid:
    """Every curve that is tried, and how badly it fits. Lengths and crossings are in doublings."""

    crossings: np.ndarray
    bases: np.ndarray
    deviance: np.ndarray  # [crossing, base, slope before, slope after]
    shape_before: np.ndarray  # the best shape of that piece, as [crossing, base, slope]
    shape_after: np.ndarray

    def kept_at(self, x: np.ndarray, curves: Curves) -> np.ndarray:
        """Give the part of the base that these curves keep, as [curve, length]."""
        crossing, base, slope_before, slope_after = curves
        shape_before = self.shape_before[crossing, base, slope_before]
        shape_after = self.shape_after[crossing, base, slope_after]
        before = _kept(BEFORE, self.crossings, x)[crossing, slope_before, shape_before]
        after = _kept(AFTER, self.crossings, x)[crossing, slope_after, shape_after]
        return np.where(x < self.crossings[crossing, None], before, after)


def fit_falling_curve(long: pd.DataFrame, base: pd.DataFrame) -> FallingCurve:
    """Both tables have a row for each trial, with `haystack` and `right` as 0 or 1. `long` has `length` too."""
    long = long.assign(x=np.log2(long["length"].astype(float)))
    first, last = long["x"].min(), long["x"].max()
    if long["x"].nunique() > MOST_LENGTHS:
        long["x"] = long["x"].groupby(pd.cut(long["x"], MOST_LENGTHS), observed=True).transform("mean")
    cells = long.groupby("x")["right"].agg(n_right="sum", n="size")
    grid = _try_every_curve(cells, base["right"], first, last)

    best = np.unravel_index([grid.deviance.argmin()], grid.deviance.shape)
    crossing, fitted_base = grid.crossings[best[0][0]], grid.bases[best[1][0]]
    cells["fitted"] = fitted_base * grid.kept_at(cells.index.to_numpy(), best)[0]

    inflation = _design_effect(long, base, cells["fitted"], fitted_base, np.clip(crossing, first, last))
    critical = stats.t.ppf(QUANTILE, max(long["haystack"].nunique() - 1, 1)) ** 2
    plausible = np.nonzero(grid.deviance - grid.deviance.min() <= inflation * critical)
    low, high = grid.crossings[plausible[0][[0, -1]]]
    if low != first:
        low -= STEP / 2
    if high != last:
        high += STEP / 2

    along = np.linspace(first, last, 33)
    kept = grid.kept_at(along, best)[0] * _lowering_by_collapse(cells, crossing, along)
    points = pd.DataFrame({"length": 2**along, "kept": kept})
    crossing, low, high = (_in_tokens(at, first, last) for at in (crossing, low, high))
    return FallingCurve(crossing, low, high, points)


def _try_every_curve(cells: pd.DataFrame, base_right: pd.Series, first: float, last: float) -> _Grid:
    """`cells` has a row for each log length, with `n_right` and `n`."""
    inside = np.linspace(first, last, round((last - first) / STEP) + 1)
    crossings = np.concatenate([first - BEYOND[::-1], inside, last + BEYOND])
    bases = _likely_bases(base_right)
    x, n_right, n = cells.index.to_numpy(), cells["n_right"].to_numpy(), cells["n"].to_numpy()
    is_before = x < crossings[:, None]

    pieces = []  # the deviance of each piece, as [crossing, base, slope, shape]
    for shapes, is_inside in ((BEFORE, is_before), (AFTER, ~is_before)):
        accuracy = bases[:, None, None, None] * _kept(shapes, crossings, x)[:, None]
        of_lengths = _deviance(accuracy, n_right, n)
        if shapes is AFTER:
            has_collapsed = _has_collapsed(accuracy[..., -1], n_right[-1], n[-1])
            of_lengths[..., -1][has_collapsed] = _deviance_of_collapse(n_right[-1], n[-1])
        pieces.append((of_lengths * is_inside[:, None, None, None]).sum(axis=-1) + SHAPE_COSTS)
    before, after = pieces

    deviance = before.min(axis=-1)[..., None] + after.min(axis=-1)[..., None, :] + KINK_COSTS
    deviance += _deviance(bases, base_right.sum(), len(base_right))[:, None, None]
    return _Grid(crossings, bases, deviance, before.argmin(axis=-1), after.argmin(axis=-1))


def _lowering_by_collapse(cells: pd.DataFrame, crossing: float, along: np.ndarray) -> np.ndarray | float:
    """Give the factors that bend a drawn curve down to a collapse, which the fit itself passes over."""
    longest = cells.iloc[-1]
    length_before = cells.index[max(len(cells) - 2, 0)]
    start = max(crossing, length_before)
    if start >= along[-1] or not _has_collapsed(longest["fitted"], longest["n_right"], longest["n"]):
        return 1.0
    observed = longest["n_right"] / longest["n"]
    return np.interp(along, [start, along[-1]], [1, observed / longest["fitted"]])


def _in_tokens(at: float, first: float, last: float) -> float:
    if at < first - 1e-9:
        return 0.0
    return float(2**at) if at <= last + 1e-9 else np.inf


def _likely_bases(right: pd.Series) -> np.ndarray:
    """List base accuracies to try: the observed one, and others up to a few standard errors from it."""
    quantiles = stats.norm.cdf(np.linspace(-3, 3, 11))
    near = stats.beta.ppf(quantiles, right.sum() + 0.5, len(right) - right.sum() + 0.5)
    return np.asarray(np.append(near, right.mean()), dtype=np.float32)


def _kept(shapes: Sequence[tuple[float, float]], crossings: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Give the part of the base that each curve keeps at each log length, as [crossing, slope, shape, length]."""
    top, bottom = np.array(shapes).T[..., None]
    part = (KEPT - bottom) / (top - bottom)
    logits_a_doubling = SLOPES[:, None, None] / ((top - bottom) * part * (1 - part))
    logits = logit(part) - logits_a_doubling * (x - crossings[:, None, None, None])
    return np.asarray(np.minimum(bottom + (top - bottom) * expit(logits), 1), dtype=np.float32)


def _deviance(accuracy: np.ndarray, n_right: np.ndarray | float, n: np.ndarray | int) -> np.ndarray:
    accuracy = accuracy.clip(1e-4, 1 - 1e-4)
    return np.asarray(-2 * (n_right * np.log(accuracy) + (n - n_right) * np.log1p(-accuracy)))


def _deviance_of_collapse(n_right: float, n: int) -> np.ndarray:
    """The longest length may lie anywhere below the curve, at a cost. Models often collapse near their window's end."""
    return _deviance(np.array(n_right / n), n_right, n) + COLLAPSE_COST


def _has_collapsed(accuracy: np.ndarray, n_right: float, n: int) -> np.ndarray:
    """Tell whether a collapse explains the longest length better than a curve that has this accuracy there."""
    is_below = n_right / n < accuracy
    return is_below & (_deviance_of_collapse(n_right, n) < _deviance(accuracy, n_right, n))


def _design_effect(long: pd.DataFrame, base: pd.DataFrame, fitted: pd.Series, fitted_base: float, at: float) -> float:
    """Say how much more the crossing varies than it would if all trials were independent (after Rao and Scott).

    Trials of one haystack raise this, and pairing with their short prompts lowers it, though never below 1.
    """
    weights = np.exp(-0.5 * ((long["x"] - at) / 1.5) ** 2)
    weights /= weights.sum()
    expected = long["x"].map(fitted)
    residuals = pd.concat([weights * (long["right"] - expected), -KEPT * (base["right"] - fitted_base) / len(base)])
    by_haystack = np.bincount(pd.factorize(pd.concat([long["haystack"], base["haystack"]]))[0], residuals)
    if_independent = (residuals**2).sum()
    if if_independent < 1e-9:
        return 1.0
    return max(float((by_haystack**2).sum() / if_independent), 1.0)
