"""The floating-point operations that tokens cost."""

from dataclasses import dataclass
from typing import Any

from torch import nn


@dataclass(frozen=True)
class Arithmetic:
    token: int  # in the matrix products of the layers
    pair: int  # in attention, for one query and one key

    @classmethod
    def of(cls, model: Any, n_layers: int) -> "Arithmetic":
        text = vars(model.config.get_text_config())
        experts = text.get("num_local_experts") or text.get("num_experts") or text.get("n_routed_experts") or 1
        active = (text.get("num_experts_per_tok") or experts) / experts
        decoder = model if model.config.is_encoder_decoder else model.get_decoder()
        tables = {id(module.weight) for module in decoder.modules() if isinstance(module, nn.Embedding)}
        weights = [(name, p) for name, p in decoder.named_parameters() if p.ndim > 1 and id(p) not in tables]
        token = sum(2 * p.numel() * (active if ".experts." in name else 1) for name, p in weights)
        return cls(int(token), 4 * n_layers * model.get_input_embeddings().weight.shape[1])

    def flops(self, tokens: int, length: int) -> float:
        """For so many tokens, in prompts of this length."""
        return tokens * (self.token + self.pair * length / 2)
