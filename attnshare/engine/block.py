"""A block is one call of the fused attention kernel: consecutive rows of a pass, and the keys they see.

The kernel never holds a query-by-key matrix for each head. Scores are computed in full, in float32,
only for the rows that are read or hooked, and in layers that the kernel cannot express.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from attnshare.engine.cache import Cache, States
from attnshare.engine.hooks import Hooks
from attnshare.engine.readout import Readout, Scores, View, explicit_tokens, softmax
from attnshare.engine.tree import Piece

Queries = Float[Tensor, "head query dim"]
MOST_SCORES = 2**24  # held at once in float32
KEY_COST = 48  # fetching a key costs about as much as this many rows attending to it


@dataclass(frozen=True)
class Rule:
    """How one layer attends."""

    layer: int
    scale: float
    reach: Callable[..., Tensor] | None  # the model's mask function, where it is more than causal
    softcap: float | None
    sinks: Float[Tensor, "head"] | None


def group(pieces: Sequence[Piece], cache: Cache, heads: int, most_rows: int, call_cost: int) -> Iterator[list[Piece]]:
    """Join neighbours while one call over all their keys is cheaper than two calls."""
    joined: list[Piece] = []
    seen, rows, tail_rows = np.zeros(len(cache.numbers), dtype=bool), 0, 0
    for piece in pieces:
        slots = cache.slots(piece.path)
        own_tail_rows = len(piece) if piece.branch else 0
        keys = np.count_nonzero(seen)
        all_keys = keys + np.count_nonzero(~seen[slots])
        apart = (rows + KEY_COST) * keys + (len(piece) + KEY_COST) * len(slots) + call_cost
        if joined and (
            (rows + len(piece) + KEY_COST) * all_keys > apart
            or rows + len(piece) > most_rows
            or (tail_rows + own_tail_rows) * all_keys * heads > MOST_SCORES
        ):
            yield joined
            joined, seen[:], rows, tail_rows = [], False, 0, 0
        joined.append(piece)
        seen[slots], rows, tail_rows = True, rows + len(piece), tail_rows + own_tail_rows
    yield joined


class Block:
    def __init__(self, pieces: Sequence[Piece], cache: Cache, hooks: Hooks, device: torch.device) -> None:
        paths = [cache.slots(piece.path) for piece in pieces]
        slots = np.unique(np.concatenate(paths))
        self.slots: slice | Tensor = torch.from_numpy(slots).to(device)
        if len(slots) > 0.75 * (slots[-1] + 1):  # masking a few keys is cheaper than copying the rest
            slots, self.slots = np.arange(slots[-1] + 1), slice(0, int(slots[-1]) + 1)
        self.key_positions = torch.from_numpy(cache.positions[slots]).to(device)
        self.query_positions = torch.from_numpy(np.concatenate([piece.positions for piece in pieces])).to(device)
        self.n_rows = len(self.query_positions)

        on_path = np.zeros((len(pieces), len(slots)), dtype=bool)
        views, explicit, row = [], [], 0
        for i, (piece, path) in enumerate(zip(pieces, paths, strict=True)):
            columns = np.searchsorted(slots, path)
            on_path[i, columns] = True
            if piece.branch and (tokens := explicit_tokens(piece.branch, piece.tokens, hooks)):
                views.append(View(piece.branch, tokens, columns, cache.positions[path]))
                explicit += [row + token - piece.tokens.start for token in tokens]
            row += len(piece)
        piece_of_row = np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])
        self.on_path, self.piece_of_row = torch.from_numpy(on_path).to(device), torch.from_numpy(piece_of_row)
        self.explicit = torch.tensor(explicit, dtype=torch.long, device=device)
        self.readout = Readout(views, len(slots), hooks, device) if views else None
        self.has_tail = any(piece.branch for piece in pieces)
        self.masks: dict[object, tuple[int, Tensor]] = {}

    def _mask(self, rule: Rule, like: Tensor) -> tuple[int, Float[Tensor, "query key"]]:
        """The first key in any row's reach, and what to add to the scores."""
        if (rule.reach, like.device) not in self.masks:
            queries, keys = self.query_positions[:, None], self.key_positions[None]
            seen = self.on_path[self.piece_of_row] & (keys <= queries)
            first = 0
            if rule.reach:  # asked about positions, so a window counts the hidden tokens that were dropped
                seen &= rule.reach(0, 0, queries, keys)
                first = int(seen.any(0).byte().argmax())
            mask = like.new_zeros(seen.shape).masked_fill_(~seen.to(like.device), -torch.inf)
            self.masks[rule.reach, like.device] = first, mask
        return self.masks[rule.reach, like.device]

    def attend(self, rule: Rule, queries: Queries, keys: States, values: States) -> Queries:
        slots = self.slots if isinstance(self.slots, slice) else self.slots.to(keys.device)
        keys, values = keys[:, slots], values[:, slots]
        first, mask = self._mask(rule, queries)
        attend = _fused if rule.softcap is None and rule.sinks is None else _in_full
        out = attend(rule, queries, keys[:, first:], values[:, first:], mask[:, first:])
        if self.readout:
            rows = self.explicit.to(queries.device)
            pattern = self.readout(rule.layer, _scores(rule, queries[:, rows], keys, mask[rows]), rule.sinks)
            if self.readout.edits(rule.layer):
                out[:, rows] = _mix(pattern, values)
        return out


def _fused(rule: Rule, queries: Queries, keys: States, values: States, mask: Tensor) -> Queries:
    # Key-value heads go on the batch axis, so a group of query heads shares one without a copy.
    grouped = rearrange(queries, "(kv_head group) query dim -> kv_head group query dim", kv_head=len(keys))
    if queries.shape[1] < KEY_COST:  # as rows of one head, the group fetches each key once
        grouped, mask = grouped.flatten(1, 2)[:, None], mask.repeat(grouped.shape[1], 1)
    keys, values = (states[:, None].expand(-1, grouped.shape[1], -1, -1) for states in (keys, values))
    return scaled_dot_product_attention(grouped, keys, values, mask, scale=rule.scale).reshape(*queries.shape[:2], -1)


def _in_full(rule: Rule, queries: Queries, keys: States, values: States, mask: Tensor) -> Queries:
    step = max(MOST_SCORES // (len(queries) * keys.shape[1]), 1)
    parts = zip(queries.split(step, dim=1), mask.split(step), strict=True)
    return torch.cat([_mix(softmax(_scores(rule, q, keys, m), rule.sinks), values) for q, m in parts], dim=1)


def _scores(rule: Rule, queries: Queries, keys: States, mask: Tensor) -> Scores:
    grouped = queries.float().reshape(len(keys), -1, queries.shape[-1])
    scores = (grouped * rule.scale @ keys.float().mT).view(*queries.shape[:2], -1)
    if rule.softcap is not None:
        scores = torch.tanh(scores / rule.softcap) * rule.softcap
    return scores.add_(mask)


def _mix(pattern: Scores, values: States) -> Queries:
    grouped = pattern.to(values.dtype).reshape(len(values), -1, pattern.shape[-1])
    return (grouped @ values).view(*pattern.shape[:2], -1)
