"""The regression of loss on share, against the regression of loss on length."""

import logging
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.discrete.discrete_model import Logit

from attnshare.analysis.results.columns import BASELINES
from attnshare.analysis.statistics.groups import (
    DESIGN,
    TREATMENT,
    Labels,
    describe,
    given,
    groups,
    has,
    only,
    untreated,
)
from attnshare.analysis.statistics.intervals import FEWEST_FOR_FITS, Regression, regress
from attnshare.analysis.tables.published import published_lengths, with_published

log = logging.getLogger(__name__)

SHARE_FLOOR = 1e-6
NEEDS = {
    "log_inverse_share": ("share",),
    "share": ("share",),
    "log_length": ("length",),
    "log1p_rivals": ("rivals",),
    "both": ("share", "length"),
}
PREDICTORS = {
    "log_inverse_share": "log(1/share)",
    "share": "share",
    "log_length": "log length",
    "log1p_rivals": "log(1 + rivals)",
    "both": "share and length",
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


def fittable(trials: pd.DataFrame) -> pd.DataFrame:
    """Not the baselines. With one item or no gap, the long prompt is the short one, and its loss is rounding error."""
    extent = trials.reindex(columns=["size", "gap", "length", "loss"])
    same = extent["size"].isin([1]) | extent["gap"].isin([0]) | extent["length"].isin([0])
    return only(trials, ~(trials["condition"].isin(BASELINES) | same | extent["loss"].isna()))


def with_share(trials: pd.DataFrame) -> pd.DataFrame:
    """The trials that have a share, if any has. Where a prompt was not built to a length, its own size serves."""
    trials = only(trials, given(trials, "share")) if has(trials, "share") else trials.dropna(axis=1, how="all")
    if has(trials, "n_tokens", "golds"):
        return trials.assign(
            length=trials["length"].fillna(trials["n_tokens"]) if "length" in trials else trials["n_tokens"]
        )
    return trials


def fit(trials: pd.DataFrame, by: Sequence[str] = ()) -> pd.DataFrame:
    """One row a group and predictor. Whole groups come first, then those within one length."""
    whole: list[Labels] = []
    within: list[Labels] = []
    notes: dict[str, None] = {}
    if has(trials, "length") and (empty := trials["length"] == 0).any():
        notes[f"{empty.sum():,} trials of length 0 have no log length, and are left out of the fits."] = None
    trials = fittable(trials)
    listed = given(trials, "size", "gap")  # their prompts vary along an axis of their own, and not in length
    for design, own in groups(only(trials, ~listed), [*DESIGN, *TREATMENT, *by]):
        parts = [(design | labels, part) for labels, part in groups(own, ["condition"])]
        for labels, part in parts + [(design | {"condition": "all"}, own)] * (len(parts) > 1):
            whole += _group_fits(
                with_share(part), labels, list(NEEDS), notes if labels["intervention"] == "none" else {}
            )
            if has(part, "length") and part["length"].nunique() > 1:
                for length, one in groups(part.dropna(subset="length"), ["length"]):
                    within += _group_fits(with_share(one), labels | length, ON_SHARE, {})
    for labels, part in groups(only(trials, listed & given(trials, "share")), [*DESIGN, "condition", "size", *by]):
        whole += _group_fits(part, labels, ON_SHARE, {})
    for note in notes:
        log.warning(note)

    compared = with_published(
        pd.DataFrame(whole), "regression", ["model", "lengths", "predictor"], condition="competing"
    )
    fits = pd.concat([compared, pd.DataFrame(within)], ignore_index=True).drop(columns="lengths", errors="ignore")
    return fits.reindex(columns=LEADING + [column for column in fits if column not in LEADING])


def side_by_side(fits: pd.DataFrame, by: Sequence[str] = ()) -> pd.DataFrame:
    """The main table: one row a group, with its fit on the share beside that on length."""
    if fits.empty:
        return pd.DataFrame()
    whole = fits[fits["length"].isna()] if "length" in fits else fits
    whole = untreated(whole[whole["condition"] != "all"])
    keys = [key for key in dict.fromkeys([*DESIGN, "condition", "size", *by]) if key in whole]
    share, length = (whole[whole["predictor"] == name] for name in ("log_inverse_share", "log_length"))
    r2 = [c for c in whole if c.removeprefix("published_") in ("r2", "r2_low", "r2_high")]
    share = share.rename(columns={c: c.replace("r2", "r2_share") for c in r2}).drop(columns="predictor")
    length = length[keys + r2].rename(columns={c: c.replace("r2", "r2_length") for c in r2})
    return share.merge(length, on=keys, how="left")


def _group_fits(trials: pd.DataFrame, labels: Labels, names: list[str], notes: dict[str, None]) -> list[Labels]:
    haystacks, distinct = pd.factorize(trials["haystack"])
    loss = trials["loss"].to_numpy(dtype=float)
    fitted: dict[str, Regression] = {}
    for name in names:
        if absent := [column for column in NEEDS[name] if column not in trials or trials[column].isna().any()]:
            if "ids_sha256" not in trials:  # our own tasks have all the columns that they can have
                notes[f"The fit on {PREDICTORS[name]} is skipped where the trials have no {absent[0]} column."] = None
        elif regression := regress(loss, predictor(trials, name), haystacks):
            fitted[name] = regression
        elif "length" in NEEDS[name] and trials["length"].nunique() == 1:
            notes["The fits on length are skipped where there is one length."] = None
        elif name != "log1p_rivals" or trials["rivals"].nunique() > 1:  # nobody expects it where rivals do not vary
            notes[f"{describe(labels)}: the fit on {PREDICTORS[name]} is skipped where too little varies."] = None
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
        try:
            fitted = Logit(correct.astype(float), np.column_stack([np.ones(len(x)), x])).fit(disp=False, **clustered)
        except np.linalg.LinAlgError:  # all but separated
            return {}
    intercept, slope = fitted.params
    if not fitted.mle_retvals["converged"] or slope >= 0 or not x.min() <= -intercept / slope <= x.max():
        return {}
    gradient = np.array([-1 / slope, intercept / slope**2])
    error = np.sqrt(gradient @ fitted.cov_params() @ gradient)
    margin = stats.t.ppf(0.975, len(distinct) - 1) * error if enough else np.nan
    value, low, high = np.exp(np.minimum(intercept / slope + np.array([0, -margin, margin]), 0))
    return {"share_at_half": value, "share_at_half_low": low, "share_at_half_high": high}
