"""Attribution adds up to the true logit difference, and agrees with TransformerLens's own decomposition."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import attnshare
from attnshare import AttnshareError
from attnshare.prompt import Prompt
from tests.models import FAMILIES, Largest, batch, tiny, tiny_tokenizer

IDS = tuple(np.random.default_rng(0).integers(5, 90, 40).tolist())
PROMPT = Prompt("p", IDS, {"needle": (range(3, 9),), "rival": (range(20, 24), range(30, 32))}, answers=((7, 8), (7, 9)))


def opened(family, **changes):
    model = tiny(family, **changes)
    with torch.no_grad():  # gains and biases start at one and zero, which would hide a slip
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += 0.2 * torch.randn_like(parameter)
    return attnshare.Model(model, tokenizer=tiny_tokenizer())


def logits_of(model, ids):
    with torch.no_grad():
        return model.engine.model(batch(ids)).logits[0, -1]


@pytest.mark.parametrize(
    "family", [name for name, (_, _, path) in FAMILIES.items() if path == "fast" and name != "gemma4"]
)
def test_the_parts_add_up_to_the_difference_at_the_first_token_that_differs(family):
    model = opened(family)
    parts = model.attribute(PROMPT)
    logits = logits_of(model, (*IDS, 7))
    if cap := getattr(model.engine.model.config, "final_logit_softcapping", None):
        logits = cap * torch.atanh(logits.double() / cap)
    assert parts["logit"].sum() == pytest.approx(float(logits[8] - logits[9]), abs=1e-3)
    assert list(parts) == ["layer", "component", "head", "span", "logit"]
    assert set(parts["span"].dropna()) == {"needle", "rival", "other"}


def test_a_lone_answer_stands_against_the_likeliest_other_token():
    model = opened("llama")
    logits = logits_of(model, IDS)
    first, second = logits.topk(2).indices.tolist()
    lone = [replace(PROMPT, answers=((token,),)) for token in (first, second)]
    sums = [parts["logit"].sum() for parts in model.attribute(lone)]
    gap = float(logits[first] - logits[second])
    assert sums == pytest.approx([gap, -gap], abs=1e-3)


def test_prompts_share_their_prefill_in_linear_memory():
    model = opened("llama")
    ids = tuple(np.random.default_rng(1).integers(5, 90, 1500).tolist())
    prompts = [replace(PROMPT, ids=(*ids, 10 + number, 11)) for number in range(6)]
    alone = model.attribute(prompts[3])
    before = model.engine.runner.tokens_run
    with Largest() as largest:
        together = model.attribute(prompts)
    assert model.engine.runner.tokens_run - before < 1600 and largest.size < 1500**2
    np.testing.assert_allclose(together[3]["logit"], alone["logit"], atol=1e-4)


def test_an_architecture_whose_parts_do_not_add_up_is_refused():
    model = opened("llama")
    model.engine.model.model.layers[0].register_forward_hook(lambda module, given, gave: 1.5 * gave)
    with pytest.raises(AttnshareError, match="parts add up to"):
        model.attribute(PROMPT)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"answers": ()}, "one answer"),
        ({"answers": ((7,), (7, 9))}, "start of the other"),
        ({"spans": {"a": (range(3),), "b": (range(2, 5),)}}, "share a token"),
    ],
)
def test_a_prompt_that_has_no_sum_is_refused(changes, message):
    with pytest.raises(AttnshareError, match=message):
        opened("llama").attribute(replace(PROMPT, **changes))


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3"])
def test_a_bridge_gives_transformer_lens_own_decomposition_and_works_as_before(family, tmp_path):
    from transformer_lens.model_bridge import TransformerBridge

    opened(family).engine.model.save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    bridge = TransformerBridge.boot_transformers(str(tmp_path), device="cpu")
    ids = torch.tensor([(*IDS, 7)])
    before, cache = bridge.run_with_cache(ids)
    model = attnshare.Model(bridge)
    parts = model.attribute(PROMPT)
    assert torch.equal(bridge(ids), before) and bridge.run_with_cache(ids)[1].keys() == cache.keys()
    assert model.engine.model.lm_head.weight.data_ptr() == bridge.original_model.lm_head.weight.data_ptr()

    # TransformerLens leaves the last norm's gain in the model, so it goes into the direction here.
    direction = (bridge.W_U[:, 8] - bridge.W_U[:, 9]) * bridge.ln_final.weight

    def logits(stack):
        return (cache.apply_ln_to_stack(stack, layer=-1, pos_slice=-1)[:, 0] @ direction).detach().numpy()

    by_head = parts[parts["component"] == "attention"].groupby(["layer", "head"])["logit"].sum()
    np.testing.assert_allclose(by_head, logits(cache.stack_head_results(layer=-1, pos_slice=-1)), atol=1e-3)
    mlps = torch.stack([cache["mlp_out", layer][:, -1] for layer in range(bridge.cfg.n_layers)])
    np.testing.assert_allclose(parts.query("component == 'mlp'")["logit"], logits(mlps), atol=1e-3)

    values = cache["v", 1][0, 3:9].repeat_interleave(bridge.cfg.n_heads // cache["v", 1].shape[2], dim=1)
    taken = torch.einsum("hk,khd->hd", cache["pattern", 1][0, :, -1, 3:9], values)
    from_needle = torch.einsum("hd,hdm->hm", taken, bridge.W_O[1])[:, None]
    np.testing.assert_allclose(parts.query("layer == 1 and span == 'needle'")["logit"], logits(from_needle), atol=1e-3)
