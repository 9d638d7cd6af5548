"""A prefill that is kept between calls saves tokens, and changes no number."""

from dataclasses import replace

import numpy as np
import pytest

from attnshare.engine.engine import Engine
from attnshare.prompt import Decoding, Prompt
from tests.models import VOCAB, assert_matches, eager, generated, tiny


@pytest.mark.parametrize("family", ["llama", "mistral", "phi3"])
@pytest.mark.parametrize("on_gpu_plan", [False, True])
def test_random_rounds_of_prompts_match_eager_attention(family, on_gpu_plan):
    engine, rng = Engine(tiny(family)), np.random.default_rng(0)
    sizes = engine.runner.sizes_for(2**34 if on_gpu_plan else None)
    engine.runner.sizes = replace(sizes, pass_tokens=64, block_rows=32, stretch=16)
    contexts = [tuple(rng.integers(3, VOCAB, 200).tolist()) for _ in range(2)]

    def prompt():
        ids = contexts[rng.integers(2)][: rng.integers(5, 200)] + tuple(rng.integers(3, VOCAB, 3).tolist())
        return Prompt(
            "p", ids, {"a": (range(1, 4),)}, answers=((4, 5),), decoding=Decoding(most_tokens=int(rng.choice([0, 3])))
        )

    with engine.keeping_prefill():
        for _ in range(6):
            prompts = [prompt() for _ in range(rng.integers(1, 5))]
            for asked, reading in zip(prompts, engine.read(prompts), strict=True):
                assert_matches(reading, eager(engine.model, asked))
                assert not asked.decoding.most_tokens or reading.decoded == generated(engine.model, asked.ids, 3)


def test_only_the_new_tokens_are_run(engine):
    context = tuple(range(3, 300))
    with engine.keeping_prefill():
        engine.read([Prompt("p", context, answers=((4,),)), Prompt("p", (9, 8, 7), answers=((4,),))])
        before = engine.runner.tokens_run
        engine.read([Prompt("p", (*context[:250], 7, 7), answers=((4,),))])
    assert engine.runner.tokens_run - before == 2
