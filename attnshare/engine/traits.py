"""What the engine needs to know about a model. It is read from the config and the modules, never from the name."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

PURE_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}
# cuDNN is left out, though PyTorch prefers it on newer GPUs. It plans each new shape, and ours are nearly all new.
BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.OVERRIDEABLE, SDPBackend.MATH]


def window(config: Any) -> int | None:
    """Return the most tokens that the model takes, or None where relative positions set no limit (T5, Bloom)."""
    text = config.get_text_config()
    size = getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", None)
    if not size or size < 0:
        return None
    # Model cards turn YaRN on by its factor alone, and leave the window's own setting as it was.
    extended = [
        rope["factor"] * rope["original_max_position_embeddings"]
        for rope in _ropes(config, "yarn")
        if rope.get("factor")
    ]
    return int(max([size, *extended]))


def rope_switch(config: Any) -> int | None:
    """Return the length past which longrope takes other frequencies, or None for a model without longrope.

    Dynamic RoPE changes only past the window, where prompts are refused.
    """
    return next((int(rope["original_max_position_embeddings"]) for rope in _ropes(config, "longrope")), None)


def _ropes(config: Any, kind: str) -> list[dict[str, Any]]:
    """List the RoPE settings of this kind, whether they are the whole model's or those of one type of layer."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    return [entry for entry in (rope, *rope.values()) if isinstance(entry, dict) and entry.get("rope_type") == kind]


def n_layers(config: Any) -> int:
    """Count a model's layers of every kind. In a hybrid, only some of them have attention."""
    text = config.get_text_config()
    return int(getattr(text, "num_hidden_layers", None) or len(getattr(text, "layer_types", None) or ()))


def n_heads(config: Any) -> int:
    text = config.get_text_config()
    return int(vars(text).get("num_attention_heads") or text.num_attention_heads)


def kv_heads(config: Any) -> int:
    settings = vars(config.get_text_config())
    if settings.get("multi_query") and not settings.get("new_decoder_architecture"):
        return 1
    return int(settings.get("num_key_value_heads") or settings.get("num_kv_heads") or n_heads(config))


def window_of_layer(config: Any, layer: int) -> int | None:
    """Return the most keys that a row of this layer sees, or None if it sees all."""
    text = config.get_text_config()
    kinds = getattr(text, "layer_types", None)
    if kinds and kinds[layer] not in ("sliding_attention", "chunked_attention"):
        return None
    return getattr(text, "sliding_window", None) or getattr(text, "attention_chunk_size", None) or None


def noise_dtype(model: Any) -> torch.dtype:
    """Name the dtype whose rounding is like this model's. bitsandbytes rounds activations in any dtype."""
    is_coarse = getattr(model, "is_loaded_in_8bit", False) or getattr(model, "is_loaded_in_4bit", False)
    return torch.bfloat16 if is_coarse else model.dtype


def mixes_outside_attention(model: Any) -> bool:
    """Tell whether tokens reach each other through something other than dense attention."""
    text = model.config.get_text_config()
    return (
        bool(set(getattr(text, "layer_types", None) or ()) - PURE_ATTENTION)
        or getattr(model, "_is_stateful", False)
        or any(isinstance(module, torch.nn.Conv1d) for module in model.get_decoder().modules())
    )


def obstacle_to_sharing(model: Any, takes_positions: bool) -> str | None:
    """Give any reason why the fast path cannot be exact for this model that a short numerical check might miss."""
    if mixes_outside_attention(model):
        return "it has recurrent, convolutional or sparse layers, which cannot drop or pack tokens"
    if not model._can_set_attn_implementation():
        return "its attention bypasses transformers' AttentionInterface"
    if not takes_positions:
        return "it numbers its positions itself"
    if getattr(model.config.get_text_config(), "attn_temperature_tuning", False):
        return "it scales attention by a token's slot, not its position"
    return None


def takes_positions_from_mask(model: Any, takes_positions: bool) -> bool:
    """Tell whether the model may find positions by counting the ones in its padding mask, as ALiBi does."""
    by_count = getattr(model.config, "alibi", False) or not takes_positions
    return bool(by_count) and not mixes_outside_attention(model)  # recurrent layers need the mask all the same


def accepts(model: Any, argument: str) -> bool:
    """Tell whether the model's `forward` has an argument of this name."""
    return argument in _parameters(type(model).forward)


@cache
def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def input_device(model: Any) -> torch.device:
    device: torch.device = model.get_input_embeddings().weight.device
    return torch.device("cpu") if device.type == "meta" else device  # offloaded weights are fetched on use


def end_of_text(model: Any) -> frozenset[int]:
    ids = getattr(model, "generation_config", model.config).eos_token_id
    return frozenset([ids] if isinstance(ids, int) else ids or ())


@contextmanager
def using_attention(model: Any, attention: str) -> Iterator[None]:
    """Put the model in evaluation mode with this attention implementation, and afterwards restore it as it was."""
    training = [module for module in model.modules() if module.training]
    configs = {id(module.config): module.config for module in model.modules() if hasattr(module, "config")}
    found = [
        (config, config._attn_implementation) for config in configs.values() if hasattr(config, "_attn_implementation")
    ]
    try:
        for module in training:
            module.training = False
        for config, _ in found:
            config._attn_implementation_internal = attention
        with torch.no_grad(), sdpa_kernel(BACKENDS):
            yield
    finally:
        for module in training:
            module.training = True
        for config, implementation in found:
            config._attn_implementation_internal = implementation
