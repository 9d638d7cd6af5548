"""The regression of loss on share, against the regression of loss on length."""

import logging
import warnings

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.discrete.discrete_model import Logit

from attnshare.analysis.groups import DESIGN, TREATMENT, Labels, describe, groups, has, of_task
from attnshare.analysis.intervals import FEWEST_FOR_FITS, Regression, regress
from attnshare.analysis.published import beside, published_lengths

log = logging.getLogger(__name__)

SHARE_FLOOR = 1e-6
NEEDS = {
    "log_inverse_share": ("share",),
    "share": ("share",),
    "log_length": ("length",),
    "log1p_rivals": ("rivals",),
    "both": ("share", "length"),
}
ON_SHARE = ["log_inverse_share", "share"]
LEADING = ["model", "condition", "predictor", "n", "haystacks", "r2", "r2_low", "r2_high"]


def log_inverse(share: pd.Series) -> np.ndarray:
    return np.asarray(-np.log(share.clip(lower=SHARE_FLOOR)), dtype=float)


def predictor(trials: pd.DataFrame, name: str) -> np.ndarray:
    if name == "both":
        return np.column_stack([predictor(trials, "log_inverse_share"), predictor(trials, "log_length")])
    if name == "log_inverse_share":
        return log_inverse(trials["share"])
    values = trials[NEEDS[name][0]].to_numpy(dtype=float)
    return np.log(values) if name == "log_length" else np.log1p(values) if name == "log1p_rivals" else values


def fit(trials: pd.DataFrame) -> pd.DataFrame:
    """One row a group and predictor. Whole groups come first, then those within one length."""
    whole: list[Labels] = []
    within: list[Labels] = []
    notes: dict[str, None] = {}
    needle = of_task(trials, "needle")
    if has(needle, "length") and (empty := needle["length"] == 0).any():
        notes[f"{empty.sum():,} trials of length 0 have no log length, and are left out of the fits."] = None
        needle = needle[~empty]
    for design, own in groups(needle, ["task", *DESIGN, *TREATMENT]):
        parts = [(design | labels, part) for labels, part in groups(own, ["condition"])]
        for labels, part in parts + [(design | {"condition": "all"}, own)] * (len(parts) > 1):
            whole += _group_fits(part, labels, list(NEEDS), notes if labels["intervention"] == "none" else {})
            if has(part, "length") and part["length"].nunique() > 1:
                for length, one in groups(part, ["length"]):
                    within += _group_fits(one, labels | length, ON_SHARE, {})
    others = trials[trials["task"] != "needle"]
    if has(others, "share", "loss"):
        # With one item or no gap, the long prompt is the short one, and its loss is rounding error.
        extent = others.reindex(columns=["size", "gap"])
        others = others[~(others["condition"].eq("oracle") | extent["size"].isin([1]) | extent["gap"].isin([0]))]
        others = others.dropna(subset=["share", "loss"]).dropna(axis=1, how="all")
        for labels, part in groups(others, ["task", *DESIGN, "condition", "size"]):
            whole += _group_fits(part, labels, ON_SHARE, {})
    for note in notes:
        log.warning(note)

    compared = beside(pd.DataFrame(whole), "regression", ["model", "lengths", "predictor"], condition="competing")
    fits = pd.concat([compared, pd.DataFrame(within)], ignore_index=True).drop(columns="lengths", errors="ignore")
    return fits.reindex(columns=LEADING + [column for column in fits if column not in LEADING])


def _group_fits(trials: pd.DataFrame, labels: Labels, names: list[str], notes: dict[str, None]) -> list[Labels]:
    haystacks, distinct = pd.factorize(trials["haystack"])
    loss = trials["loss"].to_numpy(dtype=float)
    fitted: dict[str, Regression] = {}
    for name in names:
        if absent := [column for column in NEEDS[name] if column not in trials or trials[column].isna().any()]:
            notes[f"The fit on {name} is skipped where the trials have no {absent[0]} column."] = None
        elif regression := regress(loss, predictor(trials, name), haystacks):
            fitted[name] = regression
        elif name != "log1p_rivals" or trials["rivals"].any():  # nobody expects that fit where there are no rivals
            cause = "there is one length" if "length" in NEEDS[name] and trials["length"].nunique() == 1 else None
            notes[f"{describe(labels)}: the fit on {name} is skipped where {cause or 'too little varies'}."] = None
    if fitted and len(distinct) < FEWEST_FOR_FITS:
        notes[f"{describe(labels)}: a fit on fewer than {FEWEST_FOR_FITS} haystacks gets no interval."] = None

    common = labels | {"n": len(trials), "haystacks": len(distinct), "lengths": published_lengths(trials)}
    if {"log_inverse_share", "log_length"} <= set(fitted):
        common |= (fitted["log_inverse_share"].r2 - fitted["log_length"].r2).columns("r2_difference", (-1, 1))
    cells = _cells(trials) if labels["condition"] == "all" else None
    alone = regress(loss, cells, haystacks) if cells is not None else None
    rows = []
    for name, regression in fitted.items():
        row = {"predictor": name} | regression.r2.columns("r2", (0, 1)) | regression.slopes[0].columns("slope")
        if name == "both":
            row |= regression.slopes[1].columns("length_slope")
        if name == "log_inverse_share" and has(trials, "correct"):
            row |= share_at_half(trials.dropna(subset="correct"))
        if cells is not None and alone:
            joint = regress(loss, np.column_stack([cells, predictor(trials, name)]), haystacks)
            row |= {"r2_conditions": alone.r2.value} | ((joint or alone).r2 - alone.r2).columns("r2_added", (0, 1))
        rows.append(common | row)
    return rows


def _cells(trials: pd.DataFrame) -> np.ndarray:
    """Indicators of condition and filler. The share encodes these, so pooling them flatters it."""
    cell = trials.groupby([key for key in ("condition", "filler") if key in trials], dropna=False).ngroup()
    return np.asarray(pd.get_dummies(cell, drop_first=True), dtype=float)


def share_at_half(trials: pd.DataFrame) -> Labels:
    """Where a logistic fit of correctness on log(1/share) crosses 50%, if it does so within the data."""
    x, correct = log_inverse(trials["share"]), trials["correct"].to_numpy(dtype=bool)
    haystacks, distinct = pd.factorize(trials["haystack"])
    right, wrong = x[correct], x[~correct]
    if min(len(right), len(wrong)) < 3 or right.max() <= wrong.min() or wrong.max() <= right.min():
        return {}  # too few of one kind, or no overlap for the fit to use
    enough = len(distinct) >= FEWEST_FOR_FITS
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": haystacks}, "use_t": True} if enough else {}
    with warnings.catch_warnings(action="ignore"):  # whether it converged is read below
        fitted = Logit(correct.astype(float), np.column_stack([np.ones(len(x)), x])).fit(disp=False, **clustered)
    intercept, slope = fitted.params
    if not fitted.mle_retvals["converged"] or slope >= 0 or not x.min() <= -intercept / slope <= x.max():
        return {}
    gradient = np.array([-1 / slope, intercept / slope**2])
    error = np.sqrt(gradient @ fitted.cov_params() @ gradient)
    margin = stats.t.ppf(0.975, len(distinct) - 1) * error if enough else np.nan
    value, low, high = np.exp(np.minimum(intercept / slope + np.array([0, -margin, margin]), 0))
    return {"share_at_half": value, "share_at_half_low": low, "share_at_half_high": high}
