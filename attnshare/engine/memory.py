"""How much memory a prompt of some length needs, and how much a device has free."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

WORKING_BYTES = 10**9  # for one pass's activations, masks and scores
CACHE_MARGIN = 1.3
SCORE_BYTES = 3 * 4  # eager attention holds about three float32 copies of each score


@dataclass(frozen=True)
class Memory:
    weights: int
    token_bytes: int  # of one token's keys and values
    pair_bytes: int = 0  # for each pair of tokens, on the paths that hold a full attention matrix

    def needed(self, length: int) -> int:
        """Give the most bytes that a prompt of this length takes, with the weights."""
        cache = int(CACHE_MARGIN * self.token_bytes * length)
        return self.weights + WORKING_BYTES + cache + self.pair_bytes * length**2

    def longest(self, free: int, failed: int) -> int:
        """Find the longest prompt that fits in `free` bytes beside the weights, given a length that did not fit."""
        length = failed * 3 // 4
        while length and self.needed(length) - self.weights > free:
            length = length * 31 // 32
        return length


def token_bytes_by_config(model: Any, n_layers: int, heads: int) -> int:
    """Estimate the bytes of one token's keys and values, for the paths that leave the cache to the model."""
    config = vars(model.config.get_text_config())
    head_size = config.get("head_dim") or model.get_input_embeddings().weight.shape[1] // heads
    kv_heads = config.get("num_key_value_heads") or heads
    return int(2 * n_layers * kv_heads * head_size * model.dtype.itemsize)


def free_bytes(model: Any) -> list[int]:
    """List the free memory of each accelerator that holds a part of the model. A CPU gets the working allowance."""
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
    """Tell whether an error means that the device ran out of memory. On MPS that is a plain RuntimeError."""
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and "out of memory" in str(error)


def fits(run: Callable[[Any], None], work: Any) -> bool:
    """Run some work, and return False if the memory ran out.

    The error is let go, as it holds what filled the memory.
    """
    try:
        run(work)
    except RuntimeError as error:
        if ran_out(error):
            return False
        raise
    return True
