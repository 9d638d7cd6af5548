import errno
import json
import os
import shutil
import subprocess
import sys
from base64 import b64encode
from pathlib import PureWindowsPath

import httpx
import pytest
import torch
from accelerate.utils import send_to_device
from huggingface_hub.errors import GatedRepoError
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

import attnshare
from attnshare.engine import memory
from attnshare.engine.engine import Engine
from attnshare.errors import AttnshareError
from attnshare.model.devices import default_dtype
from attnshare.model.loading import load_weights, open_checkpoint
from attnshare.options import LoadOptions, model_name
from attnshare.prompt import Decoding, Prompt
from tests.models import DEVICE, SHAPE, assert_matches, build, eager, tiny, tiny_tokenizer

PROMPT = Prompt("trial 7", tuple(range(3, 90)), {"a": (range(5, 9),)}, answers=((4, 5),))


def load(path, **placement):
    return load_weights(open_checkpoint(str(path), LoadOptions(**placement)), LoadOptions(**placement))


def test_a_loaded_model_is_left_as_it_was_found():
    model = tiny(attention_dropout=0.5).train()
    model.set_attn_implementation("sdpa")

    def state():
        return [(m.training, set(vars(m)), len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()]

    before = state()
    options = {"tokenizer": tiny_tokenizer(), "lengths": [30], "trials": 4}
    assert attnshare.probe(model, **options).equals(attnshare.probe(model, **options))
    assert state() == before
    assert model.config._attn_implementation == "sdpa"


def test_a_half_precision_checkpoint_runs_in_float32_on_a_cpu_and_keeps_its_rope_exact(tmp_path):
    tiny(dtype=torch.bfloat16).save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    assert load(tmp_path, device="cpu").dtype == torch.float32
    half = load(tmp_path, dtype="bfloat16")
    assert (half.dtype, half.model.rotary_emb.inv_freq.dtype) == (torch.bfloat16, torch.float32)


def test_a_model_spread_by_device_map_is_exact(folder, tmp_path):
    places = dict.fromkeys(["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], "cpu")
    places |= {f"model.layers.{i}": "disk" if i % 2 else "cpu" for i in range(4)}
    spread = AutoModelForCausalLM.from_pretrained(folder, device_map=places, offload_folder=tmp_path)
    for model in (spread, load(folder, device_map="auto", dtype="float32")):
        engine = Engine(model)
        assert engine.path == "fast"
        assert_matches(engine.read([PROMPT])[0], eager(tiny(), PROMPT))


def test_pickles_missing_weights_and_remote_code_are_refused(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    weights = {name: tensor.clone() for name, tensor in load_file(tmp_path / "model.safetensors").items()}
    (tmp_path / "model.safetensors").unlink()
    torch.save(weights, tmp_path / "pytorch_model.bin")
    with pytest.raises(AttnshareError, match="pickles are never read"):
        load(tmp_path)
    del weights["lm_head.weight"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(AttnshareError, match="lacks 1 weights"):
        load(tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    with pytest.raises(AttnshareError, match="--trust-remote-code"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_gated_model_names_the_remedy(monkeypatch):
    def gated(*_, **__):
        response = httpx.Response(403, request=httpx.Request("GET", "http://127.0.0.1"))
        raise OSError("no") from GatedRepoError("gated", response=response)

    monkeypatch.setattr("transformers.utils.cached_file", gated)
    with pytest.raises(AttnshareError, match="some/model. It is gated: accept its licence"):
        load("some/model")


def test_running_out_of_memory_gives_a_length_that_fits(monkeypatch):
    engine = Engine(tiny())

    def full(*_):
        raise torch.OutOfMemoryError

    engine.model.model.layers[1].register_forward_pre_hook(full)
    token_bytes = 4 * 2 * 2 * 8 * 4  # layers, keys and values, heads, head size, bytes
    monkeypatch.setattr(memory, "free_bytes", lambda _: [10**9 + int(1.3 * token_bytes * 40)])
    with pytest.raises(AttnshareError, match="out of GPU memory at 89 tokens. About (39|40) tokens would fit"):
        engine.read([PROMPT])


def test_nan_an_empty_span_and_a_long_prompt_name_the_trial():
    engine = Engine(tiny())
    with pytest.raises(AttnshareError, match="trial 7 needs 3,002 tokens.* 2,048-token window"):
        engine.read([Prompt("trial 7", (5,) * 3000, answers=((4, 5),))])
    with pytest.raises(AttnshareError, match="trial 7: the a span has no tokens"):
        Prompt("trial 7", (5, 6), {"a": ()})
    engine.model.model.embed_tokens.weight.data[50] = torch.nan
    for prompt in (PROMPT, Prompt("trial 7", PROMPT.ids, decoding=Decoding(most_tokens=2))):
        with pytest.raises(AttnshareError, match="trial 7: the model returned NaN"):
            engine.read([prompt])


def saved(model, path):
    model.save_pretrained(path)
    tiny_tokenizer().save_pretrained(path)
    return path


def assert_reads_as(path, model, **options):
    opened = attnshare.Model(path, dtype="float32", **options)
    assert_matches(opened.read(PROMPT), eager(model, PROMPT))
    return opened


MROPE = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [2, 1, 1]}
SEEING = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}


@pytest.mark.parametrize(
    ("kind", "text", "vision"),
    [
        (
            "mistral3",
            {"model_type": "mistral"},
            {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2},
        ),
        ("qwen2_5_vl", {"rope_parameters": MROPE}, SEEING),
        ("qwen3_vl", {"rope_parameters": MROPE, "head_dim": 8}, SEEING | {"deepstack_visual_indexes": []}),
    ],
)
def test_a_multimodal_folder_loads_as_a_text_model(tmp_path, kind, text, vision):
    model = build(kind, {"text_config": SHAPE | text, "vision_config": vision}, loader=AutoModelForImageTextToText)
    assert assert_reads_as(saved(model, tmp_path), model).engine.path == "fast"


def test_yarn_extends_the_window_from_a_folder_or_as_a_change(folder, tmp_path):
    yarn = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048}
    model = tiny(rope_parameters=yarn | {"rope_type": "yarn"})
    for opened in (
        assert_reads_as(saved(model, tmp_path), model),
        assert_reads_as(folder, model, config={"rope_scaling": yarn}),
    ):
        assert attnshare.check(opened, length=8192)["window"] == 8192
    assert_reads_as(folder, tiny(rope_parameters={"rope_theta": 50.0}), config={"rope_theta": 50.0})
    with pytest.raises(AttnshareError, match="no key 'rope_teta'. Did you mean 'rope_theta'"):
        attnshare.Model(folder, config={"rope_teta": 50.0})


def test_an_adapter_loads_on_its_base_model(folder, tmp_path):
    from peft import LoraConfig, get_peft_model

    base = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    adapted = get_peft_model(base, LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)).to(DEVICE)
    adapted.save_pretrained(tmp_path)
    assert abs(eager(adapted, PROMPT)[0] - eager(tiny(), PROMPT)[0]) > 0.01
    assert_reads_as(tmp_path, adapted)
    assert_matches(attnshare.Model(adapted).read(PROMPT), eager(adapted, PROMPT))
    (tmp_path / "adapter_model.safetensors").rename(tmp_path / "adapter_model.bin")
    with pytest.raises(AttnshareError, match="pickles are never read"):
        attnshare.check(tmp_path)


def test_a_hub_id_keeps_its_slash_on_windows(monkeypatch):
    class Windows(PureWindowsPath):
        expanduser, exists = (lambda self: self), (lambda self: False)

    monkeypatch.setattr("attnshare.options.Path", Windows)
    assert model_name("org/model") == "org/model"


@pytest.mark.parametrize(("number", "words"), [(errno.ENOSPC, "No space left"), (errno.EACCES, "Permission denied")])
def test_a_failed_download_names_the_disk(monkeypatch, number, words):
    def failing(*_, **__):
        raise OSError("Can't load the configuration") from OSError(number, os.strerror(number))

    monkeypatch.setattr("transformers.utils.cached_file", failing)
    with pytest.raises(AttnshareError, match=f"cannot be saved in .*{words}"):
        attnshare.Model("some/model")


def test_offline_without_the_weights_says_so(folder, tmp_path):
    cached = tmp_path / "models--some--model"
    shutil.copytree(folder, cached / "snapshots" / ("a" * 40), ignore=shutil.ignore_patterns("*.safetensors"))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("a" * 40)
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-m", "attnshare", "check", "some/model"], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 2 and "weights are not cached" in done.stderr


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
def test_a_pass_that_does_not_fit_is_halved(error):
    engine, prompt = Engine(tiny()), Prompt("p", tuple(range(3, 500)) * 2, {"a": (range(5, 9),)}, answers=((4, 5),))
    expected = eager(engine.model, prompt)

    def small_device(_, inputs):
        if inputs[0].shape[1] > 600:
            raise error

    engine.model.model.layers[1].register_forward_pre_hook(small_device)
    assert_matches(engine.read([prompt])[0], expected)
    assert default_dtype("mps") == "float16"


def test_the_rows_to_keep_are_no_tensor_for_accelerate_to_move_and_the_plain_path_is_announced(caplog):
    def dispatch(_, args, kwargs):
        return args, kwargs | {"logits_to_keep": send_to_device(kwargs.get("logits_to_keep", 0), "meta")}

    model = tiny()
    model.register_forward_pre_hook(dispatch, with_kwargs=True)
    assert Engine(model).path == "fast" and not caplog.text
    assert Engine(tiny("bloom"), "b").path == "plain" and "b takes the plain path" in caplog.text


def test_a_folder_with_only_tekken_json_opens_prompts_as_mistral_does(tmp_path):
    specials = [{"rank": i, "token_str": text, "is_control": True} for i, text in enumerate(["<unk>", "<s>", "</s>"])]
    vocab = [{"rank": i, "token_bytes": b64encode(bytes([i])).decode(), "token_str": None} for i in range(256)]
    config = {"pattern": r"\S+|\s+", "default_vocab_size": 259, "default_num_special_tokens": 3, "version": "v7"}
    tiny("mistral").save_pretrained(tmp_path)
    (tmp_path / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocab, "special_tokens": specials}))
    assert attnshare.Model(tmp_path).prompt("Hi").ids == (1, 3 + ord("H"), 3 + ord("i"))
