"""Divide the pieces of one pass into blocks, each of which is one batch of attention work.

A long stretch of one path is plainly causal, and needs no mask. Short pieces are joined with their neighbours, under
a mask, as long as they share most of their keys. On a GPU, groups of a like shape then share one block.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch

from attnshare.engine.block import Block, Causal, Group, Masked
from attnshare.engine.cache import Cache
from attnshare.engine.kernels import KEY_COST
from attnshare.engine.sizes import Sizes
from attnshare.engine.step import Step, is_step
from attnshare.engine.tree import Piece

# PyTorch reserves query-by-key address space for a causal bias over a prefix, though it never fills it.
MOST_ROWS_OVER_PREFIX = 4096


class PassPlan:
    def __init__(self, pieces: Sequence[Piece], cache: Cache, heads: int, sizes: Sizes, device: torch.device) -> None:
        self.cache, self.heads, self.sizes, self.device = cache, heads, sizes, device
        self.pieces = pieces
        self.first_number = pieces[0].numbers[0]
        self.stretches: list[list[Piece]] = []
        short_pieces: list[Piece] = []
        for run in _runs(pieces):
            is_long_prefix = run[0].branch is None and sum(map(len, run)) >= sizes.stretch
            if is_long_prefix and (sizes.over_prefix or _opens_its_path(run)):
                self.stretches.append(run)
            else:
                short_pieces += run
        self.short_blocks = self._masked_blocks(short_pieces)
        self._long_blocks: dict[bool, Sequence[Block]] = {}

    def long_blocks(self, plainly_causal: bool) -> Sequence[Block]:
        """Return the blocks of the long stretches. In a layer that is not plainly causal, they need masks too."""
        if plainly_causal not in self._long_blocks:
            pieces = [piece for run in self.stretches for piece in run]
            self._long_blocks[plainly_causal] = self._causal_blocks() if plainly_causal else self._masked_blocks(pieces)
        return self._long_blocks[plainly_causal]

    def _causal_blocks(self) -> list[Causal]:
        def shape(group: Group) -> int:
            return round(4 * np.log2(len(group.slots)))

        opening = [self._group(run) for run in self.stretches if _opens_its_path(run)]
        blocks = [Causal(groups, self.device, is_square=True) for groups in self._batches(opening, shape, lambda _: 0)]
        step = max(MOST_ROWS_OVER_PREFIX // self.sizes.block_rows, 1)
        for run in self.stretches:
            if not _opens_its_path(run):
                for start in range(0, len(run), step):
                    blocks.append(Causal([self._group(run[start : start + step])], self.device, is_square=False))
        return blocks

    def _masked_blocks(self, pieces: Sequence[Piece]) -> list[Masked]:
        def shape(group: Group) -> tuple[int, ...]:
            return len(group.rows).bit_length(), len(group.slots).bit_length(), _n_explicit(group).bit_length()

        def size(group: Group) -> int:
            return len(group.slots) * (
                len(group.rows) + self.heads * sum(map(_rows_by_head, group.pieces)) + 8 * KEY_COST
            )

        batches = self._batches(self._joined(pieces), shape, size)
        return [
            (Step if is_step(groups) else Masked)(groups, self.cache, self.device, self.sizes.scores)
            for groups in batches
        ]

    def _batches(
        self, groups: Iterable[Group], shape: Callable[[Group], object], size: Callable[[Group], int]
    ) -> Iterator[list[Group]]:
        """Put groups of the same `shape` together, as many as their `size` in scores allows."""
        if not self.sizes.batched:
            yield from ([group] for group in groups)
            return
        by_shape: dict[object, list[Group]] = {}
        for group in groups:
            by_shape.setdefault(shape(group), []).append(group)
        for alike in by_shape.values():
            step = max(self.sizes.scores // max(1, *map(size, alike)), 1)
            yield from (alike[start : start + step] for start in range(0, len(alike), step))

    def _joined(self, pieces: Sequence[Piece]) -> Iterator[Group]:
        """Join neighbouring pieces into a group, as long as one call over all their keys is cheaper than two calls."""
        joined: list[Piece] = []
        paths: list[np.ndarray] = []
        seen = np.zeros(len(self.cache.numbers), dtype=bool)  # the slots that the joined pieces see
        n_keys = n_rows = n_explicit = 0
        for piece in pieces:
            slots, own_rows, own_explicit = self.cache.slots(piece.path), len(piece), _rows_by_head(piece)
            keys_together = n_keys + len(slots) - int(np.count_nonzero(seen[slots]))
            cost_together = (n_rows + own_rows + KEY_COST) * keys_together
            cost_apart = (n_rows + KEY_COST) * n_keys + (own_rows + KEY_COST) * len(slots) + self.sizes.call_cost
            too_many_rows = n_rows + own_rows > self.sizes.block_rows
            too_many_scores = (n_explicit + own_explicit) * keys_together * self.heads > self.sizes.scores
            must_part = too_many_rows or too_many_scores or piece.has_own_keys
            if joined and (cost_together > cost_apart or must_part or joined[0].has_own_keys):
                yield self._masked_group(joined, paths, seen)
                joined, paths = [], []
                seen.fill(False)
                keys_together = len(slots)
                n_rows = n_explicit = 0
            joined.append(piece)
            paths.append(slots)
            seen[slots] = True
            n_keys = keys_together
            n_rows += own_rows
            n_explicit += own_explicit
        if joined:
            yield self._masked_group(joined, paths, seen)

    def _masked_group(self, pieces: Sequence[Piece], paths: Sequence[np.ndarray], seen: np.ndarray) -> Group:
        (slots,) = seen.nonzero()
        if not self.sizes.batched and len(slots) > 0.75 * (slots[-1] + 1):
            slots = np.arange(slots[-1] + 1)  # masking a few keys is cheaper than copying the rest
        return Group(pieces, self._rows(pieces), slots, paths)

    def _group(self, pieces: Sequence[Piece]) -> Group:
        """Make a group of pieces that see the path of the last one."""
        return Group(pieces, self._rows(pieces), self.cache.slots(pieces[-1].path))

    def _rows(self, pieces: Sequence[Piece]) -> np.ndarray:
        numbers = pieces[0].numbers if len(pieces) == 1 else np.concatenate([piece.numbers for piece in pieces])
        return np.asarray(numbers - self.first_number)


def _runs(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    """Put back together the pieces of a prefix that continue each other. A piece of a tail is a run of its own."""
    run = [pieces[0]]
    for piece in pieces[1:]:
        continues = len(piece.path) - len(piece) == len(run[-1].path)
        if piece.branch or run[-1].branch or not continues:
            yield run
            run = []
        run.append(piece)
    yield run


def _opens_its_path(run: Sequence[Piece]) -> bool:
    """Tell whether so few tokens come before a stretch that blank queries may stand in for them."""
    return len(run[-1].path) <= 1.25 * sum(map(len, run))


def _rows_by_head(piece: Piece) -> int:
    """Count the rows that need a number for each head and key: their scores, or else their mask."""
    return len(piece) if piece.eviction else len(piece.explicit)


def _n_explicit(group: Group) -> int:
    return sum(len(piece.explicit) for piece in group.pieces)
