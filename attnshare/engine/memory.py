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
    text = model.config.get_text_config()
    head_size = getattr(text, "head_dim", None) or model.get_input_embeddings().weight.shape[1] // heads
    return int(2 * n_layers * (getattr(text, "num_key_value_heads", None) or heads) * head_size * model.dtype.itemsize)


def free_bytes(model: Any) -> int:
    """Over all the GPUs that hold the model."""
    torch.cuda.empty_cache()
    devices = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    return sum(torch.cuda.mem_get_info(device)[0] for device in devices)
