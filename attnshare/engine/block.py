"""A block is one call of the fused attention kernel: groups of rows, each with the keys that it sees.

The kernel never holds a query-by-key matrix for each head. Scores are computed in full, in float32,
only for the rows that are read or hooked, and in layers that the kernel cannot express.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import pad, scaled_dot_product_attention

from attnshare.engine.cache import Cache, States
from attnshare.engine.readout import Readout, View, explicit_tokens, sent, softmax
from attnshare.engine.tree import Piece

Queries = Float[Tensor, "head query dim"]
Output = Float[Tensor, "query head dim"]
Batch = Float[Tensor, "head batch row dim"]
Mask = Float[Tensor, "batch query key"]
KEY_COST = 48  # fetching a key costs about as much as this many rows attending to it
ALIGNMENT = 16  # the memory-efficient kernel refuses a mask whose rows start elsewhere


@dataclass(frozen=True)
class LayerSpec:
    """How one layer attends."""

    layer: int
    scale: float
    mask_function: Callable[..., Tensor] | None  # the model's, where it is more than causal
    softcap: float | None
    sinks: Float[Tensor, "head"] | None

    @property
    def fusable(self) -> bool:
        return self.softcap is None and self.sinks is None


@dataclass(frozen=True)
class Group:
    pieces: Sequence[Piece]
    rows: np.ndarray  # of the pass
    slots: np.ndarray  # of the cache


def _padded(lists: Sequence[np.ndarray]) -> np.ndarray:
    """One row a list. A short one repeats its last entry."""
    table = np.empty((len(lists), max(map(len, lists))), dtype=np.int64)
    for row, own in zip(table, lists, strict=True):
        row[: len(own)], row[len(own) :] = own, own[-1]
    return table


class Index:
    """Takes lists of rows out of [head, row, dim], side by side. One unbroken list needs no copy."""

    def __init__(self, lists: Sequence[np.ndarray], device: torch.device) -> None:
        table = _padded(lists)
        self.shape = table.shape
        unbroken = len(table) == 1 and (np.diff(table[0]) == 1).all()
        self.index = slice(int(table[0, 0]), int(table[0, -1]) + 1) if unbroken else sent(table.ravel(), device)

    def on(self, device: torch.device) -> slice | Tensor:
        return self.index if isinstance(self.index, slice) else self.index.to(device)

    def __call__(self, states: Tensor) -> Batch:
        index = self.on(states.device)
        return (states[:, index] if isinstance(index, slice) else states.index_select(1, index)).unflatten(
            1, self.shape
        )


class Placing:
    """Writes a batch's rows to their rows of the pass, without the padding."""

    def __init__(self, rows: Sequence[np.ndarray], before: Sequence[int], width: int, device: torch.device) -> None:
        real = [i * width + skip + np.arange(len(own)) for i, (own, skip) in enumerate(zip(rows, before, strict=True))]
        self.real, self.rows = Index([np.concatenate(real)], device), Index([np.concatenate(rows)], device)

    def __call__(self, batch: Batch, out: Output) -> None:
        out[self.rows.on(out.device)] = self.real(batch.flatten(1, 2))[:, 0].transpose(0, 1)


class Causal:
    """Stretches that see all of their path, so the flash kernel takes them with no mask."""

    has_tail = False

    def __init__(self, groups: Sequence[Group], device: torch.device, padded: bool) -> None:
        # Padded, a stretch gets a query for each key. What the added ones give is thrown away.
        before = [(len(group.slots) - len(group.rows)) * padded for group in groups]
        rows = [np.append(np.full(n, group.rows[0]), group.rows) for n, group in zip(before, groups, strict=True)]
        self.rows, self.slots = Index(rows, device), Index([group.slots for group in groups], device)
        self.place = Placing([group.rows for group in groups], before, self.rows.shape[1], device)
        self.bias = None if padded else causal_lower_right(self.rows.shape[1], self.slots.shape[1])

    def attend(self, spec: LayerSpec, queries: Queries, keys: States, values: States, out: Output) -> None:
        self.place(_fused(spec, self.rows(queries), self.slots(keys), self.slots(values), self.bias), out)


