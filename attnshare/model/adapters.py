"""Load a peft adapter onto its base model, and refuse the kinds whose numbers we could not give exactly."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import safe_open

from attnshare.errors import ModelUnavailable
from attnshare.model.weights_check import require_all_used

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


def require_supported(name: str, adapter: Mapping[str, Any]) -> None:
    """Refuse an adapter that acts through peft's own forward pass.

    We call the model inside it, which would skip that.
    """
    if adapter.get("num_virtual_tokens"):
        raise ModelUnavailable(f"{name} adds tokens of its own to a prompt, so spans cannot be placed.")
    if adapter.get("alora_invocation_tokens"):
        raise ModelUnavailable(
            f"{name} is an activated LoRA (alora_invocation_tokens), which acts on only a part of a prompt. "
            "attnshare cannot run that exactly."
        )
    if adapter.get("peft_type") in ("XLORA", "POLY"):
        raise ModelUnavailable(f"{name} mixes its adapters anew for each prompt. attnshare cannot run that exactly.")


def unwrapped(model: Any) -> Any:
    """Return the transformers model inside a loaded peft model. The adapter's layers stand inside it, and still act."""
    for adapter in getattr(model, "peft_config", {}).values():
        require_supported("This adapter", vars(adapter))
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def is_of_multimodal_model(weights: Path) -> bool:
    """Tell whether an adapter was trained on a whole multimodal model, where the text's layers have longer names."""
    with safe_open(weights, "pt") as file:
        return any(".language_model." in key for key in file.keys())  # noqa: SIM118 (the file is not a dict)


def with_adapter(name: str, model: Any, weights: Path) -> Any:
    """Add an adapter's layers to a model. They are not merged: in half precision that would round much of them away."""
    from peft import PeftModel

    vocabulary = _saved_vocabulary(model, weights)
    if vocabulary is not None and vocabulary != len(model.get_input_embeddings().weight):
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Found missing adapter keys")
        adapted = PeftModel.from_pretrained(model, str(weights.parent))
    report = adapted.load_adapter(str(weights.parent), adapted.active_adapter)  # only this call reports on the load
    require_all_used(name, report.unexpected_keys)
    return adapted.get_base_model()


def _saved_vocabulary(model: Any, weights: Path) -> int | None:
    """Return the number of tokens in the embeddings that the adapter brings, if it brings any."""
    embeddings = next(name for name, module in model.named_modules() if module is model.get_input_embeddings())
    with safe_open(weights, "pt") as file:
        for key in file.keys():  # noqa: SIM118 (the file is not a dict)
            if f"{embeddings}." in key and key.endswith(".weight") and "lora_" not in key:
                return int(file.get_slice(key).get_shape()[0])
    return None
