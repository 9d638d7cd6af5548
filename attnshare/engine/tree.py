"""The prefix tree: which tokens to run, in what order, and what each may see.

Hidden tokens are dropped first, and the others keep their positions. Sorting what is left puts
every branch beside the one it shares most with, so one walk visits the tree depth first. A branch's
tail (from its first read row on) is never shared, so an edit there changes that branch alone.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from attnshare.engine.branch import Branch

MOST_LOGITS = 256  # rows a pass: each is as wide as the vocabulary


@dataclass(frozen=True)
class Piece:
    """Consecutive tokens of one path. Tokens are numbered in the order in which they are run."""

    before: np.ndarray  # the numbers of the earlier tokens on the path
    start: int  # the number of the first token
    ids: np.ndarray
    positions: np.ndarray
    branch: Branch | None = None  # set on a tail

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def numbers(self) -> np.ndarray:
        return np.arange(self.start, self.start + len(self))

    @property
    def path(self) -> np.ndarray:
        return np.concatenate([self.before, self.numbers])

    @property
    def tokens(self) -> range:
        """A tail's place in its own prompt."""
        return range(int(self.positions[0]), int(self.positions[-1]) + 1)

    @property
    def n_logits(self) -> int:
        """How many of its last tokens predict something."""
        return len(self.branch.answer) + self.branch.decodes if self.branch else 0


def pieces(branches: Sequence[Branch], most_tokens: int) -> Iterator[Piece]:
    previous, path, number = np.empty((0, 2), dtype=np.int32), np.empty(0, dtype=np.int64), 0
    for stem, branch in sorted(((_stem(branch), branch) for branch in branches), key=lambda pair: pair[0]):
        tokens = np.frombuffer(stem, dtype=np.int32).reshape(-1, 2)
        n = min(len(tokens), len(previous))
        shared = int(np.append((tokens[:n] != previous[:n]).any(axis=1), True).argmax())
        path = np.concatenate([path[:shared], np.arange(number, number + len(tokens) - shared)])
        for start in range(shared, len(tokens), most_tokens):
            positions, ids = tokens[start : start + most_tokens].T
            yield Piece(path[:start], int(path[start]), ids, positions)
        number += len(tokens) - shared
        tail = branch.tail
        yield Piece(path, number, np.array(branch.ids[tail.start : tail.stop]), np.array(tail), branch)
        number += len(tail)
        previous = tokens


def _stem(branch: Branch) -> bytes:
    """The position and id of each visible token before the tail, in a form that sorts."""
    positions = np.flatnonzero(branch.visible(branch.tail.start))
    return np.stack([positions, np.array(branch.prompt.ids)[positions]], axis=1).astype(np.int32).tobytes()


def passes(walk: Iterable[Piece], most_tokens: int) -> Iterator[list[Piece]]:
    """Pack pieces into forward passes, so that matrix products stay large."""
    pieces = list(walk)
    packed: list[Piece] = []
    tokens, logits, left = 0, 0, sum(map(len, pieces))
    for piece in pieces:
        # A small remainder joins the last pass: alone, it would read all the weights for a few rows.
        full = tokens + len(piece) > most_tokens and tokens + left > 1.25 * most_tokens
        if packed and (full or logits + piece.n_logits > MOST_LOGITS):
            yield packed
            packed, tokens, logits = [], 0, 0
        packed.append(piece)
        tokens, logits, left = tokens + len(piece), logits + piece.n_logits, left - len(piece)
    yield packed
