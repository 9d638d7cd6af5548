"""Fits that are scored on haystacks which they have not seen: a line, a softplus, and ridge regression."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from statsmodels.regression.linear_model import OLS

from attnshare.analysis.statistics.intervals import Estimate, mean_of

FOLDS = 10
PENALTIES = np.logspace(-4, 2, 25)  # for each trial, on predictors of unit variance
MOST_FITTED = 4000  # a softplus is fitted on so many trials, evenly spread, which bounds the time
Fit = Callable[[np.ndarray, np.ndarray], Callable[[np.ndarray], np.ndarray]]  # from x and y to a predictor of y


def ridge(x: np.ndarray, y: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    from sklearn.linear_model import RidgeCV  # it takes a second to import, and few tables need it

    return RidgeCV(alphas=len(y) * PENALTIES).fit(x, y).predict  # the penalty is chosen by leaving each trial out


def line(x: np.ndarray, y: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    intercept, slope = OLS(y, np.column_stack([np.ones(len(x)), x])).fit().params
    return lambda new: intercept + slope * new


def softplus(x: np.ndarray, y: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Fit a curve that is flat at one end, and rises along a straight line at the other."""

    def curve(parameters: np.ndarray, x: np.ndarray) -> np.ndarray:
        floor, height, sharpness, shift = parameters
        return floor + height * np.logaddexp(0, sharpness * x + shift)

    step = len(x) // MOST_FITTED + 1
    x, y = x[::step], y[::step]
    start = np.array([0, y.std(), np.sign(x @ (y - y.mean())) or 1, 0])
    fitted = least_squares(lambda parameters: curve(parameters, x) - y, start, max_nfev=60).x
    return lambda new: curve(fitted, new)


def held_out_r2(outcome: np.ndarray, predictors: np.ndarray, haystacks: np.ndarray, fit: Fit = ridge) -> Estimate:
    """Predict each fold of haystacks from the others. The R² is against predicting those others' mean."""
    errors, errors_of_mean = np.empty(len(outcome)), np.empty(len(outcome))
    for fold in np.unique(haystacks % FOLDS):
        is_held_out = haystacks % FOLDS == fold
        x, y = predictors[~is_held_out], outcome[~is_held_out]
        centre, scale = x.mean(axis=0), x.std(axis=0) + 1e-6
        predict = fit((x - centre) / scale, y)
        errors_of_mean[is_held_out] = outcome[is_held_out] - y.mean()
        errors[is_held_out] = outcome[is_held_out] - predict((predictors[is_held_out] - centre) / scale)
    left, total = (mean_of(pd.Series(values**2), pd.Series(haystacks)) for values in (errors, errors_of_mean))
    return (total - left) / total
