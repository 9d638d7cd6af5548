"""`Model.generate`, against transformers' own decoding and eager attention."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import attnshare
from attnshare import AttnshareError
from attnshare.prompt import indices
from tests.models import batch, generated, tiny, tiny_t5, tiny_tokenizer

TEXT = "The secret code of the river is 4821. The secret code of the stone is 7356. The secret code of the river is"
SPANS = {"river": "river is 4821", "stone": "stone is 7356"}
HEADS = [(1, 0), (3, 2), (3, 3)]
FAMILIES = ["qwen2", "mistral", "gemma2", "gpt-oss", "phi3", "gpt2", "lfm2", "qwen3.5", "bloom", "falcon"]


def opened(family="llama"):
    return attnshare.Model(tiny(family), tokenizer=tiny_tokenizer())


@torch.no_grad()
def eager_steps(model, ids, reply):
    """Each step's log-probabilities of every token, and its attention as [step, layer, head, token]."""
    log_probs, attention = [], []
    for step in range(len(reply)):
        output = model(batch(ids + reply[:step]), output_attentions=True, use_cache=False)
        log_probs.append(output.logits[0, -1].log_softmax(-1).cpu().numpy())
        rows = np.stack([layer[0, :, -1].cpu().numpy() for layer in output.attentions if layer is not None])
        attention.append(np.pad(rows, [(0, 0), (0, 0), (0, len(reply) - 1 - step)]))
    return np.array(log_probs), np.array(attention)


@pytest.mark.parametrize("family", FAMILIES)
def test_tokens_and_masses_equal_eager_attentions(family):
    model = opened(family)
    prompts = [model.prompt(text, spans=SPANS) for text in (TEXT + " it is" * 12, TEXT + " so")]
    replies = model.generate(prompts, 7, heads=HEADS, per_token=True)
    for prompt, reply in zip(prompts, replies, strict=True):
        log_probs, attention = eager_steps(model.engine.model, prompt.ids, reply.ids)
        assert list(reply.ids) == log_probs.argmax(-1).tolist() and len(reply.tokens) == len(reply.ids) == 7
        np.testing.assert_allclose(reply.log_probs, log_probs.max(-1), atol=2e-4)
        np.testing.assert_allclose(reply.attention, attention, atol=1e-4)
        in_heads = np.mean([attention[:, reply.layers.index(layer), head] for layer, head in HEADS], axis=0)
        np.testing.assert_allclose(reply._steps.watched, in_heads[:, : len(prompt.ids)], atol=1e-4)
        shares = {name: in_heads[:, indices(span)].sum(-1) for name, span in prompt.spans.items()}
        for name, rows in reply.to_frame().groupby("span"):
            np.testing.assert_allclose(reply.mass[name], attention[..., indices(prompt.spans[name])].sum(-1), atol=1e-4)
            np.testing.assert_allclose(rows.share, shares[name], atol=1e-4)
        most = max(shares, key=lambda name: shares[name].sum())
        assert reply.source == (most if shares[most].any() else None)  # a sliding window may hide both
        assert reply.confidence == pytest.approx(np.exp(log_probs.max(-1).sum()), rel=2e-3)


def test_an_encoder_decoder_gives_its_cross_attention_at_each_step():
    model = attnshare.Model(tiny_t5(), tokenizer=tiny_tokenizer())
    prompt = model.prompt(TEXT, spans=SPANS)
    reply = model.generate(prompt, 4)
    assert reply.ids == generated(model.engine.model, prompt.ids, 4)
    decoder_ids = batch((0, *reply.ids[:-1]))
    output = model.engine.model(batch(prompt.ids), decoder_input_ids=decoder_ids, output_attentions=True)
    expected = torch.cat(output.cross_attentions)[..., indices(prompt.spans["river"])].sum(-1).permute(2, 0, 1)
    np.testing.assert_allclose(reply.mass["river"], expected.detach().cpu(), atol=1e-4)


def output_projection(model, layer):
    names = ("self_attn.o_proj", "self_attn.out_proj", "self_attention.dense", "attn.c_proj")
    return next(m for name, m in model.named_modules() if name.endswith(tuple(f".{layer}.{end}" for end in names)))


