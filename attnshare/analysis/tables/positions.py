"""Summaries by gap and by position: the curve, whether it is more than noise, and how much of it the share explains."""

import numpy as np
import pandas as pd

from attnshare.analysis.statistics.groups import ARM, DESIGN, Labels, changes, groups, has, outcomes, table
from attnshare.analysis.statistics.intervals import Estimate, rate, regress
from attnshare.analysis.tables.fits import log_inverse
from attnshare.analysis.tables.published import with_published

SWEPT = ["standard", "query_aware"]
CURVE = [*DESIGN, "condition", "size"]
PERMUTATIONS = 4999
PUBLISHED_OPTIONS = 4


def by_position(trials: pd.DataFrame) -> pd.DataFrame:
    """With the baselines. `_change` is the paired difference from the first position."""
    rows = []
    for labels, curve in groups(trials[trials["condition"] != "retrieved"], CURVE):
        first = curve[curve["position"] == curve["position"].min()]
        for position, cell in groups(curve, ["position"]):
            later = position["position"] is not None and position["position"] > first["position"].min()
            paired = changes(cell, first, ["haystack"], "change") if later else {}
            rows.append(labels | position | outcomes(cell) | paired)
    return pd.DataFrame(rows)


def by_retrieved(trials: pd.DataFrame) -> pd.DataFrame:
    def summary(cell: pd.DataFrame) -> Labels:
        return outcomes(cell) | (rate("recall", cell["recall"], cell["haystack"]) if has(cell, "recall") else {})

    retrieved = trials[trials["condition"] == "retrieved"]
    closed_book = trials[trials["condition"] == "closed_book"].merge(retrieved[[*ARM, "haystack"]].drop_duplicates())
    return table(pd.concat([closed_book, retrieved]), [*DESIGN, "size"], summary)


def position_effect(trials: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for labels, curve in groups(trials[trials["condition"].isin(SWEPT)], CURVE):
        curve = curve.drop_duplicates(["haystack", "position"])
        n_positions = curve["position"].nunique()
        curve = curve[curve.groupby("haystack")["position"].transform("size") == n_positions]
        if n_positions < 2 or curve.empty or not has(curve, "correct", "loss", "share"):
            continue
        curve = curve.sort_values(["haystack", "position"])
        correct, loss, share = (
            curve[c].to_numpy(dtype=float).reshape(-1, n_positions) for c in ("correct", "loss", "share")
        )
        row = labels | {"haystacks": len(loss)}
        for name, values in (("accuracy", correct), ("loss", loss), ("share", share)):
            row[f"{name}_gap"], row[f"{name}_p"] = gap_test(values)
        row |= effect_remaining(loss, log_inverse(curve["share"]).reshape(loss.shape))
        for column in ("gold_first_short", "gold_first"):
            if has(curve, column):
                own = curve.drop_duplicates("haystack") if column == "gold_first_short" else curve
                row |= rate(column, own[column], own["haystack"])
        rows.append(row)
    return pd.DataFrame(rows)


def gap_test(values: np.ndarray) -> tuple[float, float]:
    """The best position's mean minus the worst's, for [question, position], and its p-value.

    Each permutation picks its own best and worst. Testing the observed pair would reject many flat curves.
    """
    rng = np.random.default_rng(0)
    gap = float(np.ptp(values.mean(axis=0)))
    as_large = sum(np.ptp(rng.permuted(values, axis=1).mean(axis=0)) >= gap - 1e-12 for _ in range(PERMUTATIONS))
    return gap, (as_large + 1) / (PERMUTATIONS + 1)


def effect_remaining(loss: np.ndarray, log_inverse_share: np.ndarray) -> Labels:
    """The position effect on loss with the share held fixed, as a fraction of that effect without it.

    Both arrays are [question, position]. Centring each question is the same as giving it an effect of its own.
    The fraction is the projection of the adjusted curve on the raw one: 1 if share explains nothing, 0 if all.
    """
    n_questions, n_positions = loss.shape
    y, x = (values - values.mean(axis=1, keepdims=True) for values in (loss, log_inverse_share))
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


def by_gap(trials: pd.DataFrame) -> pd.DataFrame:
    """`_change` is paired with the smallest gap, and `_over_masked` with the masked gap of the same size."""
    rows: list[Labels] = []
    for design, own in groups(trials, DESIGN):
        for labels, cell in groups(own, ["condition", "gap"]):
            same = own[own["condition"] == labels["condition"]]
            options = cell["options"].fillna(PUBLISHED_OPTIONS) if "options" in cell else PUBLISHED_OPTIONS
            row = design | labels | outcomes(cell) | {"chance": np.mean(1 / options)}
            if labels["gap"] > same["gap"].min():
                row |= changes(cell, same[same["gap"] == same["gap"].min()], ["haystack", "question"], "change")
            if labels["condition"] != "masked" and labels["gap"]:
                masked = own[(own["condition"] == "masked") & (own["gap"] == labels["gap"])]
                row |= changes(cell, masked, ["haystack", "question"], "over_masked")
            rows.append(row)
    return with_published(pd.DataFrame(rows), "multiple_choice", ["model", "condition", "gap"])
