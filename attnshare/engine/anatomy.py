"""Find out which layers of a model attend, by watching one short eager pass. Refuse a model that cannot be read."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attnshare.engine import traits
from attnshare.engine.interceptor import SoftmaxInterceptor
from attnshare.engine.widening import widest_precision
from attnshare.errors import ModelUnavailable
from attnshare.prompt import Ids

SAME_LOGITS = {torch.float16: 0.05, torch.bfloat16: 0.25}  # in float32, 5e-4


@dataclass(frozen=True)
class Anatomy:
    layers: tuple[int, ...]  # the layers that have softmax attention
    heads: int
    sinks: tuple[bool, ...]  # whether each of those layers has a learned sink
    takes_positions: bool  # whether the model takes position ids that count from 0


def random_ids(model: Any, n: int) -> Ids:
    """Draw n token ids from the middle of the vocabulary, where there are no special tokens. They depend on n alone."""
    vocabulary = len(model.get_input_embeddings().weight)
    return tuple(np.random.default_rng(n).integers(vocabulary // 8, vocabulary // 2, n).tolist())


def anatomy_of(model: Any, name: str) -> Anatomy:
    ids = torch.tensor([random_ids(model, 7)], device=traits.input_device(model))
    layers, patterns = _watch(model, ids)
    if fault := _fault(layers, patterns, ids.shape[1]):
        raise ModelUnavailable(f"{name} ({type(model).__name__}) cannot be measured: {fault}.")
    return Anatomy(
        layers=tuple(layers),
        heads=len(patterns[0]),
        sinks=tuple(pattern.shape[-1] > ids.shape[1] for pattern in patterns),
        takes_positions=traits.accepts(model, "position_ids") and _counts_positions_from_0(model, ids),
    )


def _watch(model: Any, ids: Tensor) -> tuple[list[int], list[Tensor]]:
    """Run the ids, and return the layer and the pattern of each softmax that the model takes over them."""
    entered: list[int] = []
    layers: list[int] = []
    patterns: list[Tensor] = []

    def attend(scores: Tensor) -> Tensor:
        layers.append(entered[-1] if entered else len(layers))
        patterns.append(scores.softmax(-1))
        return patterns[-1]

    handles = [
        module.register_forward_pre_hook(lambda module, _: entered.append(module.layer_idx))
        for module in model.modules()
        if isinstance(getattr(module, "layer_idx", None), int) and module.layer_idx >= 0
    ]
    try:
        with traits.using_attention(model, "eager"), SoftmaxInterceptor(ids.shape[1], model.dtype, attend):
            model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)
    finally:
        for handle in handles:
            handle.remove()
    return layers, patterns


def _fault(layers: list[int], patterns: list[Tensor], n_tokens: int) -> str | None:
    if not patterns:
        return "it has no softmax attention to read"
    if len(set(layers)) < len(layers):
        return "a layer has several attention maps"
    if len({len(pattern) for pattern in patterns}) > 1:
        return "its layers differ in their number of heads"
    if any(pattern.shape[-1] not in (n_tokens, n_tokens + 1) for pattern in patterns):
        return "its keys are not the prompt's tokens"
    if any(pattern[..., :n_tokens].triu(1).max() > 1e-6 for pattern in patterns):
        return "its tokens see later ones"
    return None


def _counts_positions_from_0(model: Any, ids: Tensor) -> bool:
    """Tell whether positions from 0 are the model's own.

    RoBERTa's begin later, and both paths would miss that alike.
    """
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False}
    in_float32 = SoftmaxInterceptor(ids.shape[1], model.dtype, lambda scores: scores.softmax(-1))
    with widest_precision(model) as dtype, traits.using_attention(model, "eager"), in_float32:
        by_default = model(**inputs).logits
        from_0 = model(**inputs, position_ids=torch.ones_like(ids).cumsum(1) - 1).logits
    return bool((by_default - from_0).abs().max() <= SAME_LOGITS.get(dtype, 5e-4))
