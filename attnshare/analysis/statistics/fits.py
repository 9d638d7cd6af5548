"""The regression of the loss on the needle's share, against its regression on length."""

import logging
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.discrete.discrete_model import Logit

from attnshare.analysis.published import published_lengths, with_published
from attnshare.analysis.statistics.groups import (
    DESIGN,
    TREATMENT,
    Labels,
    describe,
    groups,
    of_known_questions,
    only,
    untreated,
)
from attnshare.analysis.statistics.intervals import FEWEST_FOR_FITS, Regression, regress
from attnshare.results.column import Holds
from attnshare.results.column_types import given, has
from attnshare.results.contents import holding, holds
from attnshare.results.declarations import Declarations
from attnshare.results.task_designs import PUBLISHED_CONDITION

log = logging.getLogger(__name__)

SHARE_FLOOR = 1e-6
POOLED = "all"  # the condition of a fit that pools the conditions
PREDICTORS = {  # each with its name in a table
    "log_inverse_share": "log(1/share)",
    "share": "share",
    "log_length": "log length",
    "log1p_rivals": "log(1 + rivals)",
    "both": "share and length",
    "log_share_ratio": "log share ratio",
}
ON_ALL_QUESTIONS = [name for name in PREDICTORS if name != "log_share_ratio"]
COLUMNS_NEEDED = {
    "log_inverse_share": ("share",),
    "share": ("share",),
    "log_length": ("length",),
    "log1p_rivals": ("rivals",),
    "both": ("share", "length"),
    "log_share_ratio": ("share_words", "share_words_short"),
}
ON_SHARE = ["log_inverse_share", "share"]
LEADING = ["model", "condition", "predictor", "n", "haystacks", "r2", "r2_low", "r2_high"]


def log_inverse(share: pd.Series) -> np.ndarray:
    return np.asarray(-np.log(share.clip(lower=SHARE_FLOOR)), dtype=float)


def predictor(trials: pd.DataFrame, name: str) -> np.ndarray:
    """Compute one of the PREDICTORS for each trial."""
    match name:
        case "log_inverse_share":
            return log_inverse(trials["share"])
        case "log_length":
            return np.asarray(np.log(trials["length"].to_numpy(dtype=float)))
        case "log1p_rivals":
            return np.asarray(np.log1p(trials["rivals"].to_numpy(dtype=float)))
        case "log_share_ratio":
            return np.asarray(log_inverse(trials["share_words"]) - log_inverse(trials["share_words_short"]))
        case "both":
            return np.column_stack([predictor(trials, "log_inverse_share"), predictor(trials, "log_length")])
    return np.asarray(trials["share"], dtype=float)


