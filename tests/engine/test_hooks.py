import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import attnshare
from attnshare.engine.engine import Engine
from attnshare.errors import AttnshareError
from attnshare.prompt import Edit, Prompt
from attnshare.variant import Variant
from tests.models import VOCAB, assert_matches, eager, tiny, tiny_t5, tiny_tokenizer

IDS = tuple(np.random.default_rng(1).integers(3, VOCAB, 120).tolist())
PROMPT = Prompt("p", IDS, {"needle": (range(100, 110),)}, (range(20, 60),), answers=((7, 8, 9),))
HEADS = ((1, 0), (1, 3), (3, 2))


def steered(dose):
    return PROMPT.with_changes(edits=(Edit(HEADS, "needle", dose),))


def eager_with_dose(model, dose):
    """The dose goes into the additive mask of eager attention, for those heads, rows and keys."""

    def add(module, args, kwargs):
        mask = kwargs["attention_mask"].repeat(1, 4, 1, 1)
        for layer, head in HEADS:
            if layer == module.layer_idx:
                mask[0, head, len(IDS) - 1 :, 100:110] += dose
        return args, kwargs | {"attention_mask": mask}

    layers = [module for module in model.modules() if type(module).__name__.endswith("Attention")]
    handles = [layer.register_forward_pre_hook(add, with_kwargs=True) for layer in layers]
    try:
        return eager(model, PROMPT)
    finally:
        for handle in handles:
            handle.remove()


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt-oss", "bloom", "lfm2"])
def test_any_dose_equals_the_same_edit_in_eager_attention(family):
    engine, doses = Engine(tiny(family)), (0, 3, -2.5, -math.inf)
    for runner in (engine.runner, engine.whole, replace(engine.whole, feed="chunks")):
        engine.runner = runner
        plain, *readings = engine.read([PROMPT, *map(steered, doses)])
        for reading, dose in zip(readings, doses, strict=True):
            assert_matches(reading, eager_with_dose(engine.model, dose))
        assert_matches(plain, eager(engine.model, PROMPT))
        assert_matches(readings[0], eager(engine.model, PROMPT))
        assert abs(readings[1].log_probs[0] - plain.log_probs[0]) > 1e-3
        assert all(readings[3].mass["needle"][engine.layers.index(layer), head] == 0 for layer, head in HEADS)


@pytest.mark.parametrize("family", ["llama", "bloom"])
def test_a_hook_sees_one_prompt_over_its_own_tokens_and_changes_that_prompt_alone(family):
    other, seen = replace(PROMPT, name="other", ids=IDS[:-1] + (5,)), {}

    def look(pattern, hook):
        seen[hook.ctx["prompt"].name] = pattern.to("cpu", copy=True)

    def push(scores, hook):
        if hook.ctx["prompt"].name == "p":
            scores[0, [head for layer, head in HEADS if layer == hook.layer()], :, 100:110] += 3
        return scores

    engine, hooks = Engine(tiny(family)), [("blocks.2.attn.hook_pattern", look), (lambda n: n.endswith("scores"), push)]
    steered, untouched = engine.read([PROMPT, other], Variant(hooks=hooks))
    assert_matches(steered, eager_with_dose(engine.model, 3))
    assert_matches(untouched, eager(engine.model, other))
    assert seen["other"].shape == (1, 4, 3, 122)
    assert not seen["other"][..., 20:60].any()
    np.testing.assert_allclose(seen["other"][0, :, 0, 100:110].sum(-1), untouched.mass["needle"][2], atol=1e-6)


def test_an_edit_that_cannot_be_applied_is_refused():
    with pytest.raises(AttnshareError, match="masked or later token"):
        Engine(tiny()).read([PROMPT], Variant(hooks=[("blocks.0.attn.hook_pattern", lambda x, hook: x + 0.1)]))
    with pytest.raises(AttnshareError, match="Did you mean 'blocks.0.attn.hook_pattern'"):
        Engine(tiny()).read([PROMPT], Variant(hooks=[("blocks.0.attn.hook_patern", print)]))
    with pytest.raises(AttnshareError, match="cannot be steered"):
        Engine(tiny_t5()).read([steered(1)])