class Masked:
    """Groups of pieces, in which each row sees the keys on its own path."""

    def __init__(self, groups: Sequence[Group], cache: Cache, device: torch.device, most_scores: int) -> None:
        self.most_scores = most_scores
        rows, slots = [group.rows for group in groups], [group.slots for group in groups]
        self.rows, self.slots = Index(rows, device), Index(slots, device)
        self.place = Placing(rows, [0] * len(groups), self.rows.shape[1], device)
        pieces = [piece for group in groups for piece in group.pieces]
        self.has_tail = any(piece.branch for piece in pieces)

        on_path = np.zeros((len(pieces), self.slots.shape[1]), dtype=bool)
        piece_of_row, found, number = [], [], 0
        explicit: list[list[int]] = [[] for _ in groups]
        for i, group in enumerate(groups):
            piece_of_row.append(np.repeat(number + np.arange(len(group.pieces)), list(map(len, group.pieces))))
            row = 0
            for piece in group.pieces:
                path = cache.slots(piece.path)
                columns = np.searchsorted(group.slots, path)
                on_path[number, columns] = True
                if piece.branch and (tokens := explicit_tokens(piece.branch, piece.tokens)):
                    found.append((i, piece.branch, tokens, len(explicit[i]), columns, cache.positions[path]))
                    explicit[i] += [row + token - piece.tokens.start for token in tokens]
                row, number = row + len(piece), number + 1
        positions = [np.concatenate([piece.positions for piece in group.pieces]) for group in groups]
        self.on_path, self.piece_of_row = sent(on_path, device), sent(_padded(piece_of_row), device)
        self.query_positions = sent(_padded(positions), device)[..., None]
        self.key_positions = sent(cache.positions[_padded(slots)], device)[:, None]
        self.masks: dict[object, tuple[int, Mask]] = {}

        self.readout: Readout | None = None
        if found:  # the plan batches a group that has explicit rows only with others that have some
            width = max(map(len, explicit))
            views = [View(branch, tokens, i * width + row, *keys) for i, branch, tokens, row, *keys in found]
            self.readout = Readout(views, len(groups) * width, self.slots.shape[1], device)
            self.explicit = Index([i * self.rows.shape[1] + np.array(own) for i, own in enumerate(explicit)], device)
            self.place_explicit = Placing(
                [r[e] for r, e in zip(rows, explicit, strict=True)], [0] * len(rows), width, device
            )

    def _mask(self, spec: LayerSpec, like: Tensor) -> tuple[int, Mask]:
        """The first key that any row can see, and what to add to the scores from there on."""
        if (spec.mask_function, like.device) not in self.masks:
            seen, first = self.on_path[self.piece_of_row] & (self.key_positions <= self.query_positions), 0
            if spec.mask_function:  # asked about positions, so a window counts the masked tokens that were dropped
                seen &= spec.mask_function(0, 0, self.query_positions, self.key_positions)
                first = int(seen.flatten(0, 1).any(0).byte().argmax())
            unseen = ~seen[..., first:].to(like.device)
            mask = _aligned(like, *unseen.shape).masked_fill_(unseen, -torch.inf)
            self.masks[spec.mask_function, like.device] = first, mask
        return self.masks[spec.mask_function, like.device]

    def attend(self, spec: LayerSpec, queries: Queries, keys: States, values: States, out: Output) -> None:
        first, mask = self._mask(spec, queries)
        queries, keys, values = self.rows(queries), self.slots(keys)[:, :, first:], self.slots(values)[:, :, first:]
        if spec.fusable:
            self.place(_fused_under(spec, queries, keys, values, mask), out)
        else:
            step = max(self.most_scores // (len(queries) * mask[:, 0].numel()), 1)
            parts = zip(queries.split(step, dim=2), mask.split(step, dim=1), strict=True)
            patterns = (softmax(_scores(spec, q, keys, m), spec.sinks) for q, m in parts)
            self.place(torch.cat([_mix(pattern, values) for pattern in patterns], dim=2), out)
        if self.readout:
            own, own_mask = self.explicit(queries.flatten(1, 2)), self.explicit(mask.flatten(0, 1)[None])[0]
            scores = _scores(spec, own, keys, own_mask)
            pattern = self.readout(
                spec.layer, pad(scores, (first, 0), value=-torch.inf) if first else scores, spec.sinks
            )
            if spec.layer in self.readout.hooked:
                self.place_explicit(_mix(pattern[..., first:], values), out)


Block = Causal | Masked


def _aligned(like: Tensor, *shape: int) -> Tensor:
    return like.new_zeros((*shape[:-1], shape[-1] + -shape[-1] % ALIGNMENT))[..., : shape[-1]]


def _fused(spec: LayerSpec, queries: Batch, keys: Batch, values: Batch, bias: Tensor | None) -> Batch:
    # Key-value heads join the batch axis, so the query heads that share one need no copy of it.
    grouped = queries.unflatten(0, (len(keys), -1)).transpose(1, 2).flatten(0, 1)
    keys, values = (states.flatten(0, 1)[:, None].expand(-1, grouped.shape[1], -1, -1) for states in (keys, values))
    out = scaled_dot_product_attention(grouped, keys, values, bias, is_causal=bias is None, scale=spec.scale)
    return out.unflatten(0, (-1, queries.shape[1])).transpose(1, 2).flatten(0, 1)


def _fused_under(spec: LayerSpec, queries: Batch, keys: Batch, values: Batch, mask: Mask) -> Batch:
    heads, batch, rows, _ = queries.shape
    if batch == 1 and rows >= KEY_COST:
        return _fused(spec, queries, keys, values, mask[None])
    # As rows of one head, the query heads that share a key fetch it once.
    group = heads // len(keys)
    if group > 1:
        mask = _aligned(mask, batch, group, *mask.shape[1:]).copy_(mask[:, None]).flatten(1, 2)
    folded = queries.transpose(0, 1).reshape(batch, len(keys), group * rows, -1)
    out = scaled_dot_product_attention(
        folded, keys.transpose(0, 1), values.transpose(0, 1), mask[:, None], scale=spec.scale
    )
    return out.reshape(batch, heads, rows, -1).transpose(0, 1)


def _grouped(rows: Batch, kv_heads: int) -> Float[Tensor, "kv_head batch group_row dim"]:
    return rows.unflatten(0, (kv_heads, -1)).transpose(1, 2).flatten(2, 3)


def _ungrouped(rows: Float[Tensor, "kv_head batch group_row dim"], heads: int) -> Batch:
    return rows.unflatten(2, (heads // len(rows), -1)).transpose(1, 2).flatten(0, 1)


def _scores(spec: LayerSpec, queries: Batch, keys: Batch, mask: Mask) -> Float[Tensor, "head batch_query key"]:
    scores = _ungrouped(_grouped(queries.float() * spec.scale, len(keys)) @ keys.float().mT, len(queries))
    if spec.softcap is not None:
        scores = torch.tanh(scores / spec.softcap) * spec.softcap
    return scores.add_(mask).flatten(1, 2)


def _mix(pattern: Float[Tensor, "head batch_query key"], values: Batch) -> Batch:
    batched = pattern.to(values.dtype).unflatten(1, (values.shape[1], -1))
    return _ungrouped(_grouped(batched, len(values)) @ values, len(pattern))
