"""Quantize a model's weights as they load, through transformers and bitsandbytes, under their default settings."""

from importlib.util import find_spec
from typing import Any

import torch
import transformers

from attnshare.errors import AttnshareError


def require_quantizable(name: str, config: Any, weights: str) -> None:
    if not find_spec("bitsandbytes"):
        raise AttnshareError(f"{weights} weights need bitsandbytes. Install attnshare with '.[compression]'.")
    if getattr(config, "quantization_config", None):
        raise AttnshareError(f"{name} is quantized already, so it cannot take {weights} weights.")


def quantizing_arguments(weights: str | None, dtype: torch.dtype) -> dict[str, Any]:
    if weights is None:
        return {}
    if weights == "int8":
        return {"quantization_config": transformers.BitsAndBytesConfig(load_in_8bit=True)}
    settings = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": dtype}
    return {"quantization_config": transformers.BitsAndBytesConfig(**settings)}
