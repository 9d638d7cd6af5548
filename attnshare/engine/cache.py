"""The fast path's store of keys and values, for the tokens that something still needs.

The tree is walked depth first. So between passes the cache holds one path from the root, and the paths that wait to
be decoded. Everything else is dropped, and memory stays near that of the longest prompt.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from torch import Tensor

from attnshare.engine.kernels import to_device

States = Float[Tensor, "kv_head key dim"]
SPARE_SLOTS = 1024  # added whenever the cache has to grow


class Cache:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.numbers = np.empty(0, dtype=np.int64)  # the number of the token in each slot
        self._order = np.empty(0, dtype=np.int64)  # the slots, in the order of their numbers
        self.positions = np.empty(0, dtype=np.int64)  # the position of that token in its prompt
        self.layers: list[list[Tensor]] = []  # each layer's keys and values

    def slots(self, numbers: np.ndarray) -> np.ndarray:
        """Find the slots of the tokens that have these numbers."""
        return self._order[self.numbers.searchsorted(numbers, sorter=self._order)]

    def keep(self, paths: Sequence[np.ndarray]) -> None:
        """Drop every token that is on none of these paths, and close the gaps."""
        kept = np.zeros(len(self.numbers), dtype=bool)
        for path in paths:
            kept[self.slots(path)] = True
        self._keep_slots(np.flatnonzero(kept))

    def drop(self, numbers: np.ndarray) -> None:
        if len(numbers):
            self._keep_slots(np.delete(np.arange(len(self.numbers)), self.slots(numbers)))

    def _keep_slots(self, slots: np.ndarray) -> None:
        n_in_place = int((slots == np.arange(len(slots))).sum())
        if n_in_place < len(slots):
            for layer in self.layers:
                for states in layer:
                    moved = to_device(slots[n_in_place:], states.device)
                    states[:, n_in_place : len(slots)] = states.index_select(1, moved)
        self.numbers = self.numbers[slots]
        self.positions = self.positions[slots]
        self._order = self.numbers.argsort(kind="stable")

    def add(self, numbers: np.ndarray, positions: np.ndarray) -> None:
        """Give the tokens of the next pass their slots."""
        self.numbers = np.concatenate([self.numbers, numbers])
        self.positions = np.concatenate([self.positions, positions])
        self._order = self.numbers.argsort(kind="stable")
        if len(self.numbers) > self.capacity:
            self.capacity = len(self.numbers) + SPARE_SLOTS

    def write(self, layer: int, keys: States, values: States) -> list[Tensor]:
        """Store one layer's keys and values of the pass, and return that layer's keys and values for every slot."""
        if layer == len(self.layers):
            self.layers.append([keys[:, :0], values[:, :0]])
        stop = len(self.numbers)
        start = stop - keys.shape[1]
        stored = self.layers[layer]
        for kind, new in enumerate((keys, values)):
            if stored[kind].shape[1] < stop:
                grown = new.new_empty((new.shape[0], self.capacity, new.shape[2]))
                grown[:, :start] = stored[kind][:, :start]
                stored[kind] = grown
            stored[kind].narrow(1, start, stop - start).copy_(new)
        return stored

    @property
    def token_bytes(self) -> int:
        """The bytes that one token's keys and values take, in all layers."""
        return sum(states.nbytes // states.shape[1] for layer in self.layers for states in layer)
