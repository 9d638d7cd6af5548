"""On data in which nothing differs, each kind of finding may claim something in about 5% of runs."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.multitest import multipletests

import attnshare
from attnshare.analysis.analysis import Results
from attnshare.analysis.statistics.intervals import rate
from attnshare.analysis.statistics.multiplicity import are_clear
from attnshare.analysis.topics import positions
from attnshare.analysis.topics.catalogue import findings
from tests.questions.test_fixes import tried
from tests.samples import DATA, simulated

CONDITIONS = ("masked", "neutral", "lookalike", "conflict")
RUNS = 40
MOST_CLAIMS = 5  # a true rate of 5% exceeds this with 1 seed in 70, and one of 21% with 7 in 8


def needles(rng, conditions=CONDITIONS, lengths=(256, 1024), haystacks=10):
    """Trials whose outcomes depend on their haystack, and on nothing else."""
    index = pd.MultiIndex.from_product([conditions, lengths, range(haystacks), range(4)])
    trials = index.to_frame(index=False, name=["condition", "length", "haystack", "needle_index"])
    trials["haystack"] += trials.length
    luck = rng.normal(0, 0.5, 2000)[trials.haystack] + rng.normal(0, 1, len(trials))
    loss = luck + np.log(2) * (trials.condition == "conflict")
    shares = {name: rng.uniform(0.1, 0.5, len(trials)) for name in ("share", "share_answer")}
    return trials.assign(model="m", loss=loss, lp_long=-loss - rng.random(len(trials)), correct=luck < 0.8, **shares)


def variants(rng):
    return pd.concat(needles(rng, CONDITIONS[:3]).assign(variant=name) for name in "ab")


def models(rng):
    return pd.concat(needles(rng).assign(model=name) for name in "mn")


def as_short(rng):
    trials = needles(rng, CONDITIONS[:2])
    return trials.assign(correct_short=rng.random(len(trials)) < 0.763)


def steered(rng):
    doses = [
        needles(rng, CONDITIONS[:3]).assign(intervention=name, dose=dose, target="needle")
        for name, dose in [("none", 0), ("top_heads", 3)]
    ]
    return pd.concat(doses)


def swept(rng):
    index = pd.MultiIndex.from_product([("standard", "query_aware"), range(20), range(3)])
    trials = index.to_frame(index=False, name=["condition", "haystack", "position"])
    outcomes = {"correct": rng.random(120) < 0.5, "loss": rng.normal(size=120), "share": rng.random(120)}
    return trials.assign(task="key_value", model="m", size=3, **outcomes)


def questions(rng):
    trials = needles(rng, ["padded"]).assign(task="examples", golds=2, source_traced=True)
    return trials.assign(confidence=rng.random(len(trials)), share_golds=list(rng.random((len(trials), 2))))


def fixes(rng):
    return tried(rng, dict.fromkeys(["base", "keep:2", "sort", "sharpen:2"], 0.4))


@pytest.mark.parametrize(
    ("make", "table", "claim"),
    [
        (variants, "variants", " than "),
        (models, "models", " than "),
        (fixes, "fixes", "the best fix is|does harm"),
        (needles, "lengths", "falls|rises|at the same"),
        (needles, "causes", "costliest|costs more than"),
        (needles, "deciding", "better|worse"),
        (lambda rng: needles(rng, ["neutral"]), "regression", "than length"),
        (as_short, "usable", r"under \d|\d \["),
        (steered, "doses", "changes accuracy"),
        (swept, "position_effect", "beats"),
        (questions, "hops", "less share"),
        (questions, "confidence", "warns"),
    ],
)
def test_a_kind_of_finding_is_rare_on_null_data(make, table, claim, monkeypatch):
    monkeypatch.setattr(positions, "PERMUTATIONS", 199)
    rng, n_claims = np.random.default_rng(0), 0
    for _ in range(RUNS):
        found = Results([make(rng)]).table(table)
        has_claim = pd.Series(findings({table: found}), dtype=str).str.contains(claim).any()
        assert "differs" not in found or table == "fixes" or found.differs.any() == has_claim
        n_claims += has_claim
    assert n_claims <= MOST_CLAIMS


def test_the_correction_is_holms():
    p_values = np.random.default_rng(0).uniform(0, 0.04, (8, 4))
    for row in p_values:
        assert list(are_clear(pd.DataFrame([[*row, np.nan]])).iloc[0]) == [*multipletests(row, method="holm")[0], False]


def test_one_more_right_answer_never_lowers_either_bound():
    rng, haystacks = np.random.default_rng(0), pd.Series(np.arange(32) // 4)
    for order in (np.arange(32), *(rng.permutation(32) for _ in range(5))):
        rates = pd.DataFrame(rate("x", pd.Series(order < n_right), haystacks) for n_right in range(33))
        assert (rates.diff().dropna() > -1e-3).all(axis=None)


def test_the_reference_is_the_first_variant_that_was_run_or_the_one_that_is_named(folder, cli):
    for name in ("step20", "step100", "step3"):
        attnshare.probe(folder, lengths=[20], conditions=["neutral"], trials=4, variant=name, out="out", audit=False)
    table = attnshare.summarize("out")["variants"]
    assert (
        list(table.variant) == ["step3", "step100"] and set(table.reference) == {"step20"} and not table.differs.any()
    )
    assert set(attnshare.summarize("out", reference="step3")["variants"].variant) == {"step20", "step100"}
    assert "Did you mean 'step3'" in cli("fit", "out", "--reference", "stp3")[2]
    assert list(Results(["out"]).figures["across_variants"].figure.axes[0].lines[-1].get_xdata()) == [3, 20, 100]


def test_there_is_no_usable_length_without_a_real_base(cli):
    assert "usable length" not in cli("fit", DATA / "regression-small", "--all")[1].lower()


def test_questions_that_fail_unpadded_too_blame_the_distractor_and_not_the_length():
    given = pd.DataFrame({"haystack": range(40), "correct": np.arange(40) < 20, "n_tokens": 130, "condition": "given"})
    padded = given.assign(condition="padded", length=500, n_tokens=500)
    trials = pd.concat([given, padded]).assign(task="examples", model="m", correct_short=True, loss=0.0, golds=1)
    text = " ".join(findings(attnshare.summarize(trials)))
    assert "own distractors" in text and "under 500" not in text


def test_the_heading_says_the_design_once_and_the_main_finding_comes_first(cli):
    first, *others = cli("fit", DATA / "demo")[1].partition("\n\n")[0].splitlines()
    assert first.startswith("SmolLM2-135M-Instruct, 4 needles: ") and "predicts the loss" in first
    assert others and not any("SmolLM2" in line or "4 needles" in line for line in others)


def test_a_fit_on_a_dozen_rows_is_not_printed_and_no_note_is_repeated(cli):
    simulated(haystacks=12, needles=1).drop(columns="rivals").to_csv("t.csv")
    _, output, errors = cli("fit", "t.csv", "--all")
    assert "R²" not in output and len(set(errors.splitlines())) == len(errors.splitlines())
    assert len(attnshare.fit("t.csv"))


def test_a_variant_that_harms_both_prompts_is_not_called_better_for_its_lower_loss():
    base = simulated().assign(variant="base", correct=True, lp_short=-1.0, needle_index=lambda t: t.index)
    base["lp_long"] = base.lp_short - base.loss
    harmed = base.assign(variant="rounded", lp_short=-5.0, lp_long=base.lp_long - 1 + base.share, loss=base.loss - 3)
    summary = attnshare.summarize(pd.concat([base, harmed]))
    assert summary["variants"].differs_in.tolist() == ["lp_long"]
    assert "finds the answer less likely" in repr(summary) and "loses less" not in repr(summary)
