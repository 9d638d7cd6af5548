import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import attnshare
from attnshare.analysis.statistics.fits import predictor
from attnshare.analysis.statistics.intervals import rate, regress
from tests.samples import simulated

FORMULAS = {
    "log_inverse_share": "np.log(1 / share)",
    "share": "share",
    "log_length": "np.log(length)",
    "log1p_rivals": "np.log1p(rivals)",
    "both": "np.log(1 / share) + np.log(length)",
}


def whole(trials):
    fits = attnshare.fit(trials)
    return (fits[fits.length.isna()] if "length" in fits else fits).set_index("predictor")


def test_intervals_equal_refitting_without_each_haystack():
    trials = simulated(haystacks=9).sample(frac=0.8, random_state=0)
    fits, deleted = whole(trials), {}

    def margin(values):
        return stats.t.ppf(0.975, 8) * np.sqrt(8 * np.var(values))

    for name, formula in FORMULAS.items():
        full, row = smf.ols(f"loss ~ {formula}", trials).fit(), fits.loc[name]
        refits = [smf.ols(f"loss ~ {formula}", trials[trials.haystack != h]).fit() for h in range(9)]
        deleted[name] = np.array([refit.rsquared for refit in refits])
        assert (row.n, row.haystacks) == (len(trials), 9)
        assert (row.r2, row.slope) == pytest.approx((full.rsquared, full.params.iloc[1]))
        assert row.r2_high - row.r2 == pytest.approx(margin(deleted[name]))
        assert row.slope - row.slope_low == pytest.approx(margin([refit.params.iloc[1] for refit in refits]))
    assert row.length_slope == pytest.approx(full.params.iloc[2])
    assert row.r2_difference == pytest.approx(fits.r2["log_inverse_share"] - fits.r2["log_length"])
    assert row.r2_difference_high - row.r2_difference == pytest.approx(
        margin(deleted["log_inverse_share"] - deleted["log_length"])
    )


@pytest.mark.parametrize("haystacks", [9, 21])
def test_intervals_cover_the_planted_truth_as_often_as_they_claim(haystacks):
    def estimates(trials):
        loss, groups = trials.loss.to_numpy(), trials.haystack.to_numpy()
        share, length = (regress(loss, predictor(trials, name), groups) for name in ("log_inverse_share", "log_length"))
        return [share.slopes[0], length.slopes[0], share.r2, share.r2 - length.r2]

    # Variances in the simulation: of log length's part in log(1/share), of log(1/share), and of the loss.
    by_length = 0.25 * np.log(2) ** 2 * 2 / 3
    x = by_length + 0.3**2 + 0.6**2
    y = 1.5**2 * x + 0.5**2 + 1
    truth = np.array([1.5, 0.75, 1.5**2 * x / y, 1.5**2 * (x - by_length) / y])
    runs = np.array([[list(e.columns("x").values()) for e in estimates(simulated(s, haystacks))] for s in range(400)])
    coverage = ((runs[..., 1] <= truth) & (truth <= runs[..., 2])).mean(axis=0)
    assert runs[:, 0, 0].mean() == pytest.approx(1.5, abs=0.04)
    assert ((coverage > 0.915) & (coverage < 0.985)).all(), coverage


def test_few_haystacks_get_no_interval_and_one_length_no_fit(caplog):
    fits = whole(simulated().query("length == 512"))
    assert fits.r2_low.isna().all() and "log_length" not in fits.index
    assert "fewer than 8 haystacks" in caplog.text and "one length" in caplog.text


def test_needle_counts_and_steered_trials_are_never_mixed():
    trials = simulated().assign(needles=12, intervention="none", dose=0.0)
    others = [
        trials.assign(needles=1, loss=-trials.loss),
        trials.assign(intervention="top_heads", dose=3, loss=0.1 * trials.loss),
    ]
    fits = whole(pd.concat([trials, *others])).loc["log_inverse_share"]
    assert set(fits.n) == {len(trials)}
    assert sorted(fits.slope / whole(trials).slope["log_inverse_share"]) == pytest.approx([-1, 0.1, 1])


def test_pooling_reports_what_share_adds_over_the_condition():
    one = simulated(slope=0)
    trials = pd.concat([one.assign(condition="neutral"), one.assign(share=one.share / 50, loss=one.loss + 6)])
    pooled = whole(trials).query("condition == 'all'").loc["log_inverse_share"]
    alone, joint = (smf.ols(f"loss ~ condition{more}", trials).fit().rsquared for more in ("", " + np.log(share)"))
    assert pooled.r2 > 0.6 and pooled.haystacks == 21
    assert pooled.r2_added == pytest.approx(joint - alone) and pooled.r2_added < 0.01


def test_fits_within_a_length_and_the_share_at_half_accuracy():
    trials = simulated(haystacks=300)
    fits = attnshare.fit(trials).query("predictor == 'log_inverse_share'")
    assert fits.length.fillna(0).tolist() == [0, 512, 1024, 2048]
    assert fits.r2.iloc[2] == pytest.approx(
        smf.ols("loss ~ np.log(share)", trials.query("length == 1024")).fit().rsquared
    )
    assert 0.04 < fits.share_at_half_low.iloc[0] < np.exp(-3) < fits.share_at_half_high.iloc[0] < 0.06
    assert "share_at_half" not in attnshare.fit(trials.assign(correct=True))


def test_published_figures_stand_beside_comparable_fits_only():
    trials = simulated().assign(model="allenai/OLMo-2-0425-1B-Instruct")
    fits = whole(pd.concat([trials, trials.assign(condition="neutral")])).dropna(subset="published_r2")
    assert fits.published_r2.to_dict() == {"log_inverse_share": 0.346, "log_length": 0.016}
    assert set(fits.condition) == {"competing"}
    long = simulated().assign(model="meta-llama/Llama-3.2-3B", length=lambda t: 16 * t.length)
    assert whole(long).published_r2["log_inverse_share"] == 0.33


def test_a_rate_is_wilsons_and_widens_where_trials_share_a_haystack():
    flags = pd.Series([True] * 30 + [False] * 70)
    apart, together = (list(rate("a", flags, pd.Series(np.arange(100) // n)).values()) for n in (1, 10))
    assert apart[1:] == pytest.approx(stats.binomtest(30, 100).proportion_ci(method="wilson"))
    assert together[2] - together[1] > 2.5 * (apart[2] - apart[1])
