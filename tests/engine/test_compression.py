"""Cache policies against kvpress's own values, gguf's roundings, and plain transformers with a cut cache."""

import json
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from transformers import DynamicCache

import attnshare
from attnshare.defaults import MODEL
from attnshare.engine.anatomy import random_ids
from attnshare.engine.engine import Engine
from attnshare.engine.rounding import rounded
from attnshare.errors import AttnshareError
from attnshare.model.head_needs import HeadNeeds
from attnshare.prompt import Changes, Decoding, Prompt
from attnshare.variant import Variant
from tests.models import batch, tiny, tiny_t5, tiny_tokenizer

IDS = tuple(np.random.default_rng(4).integers(10, 500, 170).tolist())
ANSWER, END = (17, 230, 41), 160
PROMPT = Prompt("p", IDS, {"needle": (range(60, 70),)}, answers=(ANSWER,), changes=Changes(END, context_end=END))
POLICIES = ["streaming:0.5", "snapkv:0.6", "keydiff:0.25", "heads:0.5", "heads-random:0.5"]


def opened(model):
    return attnshare.Model(model, tokenizer=tiny_tokenizer())


def after(model, cache):
    ids = IDS[END:] + ANSWER[:-1]
    logits = model(batch(ids), past_key_values=cache, position_ids=batch(range(END, END + len(ids)))).logits
    return float(logits[0, -3:].log_softmax(-1)[range(3), ANSWER].sum())


@torch.no_grad()
def with_cut_cache(model, method, part):
    """Really take the tokens out of transformers' cache."""
    output = model(batch(IDS[:END]), past_key_values=DynamicCache(), output_attentions=True)
    for layer, pattern in zip(output.past_key_values.layers, output.attentions, strict=True):
        keys = layer.keys[0]
        if method == "streaming":
            scores = torch.arange(float(END)).repeat(len(keys), 1).index_fill(1, torch.arange(4), 1e9).to(keys)
        elif method == "snapkv":
            pooled = torch.avg_pool1d(pattern[0, :, -64:, :-64].mean(1), 5, 1, 2)
            scores = torch.nn.functional.pad(pooled.view(len(keys), -1, END - 64).mean(1), (0, 64), value=9)
        else:
            mean = (keys / keys.norm(dim=-1, keepdim=True)).mean(1, keepdim=True)
            scores = -torch.cosine_similarity(keys, mean, dim=-1)
        kept = scores.topk(int(END * part)).indices[None, ..., None].expand(-1, -1, -1, keys.shape[-1])
        layer.keys, layer.values = layer.keys.gather(2, kept), layer.values.gather(2, kept)
    return after(model, output.past_key_values)


@pytest.mark.parametrize("family", ["llama", "olmo2", "gpt2", "mixtral"])
@pytest.mark.parametrize("policy", POLICIES[:3])
def test_an_eviction_equals_a_cache_that_was_really_cut(family, policy):
    model, (method, part) = tiny(family), policy.split(":")
    ours = opened(model).read(PROMPT, cache=policy).log_probs[0]
    assert ours == pytest.approx(with_cut_cache(model, method, float(part)), abs=2e-4)


@pytest.mark.hub
def test_the_three_policies_give_the_values_of_kvpress():
    model = attnshare.Model(MODEL, dtype="float32")
    for row in map(json.loads, (Path(__file__).parent / "reference-cache.jsonl").read_text().splitlines()):
        text, spans = row["context"] + row["question"], {"question": row["question"]}
        prompt = model.prompt(text, spans=spans, answers=row["answer"], changes_from="question")
        assert prompt.changes.context_end == row["context_tokens"]
        with model.engine.keeping_prefill():
            for name, expected in row["log_probs"].items():
                reading = model.read(prompt, cache=None if name == "none" else name)
                assert reading.log_probs[0] == pytest.approx(expected, abs=2e-3), name


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt-oss", "lfm2"])
@pytest.mark.parametrize("policy", POLICIES)
def test_both_paths_agree_under_an_eviction_and_a_reply_scores_as_it_was_decoded(family, policy):
    model = opened(tiny(family))
    variant = model.with_head_scores(Variant.of(cache=policy))
    if family == "llama":  # as on a GPU
        model.engine.runner.sizes = replace(model.engine.runner.sizes, batched=True)
    (prompt,) = model.engine.compressed([replace(PROMPT, masked=(range(10, 20),), decoding=Decoding(5))], variant)
    ours, unchanged = model.engine.read([prompt, prompt.with_changes(eviction=None)])
    theirs = model.engine.read_ordinarily(prompt)
    assert ours.log_probs == pytest.approx(theirs.log_probs, abs=3e-4) and ours.decoded == theirs.decoded
    np.testing.assert_allclose(ours.mass["needle"], theirs.mass["needle"], atol=1e-4)
    assert abs(ours.log_probs[0] - unchanged.log_probs[0]) > 1e-3
    (scored,) = model.engine.read([replace(prompt, answers=(ours.decoded,), decoding=Decoding())])
    assert scored.log_probs[0] == pytest.approx(sum(ours.decoded_log_probs), abs=3e-4)
    assert prompt.changes.eviction.kept <= float(policy.split(":")[1])


