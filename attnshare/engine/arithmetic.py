"""Estimate the floating-point operations that a model spends on a number of tokens."""

from dataclasses import dataclass
from typing import Any

from torch import nn


@dataclass(frozen=True)
class Arithmetic:
    per_token: int  # operations in the matrix products of the layers
    per_pair: int  # operations in attention, for one query and one key

    @classmethod
    def of(cls, model: Any, n_layers: int) -> "Arithmetic":
        config = vars(model.config.get_text_config())
        experts = config.get("num_local_experts") or config.get("num_experts") or config.get("n_routed_experts") or 1
        active_fraction = (config.get("num_experts_per_tok") or experts) / experts
        decoder = model if model.config.is_encoder_decoder else model.get_decoder()
        embeddings = {id(module.weight) for module in decoder.modules() if isinstance(module, nn.Embedding)}
        weights = 0.0
        for name, parameter in decoder.named_parameters():
            if parameter.ndim > 1 and id(parameter) not in embeddings:
                weights += parameter.numel() * (active_fraction if ".experts." in name else 1)
        width = model.get_input_embeddings().weight.shape[1]
        if not weights:  # quantized layers may keep their weights outside the parameters
            weights = 12 * n_layers * width**2
        return cls(int(2 * weights), 4 * n_layers * width)

    def flops(self, tokens: int, length: int) -> float:
        """Count the operations for this many tokens, where they belong to prompts of the given length."""
        return tokens * (self.per_token + self.per_pair * length / 2)