@pytest.mark.parametrize("family", ["qwen2", "mistral", "gpt2", "lfm2", "bloom", "falcon"])
def test_hooks_and_ablations_act_on_every_decoded_token(family):
    model = opened(family)
    prompt = model.prompt(TEXT + " it is" * 12, spans=SPANS)

    def halve_pattern(pattern, hook):
        pattern[:, 0] /= 2

    def scale_output(z, hook):
        assert z.shape == (1, len(hook.ctx["rows"]), 4, 8)
        z[:, :, 1] *= -3

    hooks = [("blocks.1.attn.hook_pattern", halve_pattern), (lambda name: name.endswith("1.attn.hook_z"), scale_output)]
    reply = model.generate(prompt, 6, hooks=hooks, ablate=[(1, 2)], heads=HEADS)
    assert reply.log_probs != pytest.approx(model.generate(prompt, 6, heads=HEADS).log_probs, abs=0.01)

    def by_hand(module, inputs):  # each of the three changes scales one head's output
        z = inputs[0].clone().unflatten(-1, (4, 8))
        z[:, len(prompt.ids) - 1 :] *= z.new_tensor([0.5, -3, 0, 1])[:, None]
        return z.flatten(-2)

    output_projection(model.engine.model, 1).register_forward_pre_hook(by_hand)
    log_probs, _ = eager_steps(model.engine.model, prompt.ids, reply.ids)
    assert list(reply.ids) == log_probs.argmax(-1).tolist()
    np.testing.assert_allclose(reply.log_probs, log_probs.max(-1), atol=2e-4)


def test_a_filter_that_takes_patterns_is_not_given_outputs():
    model, names = opened(), set()
    model.read(model.prompt(TEXT), hooks=[(lambda name: "blocks.2." in name, lambda _, hook: names.add(hook.name))])
    assert names == {"blocks.2.attn.hook_pattern", "blocks.2.attn.hook_attn_scores"}


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_a_hook_keeps_its_state_for_one_prompt(family):
    model, counts = opened(family), {}

    def count_steps(pattern, hook):
        hook.ctx["steps"] = hook.ctx.get("steps", 0) + 1
        counts.setdefault(len(hook.ctx["prompt"].ids), []).append(hook.ctx["steps"])

    prompts = [model.prompt(TEXT), model.prompt(TEXT + " so")]
    model.generate(prompts, 3, hooks=[("blocks.1.attn.hook_pattern", count_steps)], heads=HEADS)
    assert list(counts.values()) == [[1, 2, 3], [1, 2, 3]]


@pytest.mark.parametrize("family", ["llama", "bloom"])
def test_a_seed_fixes_a_sampled_reply_whatever_its_batch(family):
    model = opened(family)
    prompt, options = model.prompt(TEXT), {"heads": HEADS, "temperature": 1.5}
    reply = model.generate(prompt, 6, seed=1, **options)
    assert model.generate([model.prompt("so"), prompt], 6, seed=1, **options)[1].ids == reply.ids
    assert model.generate(prompt, 6, seed=2, **options).ids != reply.ids
    log_probs, _ = eager_steps(model.engine.model, prompt.ids, reply.ids)
    np.testing.assert_allclose(reply.log_probs, log_probs[range(len(reply.ids)), reply.ids], atol=2e-4)


def test_samples_follow_the_tempered_distribution():
    model = opened()
    prompt = model.prompt("The code is")
    drawn = [model.generate(prompt, 1, heads=HEADS, temperature=0.3, seed=seed).ids[0] for seed in range(200)]
    tempered = torch.tensor(eager_steps(model.engine.model, prompt.ids, (0,))[0][0] / 0.3).softmax(-1).numpy()
    assert 0.1 < tempered.max() < 0.9
    assert drawn.count(tempered.argmax()) / 200 == pytest.approx(tempered.max(), abs=0.1)


def test_a_reply_ends_before_its_stop_text():
    model = opened()
    prompt = model.prompt(TEXT)
    whole = model.generate(prompt, 12, heads=HEADS)
    step, stop = next((i, token) for i, token in enumerate(whole.tokens) if i > 1 and len(token) > 3)
    cut = model.generate(prompt, 12, heads=HEADS, stop=["never", stop])
    assert "".join(whole.tokens) == whole.text and whole.source is None and whole.to_frame().empty
    assert cut.ids == whole.ids[: step + 1] and cut.text == whole.text[: whole.text.index(stop)]


