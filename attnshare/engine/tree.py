"""The prefix tree: which tokens to run, in what order, and what each may see.

Masked tokens are dropped first, and the others keep their positions. Sorting what is left puts
every branch beside the one it shares most with, so one walk visits the tree depth first. A branch's
tail (from its first read row on) is never shared, so an edit there changes that branch alone.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from attnshare.engine.branch import Branch
from attnshare.prompt import Ids, stretches


@dataclass(frozen=True, eq=False)
class Piece:
    """Consecutive tokens of one path. Tokens are numbered in the order in which they are run."""

    path: np.ndarray  # the numbers of the earlier tokens on the path, and then its own
    ids: np.ndarray
    positions: np.ndarray
    branch: Branch | None = None  # set in a tail

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def start(self) -> int:
        return int(self.path[-len(self)])

    @property
    def tokens(self) -> range:
        """Its place in its own prompt, in a tail."""
        return range(int(self.positions[0]), int(self.positions[-1]) + 1)

    @property
    def targets(self) -> Ids:
        """What its last tokens should predict."""
        return self.branch.targets(self.tokens) if self.branch else ()


def pieces(branches: Sequence[Branch], most_tokens: int) -> Iterator[Piece]:
    previous, stem_path, number = np.empty(0, dtype=np.int64), np.empty(0, dtype=np.int64), 0
    for stem, branch in sorted(((_stem(branch), branch) for branch in branches), key=lambda pair: pair[0]):
        tokens = np.frombuffer(stem, dtype=np.int64)
        n = min(len(tokens), len(previous))
        shared = int(np.append(tokens[:n] != previous[:n], True).argmax())
        visible = branch.visible(branch.tail.stop)[branch.tail.start :]
        fresh = len(tokens) - shared + int(visible.sum())
        path = np.concatenate([stem_path[:shared], np.arange(number, number + fresh)])
        for start in range(shared, len(tokens), most_tokens):
            own = tokens[start : start + most_tokens]
            yield Piece(path[: start + len(own)], own & 0xFFFFFFFF, own >> 32)
        ids, done = branch.ids, len(tokens)
        for stretch in stretches(visible, branch.tail.start):
            for start in stretch[::most_tokens]:
                stop = min(start + most_tokens, stretch.stop)
                done += stop - start
                yield Piece(path[:done], np.array(ids[start:stop]), np.arange(start, stop), branch)
        previous, stem_path, number = tokens, path, number + fresh


def _stem(branch: Branch) -> bytes:
    """The position and id of each visible token before the tail, in a form that sorts."""
    positions = np.flatnonzero(branch.visible(branch.tail.start))
    return (positions << 32 | np.fromiter(branch.prompt.ids, np.int64, len(branch.prompt.ids))[positions]).tobytes()


def passes(walk: Iterable[Piece], most_tokens: int, most_logits: int) -> Iterator[list[Piece]]:
    """Pack pieces into forward passes, so that matrix products stay large."""
    pieces = list(walk)
    packed: list[Piece] = []
    tokens, logits, left = 0, 0, sum(map(len, pieces))
    for piece in pieces:
        # A small remainder joins the last pass: alone, it would read all the weights for a few rows.
        full = tokens + len(piece) > most_tokens and tokens + left > 1.25 * most_tokens
        wanted = len(piece.targets)
        if packed and (full or logits + wanted > most_logits):
            yield packed
            packed, tokens, logits = [], 0, 0
        packed.append(piece)
        tokens, logits, left = tokens + len(piece), logits + wanted, left - len(piece)
    yield packed
