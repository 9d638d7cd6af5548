"""Whatever a user changes about a model either takes effect, or is refused."""

import json
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

import attnshare
from attnshare.errors import AttnshareError
from attnshare.model import loading
from attnshare.prompt import Prompt, indices
from tests.models import CHAT, DEVICE, VOCAB, assert_matches, eager, tiny, tiny_tokenizer

PROMPT = Prompt("p", tuple(range(3, 90)), {"a": (range(5, 9),)}, answers=((4, 5),))
WINDOW = {"sliding_window": 8, "use_sliding_window": True, "max_window_layers": 0}


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    path = tmp_path_factory.mktemp("qwen")
    tiny("qwen2").save_pretrained(path)
    tiny_tokenizer().save_pretrained(path)
    return path


@pytest.mark.parametrize(
    "changes", [WINDOW, WINDOW | {"max_window_layers": 2}, {"rope_parameters": {"rope_type": "linear", "factor": 4.0}}]
)
def test_a_config_change_gives_the_model_that_would_be_built_with_it(qwen, changes):
    expected = eager(tiny("qwen2", **changes), PROMPT)
    assert abs(expected[0] - eager(tiny("qwen2"), PROMPT)[0]) > 0.01
    assert_matches(attnshare.Model(qwen, dtype="float32", config=changes).read(PROMPT), expected)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sliding_window": 8}, "another key of its config turns it off"),
        (WINDOW | {"max_window_layers": 99}, "none of its layers slides"),
        ({"rope_parameters": {"factor": 4}}, "RoPE is not scaled"),
        ({"rope_scaling": {"type": "dynamic", "factor": 4.0}}, "acts only past the window"),
        ({"rope_parameters": {"rope_type": "linear", "factor": 2.0, "facter": 4}}, "Did you mean 'factor'"),
    ],
)
def test_a_config_change_that_would_do_nothing_is_refused(qwen, changes, cause):
    with pytest.raises(AttnshareError, match=cause):
        attnshare.Model(qwen, config=changes)


def test_an_activated_lora_is_refused_from_a_folder_and_in_memory(folder, tmp_path):
    config = LoraConfig(target_modules=["q_proj"], alora_invocation_tokens=[5, 6], task_type="CAUSAL_LM")
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(folder), config)
    adapted.save_pretrained(tmp_path)
    for model in (tmp_path, adapted):
        with pytest.raises(AttnshareError, match="activated LoRA"):
            attnshare.Model(model)


def test_a_lora_with_added_tokens_loads(folder, tmp_path):
    base = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    base.resize_token_embeddings(VOCAB + 5, mean_resizing=False)
    adapted = get_peft_model(base, LoraConfig(target_modules=["q_proj"], init_lora_weights=False)).to(DEVICE)
    adapted.save_pretrained(tmp_path, save_embedding_layers=True)
    prompt = Prompt("p", (*PROMPT.ids, VOCAB + 2), PROMPT.spans, answers=((VOCAB + 4,),))
    assert_matches(attnshare.Model(tmp_path, dtype="float32").read(prompt), eager(adapted, prompt))


@pytest.mark.filterwarnings("ignore")
def test_a_dynamically_quantized_model_runs():
    quantized = torch.ao.quantization.quantize_dynamic(tiny().cpu(), {torch.nn.Linear})
    trials = attnshare.probe(quantized, tokenizer=tiny_tokenizer(), lengths=[40], conditions=["neutral"], trials=8)
    assert len(trials) == 8 and trials.share.between(0, 1).all()


def test_fp8_weights_name_the_package_that_they_need(folder, monkeypatch):
    monkeypatch.setattr(loading.Checkpoint, "quantization", {"quant_method": "fp8"})
    monkeypatch.setattr(loading, "resolve", lambda _: ("cuda", "bfloat16"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    monkeypatch.setattr("transformers.utils.is_kernels_available", lambda: False)
    with pytest.raises(AttnshareError, match="pip install kernels"):
        attnshare.check(folder)


def test_a_template_that_is_only_in_chat_template_json_is_used(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.jinja"))
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": CHAT}))
    messages = [{"role": "user", "content": "Hi"}]
    assert attnshare.Model(tmp_path).prompt(messages).ids == attnshare.Model(folder).prompt(messages).ids


@pytest.mark.parametrize("how", ["m.content", "m.content|trim", "m.content|tojson", "m.content|trim|tojson"])
@pytest.mark.parametrize("span", [(16, 20), "5183"])
def test_a_span_follows_its_words_through_a_template_that_trims_or_escapes(how, span):
    model = attnshare.Model(tiny(), tokenizer=tiny_tokenizer(chat=CHAT.replace("m.content", how)))
    prompt = model.prompt([{"role": "tool", "content": '\n\n  "A" code is 5183. What\nis it? '}], spans={"code": span})
    assert model.tokenizer.decode([prompt.ids[i] for i in indices(prompt.spans["code"])]) == "5183"
