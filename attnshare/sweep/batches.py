"""Which units a shard has, and the batches in which they are run and stored.

A unit's shard follows from the unit alone, so it is the same on every machine, after a resume, and when the trial
count is raised. A batch is a few seconds' work on the device at hand, and decides nothing.
"""

import math
import re
import time
import zlib
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from attnshare.errors import AttnshareError
from attnshare.tasks.task import Unit


@dataclass(frozen=True)
class Shard:
    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str | None) -> "Shard":
        """Job arrays count from 0 or from 1. Shard N of N is shard 0, so either way covers all the work."""
        if text is None:
            return cls()
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", str(text))
        if not match or not int(match[1]) <= int(match[2]) > 0:
            raise AttnshareError(f"A shard is I/N, with I from 0 to N - 1 or from 1 to N; got {text!r}.")
        return cls(int(match[1]) % int(match[2]), int(match[2]))


EVERYTHING = Shard()


def in_shard(units: Sequence[Unit], shard: Shard) -> list[Unit]:
    """With the series interleaved, so that a partial run covers them all."""
    own = [
        u for u in units if (u.index // u.per_group + zlib.crc32(str(u.series).encode())) % shard.count == shard.index
    ]
    return sorted(own, key=lambda unit: (unit.index, unit.series))


class Batches:
    """They start at one unit and grow fourfold, so that the first results, and any fault, come at once."""

    def __init__(
        self,
        units: Sequence[Unit],
        missing: Callable[[Collection[str]], set[str]],
        packed: Callable[[Unit], Unit],
        deadline: float = math.inf,
    ) -> None:
        self.waiting, self.missing, self.packed, self.deadline = deque(units), missing, packed, deadline
        self.taken = 0  # tokens

    def take(self, most_tokens: int) -> list[Unit]:
        while self.waiting and not (self.taken and time.monotonic() > self.deadline):
            batch = [self.waiting.popleft()]
            tokens = batch[0].tokens
            while self.waiting and tokens + self.waiting[0].tokens <= min(most_tokens, 3 * self.taken):
                batch.append(self.waiting.popleft())
                tokens += batch[-1].tokens
            self.taken += tokens
            if missing := self.missing([unit.id for unit in batch]):
                return [self.packed(unit) for unit in batch if unit.id in missing]
        return []
