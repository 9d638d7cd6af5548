"""Share prefixes on the plain path: keep transformers' cache where prompts part, and run each from a copy of it.

The cache holds whatever state a model has, recurrent and convolutional too, so nothing here knows an architecture.
"""

import copy
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from attnshare.engine.branch import Branch
from attnshare.engine.tree import common_length

FEWEST_TOKENS = 4  # that a fork must save
CLOSEST = 0.02  # and the part of its length that it must save, over the fork before it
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


def copied(cache: Any) -> Any:
    """Copy a cache. Its keys and values are shared, since a growing cache replaces those and never writes into them."""
    layers = [layer for layer in getattr(cache, "layers", ()) if not getattr(layer, "is_compileable", False)]
    shared = [getattr(layer, name, None) for layer in layers for name in ("keys", "values")]
    return copy.deepcopy(cache, {id(states): states for states in shared})
