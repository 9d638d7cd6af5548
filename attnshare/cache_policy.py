"""The ways to compress a key-value cache, by the names that users type. This module does not import torch."""

import re
from dataclasses import dataclass, field

from attnshare.errors import AttnshareError, suggest

ROUNDING_BITS = {"fp8": 8.0, "q8_0": 8.5, "q4_0": 4.5}  # for each number, with its part of the block's scale
BLOCK = 32  # so many numbers share a scale in llama.cpp's formats
HEADS, RANDOM_HEADS = "heads", "heads-random"
EVICTIONS = ("streaming", "snapkv", "keydiff", HEADS, RANDOM_HEADS)
FIRST_TOKENS = 4  # `streaming` keeps these, and so does every head under `heads`
LAST_TOKENS = 32  # every head keeps these under `heads`


@dataclass(frozen=True)
class CachePolicy:
    name: str = field(compare=False)  # as it was typed
    method: str
    kept: float  # the part of the cache that it aims to keep
    seed: int = 0  # of the random heads
    head_scores: tuple[tuple[float, ...], ...] = ()  # for `heads`: how much each head of each layer needs its cache

    @classmethod
    def of(cls, text: object) -> "CachePolicy":
        name = str(text).strip()
        method, colon, part = (word.strip() for word in name.lower().partition(":"))
        if method not in (*EVICTIONS, *ROUNDING_BITS):
            raise AttnshareError(f"Unknown cache policy {name!r:.40}. {suggest(method, [*EVICTIONS, *ROUNDING_BITS])}")
        if method in ROUNDING_BITS:
            if colon:
                raise AttnshareError(f"{method} keeps every token, so it takes no part; got {name!r:.40}.")
            return cls(name, method, ROUNDING_BITS[method] / 16)
        if not re.fullmatch(r"\d*\.?\d+", part) or not 0 < float(part) <= 1:
            raise AttnshareError(
                f"{method} needs the part of the cache to keep, above 0 and at most 1, as in {method}:0.25; "
                f"got {name!r:.40}."
            )
        return cls(name, method, float(part))

    @property
    def is_rounding(self) -> bool:
        return self.method in ROUNDING_BITS

    @property
    def control(self) -> "CachePolicy | None":
        """The policy that keeps as many heads whole, drawn at random."""
        return CachePolicy.of(f"{RANDOM_HEADS}:{self.name.partition(':')[2]}") if self.method == HEADS else None
