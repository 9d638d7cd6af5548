"""Drafts change how many passes a reply takes, and nothing else."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from attnshare.engine import fast
from attnshare.engine.branch import Branch
from attnshare.engine.engine import Engine
from attnshare.engine.fast import FastPath
from attnshare.prompt import Decoding, Edit, Prompt, Reads, Sampling
from attnshare.variant import Variant
from tests.models import VOCAB, eager, generated, tiny

IDS = tuple(np.random.default_rng(0).integers(3, VOCAB, 200).tolist())
WATCHED = Prompt(
    "p",
    IDS[:60],
    {"a": (range(5, 20),)},
    reads=Reads(watched=((1, 2), (3, 0)), per_token=True),
    decoding=Decoding(most_tokens=30),
)


@pytest.fixture
def passes(monkeypatch):
    made, run = [], FastPath._pass
    monkeypatch.setattr(FastPath, "_pass", lambda self, pieces, *rest: made.append(pieces) or run(self, pieces, *rest))
    return made


def without_drafts(engine, prompts):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Branch, "draft", lambda self, most: ())
        return engine.read(prompts)


def assert_same(ours, theirs):
    assert ours.decoded == theirs.decoded
    np.testing.assert_allclose(ours.decoded_log_probs, theirs.decoded_log_probs, atol=1e-4)
    np.testing.assert_allclose(ours.steps.mass["a"], theirs.steps.mass["a"], atol=1e-4)
    np.testing.assert_allclose(ours.steps.watched, theirs.steps.watched, atol=1e-4)
    np.testing.assert_allclose(ours.steps.attention, theirs.steps.attention, atol=1e-4)


@pytest.mark.parametrize("family", ["llama", "mistral", "gpt-oss", "gemma4"])
def test_a_right_guess_saves_passes_and_gives_transformers_own_reply(family, passes):
    model = tiny(family)
    engine, reply = Engine(model), generated(model, WATCHED.ids, 30)
    passes.clear()
    (reading,) = engine.read([WATCHED.with_decoding(likely_reply=reply)])
    assert reading.decoded == reply and len(passes) <= 5
    assert_same(reading, without_drafts(engine, [WATCHED])[0])


@given(st.sets(st.integers(0, 29), max_size=6), st.integers(1, 30), st.sampled_from(["", "drawn", "edited", "stop"]))
def test_any_guess_gives_the_same_reply_and_attention(engine, spoilt, limit, kind):
    prompt = WATCHED.with_decoding(most_tokens=limit, sampling=Sampling(0.7, limit) if kind == "drawn" else None)
    prompt = prompt.with_changes(edits=(Edit(None, "a", 2.0),) if kind == "edited" else ())
    whole = without_drafts(engine, [prompt])[0].decoded
    if kind == "stop":
        prompt = prompt.with_decoding(is_finished=lambda decoded: len(decoded) == 7, stop=frozenset(whole[9:10]))
    guess = tuple(3 if place in spoilt else token for place, token in enumerate(whole))
    prompts = [
        prompt.with_decoding(likely_reply=guess),
        replace(prompt, ids=IDS[:50] + IDS[40:48]).with_decoding(likely_reply=guess),
    ]
    for ours, theirs in zip(engine.read(prompts), without_drafts(engine, prompts), strict=True):
        assert_same(ours, theirs)


def test_a_hook_sees_each_true_token_once(engine):
    shapes = []
    prompt = WATCHED.with_decoding(likely_reply=engine.read([WATCHED])[0].decoded)
    (reading,) = engine.read(
        [prompt], Variant(hooks=[("blocks.1.attn.hook_pattern", lambda x, hook: shapes.append(x.shape))])
    )
    assert [shape[-2:] for shape in shapes] == [(1, 60 + step) for step in range(len(reading.decoded))]


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_a_forced_reply_is_read_as_if_the_model_had_written_it(family):
    model, forced = tiny(family), (*IDS[100:110], 2, *IDS[120:125])
    (reading,) = Engine(model).read([WATCHED.with_decoding(forced=forced, most_tokens=len(forced))])
    log_prob, _, mass = eager(model, replace(WATCHED, answers=(forced,)).with_reads(rows=range(66, 67)))
    assert reading.decoded == forced and sum(reading.decoded_log_probs) == pytest.approx(log_prob, abs=1e-3)
    np.testing.assert_allclose(reading.steps.mass["a"][7], mass["a"], atol=1e-4)


def test_waiting_replies_join_those_that_are_still_being_decoded(engine, monkeypatch, passes):
    monkeypatch.setattr(fast, "MOST_WAITING", 4)
    monkeypatch.setattr(engine.runner, "sizes", replace(engine.runner.sizes, pass_tokens=60))
    prompts = [
        Prompt("p", IDS[start : start + 40], decoding=Decoding(most_tokens=3 + 14 * (start % 2))) for start in range(9)
    ]
    assert [one.decoded for one in engine.read(prompts)] == [
        generated(engine.model, p.ids, p.decoding.most_tokens) for p in prompts
    ]
    steps = [pieces for pieces in passes if pieces[0].numbers[0] >= fast.FIRST_DECODED]
    assert any(np.ptp([piece.tokens.start for piece in pieces]) >= 2 for pieces in steps)