def test_a_span_does_not_become_the_source_by_holding_token_0():
    model = attnshare.Model(tiny(), tokenizer=tiny_tokenizer(bos=False))
    prompt = model.prompt(TEXT, spans={"opening": (0, 3), "stone": "The secret code of the stone is 7356"})

    def rest_on_token_0(scores, hook):
        scores[..., 0] += 6

    hooks = [(lambda name: name.endswith("scores"), rest_on_token_0)]
    reply = model.generate(prompt, 3, heads=HEADS, hooks=hooks)
    assert reply.mass["opening"].mean() > reply.mass["stone"].mean() and reply.source == "stone"


def test_a_character_of_several_tokens_stays_whole(tokenizer):
    ids = tokenizer.alone("a 東京 é🙂")
    texts = tokenizer.token_texts(ids)
    assert "".join(texts) == "a 東京 é🙂" and len(texts) == len(ids) and "" in texts


def test_a_list_prefills_its_shared_context_once():
    model = opened()
    prompts = [model.prompt(TEXT * 8 + f" {number} is") for number in range(6)]
    before = model.engine.runner.tokens_run
    model.generate(prompts, 4, heads=HEADS)
    assert model.engine.runner.tokens_run - before < len(prompts[0].ids) + 6 * 8


def test_retrieval_heads_can_be_saved_and_given_back(folder, cli):
    model = attnshare.Model(folder)
    heads, prompt = model.retrieval_heads(k=3), model.prompt(TEXT, spans=SPANS)
    assert len(set(model.retrieval_heads())) == 16 and model.retrieval_heads()[:3] == heads
    assert list(model.generate(prompt, 2).heads) == model.retrieval_heads()
    Path("heads.json").write_text(json.dumps(heads))
    assert list(model.generate(prompt, 2, heads="heads.json").heads) == heads

    Path("notes.json").write_text(json.dumps([{"text": "The river is 1."}, {"text": "The stone is 2."}]))
    flags = ["inspect", "notes.json", "--question", "why", "--model", folder, "--json"]
    given, usual = (json.loads(cli(*flags, *more)[1])["chunks"] for more in (["--heads", "heads.json"], []))
    expected = attnshare.inspect("notes.json", question="why", model=model, heads=heads).chunks.share
    assert [chunk["share"] for chunk in given] == pytest.approx(list(expected)) and given != usual


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_new_tokens": 0}, "max_new_tokens must be"),
        ({"max_new_tokens": 5000}, "2,048-token window. Lower max_new_tokens"),
        ({"temperature": -1}, "temperature must be"),
        ({"seed": 0.5}, "seed must be"),
        ({"stop": [""]}, "none may be empty"),
        ({"heads": [(9, 0)]}, "lists the head 9.0"),
    ],
)
def test_a_mistake_is_named_before_the_weights_load(folder, options, message):
    model = attnshare.Model(folder)
    with pytest.raises(AttnshareError, match=message):
        model.generate(model.prompt(TEXT), **options)
    assert "engine" not in vars(model)


def test_the_plots_draw_a_replys_shares_and_compare_readings():
    model = opened()
    prompt = model.prompt(TEXT, spans=SPANS)
    reply = model.generate(prompt, 5, heads=HEADS)
    ax = attnshare.plot.reply(reply, ax=Figure().subplots())
    np.testing.assert_allclose(ax.collections[0].get_array().T.ravel(), reply.to_frame().share)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["river", "stone"]

    readings = {"base": model.read(prompt), "ablated": model.read(prompt, ablate=[(0, 1)])}
    ax = attnshare.plot.heads(readings, "river", ax=Figure().subplots())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["base", "ablated"]
    base, ablated = ({(round(x), y) for x, y in dots.get_offsets()} for dots in ax.collections)
    assert (0, 1) in base - ablated


@pytest.mark.hub
def test_the_example_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = json.loads((Path(__file__).parents[2] / "examples/generate.ipynb").read_text())["cells"]
    names = {}
    for cell in cells:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert [reply.source for reply in names["replies"]] == ["river", "garden"]
    assert "4821" in names["reply"].text and "4821" not in names["blinded"].text
    assert names["leads"][1] > names["leads"][0] + 1