def test_the_read_out_equals_the_pattern_of_transformer_bridge(folder, engine):
    from transformer_lens.model_bridge import TransformerBridge

    bridge = TransformerBridge.boot_transformers(folder, device="cpu")
    long, short = replace(PROMPT, masked=()), Prompt("short", IDS[90:], {"needle": (range(10, 20),)})
    caches = [bridge.run_with_cache(torch.tensor([prompt.ids]))[1] for prompt in (long, short)]
    ours, ours_short = (reading.mass["needle"] for reading in engine.read([long, short]))
    theirs = [caches[0][f"blocks.{layer}.attn.hook_pattern"][0, :, -1, 100:110].sum(-1) for layer in range(4)]
    np.testing.assert_allclose(ours, torch.stack(theirs).detach(), atol=1e-4)

    share = attnshare.share_from_cache(caches[0], range(100, 110), short=(caches[1], range(10, 20)))
    assert share == pytest.approx(ours.flat[np.argsort(ours_short, axis=None)[-8:]].mean(), abs=1e-5)
    assert attnshare.share_from_cache(caches[0], range(100, 110), heads=[(1, 2)]) == pytest.approx(ours[1, 2], abs=1e-5)
    with pytest.raises(AttnshareError, match="either heads or short"):
        attnshare.share_from_cache(caches[0], range(100, 110))


def test_probe_takes_hooks():
    def flatten(scores, hook):
        return scores.where(scores.isinf(), 0)

    options = {"tokenizer": tiny_tokenizer(), "lengths": [40], "conditions": ["neutral"], "trials": 1, "needles": 1}
    trial = attnshare.probe(tiny(), hooks=[(lambda name: name.endswith("scores"), flatten)], **options).iloc[0]
    assert trial.share_filler / trial.share_sink == pytest.approx(40, rel=1e-4)


@pytest.mark.parametrize("family", ["llama", "bloom"])
@pytest.mark.parametrize("point", ["hook_pattern", "hook_attn_scores"])
@pytest.mark.parametrize(
    ("result", "fault"),
    [
        (lambda rows: rows * torch.nan, "gave NaN"),
        (lambda rows: rows.cpu().numpy(), "returned ndarray"),
        (lambda rows: 0.5, "returned float"),
        (lambda rows: rows[0], "returned shape"),
    ],
)
def test_a_faulty_hook_is_named(family, point, result, fault):
    def my_hook(rows, hook):
        return result(rows)

    with pytest.raises(AttnshareError, match=f"the hook my_hook on blocks.1.attn.{point} {fault}"):
        Engine(tiny(family)).read([PROMPT], Variant(hooks=[(f"blocks.1.attn.{point}", my_hook)]))


@pytest.mark.parametrize(
    "hooks", [("blocks.0.attn.hook_pattern", print), [print], {"blocks.0.attn.hook_pattern": print}]
)
def test_hooks_that_are_no_list_of_pairs_are_refused_with_the_right_form(folder, hooks):
    for call in (
        lambda: attnshare.probe(folder, hooks=hooks),
        lambda: attnshare.Model(folder).read(PROMPT, hooks=hooks),
    ):
        with pytest.raises(AttnshareError, match=r"hooks=\[\("):
            call()


def test_a_hook_on_the_needle_acts_on_scoring_and_on_decoding(folder):
    def attend_to_needle(scores, hook):
        scores[..., hook.ctx["prompt"].spans["needle"][0]] += 8

    rows = [{"question": "who built it", "answer": "Ada", "documents": ["Ada built it.", "It is red."]}]
    plain, hooked = (
        attnshare.probe(folder, data=rows, max_new_tokens=8, hooks=hooks).set_index("condition")
        for hooks in ([], [(lambda name: name.endswith("scores"), attend_to_needle)])
    )
    assert hooked.output["given"] != plain.output["given"] and hooked.share["given"] > 0.9
    assert hooked.output["closed_book"] == plain.output["closed_book"]  # it has no needle
