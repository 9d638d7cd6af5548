"""The dtype and the chat template that a model gets by default, and models that were once refused by mistake."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForImageTextToText

import attnshare
from attnshare.errors import AttnshareError
from attnshare.model import devices, loading
from tests.model.test_loading import PROMPT
from tests.models import CHAT, DEVICE, FAMILIES, assert_matches, build, eager, tiny, tiny_tokenizer

SMALL = {"lengths": [40], "conditions": ["neutral"], "trials": 2, "needles": 2}


def saved(path, model=None, tokenizer=None):
    (model or tiny()).save_pretrained(path)
    (tokenizer or tiny_tokenizer()).save_pretrained(path)
    return path


@pytest.fixture
def as_on_cuda(monkeypatch):
    on_cuda = devices.default_dtype("cuda")
    monkeypatch.setattr(devices, "default_dtype", lambda device: on_cuda)


@pytest.mark.parametrize(("scale", "dtype"), [(1, "float16"), (2e4, "bfloat16")])
def test_a_gpu_takes_float16_where_the_model_has_room(tmp_path, as_on_cuda, scale, dtype):
    model = tiny()
    with torch.no_grad():
        model.model.layers[1].mlp.down_proj.weight *= scale
    for _ in range(2):  # the second run resumes
        attnshare.probe(saved(tmp_path / "model", model), out=tmp_path / "out", audit=False, **SMALL)
    (model_variant,) = json.loads((tmp_path / "out/run.json").read_text())["models"].values()
    assert model_variant["dtype"] == dtype


def test_a_folder_that_was_begun_in_bfloat16_names_the_flag(folder, tmp_path, as_on_cuda):
    attnshare.probe(folder, dtype="bfloat16", out=tmp_path, **SMALL)
    with pytest.raises(AttnshareError, match="pass --dtype bfloat16"):
        attnshare.probe(folder, out=tmp_path, **SMALL)


EVERY_TURN = "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}<s>assistant:"


@pytest.mark.parametrize(
    ("adds_bos", "template", "uses_it"),
    [
        (False, CHAT, True),
        (True, CHAT, False),
        (False, EVERY_TURN, False),
        (False, CHAT.replace("bos_", "eos_"), False),
    ],
)
def test_a_model_whose_bos_comes_only_from_its_template_runs_under_it(tmp_path, adds_bos, template, uses_it):
    model = saved(tmp_path / "model", tokenizer=tiny_tokenizer(adds_bos, template))
    assert set(attnshare.probe(model, **SMALL).chat_template) == {uses_it}
    assert set(attnshare.profile(model, max_length=256, trials=4, audit=False).chat_template) == {uses_it}


def test_a_folder_that_was_begun_without_the_template_names_the_flag(tmp_path):
    model = saved(tmp_path / "model", tokenizer=tiny_tokenizer(bos=False))
    attnshare.probe(model, chat_template=False, out=tmp_path / "out", **SMALL)
    with pytest.raises(AttnshareError, match="pass --no-chat-template"):
        attnshare.probe(model, out=tmp_path / "out", **SMALL)


@pytest.mark.parametrize("parts", ["{% for p in m.content %}{{ p.text }}{% endfor %}", "{{ m.content[0].text + '' }}"])
def test_a_template_that_needs_a_list_of_parts_gets_one(folder, parts):
    ours = attnshare.Model(folder, tokenizer=tiny_tokenizer(chat=CHAT.replace("{{ m.content }}", parts)))
    messages = [{"role": "user", "content": "The code is 4821."}]
    assert ours.prompt(messages, spans={"a": "4821"}) == attnshare.Model(folder).prompt(messages, spans={"a": "4821"})
    assert len(attnshare.probe(ours, chat_template=True, **SMALL)) == 2


def test_the_heads_of_a_hybrid_layer_can_be_named(tmp_path):
    model = attnshare.Model(saved(tmp_path, tiny("falcon-h1")))
    assert model.generate(model.prompt("The code is", spans={"a": "code"}), 2, heads=[(0, 0)]).heads == ((0, 0),)


def with_lora(base, path):
    from peft import LoraConfig, get_peft_model

    adapted = get_peft_model(base, LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False))
    adapted.save_pretrained(path)
    return adapted.to(DEVICE)


def test_an_adapter_of_a_whole_multimodal_model_gives_pefts_numbers(tmp_path):
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    settings = {"text_config": FAMILIES["qwen3.5"][1], "vision_config": vision}
    saved(tmp_path / "base", build("qwen3_5", settings, loader=AutoModelForImageTextToText))
    base = AutoModelForImageTextToText.from_pretrained(tmp_path / "base", attn_implementation="eager")
    adapted = with_lora(base, tmp_path / "lora")
    assert_matches(attnshare.Model(tmp_path / "lora", dtype="float32").read(PROMPT), eager(adapted, PROMPT), 1e-3)


def test_a_hub_adapter_that_also_ships_a_config_is_an_adapter(folder, tmp_path, monkeypatch):
    adapted = with_lora(type(tiny()).from_pretrained(folder, attn_implementation="eager"), tmp_path)
    shutil.copy(Path(folder) / "config.json", tmp_path)
    source = loading._source
    monkeypatch.setattr(
        loading, "_source", lambda name, revision: source(name.replace("a/lora", str(tmp_path)), revision)
    )
    assert_matches(attnshare.Model("a/lora", dtype="float32").read(PROMPT), eager(adapted, PROMPT))
