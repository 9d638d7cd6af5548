import math

import numpy as np
import pytest

from attnshare.errors import AttnshareError
from attnshare.reading import Reading
from attnshare.tasks.needle.task import Needle
from attnshare.tasks.settings import validate
from tests.models import eager


def measure(tokenizer, read, **settings):
    task = Needle(**settings)
    return task.table(task.measure(tokenizer, task.units(), read), "tiny").to_pandas()


def test_a_row_follows_from_eager_attention_with_heads_from_the_short_prompt(tokenizer, engine):
    settings = {"lengths": [400], "needles": 8, "trials": 8}
    task = Needle(**settings)
    (haystack,) = task.haystacks(tokenizer, task.units()[0])
    rows = measure(tokenizer, engine.read, **settings)
    assert rows.rivals.any()
    for i, row in rows.iterrows():
        (lp_short, _, short), (lp_long, correct, long) = (
            eager(engine.model, p(i)) for p in (haystack.short, haystack.long)
        )
        top = np.argsort(-short["needle"], axis=None)[:8]
        assert [tuple(head) for head in row.heads] == [divmod(j, 4) for j in top]
        assert (row.loss, row.correct) == (pytest.approx(lp_short - lp_long, abs=1e-4), correct)
        assert row.share == pytest.approx(long["needle"].flat[top].mean(), abs=1e-5)
        for span in ("filler", "distractors", "sink", "rivals"):
            assert row[f"share_{span}"] == pytest.approx(long[span].flat[top].mean() if span in long else 0, abs=1e-5)


def test_steering_uses_the_top_heads_and_its_control_uses_eight_others(tokenizer, engine):
    edits = []

    def read(prompts):
        edits.extend(edit for prompt in prompts for edit in prompt.changes.edits)
        return engine.read(prompts)

    rows = measure(tokenizer, read, lengths=[60], trials=1, doses=[-math.inf, 0, 3]).set_index(["intervention", "dose"])
    top = {tuple(head) for head in rows.heads.iloc[0]}
    assert [set(edit.heads) == top for edit in edits] == [True] * 3 + [False] * 3
    assert all(len(set(edit.heads) - top) == 8 for edit in edits[3:])
    assert rows.share["top_heads", -math.inf] == 0 and rows.share["top_heads", 3] > rows.share["none", 0]
    assert rows.loss["top_heads", 0] == pytest.approx(rows.loss["none", 0], abs=1e-4)
    assert rows.trial.is_unique


@pytest.mark.parametrize(
    ("top1", "prefers"), [((True, False, False), "needle"), ((False, False, True), "rival"), ((False,) * 3, "neither")]
)
def test_the_preferred_value_is_the_one_that_greedy_decoding_would_give(tokenizer, top1, prefers):
    def read(prompts):
        masses = [dict.fromkeys(p.spans, np.ones((2, 4))) for p in prompts]
        return [Reading((-1.0, -3.0, -2.0), top1, mass, (0, 1), (), mass) for mass in masses]

    row = measure(tokenizer, read, lengths=[90], trials=1, conditions=["lookalike"], rivals=[2]).iloc[0]
    assert (row.prefers, row.lp_rival, row.rivals) == (prefers, -2.0, 2)


def test_conditions_share_a_seed_lengths_do_not_and_trials_round_up(tokenizer, engine):
    rows = measure(tokenizer, engine.read, lengths=[20, 40], trials=5, needles=4, conditions=["neutral", "competing"])
    assert (rows.groupby(["length", "condition"]).size() == 8).all()
    assert rows.haystack.nunique() == 4
    assert (rows.groupby(["haystack", "needle_index"])[["key", "depth", "lp_short", "length"]].nunique() == 1).all(
        axis=None
    )


def test_a_users_own_wording_is_used_and_labelled(tokenizer):
    wording = {"needle": "Room {key} opens with {value}.", "question": "Room {key} opens with", "keys": ["A", "B", "C"]}
    task = Needle(**wording, filler_text="lorem ipsum", conditions=["neutral"], lengths=[30], trials=1)
    (haystack,) = task.haystacks(tokenizer, task.units()[0])
    text, fact = tokenizer.decode(haystack.long(0).ids), haystack.facts[0]
    assert f" Room {fact.key} opens with {fact.value}." in text and "secret" not in text and "rem" in text
    assert text.endswith(f"\nRoom {fact.key} opens with") and task.label != "published"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"needles": 7, "conditions": ["masked"]}, "at most 6 needles"),
        ({"needles": 51, "conditions": ["lookalike"]}, "no unasked key"),
        ({"needles": 51, "rivals": [1]}, "no unasked key"),
        ({"doses": [math.inf]}, "or -inf"),
        ({"doses": [math.nan]}, "or -inf"),
        ({"doses": [1], "targets": ["rivals"], "conditions": ["neutral"]}, "no rivals to steer"),
        ({"needle": "{key.__class__} {value}"}, "must contain {key} and {value}"),
        ({"needle": "{key} = {value}"}, "needs a question"),
        ({"keys": ["a", "A"]}, "distinct"),
        ({"trials": True}, "expected a number"),
        ({"trials": 10**9}, "less than or equal to"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(AttnshareError, match=message):
        validate(Needle, settings)