def fittable(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Keep the trials that can be fitted. Baselines cannot, nor can a long prompt that is the same as its short one."""
    columns = trials.reindex(columns=["size", "gap", "length", "loss"])
    is_short_prompt = columns["size"].isin([1]) | columns["gap"].isin([0]) | columns["length"].isin([0])
    return only(trials, ~(declared.is_baseline(trials) | is_short_prompt | columns["loss"].isna()))


def with_share(trials: pd.DataFrame) -> pd.DataFrame:
    """Keep the trials that have a share, if any has.

    A prompt that was not built to a length gets its own size as one.
    """
    trials = only(trials, given(trials, "share")) if has(trials, "share") else trials.dropna(axis=1, how="all")
    if not (holds(trials, Holds.QUESTIONS) and has(trials, "n_tokens")):
        return trials
    return trials.assign(
        length=trials["length"].fillna(trials["n_tokens"]) if "length" in trials else trials["n_tokens"]
    )


def fit(trials: pd.DataFrame, declared: Declarations, by: Sequence[str] = ()) -> pd.DataFrame:
    """Make a row for each group and predictor. Fits on whole groups come first, then those within one length,
    and last those on known questions.
    """
    notes = []
    if has(trials, "length") and (n_empty := (trials["length"] == 0).sum()):
        notes.append(f"{n_empty:,} trials of length 0 have no log length, and are left out of the fits.")
    trials = fittable(trials, declared)
    has_other_axis = holding(
        trials, Holds.POSITIONS, Holds.GAPS
    )  # such prompts vary along an axis of their own, and not in length

    whole: list[Labels] = []
    within: list[Labels] = []
    for design, of_design in groups(only(trials, ~has_other_axis), [*DESIGN, *TREATMENT, *by]):
        conditions = [(design | labels, group) for labels, group in groups(of_design, ["condition"])]
        if len(conditions) > 1:
            conditions.append((design | {"condition": POOLED}, of_design))
        for labels, group in conditions:
            rows, skipped = _fit_group(with_share(group), labels, ON_ALL_QUESTIONS)
            whole += rows
            if labels["intervention"] == "none" and not holds(
                group, Holds.QUESTIONS
            ):  # a user's few rows need no such notes
                notes += skipped
            if has(group, "length") and group["length"].nunique() > 1:
                for length, of_length in groups(group.dropna(subset="length"), ["length"]):
                    within += _fit_group(with_share(of_length), labels | length, ON_SHARE)[0]
    along_axes = only(trials, has_other_axis & given(trials, "share"))
    for labels, group in groups(along_axes, [*DESIGN, "condition", "size", *by]):
        whole += _fit_group(group, labels, ON_SHARE)[0]
    for note in dict.fromkeys(notes):
        log.warning(note)

    keys = ["model", "lengths", "predictor"]
    compared = with_published(pd.DataFrame(whole), "regression", keys, condition=PUBLISHED_CONDITION)
    known = pd.DataFrame(_on_known_questions(trials, by))
    fits = pd.concat([compared, pd.DataFrame(within), known], ignore_index=True).drop(
        columns="lengths", errors="ignore"
    )
    return fits.reindex(columns=LEADING + [column for column in fits if column not in LEADING])


def _on_known_questions(trials: pd.DataFrame, by: Sequence[str]) -> list[Labels]:
    """Fit the questions that the model answers with the gold alone. Only there can the context be blamed."""
    rows = []
    for labels, group in groups(
        of_known_questions(trials), [*DESIGN, *TREATMENT, *by, "condition", "known", "left_out"]
    ):
        group = with_share(group)
        rows += _fit_group(group, labels, ON_ALL_QUESTIONS)[0]
        # An answer that stands in no gold, such as a yes or a no, has no words to attend to.
        with_words = group[given(group, "share_words")]
        if len(with_words):
            fitted = _fit_group(with_words, labels, ["log_share_ratio", "log_length"])[0]
            rows += [row for row in fitted if row["predictor"] == "log_share_ratio"]
    return rows


def side_by_side(fits: pd.DataFrame, by: Sequence[str] = ()) -> pd.DataFrame:
    """Make the main table, with one row for each group. Its fit on the share stands beside its fit on length."""
    if fits.empty:
        return pd.DataFrame()
    whole = fits[~given(fits, "length")]
    whole = untreated(whole[whole["condition"] != POOLED])
    keys = [key for key in dict.fromkeys([*DESIGN, "condition", "size", "known", *by]) if key in whole]
    r2_columns = [column for column in whole if column.removeprefix("published_") in ("r2", "r2_low", "r2_high")]

    def of_predictor(name: str, r2_name: str) -> pd.DataFrame:
        rows = whole[whole["predictor"] == name].drop(columns="predictor")
        return rows.rename(columns={column: column.replace("r2", r2_name) for column in r2_columns})

    on_length = of_predictor("log_length", "r2_length")
    on_length = on_length[keys + [column.replace("r2", "r2_length") for column in r2_columns]]
    table = of_predictor("log_inverse_share", "r2_share").merge(on_length, on=keys, how="left")
    on_ratio = whole[whole["predictor"] == "log_share_ratio"]
    if on_ratio.empty:
        return table
    names = {"n": "n_ratio"}
    for end in ("", "_low", "_high"):
        names |= {f"r2{end}": f"r2_ratio{end}", f"r2_difference{end}": f"r2_ratio_difference{end}"}
    return table.merge(on_ratio.reindex(columns=[*keys, *names]).rename(columns=names), on=keys, how="left")


def _fit_group(trials: pd.DataFrame, labels: Labels, names: list[str]) -> tuple[list[Labels], list[str]]:
    """Fit one group on each of these predictors. Return a row for each fit, and notes on what could not be done.

    `r2_difference` is between the first predictor and log length.
    """
    haystacks, distinct = pd.factorize(trials["haystack"])
    loss = trials["loss"].to_numpy(dtype=float)
    fitted: dict[str, Regression] = {}
    notes = []
    for name in names:
        is_complete = all(column in trials and trials[column].notna().all() for column in COLUMNS_NEEDED[name])
        if is_complete and (regression := regress(loss, predictor(trials, name), haystacks)):
            fitted[name] = regression
        elif note := _why_skipped(trials, labels, name):
            notes.append(note)
    if fitted and len(distinct) < FEWEST_FOR_FITS:
        notes.append(f"A fit on fewer than {FEWEST_FOR_FITS} haystacks gets no interval.")

    common = labels | {"n": len(trials), "haystacks": len(distinct), "lengths": published_lengths(trials)}
    if {names[0], "log_length"} <= set(fitted):
        common |= (fitted[names[0]].r2 - fitted["log_length"].r2).columns("r2_difference", (-1, 1))
    rows = []
    for name, regression in fitted.items():
        row = {"predictor": name} | regression.r2.columns("r2", (0, 1)) | regression.slopes[0].columns("slope")
        if name == "both":
            row |= regression.slopes[1].columns("length_slope")
        if name == "log_inverse_share" and has(trials, "correct"):
            row |= share_at_half(trials.dropna(subset="correct"))
        if labels["condition"] == POOLED:
            row |= _beyond_conditions(trials, name, haystacks)
        rows.append(common | row)
    return rows, notes


def _why_skipped(trials: pd.DataFrame, labels: Labels, name: str) -> str | None:
    """Say why there is no fit on a predictor, unless nobody would expect one."""
    for column in COLUMNS_NEEDED[name]:
        if column not in trials or trials[column].isna().any():
            if "ids_sha256" in trials:  # our own tasks have all the columns that they can have
                return None
            return f"The fit on {PREDICTORS[name]} is skipped where the trials have no {column} column."
    if "length" in COLUMNS_NEEDED[name] and trials["length"].nunique() == 1:
        return "The fits on length are skipped where there is one length."
    if name == "log1p_rivals" and trials["rivals"].nunique() == 1:
        return None
    return f"{describe(labels)}: the fit on {PREDICTORS[name]} is skipped where too little varies."


def _beyond_conditions(trials: pd.DataFrame, name: str, haystacks: np.ndarray) -> Labels:
    """Give the R² that a predictor adds to the condition and the filler. The share encodes those, which flatters it."""
    cells = trials.groupby([key for key in ("condition", "filler") if key in trials], dropna=False).ngroup()
    indicators = np.asarray(pd.get_dummies(cells, drop_first=True), dtype=float)
    loss = trials["loss"].to_numpy(dtype=float)
    alone = regress(loss, indicators, haystacks)
    if alone is None:
        return {}
    joint = regress(loss, np.column_stack([indicators, predictor(trials, name)]), haystacks) or alone
    return {"r2_conditions": alone.r2.value} | (joint.r2 - alone.r2).columns("r2_added", (0, 1))


def share_at_half(trials: pd.DataFrame) -> Labels:
    """Find the share at which a logistic fit of correctness crosses 50%, if it does so within the data."""
    x = log_inverse(trials["share"])
    correct = trials["correct"].to_numpy(dtype=bool)
    right, wrong = x[correct], x[~correct]
    if min(len(right), len(wrong)) < 3 or right.max() <= wrong.min() or wrong.max() <= right.min():
        return {}  # there are too few of one kind, or no overlap for the fit to use
    haystacks, distinct = pd.factorize(trials["haystack"])
    has_interval = len(distinct) >= FEWEST_FOR_FITS
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": haystacks}, "use_t": True} if has_interval else {}
    with warnings.catch_warnings(action="ignore"):  # whether it converged is read below
        try:
            fitted = Logit(correct.astype(float), np.column_stack([np.ones(len(x)), x])).fit(disp=False, **clustered)
        except np.linalg.LinAlgError:  # the two kinds are all but separated
            return {}
    intercept, slope = fitted.params
    if not fitted.mle_retvals["converged"] or slope >= 0 or not x.min() <= -intercept / slope <= x.max():
        return {}
    gradient = np.array([-1 / slope, intercept / slope**2])
    error = np.sqrt(gradient @ fitted.cov_params() @ gradient)
    margin = stats.t.ppf(0.975, len(distinct) - 1) * error if has_interval else np.nan
    value, low, high = np.exp(np.minimum(intercept / slope + np.array([0, -margin, margin]), 0))
    return {"share_at_half": value, "share_at_half_low": low, "share_at_half_high": high}