def test_the_head_plan_keeps_the_best_heads_whole_as_far_as_its_part_allows():
    model = opened(tiny())
    best = np.linalg.norm(np.reshape(model.head_scores, (8, 2)), axis=1).argsort()[::-1]
    for part, n_whole in ((0.1, 0), (0.5, 2), (0.52, 3), (1, 8)):
        (prompt,) = model.engine.compressed([PROMPT], model.with_head_scores(Variant.of(cache=f"heads:{part}")))
        is_dropped = prompt.changes.eviction.is_dropped.reshape(8, END)
        assert not is_dropped[best[:n_whole]].any()
        assert all(np.flatnonzero(row).tolist() == list(range(4, END - 32)) for row in is_dropped[best[n_whole:]])
        assert prompt.changes.eviction.kept == pytest.approx((n_whole * END + (8 - n_whole) * 36) / 8 / END)


def by_gguf(states, form):
    kind = gguf.GGMLQuantizationType[form.upper()]
    return torch.from_numpy(gguf.dequantize(gguf.quantize(states.cpu().numpy(), kind), kind)).to(states)


@pytest.mark.parametrize("form", ["q8_0", "q4_0"])
def test_the_roundings_are_those_of_gguf(form):
    states = torch.randn(5, 9, 64, generator=torch.Generator().manual_seed(0)) * torch.logspace(-3, 2, 9)[:, None]
    states[0, 0] = 0
    assert torch.equal(rounded(states, form), by_gguf(states, form))
    assert rounded(torch.tensor([1e4, 17.0, 0.3]), "fp8").tolist() == [448, 16, 0.3125]


@pytest.mark.parametrize("form", ["q8_0", "q4_0"])
def test_a_rounded_cache_equals_one_that_rounds_as_it_is_written(form):
    class Rounding(DynamicCache):
        def update(self, keys, values, *arguments, **options):
            return super().update(by_gguf(keys, form), by_gguf(values, form), *arguments, **options)

    model = tiny(num_hidden_layers=1, head_dim=32)
    with torch.no_grad():
        expected = after(model, model(batch(IDS[:END]), past_key_values=Rounding()).past_key_values)
    engine = Engine(model)
    ours, unchanged = engine.read([PROMPT.with_changes(rounding=form), PROMPT])
    assert ours.log_probs[0] == pytest.approx(expected, abs=1e-4) and abs(unchanged.log_probs[0] - expected) > 2e-4
    assert engine.read_ordinarily(PROMPT.with_changes(rounding=form)).log_probs[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("build_model", "policy", "message"),
    [
        (tiny, "snap:0.5", "Did you mean 'snapkv'"),
        (tiny, "snapkv", "needs the part"),
        (tiny, "snapkv:1.5", "at most 1"),
        (tiny, "keydiff:0", "above 0"),
        (tiny, "fp8:0.5", "takes no part"),
        (tiny, "q4_0", "its heads have 8"),
        (tiny_t5, "streaming:0.5", "encoder-decoder"),
        (lambda: tiny("gemma4"), "fp8", "share one cache"),
    ],
)
def test_a_policy_that_cannot_be_had_is_refused_before_the_engine_starts(build_model, policy, message):
    model = opened(build_model())
    with pytest.raises(AttnshareError, match=message):
        attnshare.probe(model, cache=policy)
    assert "engine" not in vars(model)


@pytest.mark.parametrize("family", ["llama", "gpt-oss", "lfm2"])
def test_a_heads_need_is_the_change_in_its_output_when_its_layer_alone_is_cut(family):
    engine = Engine(tiny(family))
    prompt, needs = Prompt("p", random_ids(engine.model, 70), answers=((5, 6),)), HeadNeeds(engine.layers, engine.heads)
    engine.read([needs.measuring(prompt, 60)])

    def outputs_and_stream(layer, is_cut):
        found = {"z": [], "stream": []}

        def cut(scores, hook):
            if is_cut:
                scores[..., 4:28] = -np.inf

        hooks = [
            (f"blocks.{layer}.attn.hook_attn_scores", cut),
            (f"blocks.{layer}.attn.hook_z", lambda z, hook: found["z"].append(z[0].clone())),
            (f"blocks.{layer}.hook_resid_pre", lambda stream, hook: found["stream"].append(stream[0].clone())),
        ]
        engine.read([prompt.with_changes(start=60)], Variant.of(hooks=hooks))
        return torch.cat(found["z"]), torch.cat(found["stream"])

    for layer, totals in zip(engine.layers, needs.totals, strict=True):
        (whole, stream), (cut, _) = outputs_and_stream(layer, False), outputs_and_stream(layer, True)
        expected = ((whole - cut).norm(dim=-1) / stream.norm(dim=-1)[:, None]).sum(0)
        np.testing.assert_allclose(totals, expected, rtol=1e-3, atol=1e-4)
    assert needs.totals.max() > 0.1
