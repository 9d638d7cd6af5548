"""How much memory a length needs, and what to say when a GPU has too little."""

from dataclasses import dataclass
from typing import Any

import torch

WORKING_BYTES = 10**9
CACHE_MARGIN = 1.3


@dataclass(frozen=True)
class Memory:
    weights: int
    token_bytes: int  # keys and values of one token
    pair_bytes: int = 0  # for each pair of tokens, on the paths that hold a full attention matrix

    def needed(self, length: int) -> int:
        growing = int(CACHE_MARGIN * self.token_bytes * length) + self.pair_bytes * length**2
        return self.weights + WORKING_BYTES + growing

    def longest(self, free: int, failed: int) -> int:
        """The longest prompt that fits in `free` bytes beside the weights, given one that did not."""
        length = failed * 3 // 4
        while length and self.needed(length) - self.weights > free:
            length = length * 31 // 32
        return length


def token_bytes_by_config(model: Any, n_layers: int, heads: int) -> int:
    """An estimate, for the paths that leave the cache to the model. Some configs have no one size for all layers."""
    text = vars(model.config.get_text_config())
    head_size = text.get("head_dim") or model.get_input_embeddings().weight.shape[1] // heads
    return int(2 * n_layers * (text.get("num_key_value_heads") or heads) * head_size * model.dtype.itemsize)


def free_bytes(model: Any) -> list[int]:
    """On each accelerator that holds a part of the model."""
    free = []
    for device in {parameter.device for parameter in model.parameters()}:
        if device.type == "cuda":
            torch.cuda.empty_cache()
            free.append(torch.cuda.mem_get_info(device)[0])
        elif device.type == "mps":
            torch.mps.empty_cache()
            free.append(max(torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory(), 0))
    return free or [WORKING_BYTES]


def ran_out(error: BaseException) -> bool:
    """MPS raises a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and "out of memory" in str(error)
    )
