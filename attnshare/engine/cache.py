"""Keys and values of the tokens that something still needs.

The tree is walked depth first, so between passes that is one path from the root, plus the paths
that wait to be decoded. Everything else is dropped, and memory stays near that of the longest prompt.
"""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

States = Float[Tensor, "kv_head key dim"]


class Cache:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.numbers = np.empty(0, dtype=np.int64)  # the token in each slot, ascending
        self.positions = np.empty(0, dtype=np.int64)
        self.layers: list[list[Tensor]] = []

    def slots(self, numbers: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.numbers, numbers)

    def keep(self, paths: Sequence[np.ndarray]) -> None:
        """Drop every other token, and close the gaps."""
        kept = np.zeros(len(self.numbers), dtype=bool)
        for path in paths:
            kept[self.slots(path)] = True
        slots = np.flatnonzero(kept)
        settled = int((slots == np.arange(len(slots))).sum())
        if settled < len(slots):
            moved = torch.from_numpy(slots[settled:])
            for layer in self.layers:
                for states in layer:
                    states[:, settled : len(slots)] = states.index_select(
                        1, moved.to(states.device, non_blocking=states.is_cuda)
                    )
        self.numbers, self.positions = self.numbers[slots], self.positions[slots]

    def add(self, numbers: np.ndarray, positions: np.ndarray) -> None:
        """Make room for the tokens of the next pass."""
        self.numbers = np.concatenate([self.numbers, numbers])
        self.positions = np.concatenate([self.positions, positions])
        if len(self.numbers) > self.capacity:
            self.capacity = len(self.numbers) + 1024

    def write(self, layer: int, keys: States, values: States) -> list[Tensor]:
        """Store one layer of the pass, and return that layer's keys and values for every slot."""
        if layer == len(self.layers):
            self.layers.append([keys[:, :0], values[:, :0]])
        stop = len(self.numbers)
        start = stop - keys.shape[1]
        for i, new in enumerate((keys, values)):
            states = self.layers[layer][i]
            if states.shape[1] < stop:
                grown = new.new_empty((new.shape[0], self.capacity, new.shape[2]))
                grown[:, :start] = states[:, :start]
                states = self.layers[layer][i] = grown
            states[:, start:stop] = new
        return self.layers[layer]

    @property
    def token_bytes(self) -> int:
        return sum(states[:, 0].nbytes for layer in self.layers for states in layer)
