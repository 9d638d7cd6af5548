"""The needle share: how much attention the top heads keep on the needle.

Heads are chosen in the short prompt, so the choice cannot see the loss that it predicts. The same rule serves a
trial as it is measured and stored trials afterwards: the last axis is every head, layer after layer.
"""

import re
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Int

from attnshare.errors import AttnshareError

TOP_K = 8
READ_AT = ("query", "answer")
Head = tuple[int, int]  # layer, head
Mass = Float[np.ndarray, "layer head"]


def ranked(mass: Float[np.ndarray, "*trial head"]) -> Int[np.ndarray, "*trial head"]:
    """From the most mass to the least. Of two equal heads the earlier comes first."""
    return np.argsort(-mass, axis=-1, kind="stable")


def share(mass: Float[np.ndarray, "*trial head"], chosen: Int[np.ndarray, "*trial k"]) -> Float[np.ndarray, "*trial"]:
    return np.asarray(np.take_along_axis(mass, chosen, axis=-1).mean(axis=-1, dtype=float))


def parse_heads(heads: str | Iterable[object]) -> tuple[Head, ...]:
    """From "21.2,14.0", "21-2 14-0", or a list of such names or of pairs. Their order is kept."""
    parsed = []
    for head in heads.replace(",", " ").split() if isinstance(heads, str) else heads:
        if isinstance(head, float):
            raise AttnshareError(f'Write the head {head} in quotes, as "{head}": as numbers, 3.1 and 3.10 are equal.')
        name = ".".join(map(str, head)) if isinstance(head, Iterable) and not isinstance(head, str) else str(head)
        if not (match := re.fullmatch(r"L?(\d{1,4})[.\-H](\d{1,4})", name.strip(), re.IGNORECASE)):
            raise AttnshareError(f"A head is LAYER.HEAD, both counted from 0, as in 21.2; got {name[:40]!r}.")
        parsed.append((int(match[1]), int(match[2])))
    return tuple(dict.fromkeys(parsed))
