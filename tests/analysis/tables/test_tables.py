import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import attnshare
from attnshare.analysis.analysis import Results
from attnshare.analysis.statistics.intervals import auroc, rate_change
from attnshare.analysis.topics import positions as position_tables
from attnshare.analysis.topics.catalogue import findings
from attnshare.analysis.topics.positions import effect_remaining, gap_test
from attnshare.results.task_designs import NEEDLE_CONDITIONS as CONDITIONS
from tests.samples import DATA, simulated

CAUSES = {condition.name: condition.cause for condition in CONDITIONS if condition.cause}


def test_dose_intervals_are_paired():
    none = simulated().assign(intervention="none", target=None, dose=0.0, needle_index=lambda t: t.index % 12)
    gain = np.random.default_rng(0).normal(1, 0.05, len(none))
    top = none.assign(intervention="top_heads", target="needle", dose=3.0, loss=none.loss - gain)
    control = top.assign(intervention="random_heads", loss=none.loss - 0.25)
    trials = pd.concat([none, top, control]).sample(frac=1, random_state=0)
    row = attnshare.summarize(trials)["doses"].query("intervention == 'top_heads'").iloc[0]
    expected = stats.ttest_1samp(-gain.reshape(21, 12).mean(axis=1), 0).confidence_interval()
    assert (row.loss_change_low, row.loss_change_high) == pytest.approx(expected)
    assert row.loss_over_control == pytest.approx(0.25 - gain.mean())


@pytest.mark.parametrize(("up", "down"), [(0.1, 0), (0.3, 0.2), (0, 0.9)])
def test_a_paired_change_of_accuracy_is_covered_with_few_questions(up, down):
    rng, questions, covered = np.random.default_rng(0), pd.Series(range(12)), []
    for _ in range(200):
        found = rate_change("x", pd.Series(rng.choice([1.0, -1, 0], 12, p=[up, down, 1 - up - down])), questions)
        assert -1 <= found["x_low"] <= found["x"] <= found["x_high"] <= 1 and found["x_low"] < found["x_high"]
        covered.append(found["x_low"] <= up - down <= found["x_high"])
    assert np.mean(covered) > 0.93


def test_a_prompt_that_is_its_own_short_prompt_is_left_out_of_the_fits():
    trials = simulated().drop(columns=["length", "rivals"]).assign(task="multi_document", condition="retrieved", size=5)
    alone = trials.assign(size=1, loss=trials.loss * 1e-6)
    assert set(attnshare.fit(pd.concat([trials, alone]))["size"]) == {5}
    unsized = pd.concat([trials, alone.assign(condition="oracle")]).drop(columns="size")
    assert set(attnshare.fit(unsized)["condition"]) == {"retrieved"}


def test_a_gap_is_paired_with_the_same_questions_and_silence_is_counted():
    near = pd.DataFrame({"haystack": range(20), "gap": 0, "correct": [True] * 10 + [False] * 10, "empty": False})
    far = near.assign(gap=100, correct=near.haystack < 4, empty=near.haystack >= 17)
    text = far[far.haystack < 5].assign(condition="text", correct=True)
    trials = pd.concat([near.assign(condition="masked"), far.assign(condition="masked"), text])
    tables = attnshare.summarize(trials.assign(task="multiple_choice", model="m", loss=0.0))
    np.testing.assert_allclose(tables["gaps"].accuracy_change, [np.nan, -0.3, np.nan])
    np.testing.assert_allclose(tables["gaps"].accuracy_over_masked, [np.nan, np.nan, 0.2])
    assert "no option at the longest gap: 3." in findings(tables)[0]


def test_cells_have_the_mean_median_and_accuracy_of_their_trials():
    trials = simulated()
    tables = attnshare.summarize(trials)
    by_length = trials.groupby("length").agg({"loss": ["mean", "median"], "correct": "mean"})
    np.testing.assert_allclose(tables["lengths"][["loss", "median_loss", "accuracy"]], by_length)
    np.testing.assert_allclose(tables["rivals"].loss, trials.groupby(trials.rivals.clip(upper=6)).loss.mean())


