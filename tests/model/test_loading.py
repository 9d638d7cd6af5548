import shutil

import httpx
import pytest
import torch
from huggingface_hub.errors import GatedRepoError
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import attnshare
from attnshare.engine import memory
from attnshare.engine.engine import Engine
from attnshare.model.loading import load_weights, open_checkpoint
from attnshare.model.placement import Placement
from attnshare.errors import AttnshareError
from attnshare.prompt import Prompt
from tests.models import assert_matches, eager, tiny, tiny_tokenizer

PROMPT = Prompt("trial 7", tuple(range(3, 90)), {"a": (range(5, 9),)}, answers=((4, 5),))


def load(path, **placement):
    return load_weights(open_checkpoint(str(path), None, Placement(**placement)), Placement(**placement))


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

    monkeypatch.setattr("transformers.AutoConfig.from_pretrained", gated)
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
    for prompt in (PROMPT, Prompt("trial 7", PROMPT.ids, decode=2)):
        with pytest.raises(AttnshareError, match="trial 7: the model returned NaN"):
            engine.read([prompt])
