"""The prefix tree: which tokens to run, in what order, and what each of them may see.

Masked tokens are dropped first, and the others keep their positions. Sorting what is left puts every branch beside the
one that it shares most with, so one walk visits the tree depth first. A branch's tail is never shared, so an edit
there changes that branch alone.
"""

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from attnshare.engine.branch import Branch
from attnshare.engine.sizes import Sizes
from attnshare.prompt import Eviction, Ids, span_of


@dataclass(frozen=True, eq=False)
class Piece:
    """Consecutive tokens of one path through the tree. Tokens are numbered in the order in which they are run."""

    path: np.ndarray  # the numbers of the earlier tokens on the path, and then those of the piece itself
    ids: np.ndarray
    positions: np.ndarray
    branch: Branch | None = None  # the branch in whose tail the piece lies; a piece of a prefix has none
    draft: Ids = ()  # in a step of a reply, the piece ends with these guessed tokens

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def numbers(self) -> np.ndarray:
        return self.path[-len(self) :]

    @cached_property
    def tokens(self) -> range:
        """Where a piece of a tail stands in its prompt."""
        return range(int(self.positions[0]), int(self.positions[-1]) + 1)

    @cached_property
    def targets(self) -> Ids:
        """The ids that the last tokens of the piece should predict."""
        return self.draft + self.branch.targets(self.tokens) if self.branch else ()

    @cached_property
    def explicit(self) -> range:
        """The tokens of the piece whose attention must be computed in full."""
        return self.branch.explicit_among(self.tokens) if self.branch else range(0)

    @cached_property
    def hooked_points(self) -> frozenset[tuple[str, int]]:
        is_hooked = self.branch and self.branch.hooked_points and self.branch.hooked_among(self.tokens)
        return self.branch.hooked_points if self.branch and is_hooked else frozenset()

    @property
    def has_own_keys(self) -> bool:
        return bool(self.branch and self.hooked_points and self.branch.has_own_keys)

    @cached_property
    def eviction(self) -> Eviction | None:
        """What the piece's rows do not see of the context."""
        eviction = self.branch.prompt.changes.eviction if self.branch else None
        return eviction if eviction and self.tokens.start >= eviction.is_dropped.shape[-1] else None


class Prefix(NamedTuple):
    """The visible tokens of a branch before its tail."""

    tokens: np.ndarray  # the position and the id of each, packed by `_prefix`
    numbers: np.ndarray


def walk(
    branches: Sequence[Branch], most_tokens: int, known: Sequence[Prefix] = ()
) -> tuple[list[Piece], list[Prefix]]:
    """List every token that has to be run, once, depth first, in pieces of at most `most_tokens`.

    The tokens of the `known` prefixes were run before, and are left out. The prefixes of the branches are returned too.
    """
    previous = Prefix(np.empty(0, dtype=np.int64), np.empty(0, dtype=np.int64))
    next_number = max((int(prefix.numbers.max(initial=-1)) for prefix in known), default=-1) + 1
    known_by_key = {prefix.tokens.tobytes(): prefix for prefix in known}
    known_keys = sorted(known_by_key)
    pieces = []
    prefixes: dict[bytes, Prefix] = {}
    for sort_key, branch in sorted(((_prefix(branch), branch) for branch in branches), key=lambda pair: pair[0]):
        prefix = np.frombuffer(sort_key, dtype=np.int64)
        place = bisect(known_keys, sort_key)
        neighbours = [previous, *(known_by_key[key] for key in known_keys[max(place - 1, 0) : place + 1])]
        shared = max((other.numbers[: common_length(prefix, other.tokens)] for other in neighbours), key=len)
        n_shared = len(shared)
        visible_in_tail = branch.visible(branch.tail.stop)[branch.tail.start :]
        n_new = len(prefix) - n_shared + int(visible_in_tail.sum())
        path = np.concatenate([shared, np.arange(next_number, next_number + n_new)])

        for start in range(n_shared, len(prefix), most_tokens):
            tokens = prefix[start : start + most_tokens]
            pieces.append(Piece(path[: start + len(tokens)], ids=tokens & 0xFFFFFFFF, positions=tokens >> 32))

        ids = branch.ids
        path_length = len(prefix)
        for stretch in span_of(visible_in_tail, branch.tail.start):
            cuts = {*stretch[::most_tokens], *(cut for cut in branch.change_starts if cut in stretch), stretch.stop}
            for start, stop in pairwise(sorted(cuts)):
                path_length += stop - start
                pieces.append(Piece(path[:path_length], np.array(ids[start:stop]), np.arange(start, stop), branch))

        previous = Prefix(prefix, path[: len(prefix)])
        prefixes[sort_key] = previous
        next_number += n_new
    return pieces, list(prefixes.values())


def worth_keeping(prefixes: Sequence[Prefix], spare_tokens: int) -> list[Prefix]:
    """Choose the prefixes to keep for a later walk: the longest, and as many others as `spare_tokens` have room for."""
    longest, *others = sorted(prefixes, key=lambda prefix: -len(prefix.tokens))
    is_kept = np.zeros(max(int(prefix.numbers.max(initial=0)) for prefix in prefixes) + 1, dtype=bool)
    is_kept[longest.numbers] = True
    kept = [longest]
    for prefix in others:
        n_new = np.count_nonzero(~is_kept[prefix.numbers])
        if 0 < n_new <= spare_tokens:
            spare_tokens -= int(n_new)
            is_kept[prefix.numbers] = True
            kept.append(prefix)
    return kept


def _prefix(branch: Branch) -> bytes:
    """Pack the position and the id of each visible token before the tail into 64 bits, as bytes that can be sorted."""
    positions = np.flatnonzero(branch.visible(branch.tail.start))
    ids = np.fromiter(branch.prompt.ids, np.int64, len(branch.prompt.ids))
    return (positions << 32 | ids[positions]).tobytes()


def common_length(one: np.ndarray, other: np.ndarray) -> int:
    n = min(len(one), len(other))
    differences = np.flatnonzero(one[:n] != other[:n])
    return int(differences[0]) if len(differences) else n


def passes(pieces: Sequence[Piece], sizes: Sizes) -> Iterator[list[Piece]]:
    """Pack pieces into forward passes, so that matrix products stay large and memory stays within its limits."""
    packed: list[Piece] = []
    tokens = logits = pairs = 0
    tokens_left = sum(map(len, pieces))
    for piece in pieces:
        piece_pairs = len(piece) * len(piece.path)
        # A small remainder joins the last pass. Alone, it would read all the weights for a few rows.
        is_full = tokens + len(piece) > sizes.pass_tokens and tokens + tokens_left > 1.25 * sizes.pass_tokens
        if packed and (is_full or logits + len(piece.targets) > sizes.logits or pairs + piece_pairs > sizes.pairs):
            yield packed
            packed = []
            tokens = logits = pairs = 0
        packed.append(piece)
        tokens += len(piece)
        logits += len(piece.targets)
        pairs += piece_pairs
        tokens_left -= len(piece)
    yield packed
