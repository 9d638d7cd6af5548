"""A checkpoint loads whole or is refused, and a model in memory keeps its identity."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import attnshare
from attnshare import AttnshareError
from tests.models import tiny, tiny_tokenizer


def in_fp8(folder, out, quantization):
    shutil.copytree(folder, out)
    weights = load_file(out / "model.safetensors")
    for name in [name for name in weights if name.endswith("proj.weight")]:
        scale = weights[name].abs().max() / 448
        weights |= {name: (weights[name] / scale).to(torch.float8_e4m3fn), f"{name}_scale": scale}
    save_file(weights, out / "model.safetensors", {"format": "pt"})
    config = json.loads((out / "config.json").read_text())
    (out / "config.json").write_text(json.dumps(config | quantization))
    return out


def test_scales_that_would_go_unused_are_refused_by_name(folder, tmp_path):
    with pytest.raises(AttnshareError, match=r"28 tensors that the model would not use.*weight_scale"):
        attnshare.check(in_fp8(folder, tmp_path / "fp8", {}))


@pytest.mark.parametrize("settings", [{"quant_method": "modelopt"}, {"quant_algo": "modelopt"}])
def test_an_unknown_quantization_is_refused_before_the_weights_load(folder, tmp_path, settings):
    with pytest.raises(AttnshareError, match="quantized by 'modelopt'"):
        attnshare.Model(in_fp8(folder, tmp_path / "fp8", {"quantization_config": settings}))


def test_an_adapters_tensor_that_fits_no_layer_is_refused(folder, tmp_path):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    get_peft_model(AutoModelForCausalLM.from_pretrained(folder), LoraConfig(target_modules=["q_proj"])).save_pretrained(
        tmp_path
    )
    weights = load_file(tmp_path / "adapter_model.safetensors")
    extra = {name.replace("q_proj", "v_proj"): weight.clone() for name, weight in weights.items()}
    save_file(weights | extra, tmp_path / "adapter_model.safetensors")
    with pytest.raises(AttnshareError, match="would not use.*v_proj"):
        attnshare.check(tmp_path)


def test_a_longrope_model_in_memory_resumes_its_folder(tmp_path):
    model = attnshare.Model(tiny("phi3"), tokenizer=tiny_tokenizer())
    settings = {"lengths": [64], "conditions": ["neutral"], "needles": 1, "out": tmp_path}
    assert len(attnshare.probe(model, trials=1, **settings)) == 1
    assert len(attnshare.probe(model, trials=2, **settings)) == 2


class Packed(torch.Tensor):
    """A weight that wraps its numbers and their scale, and supports hardly any operation, as torchao's do."""

    def __new__(cls, numbers, scale):
        packed = torch.Tensor._make_wrapper_subclass(cls, numbers.shape, dtype=scale.dtype)
        packed.numbers, packed.scale = numbers, scale
        return packed

    def __tensor_flatten__(self):
        return ["numbers", "scale"], None

    @classmethod
    def __torch_dispatch__(cls, func, types, args, kwargs=None):
        if func is not torch.ops.aten.detach.default:
            raise NotImplementedError(func)
        return cls(args[0].numbers, args[0].scale)


def test_the_identity_of_a_packed_weight_covers_its_scale():
    def identity(scale):
        weights = tiny()
        packed = Packed(torch.ones(32, 32, dtype=torch.int8), torch.tensor([scale]))
        weights.model.layers[0].self_attn.q_proj.weight = torch.nn.Parameter(packed, requires_grad=False)
        return attnshare.Model(weights, tokenizer=tiny_tokenizer()).identity()["identity"]

    assert identity(1.0) == identity(1.0) != identity(2.0)