@pytest.mark.parametrize(("slope", "verdict"), [(3, "predicts the loss better than length"), (0, "cannot tell")])
def test_the_finding_claims_only_what_the_interval_supports(slope, verdict):
    assert any(verdict in sentence for sentence in findings(attnshare.summarize(simulated(slope=slope))))


def test_the_gap_test_rejects_few_flat_curves_and_finds_a_real_dip(monkeypatch):
    monkeypatch.setattr(position_tables, "PERMUTATIONS", 99)
    rng = np.random.default_rng(0)

    def p(dip):
        return gap_test(rng.normal(0, 3, (40, 1)) + rng.normal([0, 0, dip, 0, 0], 1, (40, 5)))[1]

    assert 0.015 < np.mean([p(0) <= 0.05 for _ in range(200)]) < 0.09
    assert p(-1.5) == 0.01


@pytest.mark.parametrize(("direct", "remaining"), [(0, 0), (2, 0.5)])
def test_the_remaining_effect_equals_a_regression_with_an_effect_for_each_question(direct, remaining):
    rng, u = np.random.default_rng(0), np.array([0, 1, 0.3])
    x = rng.normal(u, 1, (150, 3))
    loss = 2 * x + direct * u + rng.normal(0, 2, (150, 1)) + rng.normal(0, 0.5, x.shape)
    found = effect_remaining(loss, x)
    long = pd.DataFrame({"loss": loss.ravel(), "x": x.ravel(), "q": np.arange(450) // 3, "p": np.arange(450) % 3})
    raw, adjusted = (smf.ols(f"loss ~ C(q) + C(p){more}", long).fit().params for more in ("", " + x"))
    a, b = (np.array([0, *params.filter(like="C(p)")]) for params in (raw, adjusted))
    a, b = a - a.mean(), b - b.mean()
    assert (found["slope"], found["remaining"]) == pytest.approx((adjusted["x"], a @ b / (a @ a)))
    assert found["remaining_low"] < remaining < found["remaining_high"]


def test_a_tasks_name_decides_nothing(tmp_path):
    trials = attnshare.read_trials(DATA / "conditions-small")
    ours, theirs = Results([trials]), Results([trials.assign(task="other")])
    assert ours.figures.keys() == theirs.figures.keys() >= {"accuracy_by_length"} and "log_length" in set(
        theirs.tables["fits"].predictor
    )
    for name, table in ours.tables.items():
        pd.testing.assert_frame_equal(table.drop(columns=["task", "kind"]), theirs.tables[name].drop(columns="task"))


def test_an_axis_that_a_record_declares_gets_a_table_and_a_figure(tmp_path):
    (tmp_path / "trials").mkdir()
    trials = (
        simulated().assign(task="own", trial="", unit="", noise=lambda t: t.haystack % 2 / 2).drop(columns="length")
    )
    trials.to_parquet(tmp_path / "trials/a.parquet")
    (tmp_path / "run.json").write_text('{"format_version": 2, "experiment": {}, "models": {}, "axes": ["noise"]}')
    results = Results([tmp_path])
    np.testing.assert_allclose(results.tables["by_noise"].loss, trials.groupby("noise").loss.mean())
    assert "accuracy_by_noise" in results.figures


def profile(accuracies, condition="neutral", **columns):
    rows = [(256 << i, 1000 * i + h, h < 100 * accuracy) for i, accuracy in enumerate(accuracies) for h in range(100)]
    return pd.DataFrame(rows, columns=["length", "haystack", "correct"]).assign(
        model="m", condition=condition, loss=0.0, **columns
    )


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ((0, 0.2, 2, 1), "costliest cause is look-alikes"),
        ((0, 1, 1, 0), "cannot tell which"),
        ((-1, -1, -1, -1), "not clearly above zero"),
    ],
)
def test_a_cause_is_named_only_where_it_clearly_leads(steps, words):
    rng, losses = np.random.default_rng(1), np.cumsum(steps) + [0, 0, 0, np.log(2)]
    trials = pd.concat(
        profile([1], name).assign(loss=rng.normal(loss, 0.5, 100)) for name, loss in zip(CAUSES, losses, strict=True)
    )
    tables = attnshare.summarize(trials)
    assert list(tables["causes"].cost) == pytest.approx(steps, abs=0.2) and any(
        words in finding for finding in findings(tables)
    )


