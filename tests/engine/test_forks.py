"""Hybrids share their prefill, and still agree with their own eager pass."""

from dataclasses import replace

import numpy as np
import pytest

from attnshare.engine.anatomy import random_ids
from attnshare.engine.engine import Engine
from attnshare.engine.plain import PlainPath
from attnshare.prompt import Decoding, Prompt
from tests.models import HYBRIDS, VOCAB, assert_matches, eager, generated, tiny

IDS = tuple(np.random.default_rng(0).integers(3, VOCAB, 500).tolist())
SPANS = {"a": (range(10, 30),)}


@pytest.mark.parametrize("family", [*HYBRIDS, "bloom"])
def test_branches_run_from_the_state_at_their_fork(family, monkeypatch):
    model = tiny(family)
    engine = Engine(model)
    contexts = [IDS[:300], IDS[:200] + IDS[300:330], IDS[:300]]
    prompts = [
        Prompt(
            "p",
            context + IDS[start : start + 6],
            SPANS,
            masked,
            answers=((5, 6, 7),),
            decoding=Decoding(most_tokens=0 if masked else 4),
        )
        for context, masked in zip(contexts, [(), (), (range(250, 280),)], strict=True)
        for start in (400, 420, 440)
    ]
    run, forward = [], PlainPath._forward
    monkeypatch.setattr(PlainPath, "_forward", lambda *given: run.append(len(given[2])) or forward(*given))
    for prompt, reading in zip(prompts, engine.read(prompts), strict=True):
        assert_matches(reading, eager(model, prompt))
        assert reading.decoded == (generated(model, prompt.ids, 4) if prompt.decoding.most_tokens else ())
    assert engine.runner.shares and sum(run) < 600, "alone, these branches have over 4,000 tokens"


def test_a_cache_that_takes_only_single_steps_shares_too():
    model = tiny("lfm2")
    engine = Engine(model)
    engine.runner = replace(engine.runner, feed="steps")
    prompts = [Prompt("p", IDS[:n] + IDS[k : k + 6], SPANS, answers=((5, 6),)) for n in (40, 300) for k in (400, 420)]
    for prompt, reading in zip(prompts, engine.read(prompts), strict=True):
        assert_matches(reading, eager(model, prompt))


def test_on_a_gpu_the_chunks_follow_the_free_memory():
    from attnshare.engine.branch import branches_of

    path = replace(Engine(tiny("lfm2")).runner, heads=24)
    (branch,) = branches_of(Prompt("p", (5,) * 32768))
    assert len(path._stretches(branch, "chunks", [0])) > 1500
    path.fit_to_device(60 * 2**30)
    assert len(path._stretches(branch, "chunks", [0])) < 100


@pytest.mark.parametrize("family", HYBRIDS)
def test_the_questions_of_one_fork_run_as_a_batch_and_match_eager_attention(family, monkeypatch):
    engine, sizes, run_batch = Engine(tiny(family)), [], PlainPath._run_batch
    monkeypatch.setattr(PlainPath, "_run_batch", lambda *given: sizes.append(len(given[1])) or run_batch(*given))
    ids, spans = random_ids(engine.model, 200), {"a": (range(9, 30),), "b": (range(101, 103),)}
    prompts = [
        Prompt("p", ids[:100] + ids[100 + 9 * n :][: 4 + n], spans, (range(40, 50),), answers=(ids[: 1 + n % 3],))
        for n in range(7)
    ]
    for prompt, reading in zip(prompts, engine.read(prompts), strict=True):
        assert_matches(reading, eager(engine.model, prompt))
    assert sizes == ([6] if engine.runner.feed == "chunks" else [])
