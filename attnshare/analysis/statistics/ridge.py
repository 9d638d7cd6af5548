"""Ridge regression on many predictors, scored on haystacks that it has not seen."""

import numpy as np
import pandas as pd

from attnshare.analysis.statistics.intervals import Estimate, mean_of

FOLDS = 10
PENALTIES = np.logspace(-4, 2, 25)  # for each trial, on predictors of unit variance


def held_out_r2(outcome: np.ndarray, predictors: np.ndarray, haystacks: np.ndarray) -> Estimate:
    """Predict each fold of haystacks from the others. The R² is against predicting those others' mean."""
    errors, errors_of_mean = np.empty(len(outcome)), np.empty(len(outcome))
    for fold in np.unique(haystacks % FOLDS):
        is_held_out = haystacks % FOLDS == fold
        x, y = predictors[~is_held_out], outcome[~is_held_out]
        centre, scale = x.mean(axis=0), x.std(axis=0) + 1e-6
        coefficients = _ridge((x - centre) / scale, y - y.mean())
        errors_of_mean[is_held_out] = outcome[is_held_out] - y.mean()
        errors[is_held_out] = errors_of_mean[is_held_out] - (predictors[is_held_out] - centre) / scale @ coefficients
    left, total = (mean_of(pd.Series(values**2), pd.Series(haystacks)) for values in (errors, errors_of_mean))
    return (total - left) / total


def _ridge(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Fit centred data, with the penalty that predicts each trial best from the others.

    Generalized cross-validation would not do. Trials without rivals all have the same predictors, and are easy to fit,
    so it would choose far too small a penalty for the rest.
    """
    left, singular, right = np.linalg.svd(x, full_matrices=False)
    projected = left.T @ y
    penalties = len(y) * PENALTIES[:, None]
    kept = singular**2 / (singular**2 + penalties)  # the part of each direction that each penalty keeps
    residuals = y - (kept * projected) @ left.T  # [penalty, trial]
    leverages = kept @ (left**2).T + 1 / len(y)
    best = np.argmin(((residuals / (1 - leverages)) ** 2).sum(axis=1))
    return np.asarray(right.T @ (singular / (singular**2 + penalties[best]) * projected))
