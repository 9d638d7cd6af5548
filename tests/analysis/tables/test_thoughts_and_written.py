"""The tables on thoughts, on what heads write, and against the published bins, each on planted trials."""

import numpy as np
import pandas as pd
import pytest

import attnshare
from attnshare.analysis.published import published
from attnshare.analysis.statistics.held_out import held_out_r2, line, softplus


def thinking_trials(n=60):
    rng = np.random.default_rng(0)
    common = {
        "model": "m",
        "condition": "competing",
        "length": 512,
        "haystack": range(n),
        "share": rng.uniform(0.1, 1, n),
    }
    plain = pd.DataFrame(
        common | {"variant": "base", "think": 0, "correct": np.arange(n) < 20, "loss": rng.normal(size=n)}
    )
    copies = rng.uniform(0.01, 1, n)
    outcomes = ["found"] * 48 + ["never_found"] * 8 + ["found_then_lost"] * 4
    thought = {
        "thought_tokens": [0] * 3 + [60] * 57,
        "thought_finished": np.arange(n) < 45,
        "thought_outcome": outcomes,
    }
    shares = {"share_copies": copies, "share_peak": 0.5, "loss": -np.log(copies)}
    thinking = pd.DataFrame(
        common | thought | shares | {"variant": "think 64", "think": 64, "correct": np.arange(n) < 50}
    )
    return pd.concat([plain, thinking], ignore_index=True)


@pytest.mark.parametrize("table", ["thoughts", "fixes"])
@pytest.mark.parametrize("stopped", ["base", "think 64"])
def test_a_run_that_stopped_early_is_compared_on_the_trials_that_both_have(table, stopped):
    trials = thinking_trials()
    trials = trials[(trials.variant != stopped) | (trials.haystack < 40)]
    if table == "fixes":
        is_fixed = trials.variant != "base"
        trials = trials.assign(
            variant=np.where(is_fixed, "sort", "base"), fix=np.where(is_fixed, "sort", None), tokens_run=100
        )
    (row,) = attnshare.summarize(trials)[table].to_dict("records")
    assert (row["n"], row["plain_accuracy"], row["accuracy"]) == (40, 0.5, 1)
    assert row["accuracy_change"] == pytest.approx(0.5)


def test_the_findings_say_what_a_thought_gains_and_where_answers_were_lost(tmp_path):
    summary = attnshare.summarize(thinking_trials())
    assert "raises accuracy, from 33% to 83% (+50.0" in repr(summary) and "takes 57 tokens" in repr(summary)
    assert "Of 10 wrong, the thought never found the answer in 6, and found it and then lost it in 4" in repr(summary)
    assert "15 ran out of budget and 3 were empty" in repr(summary)
    fits = summary["thought_fits"].query("variant == 'think 64'").set_index("predictor")
    assert fits.r2["share_copies"] == pytest.approx(1) and fits.r2["share"] < 0.1
    assert "thoughts.png" in [path.name for path in attnshare.figures(thinking_trials(), out=tmp_path)]


def test_a_softplus_fits_a_bend_that_a_line_misses_and_neither_fits_noise():
    rng = np.random.default_rng(0)
    x, haystacks = rng.normal(0, 3, 400), np.arange(400) // 4
    y = 2 * np.logaddexp(0, -3 * x - 2) + rng.normal(0, 0.1, 400)
    assert held_out_r2(y, x, haystacks, softplus).value > 0.99 > 0.8 > held_out_r2(y, x, haystacks, line).value
    assert all(held_out_r2(rng.normal(size=400), x, haystacks, fit).value < 0.02 for fit in (line, softplus))


def test_probe_stores_what_each_head_writes_and_the_table_fits_it(folder, tmp_path):
    settings = {"lengths": [96], "conditions": ["competing"], "needles": 2, "trials": 24, "audit": False}
    trials = attnshare.probe(folder, attribute=True, out=tmp_path, **settings)
    pd.testing.assert_series_equal(trials["loss"], attnshare.probe(folder, **settings)["loss"], atol=1e-4)
    written = attnshare.read_attention(tmp_path).query("read_at == 'written'")
    total = written.query("prompt == 'long'").groupby("trial")["mass"].sum()[trials["trial"]]
    haystacks = pd.factorize(trials["haystack"], sort=True)[0]
    table = attnshare.summarize(tmp_path)["written"].set_index(["chosen_by", "n_heads"])
    expected = held_out_r2(trials["loss"].to_numpy(), total.to_numpy(float), haystacks, line).value
    assert table.r2["all", 16] == pytest.approx(expected, abs=1e-4) and ("random", 8) in table.index
    with pytest.raises(attnshare.AttnshareError, match="needs out"):
        attnshare.probe(folder, attribute=True)


def test_trials_one_nat_above_the_published_bins_are_found_so():
    bins = published("loss_by_share")
    assert bins["n"].sum() == 126_473
    trials = pd.concat([bins[bins["model"].str.contains("OLMo")]] * 6, ignore_index=True)[["model", "share", "loss"]]
    trials = trials.assign(loss=trials["loss"] + 1, condition="competing", length=512)
    (row,) = attnshare.summarize(trials)["published_bins"].itertuples()
    assert (row.loss_difference, row.loss_distance) == pytest.approx((1, 1))
    assert "published_bins" not in attnshare.summarize(trials.assign(chat_template=True))
