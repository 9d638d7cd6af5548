"""The needle share, and the three rules for choosing the heads in which it is taken.

The share is the mean attention that a few heads keep on the needle. No rule looks at the long prompt, so the choice
of heads cannot see the loss that the share is to predict.

1. `top_heads`: the heads that attend most to the needle in the trial's own short prompt. This is the published rule.
2. `among_distractors`: for a question about documents, the same, but in a prompt that has a few other documents too.
3. `retrieval_heads`: where no needle is known, the heads that attend most to the right passage over many prompts.
"""

import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
from jaxtyping import Float, Int

from attnshare.errors import AttnshareError

TOP_K = 8
REPLY_HEADS = 16  # a reply's attention is taken in so many retrieval heads
SELECTION_DISTRACTORS = 3
READ_AT = ("query", "answer")
Head = tuple[int, int]  # layer, head
Mass = Float[np.ndarray, "layer head"]
Item = TypeVar("Item")


def ranked(mass: Float[np.ndarray, "*trial head"]) -> Int[np.ndarray, "*trial head"]:
    """Order heads from the most mass to the least. The last axis lists every head, layer after layer."""
    return np.argsort(-mass, axis=-1, kind="stable")


def share(mass: Float[np.ndarray, "*trial head"], chosen: Int[np.ndarray, "*trial k"]) -> Float[np.ndarray, "*trial"]:
    """Average each trial's mass over the heads that were chosen for it."""
    return np.asarray(np.take_along_axis(mass, chosen, axis=-1).mean(axis=-1, dtype=float))


def top_heads(mass: Mass, layers: Sequence[int], k: int = TOP_K) -> list[Head]:
    """Return the k heads with the most mass, best first. `layers` gives the model's number for each row of `mass`."""
    n_heads = mass.shape[1]
    return [(layers[index // n_heads], index % n_heads) for index in ranked(mass.ravel())[:k].tolist()]


def among_distractors(golds: Sequence[Item], distractors: Sequence[Item], seed: Sequence[int]) -> list[Item]:
    """Lay out the documents of a head-selection prompt: the gold ones, at random places among a few others.

    The gold alone would favour heads that look everywhere, and a fixed place would favour heads that look there.
    """
    items = list(distractors[:SELECTION_DISTRACTORS])
    rng = np.random.default_rng(seed)
    for gold in golds:
        items.insert(int(rng.integers(len(items) + 1)), gold)
    return items


def retrieval_heads(masses_on_gold: Sequence[Mass], layers: Sequence[int], k: int = TOP_K) -> list[Head]:
    """Return the k heads with the most mean attention on the right passage, given one mass for each prompt."""
    return top_heads(np.mean(masses_on_gold, axis=0), layers, k)


def parse_heads(heads: str | Iterable[object]) -> tuple[Head, ...]:
    """Read heads from text such as "21.2,14.0" or "21-2 14-0", or from a list of names or pairs, in their order."""
    listed = heads.replace(",", " ").split() if isinstance(heads, str) else heads
    return tuple(dict.fromkeys(map(_parse_head, listed)))


def _parse_head(head: object) -> Head:
    if isinstance(head, float):
        raise AttnshareError(f'Write the head {head} in quotes, as "{head}": as numbers, 3.1 and 3.10 are equal.')
    is_pair = isinstance(head, Iterable) and not isinstance(head, str)
    name = ".".join(map(str, head)) if is_pair else str(head)  # type: ignore[call-overload]
    match = re.fullmatch(r"L?(\d{1,4})[.\-H](\d{1,4})", name.strip(), re.IGNORECASE)
    if not match:
        raise AttnshareError(f"A head is LAYER.HEAD, both counted from 0, as in 21.2; got {name[:40]!r}.")
    return int(match[1]), int(match[2])
