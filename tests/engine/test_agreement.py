"""Scoring agrees with decoding, and what is decided about a model does not depend on its dtype."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import attnshare
from attnshare import AttnshareError
from attnshare.engine.anatomy import random_ids
from attnshare.engine.engine import Engine
from attnshare.prompt import Decoding, Prompt
from tests.models import EXPERTS, FAMILIES, SHAPE, batch, build, generated, tiny, tiny_tokenizer

EDGES = {"mistral": 56, "phi3": 64, "doge": 100}  # of a window or a switch; the other windows are 24 tokens wide
DTYPES = [torch.float32, torch.float16, torch.bfloat16]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_score_of_a_greedy_reply_is_the_sum_of_its_decoded_log_probabilities(family):
    engine = Engine(tiny(family, eos_token_id=None))
    edge = EDGES.get(family, 24)
    prompts = [
        Prompt("a prompt", random_ids(engine.model, edge + shift), decoding=Decoding(most_tokens=4))
        for shift in range(-5, 2)
    ]
    replies = engine.read(prompts)
    scoring = [
        replace(one, answers=(reply.decoded,)).with_decoding(most_tokens=0)
        for one, reply in zip(prompts, replies, strict=True)
    ]
    for reply, scored in zip(replies, engine.read(scoring), strict=True):
        np.testing.assert_allclose(scored.token_log_probs, reply.decoded_log_probs, atol=5e-4)
        assert scored.top1 == (True,)


def test_an_answer_across_longropes_switch_is_scored_as_generate_decodes_it():
    model = tiny("phi3", eos_token_id=None)
    ids = random_ids(model, 62)
    reply = generated(model, ids, 3)
    with torch.no_grad():
        expected = [model(batch(ids + reply[:n])).logits[0, -1].log_softmax(-1)[reply[n]].item() for n in range(3)]
    engine, prompt = Engine(model), Prompt("a prompt", ids, answers=(reply,))
    for reading in (*engine.read([prompt]), engine.read_ordinarily(prompt)):
        np.testing.assert_allclose(reading.token_log_probs, expected, atol=1e-4)


def with_small_weights(model_type, settings, dtype):
    model = build(model_type, settings, dtype=dtype)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter *= 0.5 if parameter.ndim > 1 else 1
    return model


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("jamba", {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1, "num_experts_per_tok": 1}),
        ("zamba", {"num_hidden_layers": 6, "attn_layer_period": 2, "attn_layer_offset": 1, "n_mamba_heads": 2}),
    ],
)
def test_a_hybrid_takes_the_same_path_in_every_dtype(model_type, settings):
    settings = SHAPE | settings | {"use_mamba_kernels": False}
    runners = [Engine(with_small_weights(model_type, settings, dtype)).runner for dtype in DTYPES]
    assert len({(runner.feed, runner.shares) for runner in runners}) == 1


def with_lora(dtype):
    from peft import LoraConfig, get_peft_model

    return get_peft_model(tiny(dtype=dtype), LoraConfig(target_modules=["o_proj"], init_lora_weights=False))


DBRX = {
    "d_model": 32, "n_heads": 4, "n_layers": 2, "vocab_size": SHAPE["vocab_size"],
    "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8}, "ffn_config": {"ffn_hidden_size": 32},
}  # fmt: skip
NOT_ATTRIBUTABLE = {
    "gemma4": lambda dtype: tiny("gemma4", dtype=dtype),
    "shared experts": lambda dtype: build(
        "granitemoeshared", SHAPE | EXPERTS | {"shared_intermediate_size": 16}, dtype=dtype
    ),
    "lora": with_lora,
    "dbrx": lambda dtype: build("dbrx", DBRX, dtype=dtype),
}


def attributed(weights, **options):
    model = attnshare.Model(weights, tokenizer=tiny_tokenizer())
    prompt = model.prompt("The code of the river is 4821. It is", spans={"it": "river"}, answers=["4", "7"])
    return model, prompt, model.attribute(prompt, **options)


@pytest.mark.parametrize("name", NOT_ATTRIBUTABLE)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_parts_that_do_not_add_up_are_refused_in_every_dtype(name, dtype):
    with pytest.raises(AttnshareError, match="cannot be attributed"):
        attributed(NOT_ATTRIBUTABLE[name](dtype))


def test_a_multiplier_before_a_soft_cap_is_kept():
    weights = tiny("gemma2", final_logit_softcapping=5.0)
    plain = attributed(weights)[2].logit.sum()

    class Doubled(torch.nn.Module):
        def __init__(self, head):
            super().__init__()
            self.head = head

        def forward(self, states):
            return 2 * self.head(states)

    head = weights.lm_head
    weights.lm_head, weights.get_output_embeddings = Doubled(head), lambda: head
    assert attributed(weights)[2].logit.sum() == pytest.approx(2 * plain, abs=1e-3)


def test_offloaded_weights_are_refused_in_words(folder, tmp_path):
    from transformers import AutoModelForCausalLM

    places = {"model.embed_tokens": "cpu", "model.layers": "disk", "model.norm": "cpu", "lm_head": "cpu"}
    places["model.rotary_emb"] = "cpu"
    with pytest.raises(AttnshareError, match="offloaded"):
        attributed(AutoModelForCausalLM.from_pretrained(folder, device_map=places, offload_folder=tmp_path))


def test_an_ablation_over_a_long_thought_adds_up():
    from tests.model.test_thoughts import MESSAGES, thinking_model

    model = thinking_model()
    model.checkpoint.loaded.generation_config.eos_token_id = None
    model.prompt_tokenizer.with_chat(300, None).end_of_turn = frozenset()
    prompt = model.prompt(MESSAGES, answers=["4", "7"], think=300)
    reading = model.read(prompt, ablate=[(1, 1)])
    assert len(reading.thought.ids) > 256
    total = model.attribute(prompt, ablate=[(1, 1)]).logit.sum()
    assert total == pytest.approx(reading.log_probs[0] - reading.log_probs[1], abs=1e-3)
