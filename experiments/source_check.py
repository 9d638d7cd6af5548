"""Two checks on diagnosed trials: is the source right, and does attention add to the reply's probability as a warning?

python -m experiments.source_check FOLDER
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import attnshare
from attnshare.analysis.statistics.intervals import auroc, rate

FOLDS = 10


def _held_out_scores(is_wrong: np.ndarray, predictors: np.ndarray, questions: np.ndarray) -> np.ndarray:
    """Score each question's replies by a linear discriminant that is fitted on other questions."""
    x, scores = np.column_stack([np.ones(len(is_wrong)), predictors]), np.empty(len(is_wrong))
    for fold in range(FOLDS):
        is_held_out = questions % FOLDS == fold
        coefficients = np.linalg.lstsq(x[~is_held_out], is_wrong[~is_held_out].astype(float))[0]
        scores[is_held_out] = x[is_held_out] @ coefficients - is_wrong[~is_held_out].mean()
    return scores


def source_check(folder: Path) -> dict[str, Any]:
    trials = attnshare.read_trials(folder).query("condition == 'padded'")
    checkable = trials[(trials["documents_with_reply"] == 1) & (trials["documents"] > 1)]
    row: dict[str, Any] = {"model": Path(trials["model"].iloc[0]).name, "replies": len(checkable)}
    row |= rate("accuracy", checkable["source_has_reply"].isin([True]), checkable["haystack"])
    row["no_source"] = int(checkable["source_has_reply"].isna().sum())
    row["wrong_source"] = int(checkable["source_has_reply"].isin([False]).sum())

    is_wrong, questions = ~trials["correct"].to_numpy(bool), pd.factorize(trials["haystack"])[0]
    alone = np.log(trials[["confidence"]].to_numpy(float))
    attention = trials[["source_attention", "source_support"]].fillna(0).to_numpy(float)
    without, with_attention = (
        auroc(_held_out_scores(is_wrong, predictors, questions), is_wrong, questions)
        for predictors in (alone, np.column_stack([alone, attention]))
    )
    assert without and with_attention
    return row | without.columns("auroc", (0, 1)) | (with_attention - without).columns("auroc_gain")


if __name__ == "__main__":
    print(pd.Series(source_check(Path(sys.argv[1]))))
