"""Model.prompt and Model.read, against transformers' eager attention."""

import re
from pathlib import Path

import numpy as np
import pytest

import attnshare
from attnshare.errors import AttnshareError
from attnshare.prompt import indices
from tests.models import Largest, assert_matches, batch, eager, tiny, tiny_tokenizer

TEXT = "Café 🙂 timeout: 30 旧的配置。 Then the naïve 新的 timeout: 75. What is it? It is"
SPANS = {"old": "timeout: 30", "chinese": ["旧的配置", "新的"], "emoji": (5, 6)}
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": TEXT}]


def opened(family="llama"):
    return attnshare.Model(tiny(family), tokenizer=tiny_tokenizer())


@pytest.mark.parametrize("family", ["llama", "gemma3", "bloom"])
@pytest.mark.parametrize("chat", [False, True])
def test_a_reading_equals_eager_attention(family, chat):
    model, spans = opened(family), SPANS | ({"emoji": (1, 5, 6)} if chat else {})
    weights, text = model.checkpoint.loaded, MESSAGES if chat else TEXT
    options = [{}, {"masked": "old"}, {"read_at": "answer"}, {"read_at": "old", "masked": ["chinese"]}]
    prompts = [model.prompt(text, spans=spans, answers=[" 30", " 75"], **option) for option in options]
    whole = model.tokenizer.apply_chat_template(text, add_generation_prompt=True) if chat else model.tokenizer(text)
    assert list(prompts[0].ids) == whole["input_ids"] and prompts[2].reads.rows.start == len(prompts[2].ids)
    found = {
        name: model.tokenizer.decode([prompts[0].ids[i] for i in indices(span)])
        for name, span in prompts[0].spans.items()
    }
    assert {name: words.strip() for name, words in found.items()} == {
        "old": "timeout: 30",
        "chinese": "旧的配置新的",
        "emoji": "🙂",
    }
    for prompt, reading in zip(prompts, model.read(prompts, per_token=True), strict=True):
        assert_matches(reading, eager(weights, prompt))
        assert reading.log_probs[1] == pytest.approx(eager(weights, prompt, prompt.answers[1])[0], abs=1e-4)
        np.testing.assert_allclose(reading.attention.sum(-1), 1, atol=1e-4)
        np.testing.assert_allclose(
            reading.attention[..., indices(prompt.spans["old"])].sum(-1), reading.mass["old"], atol=1e-5
        )
    frame = reading.to_frame().set_index(["span", "layer", "head"]).mass
    assert len(frame) == 3 * 16 and frame["emoji", 2, 3] == reading.mass["emoji"][2, 3]


def test_an_ablation_equals_a_hook_that_zeroes_the_pattern():
    def silence(pattern, hook):
        pattern[:, [0, 3]] = 0

    model = opened()
    prompt = model.prompt(TEXT, spans=SPANS, answers=" 30")
    ablated, hooked = (
        model.read(prompt, ablate="1.0,1.3"),
        model.read(prompt, hooks=[("blocks.1.attn.hook_pattern", silence)]),
    )
    assert ablated.log_probs == pytest.approx(hooked.log_probs) != model.read(prompt).log_probs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spans": {"t": "timeout"}}, "'t', 'timeout', occurs more than once"),
        ({"spans": {"t": "retries"}}, "'t', 'retries', does not occur"),
        ({"spans": {"t": (5, 500)}}, "not within"),
        ({"spans": SPANS, "masked": ["olde"]}, "Did you mean 'old'"),
        ({"read_at": "answer"}, "needs an answer"),
        ({"answers": [""]}, "none may be empty"),
        ({"spans": {"end": "It is"}, "masked": "end"}, "nor the rows that are read can be masked"),
    ],
)
def test_a_mistake_in_a_prompt_is_named(folder, options, message):
    with pytest.raises(AttnshareError, match=message):
        attnshare.Model(folder).prompt(TEXT, **options)


@pytest.mark.parametrize("family", ["llama", "bloom"])
def test_memory_is_linear_with_a_span_for_each_token_and_with_early_rows(family):
    def largest(n):
        spans = {str(i): (i, i + 1) for i in range(n)}
        prompts = [model.prompt("7" * n, spans=spans, answers="1", read_at=row) for row in ("query", "3")]
        with Largest() as watching:
            model.read(prompts, per_token=True)
        return watching.size

    model = opened(family)
    assert largest(2000) < 2.2 * largest(1000)


def test_a_model_loads_once_and_is_taken_wherever_one_is(folder, tmp_path):
    model = attnshare.Model(folder)
    engine = model.engine
    (tmp_path / "e.toml").write_text("models = ['other']\nlengths = [20]\ntrials = 2")
    assert len(attnshare.probe(model, lengths=[20], trials=4)) == 12
    assert set(attnshare.run(tmp_path / "e.toml", model=model, out=tmp_path / "out").model) == {folder}
    assert attnshare.check(model)["answer_tokens"] == ["Ġ", "4", "8", "2", "1"] and model.engine is engine
    with pytest.raises(AttnshareError, match="used as it was opened"):
        attnshare.probe(model, dtype="float16")


def test_share_from_cache_takes_the_attentions_of_transformers():
    attentions = tiny()(batch(range(3, 30)), output_attentions=True).attentions
    assert attnshare.share_from_cache(attentions, range(2, 5), heads=[(1, 2)]) == pytest.approx(
        attentions[1][0, 2, -1, 2:5].sum().item()
    )
    with pytest.raises(AttnshareError, match="range of token indices"):
        attnshare.share_from_cache(attentions, "the needle", heads=[(1, 2)])


@pytest.mark.hub
def test_the_manuals_example_runs_and_the_ablation_changes_the_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    manual, names = (Path(__file__).parents[2] / "docs/python.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    reading, ablated = names["reading"], names["ablated"]
    assert np.argmax(reading.log_probs) != np.argmax(ablated.log_probs) and Path("heads.png").exists()
