"""Tables by gap and by position: the curve, whether it is more than noise, and how much of it the share explains."""

import numpy as np
import pandas as pd

from attnshare.analysis.statistics.groups import ARM, DESIGN, Labels, given, groups, has, tabulate
from attnshare.analysis.statistics.intervals import Estimate, rate, regress
from attnshare.analysis.statistics.outcomes import changes, outcomes
from attnshare.analysis.tables.fits import log_inverse
from attnshare.analysis.tables.published import with_published
from attnshare.results.declarations import Declarations

CURVE = [*DESIGN, "fix", "condition", "size"]
PERMUTATIONS = 4999
PUBLISHED_OPTIONS = 4  # in a multiple-choice question whose trial does not say


def by_position(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Tabulate by position, with the baselines. `_change` is the paired difference from the first position."""
    rows = []
    for labels, curve in groups(trials[~declared.has_role(trials, "retrieved")], CURVE):
        first_position = curve["position"].min()
        at_first = curve[curve["position"] == first_position]
        for position, cell in groups(curve, ["position"]):
            row = labels | position | outcomes(cell)
            if position["position"] is not None and position["position"] > first_position:
                row |= changes(cell, at_first, ["haystack"], "change")
            rows.append(row)
    return pd.DataFrame(rows)


def by_retrieved(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Tabulate by the number of passages retrieved. The same questions with no passages are the row for 0."""

    def summary(cell: pd.DataFrame) -> Labels:
        return outcomes(cell) | (rate("recall", cell["recall"], cell["haystack"]) if has(cell, "recall") else {})

    retrieved = trials[declared.has_role(trials, "retrieved")]
    unaided = trials[declared.has_role(trials, "no_context")].merge(retrieved[[*ARM, "haystack"]].drop_duplicates())
    return tabulate(pd.concat([unaided, retrieved]), [*DESIGN, "fix", "size"], summary)


def position_effect(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Test each curve's best position against its worst, on the questions that were asked at every position."""
    rows = []
    for labels, curve in groups(trials[declared.has_role(trials, "swept")], CURVE):
        curve = curve.drop_duplicates(["haystack", "position"])
        n_positions = curve["position"].nunique()
        curve = curve[curve.groupby("haystack")["position"].transform("size") == n_positions]
        if n_positions < 2 or not has(curve, "correct", "loss"):
            continue
        curve = curve.sort_values(["haystack", "position"])
        row = labels | {"haystacks": len(curve) // n_positions}
        grids = {}
        for name, column in (("accuracy", "correct"), ("loss", "loss"), ("share", "share")):
            if given(curve, column).all():  # where a fix drops the gold, there is no share
                grids[name] = curve[column].to_numpy(dtype=float).reshape(-1, n_positions)
                row[f"{name}_gap"], row[f"{name}_p"] = gap_test(grids[name])
        if {"loss", "share"} <= grids.keys():
            row |= effect_remaining(grids["loss"], log_inverse(curve["share"]).reshape(-1, n_positions))
        if has(curve, "gold_first_short"):
            once = curve.drop_duplicates("haystack")
            row |= rate("gold_first_short", once["gold_first_short"], once["haystack"])
        if has(curve, "gold_first"):
            row |= rate("gold_first", curve["gold_first"], curve["haystack"])
        rows.append(row)
    return pd.DataFrame(rows)


def gap_test(values: np.ndarray) -> tuple[float, float]:
    """Give the best position's mean minus the worst's, and its p-value. `values` are [question, position].

    Each permutation picks its own best and worst. Testing the observed pair would reject many flat curves.
    """
    rng = np.random.default_rng(0)
    gap = float(np.ptp(values.mean(axis=0)))
    as_large = sum(np.ptp(rng.permuted(values, axis=1).mean(axis=0)) >= gap - 1e-12 for _ in range(PERMUTATIONS))
    return gap, (as_large + 1) / (PERMUTATIONS + 1)


def effect_remaining(loss: np.ndarray, log_inverse_share: np.ndarray) -> Labels:
    """Give the part of position's effect on the loss that remains when the share is held fixed.

    Both arrays are [question, position]. Centring each question is the same as giving it an effect of its own.
    The part is the projection of the adjusted curve on the raw one: 1 if the share explains nothing, and 0 if all.
    """
    n_questions, n_positions = loss.shape
    y = loss - loss.mean(axis=1, keepdims=True)
    x = log_inverse_share - log_inverse_share.mean(axis=1, keepdims=True)
    positions = np.tile(np.eye(n_positions)[:, 1:], (n_questions, 1))
    questions = np.repeat(np.arange(n_questions), n_positions)
    regression = regress(y.ravel(), np.column_stack([x.ravel(), positions]), questions)
    if regression is None or n_questions < 2 or not y.mean(axis=0).any():
        return {}
    slope = regression.slopes[0]

    def remaining(slopes: np.ndarray | float, y_curve: np.ndarray, x_curve: np.ndarray) -> np.ndarray:
        return np.asarray(1 - slopes * (x_curve * y_curve).sum(axis=-1) / (y_curve**2).sum(axis=-1))

    fraction = Estimate(
        float(remaining(slope.value, y.sum(axis=0), x.sum(axis=0))),
        remaining(slope.deleted, y.sum(axis=0) - y, x.sum(axis=0) - x),
    )
    return slope.columns("slope") | fraction.columns("remaining")


def chance_of(trials: pd.DataFrame) -> float:
    """Give the accuracy of guessing among the options of these multiple-choice trials."""
    return float((1 / trials.reindex(columns=["options"])["options"].fillna(PUBLISHED_OPTIONS)).mean())


def by_gap(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Tabulate by gap.

    `_change` is paired with the smallest gap, and `_over_masked` with the control of the same size.
    """
    same_question = ["haystack", "question"]
    rows: list[Labels] = []
    for design, of_design in groups(trials, DESIGN):
        controls = of_design[declared.has_role(of_design, "gap_control")]
        for labels, cell in groups(of_design, ["condition", "gap"]):
            row = design | labels | outcomes(cell) | {"chance": chance_of(cell)}
            curve = of_design[of_design["condition"] == labels["condition"]]
            if labels["gap"] > curve["gap"].min():
                row |= changes(cell, curve[curve["gap"] == curve["gap"].min()], same_question, "change")
            if labels["gap"] and declared.condition(row).role != "gap_control":
                row |= changes(cell, controls[controls["gap"] == labels["gap"]], same_question, "over_masked")
            rows.append(row)
    return with_published(pd.DataFrame(rows), "multiple_choice", ["model", "condition", "gap"])
