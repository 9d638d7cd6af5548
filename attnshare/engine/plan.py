"""Divide a pass's pieces among calls of the attention kernel.

A long stretch of one path is plainly causal, and needs no mask. Short pieces are joined with their neighbours, under
a mask, while they share most of their keys. On a GPU, work of a like shape then shares one call, along its batch axis.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch

from attnshare.engine.block import KEY_COST, Block, Causal, Group, Masked
from attnshare.engine.cache import Cache
from attnshare.engine.readout import explicit_tokens
from attnshare.engine.sizes import Sizes
from attnshare.engine.tree import Piece

LONGEST_OVER_PREFIX = 4096  # rows; PyTorch reserves query-by-key address space for that bias, though it never fills it


class Plan:
    def __init__(self, pieces: Sequence[Piece], cache: Cache, heads: int, sizes: Sizes, device: torch.device) -> None:
        self.cache, self.heads, self.sizes, self.device = cache, heads, sizes, device
        self.first = pieces[0].start
        self.stretches: list[list[Piece]] = []
        rest: list[Piece] = []
        for run in _runs(pieces):
            rows = sum(map(len, run))
            if not run[0].branch and rows >= sizes.stretch and (sizes.over_prefix or _opens(run)):
                self.stretches.append(run)
            else:
                rest += run
        self.short = self._masked(rest)
        self._long: dict[bool, list[Block]] = {}

    def long(self, causal: bool) -> list[Block]:
        """The stretches. A layer that is not plainly causal needs masks for them too."""
        if causal not in self._long:
            pieces = [piece for run in self.stretches for piece in run]
            self._long[causal] = self._causal() if causal else [*self._masked(pieces)]
        return self._long[causal]

    def _causal(self) -> list[Block]:
        blocks: list[Block] = []
        opening = [self._group(run) for run in self.stretches if _opens(run)]
        for groups in self._batches(opening, lambda group: round(4 * np.log2(len(group.slots))), lambda _: 0):
            blocks.append(Causal(groups, self.device, padded=True))
        step = max(LONGEST_OVER_PREFIX // self.sizes.block_rows, 1)
        for run in (run for run in self.stretches if not _opens(run)):
            parts = (run[start : start + step] for start in range(0, len(run), step))
            blocks += [Causal([self._group(part)], self.device, padded=False) for part in parts]
        return blocks

    def _masked(self, pieces: Sequence[Piece]) -> list[Masked]:
        def shape(group: Group) -> tuple[int, ...]:
            return len(group.rows).bit_length(), len(group.slots).bit_length(), _explicit(group.pieces).bit_length()

        def size(group: Group) -> int:
            return len(group.slots) * (len(group.rows) + self.heads * _explicit(group.pieces) + 8 * KEY_COST)

        batches = self._batches(self._joined(pieces), shape, size)
        return [Masked(groups, self.cache, self.device, self.sizes.scores) for groups in batches]

    def _batches(
        self, groups: Iterable[Group], shape: Callable[[Group], object], size: Callable[[Group], int]
    ) -> Iterator[list[Group]]:
        alike: dict[object, list[Group]] = {}
        for number, group in enumerate(groups):
            alike.setdefault(shape(group) if self.sizes.batched else number, []).append(group)
        for own in alike.values():
            step = max(self.sizes.scores // max(1, *map(size, own)), 1)
            yield from (own[start : start + step] for start in range(0, len(own), step))

    def _joined(self, pieces: Sequence[Piece]) -> Iterator[Group]:
        """Join neighbours while one call over all their keys is cheaper than two calls."""
        joined: list[Piece] = []
        seen, keys, rows, explicit = np.zeros(len(self.cache.numbers), dtype=bool), 0, 0, 0
        for piece in pieces:
            slots, own_explicit = self.cache.slots(piece.path), _explicit([piece])
            all_keys = keys + len(slots) - int(np.count_nonzero(seen[slots]))
            apart = (rows + KEY_COST) * keys + (len(piece) + KEY_COST) * len(slots) + self.sizes.call_cost
            if joined and (
                (rows + len(piece) + KEY_COST) * all_keys > apart
                or rows + len(piece) > self.sizes.block_rows
                or (explicit + own_explicit) * all_keys * self.heads > self.sizes.scores
            ):
                yield self._group(joined, np.flatnonzero(seen))
                joined, seen[:], all_keys, rows, explicit = [], False, len(slots), 0, 0
            joined.append(piece)
            seen[slots], keys, rows, explicit = True, all_keys, rows + len(piece), explicit + own_explicit
        if joined:
            yield self._group(joined, np.flatnonzero(seen))

    def _group(self, pieces: Sequence[Piece], slots: np.ndarray | None = None) -> Group:
        if slots is None:
            slots = self.cache.slots(pieces[-1].path)
        elif not self.sizes.batched and len(slots) > 0.75 * (slots[-1] + 1):
            slots = np.arange(slots[-1] + 1)  # masking a few keys is cheaper than copying the rest
        return Group(pieces, np.concatenate([piece.path[-len(piece) :] for piece in pieces]) - self.first, slots)


def _runs(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    """The tree cuts a stem into pieces. These are the ones that continue each other."""
    run = [pieces[0]]
    for piece in pieces[1:]:
        if piece.branch or run[-1].branch or len(piece.path) - len(piece) != len(run[-1].path):
            yield run
            run = []
        run.append(piece)
    yield run


def _opens(run: Sequence[Piece]) -> bool:
    """Whether so little comes before a stretch that blank queries may stand in for it."""
    return len(run[-1].path) <= 1.25 * sum(map(len, run))


def _explicit(pieces: Sequence[Piece]) -> int:
    return sum(len(explicit_tokens(piece.branch, piece.tokens)) for piece in pieces if piece.branch)
