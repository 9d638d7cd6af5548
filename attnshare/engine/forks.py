"""Share prefixes on the plain path: keep transformers' cache where prompts part, and run each from a copy of it.

The cache holds whatever state a model has, recurrent and convolutional too, so nothing here knows an architecture.
"""

import copy
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from attnshare.engine.branch import Branch
from attnshare.engine.tree import common_length

FEWEST_TOKENS = 4  # that a fork must save
CLOSEST = 0.02  # and the part of its length that it must save, over the fork before it
SHORT_END = 64  # so few tokens after a fork go in one pass, though only the last of them are read
BATCH_ROWS, BATCH_BYTES = 512, 2**28  # the most tokens, and the most bytes of copied caches, in a batch from one fork
MOST_FORKS = 8  # that are held at once, since each has keys and values of its own


class Fork(NamedTuple):
    length: int  # the tokens that the cache has seen
    cache: Any


def in_walking_order(branches: Sequence[Branch]) -> Iterator[tuple[Branch, int, list[int]]]:
    """Yield each branch, the tokens that it shares with the last one, and the lengths at which later ones leave it."""
    prefixes = sorted(((_prefix(branch), branch) for branch in branches), key=lambda pair: pair[0].tobytes())
    shared = [0, *(common_length(one, other) for (one, _), (other, _) in pairwise(prefixes))]
    for place, (_, branch) in enumerate(prefixes):
        yield branch, shared[place], sorted(set(accumulate(shared[place + 1 :], min)))


def _prefix(branch: Branch) -> np.ndarray:
    """Give the tokens before a branch's tail. A masked token differs from the same token where it is seen."""
    ids = np.array(branch.prompt.ids[: branch.tail.start], dtype=np.int64)
    return np.where(branch.visible(len(ids)), ids, -1 - ids)


def worth_keeping(lengths: Sequence[int], held: Sequence[Fork]) -> list[int]:
    """Choose among these ascending lengths those at which to keep the cache, beyond the forks that are held."""
    kept = [fork.length for fork in held]
    for length in lengths:
        if len(kept) <= MOST_FORKS and length - kept[-1] >= max(FEWEST_TOKENS, CLOSEST * length):
            kept.append(length)
    return kept[len(held) :]


def can_join_batch(branch: Branch, fork: Fork) -> bool:
    """Tell whether a branch is only scored and read, and ends soon after a fork."""
    is_changed = branch.change_starts or branch.prompt.changes.rounding or branch.prompt.reads.is_attributed
    return bool(fork.length) and branch.tail.stop - fork.length <= SHORT_END and not (branch.decodes or is_changed)


def batches(branches: Sequence[Branch], fork: Fork, most_rows: int) -> Iterator[Sequence[Branch]]:
    """Cut the branches of a fork into batches, each of which has so many rows at most. Each branch copies the cache."""
    width = max(branch.tail.stop for branch in branches) - fork.length
    states = [state for layer in fork.cache.layers for state in tree_leaves(vars(layer)) if isinstance(state, Tensor)]
    most_copies = BATCH_BYTES // max(sum(state.nbytes for state in states), 1)
    size = max(min(min(most_rows, BATCH_ROWS) // width, most_copies), 1)
    return (branches[start : start + size] for start in range(0, len(branches), size))


def repeated(cache: Any, times: int) -> Any:
    """Copy a cache once for each entry of a batch, as beam search does."""
    cache = copied(cache)
    cache.reorder_cache(torch.zeros(times, dtype=torch.long))
    return cache


def copied(cache: Any) -> Any:
    """Copy a cache. Its keys and values are shared, since a growing cache replaces those and never writes into them."""
    layers = [layer for layer in getattr(cache, "layers", ()) if not getattr(layer, "is_compileable", False)]
    shared = [getattr(layer, name, None) for layer in layers for name in ("keys", "values")]
    return copy.deepcopy(cache, {id(states): states for states in shared})
