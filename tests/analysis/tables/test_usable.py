import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import attnshare
from attnshare.analysis.statistics.falling_curve import fit_falling_curve
from attnshare.analysis.statistics.held_out import held_out_r2
from attnshare.analysis.topics.catalogue import findings
from tests.analysis.tables.test_tables import profile
from tests.samples import DATA

CURVES = (  # the part of the base that is kept, by the log of the length
    lambda x: special.expit(-1.5 * (x - 11.6)),
    lambda x: special.expit(-3 * (x - 11)),
    lambda x: special.expit(-0.8 * (x - 12.3)),
    lambda x: np.clip(1 - 0.2 * (x - 9.5), 0, 1),
    lambda x: np.exp(-(2**x) / 6000),
    lambda x: np.interp(x, [8, 10, 11, 12, 13], [0.95, 0.9, 0.78, 0.6, 0.01]),  # it collapses at the window's end
)


def test_the_interval_covers_the_true_length_in_90_to_98_percent_of_runs():
    rng, covered = np.random.default_rng(0), []
    haystack = np.repeat(np.arange(6 * 12), 4)
    x = 8 + haystack // 12
    for run in range(240):
        kept, base = CURVES[run % 6], (1.0, 0.92)[run // 6 % 2]
        truth = 2 ** optimize.brentq(lambda at, kept=kept: kept(at) - 0.85, 0, 30)
        luck = stats.norm.cdf(0.2**0.5 * rng.normal(size=72)[haystack] + 0.8**0.5 * rng.normal(size=len(x)))
        short = pd.DataFrame({"haystack": haystack, "right": 1.0 * (rng.random(len(x)) < base)})
        fitted = fit_falling_curve(short.assign(length=2**x, right=short.right * (luck < kept(x))), short)
        assert (fitted.points.kept.diff().dropna() <= 1e-6).all()
        covered.append(fitted.low <= truth <= fitted.high)
    assert 0.90 <= np.mean(covered) <= 0.98
    assert np.reshape(covered, (-1, len(CURVES))).mean(axis=0).min() > 0.8


@pytest.mark.parametrize(
    ("trials", "between", "bound"),
    [
        (profile([1, 0.95, 0.5, 0.1], correct_short=True), (512, 1024), "measured"),
        (profile([0.97, 0.83, 0.97, 0.96, 0.4], correct_short=True), (1024, 4096), "measured"),
        (profile([1, 0.97, 0.95], correct_short=True), (1024, 1024), "at_least"),
        (profile([0.6, 0.55], correct_short=True), (256, 256), "below"),
        (profile([0.5, 0.5, 0.2], "conflict", correct_short=True), (400, 1024), "measured"),
        (profile([0.3, 0.3], "conflict", correct_short=True, prefers="rival"), (512, 512), "at_least"),
    ],
)
def test_the_usable_length_is_where_the_whole_curve_falls_to_85_percent(trials, between, bound):
    (row,) = attnshare.summarize(trials)["usable"].itertuples()
    assert between[0] <= row.usable_length <= between[1] and row.bound == bound
    assert row.usable_length_low <= row.usable_length <= row.usable_length_high


def test_a_model_that_fails_the_short_prompt_gets_no_usable_length():
    tables = attnshare.summarize(profile([0.2, 0.1]).assign(correct_short=lambda trials: trials.index % 4 == 0))
    assert tables["usable"].usable_length.isna().all() and "no usable length" in " ".join(findings(tables))


def test_the_ridge_is_held_out_by_haystack():
    rng, haystacks = np.random.default_rng(0), np.arange(400) // 10
    noise = rng.normal(size=(400, 60))
    signal = noise[:, :5].sum(axis=1)
    assert held_out_r2(signal + rng.normal(0, 5**0.5, 400), noise, haystacks).value == pytest.approx(0.42, abs=0.1)
    # These predictors tell the haystack, and so its loss, but only to a fit that has seen it.
    assert held_out_r2(rng.normal(size=40)[haystacks], rng.normal(size=(40, 60))[haystacks], haystacks).value < 0.1


def test_all_heads_explain_more_than_the_share_on_the_stored_trials():
    (row,) = attnshare.summarize(DATA / "paper-olmo")["deciding"].itertuples()
    assert row.r2_all_heads_low > row.r2 and row.r2_all_heads_answer_low > row.r2_answer and row.n_all_heads == 450
