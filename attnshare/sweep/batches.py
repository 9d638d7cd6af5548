"""Divide units among shards, and gather them into the batches in which they are run and stored.

A unit's shard follows from the unit alone. So it is the same on every machine, after a resume, and when the number of
trials is raised. A batch is a few seconds' work on the device at hand, and decides nothing.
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
        """Read a shard from I/N. Shard N of N is shard 0, so a job array may count from 0 or from 1."""
        if text is None:
            return cls()
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", str(text))
        if not match or int(match[2]) == 0 or int(match[1]) > int(match[2]):
            raise AttnshareError(f"A shard is I/N, with I from 0 to N - 1 or from 1 to N; got {text!r}.")
        return cls(int(match[1]) % int(match[2]), int(match[2]))

    def select(self, units: Sequence[Unit]) -> list[Unit]:
        """Pick out this shard's units. The series take turns, so that a run which is cut short has covered them all."""
        return sorted(filter(self._holds, units), key=lambda unit: (unit.index, unit.series))

    def _holds(self, unit: Unit) -> bool:
        return (unit.index // unit.per_group + zlib.crc32(str(unit.series).encode())) % self.count == self.index


EVERYTHING = Shard()


class Batches:
    """Hands out batches.

    They start at one unit and grow fourfold, so the first results, and any fault, come at once. With `at_once`,
    all the units are one batch.
    """

    def __init__(
        self,
        units: Sequence[Unit],
        missing: Callable[[Collection[str]], set[str]],
        with_padding: Callable[[Unit], Unit],
        deadline: float = math.inf,
        at_once: bool = False,
    ) -> None:
        """`missing` tells which of some units are still not stored. Another process may be filling the same folder."""
        self.waiting = deque(units)
        self.missing, self.with_padding, self.deadline, self.at_once = missing, with_padding, deadline, at_once
        self.tokens_taken = 0

    def take(self, most_tokens: int) -> list[Unit]:
        """Return the next batch. It is empty once the work is done or the deadline has passed."""
        while self.waiting:
            if self.tokens_taken and time.monotonic() > self.deadline:
                break
            room = math.inf if self.at_once else min(most_tokens, 3 * self.tokens_taken)
            batch = [self.waiting.popleft()]
            tokens = batch[0].tokens
            while self.waiting and tokens + self.waiting[0].tokens <= room:
                batch.append(self.waiting.popleft())
                tokens += batch[-1].tokens
            self.tokens_taken += tokens
            if missing := self.missing([unit.id for unit in batch]):
                return [self.with_padding(unit) for unit in batch if unit.id in missing]
        return []
