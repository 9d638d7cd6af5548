"""Ridge regression on many predictors, scored on haystacks that it has not seen."""

import numpy as np
import pandas as pd

from attnshare.analysis.statistics.intervals import Estimate, mean_of

FOLDS = 10
PENALTIES = np.logspace(-4, 2, 25)  # for each trial, on predictors of unit variance


def held_out_r2(outcome: np.ndarray, predictors: np.ndarray, haystacks: np.ndarray) -> Estimate:
    """Predict each fold of haystacks from the others. The R² is against predicting those others' mean."""
    from sklearn.linear_model import RidgeCV  # it takes a second to import, and few tables need it

    errors, errors_of_mean = np.empty(len(outcome)), np.empty(len(outcome))
    for fold in np.unique(haystacks % FOLDS):
        is_held_out = haystacks % FOLDS == fold
        x, y = predictors[~is_held_out], outcome[~is_held_out]
        centre, scale = x.mean(axis=0), x.std(axis=0) + 1e-6
        fitted = RidgeCV(alphas=len(y) * PENALTIES).fit((x - centre) / scale, y)  # by leaving each trial out
        errors_of_mean[is_held_out] = outcome[is_held_out] - y.mean()
        errors[is_held_out] = outcome[is_held_out] - fitted.predict((predictors[is_held_out] - centre) / scale)
    left, total = (mean_of(pd.Series(values**2), pd.Series(haystacks)) for values in (errors, errors_of_mean))
    return (total - left) / total