def test_the_costliest_cause_is_named_at_a_length_where_every_cause_was_measured():
    rng = np.random.default_rng(1)
    trials = pd.concat(profile([1, 1], name) for name in CAUSES).query(
        "length == 256 or condition in ('masked', 'neutral')"
    )
    trials["loss"] = rng.normal(2 * trials.condition.isin(["lookalike", "conflict"]), 0.5)
    assert any(
        "256 tokens, the costliest cause is look-alikes" in line for line in findings(attnshare.summarize(trials))
    )


def test_two_models_are_told_apart_only_where_the_pairs_show_it():
    one, noise = simulated().assign(needle_index=lambda t: t.index % 12), np.random.default_rng(0).normal(0, 1, 252)
    assert findings(attnshare.summarize(one, one.assign(model="n", loss=one.loss + noise + 1)))[0].startswith(
        "n loses more than m"
    )
    assert "cannot tell n from m" in findings(attnshare.summarize(one, one.assign(model="n", loss=one.loss + noise)))[0]


def test_five_questions_support_no_claim_about_position():
    rng = np.random.default_rng(0)
    swept = pd.DataFrame(
        {"haystack": np.repeat(range(5), 3), "position": [0, 1, 2] * 5, "size": 3, "condition": "standard"}
    )
    swept = swept.assign(correct=rng.random(15) < 0.4, loss=rng.random(15), share=rng.random(15))
    oracle = swept[::3].assign(size=1, condition="oracle", correct=False)
    text = " ".join(findings(attnshare.summarize(pd.concat([swept, oracle]).assign(task="qa", model="m"))))
    assert (
        "cannot tell whether position matters" in text
        and "even with the gold item alone" in text
        and "beats" not in text
    )


def test_the_auroc_and_its_jackknife_equal_counting_pairs():
    trials = simulated(haystacks=9).round({"share": 2})
    found = auroc(trials.share.to_numpy(), trials.correct.to_numpy(), trials.haystack.to_numpy())

    def area(rows):
        right, wrong = rows.share[rows.correct], rows.share[~rows.correct]
        return stats.mannwhitneyu(right, wrong).statistic / len(right) / len(wrong)

    assert [found.value, *found.deleted] == pytest.approx([area(trials[trials.haystack != h]) for h in range(-1, 9)])


def test_an_auroc_from_two_wrong_replies_has_no_interval():
    found = auroc(np.arange(36.0), np.arange(36) >= 34, np.arange(36)).columns("auroc")
    assert found["auroc"] == 1 and np.isnan([found["auroc_low"], found["auroc_high"]]).all()


def test_a_benchmarks_own_score_leads_the_findings():
    trials = attnshare.read_trials(DATA / "ruler-small")
    short, long = trials[trials.condition == "vt"].groupby("length").score.mean()
    first = findings(attnshare.summarize(trials))[0]
    assert re.search(rf"{short:.0%} \S+ \S+ at 1,024 and {long:.0%} \S+ \S+ at 2,048 tokens on vt. Accuracy", first)


def test_a_summary_prints_briefly_and_is_still_a_dict_of_tables():
    summary = attnshare.summarize(simulated())
    assert isinstance(summary, dict) and len(summary["fits"]) > 3
    assert len(repr(summary)) < 2500 and "R²" in repr(summary) and "'fits'" in repr(summary)
