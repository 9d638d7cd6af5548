"""Hooks on queries, keys, values and the residual stream, against plain transformers and TransformerLens."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import DynamicCache

import attnshare
from attnshare.engine.engine import Engine
from attnshare.errors import AttnshareError
from attnshare.prompt import Changes, Decoding, Prompt
from attnshare.variant import Variant
from tests.models import batch, tiny, tiny_tokenizer

IDS = tuple(np.random.default_rng(3).integers(10, 500, 60).tolist())
ANSWER, START, SPAN = (17, 230, 41), 50, slice(38, 46)
PROMPT = Prompt("p", IDS, {"needle": (range(38, 46),)}, answers=(ANSWER,), changes=Changes(START))
OTHER = replace(PROMPT, name="other", ids=IDS[:40] + IDS[:8] + IDS[48:])
# Grouped heads, a sliding window, and norms before a layer, after it, and on both sides.
DECODERS = ["llama", "gemma3", "olmo2", "gemma2", "gpt2"]


def log_prob(logits):
    return float(logits[0, -len(ANSWER) :].log_softmax(-1)[range(len(ANSWER)), ANSWER].sum())


@torch.no_grad()
def with_edited_cache(model, edit, ids=IDS):
    cache = model(batch(ids[:START]), past_key_values=DynamicCache()).past_key_values
    edit(cache)
    return log_prob(model(batch(ids[START:] + ANSWER[:-1]), past_key_values=cache).logits)


def blocks(model):
    decoder = model.get_decoder()
    return decoder.layers if hasattr(decoder, "layers") else decoder.h


def scaled(rows=slice(None), heads=slice(None)):
    def hook(states, hook):
        states[:, rows, heads] *= -1.5

    return hook


def on_both_paths(model, prompt, hooks):
    engine = Engine(model)
    fast, untouched = engine.read([prompt, prompt.with_changes(skips_variant_hooks=True)], Variant(hooks=hooks))
    assert untouched.log_probs == pytest.approx(engine.read([prompt])[0].log_probs, abs=1e-4)
    assert abs(fast.log_probs[0] - untouched.log_probs[0]) > 1e-3
    engine.runner = engine._reference
    (plain,) = engine.read([prompt], Variant(hooks=hooks))
    np.testing.assert_allclose(fast.mass["needle"], plain.mass["needle"], atol=1e-4)
    assert plain.log_probs == pytest.approx(fast.log_probs, abs=2e-4)
    return fast.log_probs[0]


@pytest.mark.parametrize("family", DECODERS)
@pytest.mark.parametrize(("point", "kind"), [("hook_rot_k", "keys"), ("hook_v", "values")])
def test_a_hook_on_keys_or_values_equals_an_edited_cache(family, point, kind):
    model = tiny(family)

    def edit(cache):
        for layer in (0, 1):
            getattr(cache.layers[layer], kind)[:, 1, SPAN] *= -1.5

    hooks = [(f"blocks.{layer}.attn.{point}", scaled(SPAN, 1)) for layer in (0, 1)]
    assert on_both_paths(model, PROMPT, hooks) == pytest.approx(with_edited_cache(model, edit), abs=2e-4)


@pytest.mark.parametrize("family", DECODERS)
@pytest.mark.parametrize(("point", "layer"), [("pre", 0), ("pre", 2), ("post", 1), ("post", 3)])
def test_a_hook_on_the_stream_equals_a_forward_hook(family, point, layer):
    model = tiny(family)
    ours = on_both_paths(model, PROMPT, [(f"blocks.{layer}.hook_resid_{point}", scaled(heads=slice(5)))])

    def edit(states):
        states[:, START:, :5] *= -1.5

    if point == "pre":
        blocks(model)[layer].register_forward_pre_hook(lambda _, given: edit(given[0]))
    else:
        blocks(model)[layer].register_forward_hook(lambda _, given, gave: edit(gave))
    with torch.no_grad():
        assert ours == pytest.approx(log_prob(model(batch(IDS + ANSWER[:-1])).logits), abs=2e-4)


def test_each_point_holds_what_transformer_lens_has_under_its_name(folder, engine):
    from transformer_lens.model_bridge import TransformerBridge

    bridge, ids = TransformerBridge.boot_transformers(folder, device="cpu"), torch.tensor([IDS + ANSWER[:-1]])
    _, theirs = bridge.run_with_cache(ids)
    ours = {}
    wanted = ("rot_q", "rot_k", "hook_v", "resid_pre", "resid_post")
    keep = [(lambda name: name.endswith(wanted), lambda states, hook: ours.update({hook.name: states.cpu()}))]
    engine.read([PROMPT], Variant(hooks=keep))
    assert len(ours) == 20
    for name, states in ours.items():
        first = 0 if name.endswith(("_k", "_v")) else START
        np.testing.assert_allclose(states, theirs[name][:, first:].detach(), atol=2e-4, err_msg=name)

    def edit(queries, hook):
        return torch.cat([queries[:, :START], -queries[:, START:]], dim=1)

    expected = log_prob(bridge.run_with_hooks(ids, fwd_hooks=[("blocks.1.attn.hook_rot_q", edit)]).detach())
    hooks = [("blocks.1.attn.hook_rot_q", lambda queries, hook: -queries)]
    assert on_both_paths(tiny(), PROMPT, hooks) == pytest.approx(expected, abs=2e-4)


def test_hooked_prompts_share_what_comes_before_their_span_and_change_no_other_prompt():
    engine = Engine(tiny())
    hooks = Variant(hooks=[("blocks.1.attn.hook_rot_k", scaled(SPAN))])
    prompts = [replace(PROMPT, ids=IDS[:START] + (token,) + IDS[START + 1 :]) for token in range(20, 26)]
    alone = [engine.read([prompt], hooks)[0].log_probs[0] for prompt in prompts]
    before = engine.runner.tokens_run
    engine.runner.sizes = replace(engine.runner.sizes, batched=True, block_rows=7)
    assert [one.log_probs[0] for one in engine.read(prompts, hooks)] == pytest.approx(alone, abs=1e-4)
    assert engine.runner.tokens_run - before == START + 6 * 12


def test_rows_that_are_read_before_the_span_are_not_changed(engine):
    prompt = PROMPT.with_reads(rows=range(46, 50))
    for point in ("attn.hook_pattern", "attn.hook_v", "hook_resid_pre"):
        prompts = [prompt, prompt.with_changes(skips_variant_hooks=True)]
        hooked, plain = engine.read(prompts, Variant(hooks=[(f"blocks.0.{point}", scaled())]))
        np.testing.assert_allclose(hooked.mass["needle"], plain.mass["needle"], atol=1e-5)
        assert abs(hooked.log_probs[0] - plain.log_probs[0]) > 1e-3


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_a_reply_is_decoded_under_the_hooks_that_score_it(family):
    engine = Engine(tiny(family))
    hooks = Variant(hooks=[("blocks.1.attn.hook_v", scaled(SPAN)), ("blocks.2.hook_resid_pre", scaled(heads=slice(3)))])
    (reply,) = engine.read([replace(PROMPT, answers=(), decoding=Decoding(6))], hooks)
    (scored,) = engine.read([replace(PROMPT, answers=(reply.decoded,))], hooks)
    assert scored.top1[0] and scored.log_probs[0] == pytest.approx(sum(reply.decoded_log_probs), abs=2e-4)


def test_a_filter_keeps_to_the_first_group_of_points_that_it_accepts(engine):
    def names(accepts):
        seen = set()
        engine.read([PROMPT], Variant(hooks=[(accepts, lambda states, hook: seen.add(hook.name.split(".")[-1]))]))
        return seen

    assert names(lambda name: True) == {"hook_attn_scores", "hook_pattern"}
    assert names(lambda name: name.endswith(("_z", "_v"))) == {"hook_z"}
    assert names(lambda name: "resid" in name) == {"hook_resid_pre", "hook_resid_post"}


@pytest.mark.parametrize(
    ("family", "point", "hook", "message"),
    [
        ("bloom", "blocks.1.attn.hook_rot_k", scaled(), "does not show blocks.1.attn.hook_rot_k"),
        ("lfm2", "blocks.0.attn.hook_v", scaled(), "No hook point is named 'blocks.0.attn.hook_v'"),
        ("doge", "blocks.1.attn.hook_v", scaled(), "blocks.1.attn.hook_v would reach earlier rows"),
        ("llama", "blocks.1.attn.hook_v", lambda states, hook: states[:, 1:], r"returned shape \[1, 61, 2, 8\]"),
    ],
)
def test_what_cannot_be_hooked_is_refused_by_name(family, point, hook, message):
    with pytest.raises(AttnshareError, match=message):
        Engine(tiny(family)).read([PROMPT], Variant(hooks=[(point, hook)]))


@pytest.mark.parametrize("family", [*DECODERS, "lfm2", "bloom"])
def test_the_lens_is_each_layers_output_through_the_last_norm(family):
    model = tiny(family, **({"final_logit_softcapping": 3.0} if family == "gemma2" else {}))
    prompt = replace(PROMPT, answers=(ANSWER, (17, 99, 41)))
    table = attnshare.Model(model, tokenizer=tiny_tokenizer()).lens(prompt)
    outputs = []
    for block in blocks(model):
        block.register_forward_hook(lambda _, given, gave: outputs.append(gave[0] if family == "bloom" else gave))
    decoder = model.get_decoder()
    norm = next(getattr(decoder, name) for name in ("norm", "ln_f", "embedding_norm") if hasattr(decoder, name))
    with torch.no_grad():
        model(batch(IDS + ANSWER[:1]))
        logits = model.lm_head(norm(torch.cat(outputs)[:, -1])).cpu()
    logits = 3 * torch.tanh(logits / 3) if family == "gemma2" else logits
    assert list(table.columns) == ["layer", "answer", "log_prob", "rank"]
    np.testing.assert_allclose(table.log_prob, logits.log_softmax(-1)[:, [230, 99]].ravel(), atol=2e-4)
    assert list(table["rank"][::2]) == (logits.argsort(descending=True).argsort()[:, 230] + 1).tolist()
    assert attnshare.plot.lens(table).lines[-1].get_ydata() == pytest.approx(list(table.log_prob[1::2]))


@pytest.mark.parametrize("family", ["llama", "gemma3", "olmo2"])
@pytest.mark.parametrize("piece", ["z", "resid", "keys", "values"])
def test_each_patch_equals_one_made_by_hand(family, piece):
    model = tiny(family)
    span = "needle" if piece in ("keys", "values") else None
    source = OTHER if span else replace(OTHER, ids=IDS[20:], spans={})
    table = attnshare.Model(model, tokenizer=tiny_tokenizer()).patch(PROMPT, source, piece, span=span)

    @torch.no_grad()
    def run(ids):
        return log_prob(model(batch(ids + ANSWER[:-1])).logits)

    def by_hand(layer, head):
        if span:
            donors = []
            with_edited_cache(model, lambda cache: donors.append(getattr(cache.layers[layer], piece)), source.ids)
            give = lambda cache: getattr(cache.layers[layer], piece)[:, head, SPAN].copy_(donors[0][:, head, SPAN])  # noqa: E731
            return with_edited_cache(model, give)
        kept, columns = [], slice(8 * head, 8 * head + 8) if piece == "z" else slice(None)

        def swap(states):
            kept.append(states[:, -3:, columns].clone())
            states[:, -3:, columns] = kept[0]

        block = blocks(model)[layer]
        if piece == "z":
            handle = block.self_attn.o_proj.register_forward_pre_hook(lambda _, given: swap(given[0]))
        else:
            handle = block.register_forward_hook(lambda _, given, gave: swap(gave))
        with handle:
            run(source.ids)
            return run(IDS)

    expected = np.array([by_hand(layer, head) for layer, head in zip(table["layer"], table["head"], strict=True)])
    assert len(table) == 4 * {"z": 4, "resid": 1}.get(piece, model.config.num_key_value_heads)
    np.testing.assert_allclose(table.log_prob, expected, atol=3e-4)
    np.testing.assert_allclose(table.recovered, (expected - run(IDS)) / (run(source.ids) - run(IDS)), atol=2e-3)
    assert attnshare.plot.patching(table).get_xlabel() == "Layer"


def test_all_patches_share_the_two_prefills():
    model = attnshare.Model(tiny(), tokenizer=tiny_tokenizer())
    before = model.engine.runner.tokens_run
    model.patch(PROMPT, replace(OTHER, ids=IDS[::-1]), "z")
    assert model.engine.runner.tokens_run - before == 2 * 62 + 16 * 3


@pytest.mark.parametrize(
    ("source", "piece", "span", "message"),
    [
        (replace(OTHER, spans={"needle": (range(3, 11),)}), "keys", "needle", "38 to 45 in the first prompt, and at 3"),
        (replace(OTHER, masked=(range(40, 42),)), "values", "needle", "is masked"),
        (OTHER, "keys", None, "Name it"),
        (OTHER, "z", "needle", "takes no span"),
        (OTHER, "key", "needle", "keys"),
    ],
)
def test_a_patch_that_makes_no_sense_is_refused(folder, source, piece, span, message):
    with pytest.raises(AttnshareError, match=message):
        attnshare.Model(folder).patch(PROMPT, source, piece, span=span)


@pytest.mark.parametrize("kind", ["literal", "two_hop"])
def test_a_stored_trial_gives_its_prompts_back_and_replays_alone(folder, cli, kind):
    conditions = ["competing", "conflict"] if kind == "literal" else ["conflict"]
    trials = attnshare.probe(folder, kind=kind, lengths=[400], conditions=conditions, trials=4, needles=2, out="out")
    model = attnshare.Model(folder)
    for trial in trials.itertuples():
        prompts = attnshare.trial_prompts("out", trial.trial, model=model)
        long, short, masked = model.read([prompts[name] for name in ("long", "short", "masked")])
        assert (long.log_probs[0], short.log_probs[0]) == pytest.approx((trial.lp_long, trial.lp_short), abs=1e-3)
        assert len(long.log_probs) == 1 + (trial.rivals > 0)
        assert prompts["masked"].ids == prompts["long"].ids and not masked.mass["filler"].any()
        assert model.tokenizer.decode(prompts["long"].ids[prompts["long"].spans["question"][0].start :]).startswith(
            "\nQ"
        )
        if trial.condition == "conflict":
            assert long.log_probs[1] == pytest.approx(trial.lp_rival, abs=1e-3)
    status, output, _ = cli("replay", "out", "--trial", trial.trial)
    assert status == 0 and json.loads(output)["loss"] == pytest.approx(trial.loss, abs=1e-3)
    assert "has no trial 'nope'" in cli("replay", "out", "--trial", "nope")[2]
