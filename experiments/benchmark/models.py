"""The models that are timed, on the device and in the dtype that a user gets by default."""

import os
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from attnshare.model.devices import resolve
from attnshare.model.model import Model
from attnshare.options import LoadOptions
from attnshare.sweep.model_variant import ModelVariant


def random_model(config: Any, tokenizer: Any, dtype: str = "auto") -> ModelVariant:
    device, dtype = resolve(LoadOptions(dtype=dtype))
    torch.manual_seed(0)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype))
    return ModelVariant(Model(model.eval(), tokenizer=tokenizer), config.name_or_path or config.model_type)


def open_variant(name: str) -> ModelVariant:
    """With RANDOM_WEIGHTS=1 only the config and tokenizer are fetched. Nothing timed depends on the weights' values."""
    model = Model(name)
    if os.environ.get("RANDOM_WEIGHTS") == "1":
        return random_model(model.checkpoint.config, model.tokenizer)
    return ModelVariant(model, name)
