"""Units are run and stored in batches of a few seconds' work.

A unit's batch and shard follow from the unit alone, so they are the same on every machine, after a
resume, and when the trial count is raised.
"""

import re
import zlib
from collections.abc import Sequence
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


def batches(units: Sequence[Unit], shard: Shard) -> list[list[Unit]]:
    """The shard's batches, with the series interleaved so that a partial run covers them all."""
    grouped: dict[tuple[int, int], list[Unit]] = {}
    for unit in units:
        number = unit.index // unit.per_batch
        if (number + zlib.crc32(str(unit.series).encode())) % shard.count == shard.index:
            grouped.setdefault((number * unit.per_batch, unit.series), []).append(unit)
    return [grouped[key] for key in sorted(grouped)]
