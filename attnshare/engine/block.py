"""A block is a batch of attention work that is done at once: groups of rows, each with the keys that it sees."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import pad

from attnshare.engine import kernels
from attnshare.engine.cache import Cache, States
from attnshare.engine.hook_points import KEYS, VALUES
from attnshare.engine.kernels import Batch, Dropped, LayerSpec, Mask, to_device
from attnshare.engine.readout import Readout, View
from attnshare.engine.tree import Piece

Queries = Float[Tensor, "head query dim"]
Output = Float[Tensor, "query head dim"]


@dataclass(frozen=True)
class Group:
    """Pieces whose rows attend to one list of keys."""

    pieces: Sequence[Piece]
    rows: np.ndarray  # where their tokens are in the pass
    slots: np.ndarray  # where their keys are in the cache
    paths: Sequence[np.ndarray] = ()  # under a mask, the slots that each piece sees


def padded(lists: Sequence[np.ndarray]) -> np.ndarray:
    """Stack lists of numbers as the rows of a table. A short list repeats its last entry."""
    if len(set(map(len, lists))) == 1:
        return np.concatenate(lists).reshape(len(lists), -1)
    table = np.empty((len(lists), max(map(len, lists))), dtype=np.int64)
    for row, numbers in zip(table, lists, strict=True):
        row[: len(numbers)] = numbers
        row[len(numbers) :] = numbers[-1]
    return table


class Gather:
    """Takes lists of rows out of a [head, row, dim] tensor, and sets them side by side as a batch."""

    def __init__(self, lists: Sequence[np.ndarray], device: torch.device) -> None:
        self.table = table = padded(lists)
        self.shape = table.shape
        self.index: slice | Tensor
        if len(table) == 1 and (table[0, 1:] - table[0, :-1] == 1).all():  # one unbroken list needs no copy
            self.index = slice(int(table[0, 0]), int(table[0, -1]) + 1)
        else:
            self.index = to_device(table.ravel(), device)

    def index_on(self, device: torch.device) -> slice | Tensor:
        return self.index if isinstance(self.index, slice) else self.index.to(device)

    def __call__(self, states: Tensor) -> Batch:
        index = self.index_on(states.device)
        rows = states[:, index] if isinstance(index, slice) else states.index_select(1, index)
        return rows.unflatten(1, self.shape)

    def as_entries(self, states: Tensor) -> Float[Tensor, "head_list row dim"]:
        """Take the same rows, with the heads and the lists along one axis."""
        if isinstance(self.index, slice):
            return states.narrow(1, self.index.start, self.shape[1])
        return states.index_select(1, self.index.to(states.device)).view(-1, self.shape[1], states.shape[2])


class Scatter:
    """Writes the rows of a batch back to their rows of the pass, and leaves out the padding."""

    def __init__(self, rows: Sequence[np.ndarray], padding: Sequence[int], width: int, device: torch.device) -> None:
        """Each list of `rows` is one entry of the batch. It is `width` long, and starts with `padding` blank rows."""
        after_padding = np.arange(width) - np.array(padding)[:, None]
        is_real = (after_padding >= 0) & (after_padding < np.array(list(map(len, rows)))[:, None])
        self.source = Gather([np.flatnonzero(is_real)], device)
        self.target = Gather([np.concatenate(rows)], device)

    def __call__(self, batch: Batch, out: Output) -> None:
        out[self.target.index_on(out.device)] = self.source(batch.flatten(1, 2))[:, 0].transpose(0, 1)


class Causal:
    """A block of stretches that see all of their path, so the flash kernel takes them with no mask."""

    has_tail = False

    def __init__(self, groups: Sequence[Group], device: torch.device, is_square: bool) -> None:
        """If `is_square`, each earlier key gets a blank query, which makes the work square. Their output is dropped."""
        padding = [len(group.slots) - len(group.rows) if is_square else 0 for group in groups]
        rows = [np.append(np.full(n, group.rows[0]), group.rows) for n, group in zip(padding, groups, strict=True)]
        self.rows = Gather(rows, device)
        self.slots = Gather([group.slots for group in groups], device)
        self.scatter = Scatter([group.rows for group in groups], padding, self.rows.shape[1], device)
        self.bias = None if is_square else causal_lower_right(self.rows.shape[1], self.slots.shape[1])

    def attend(self, spec: LayerSpec, queries: Queries, keys: States, values: States, out: Output) -> None:
        self.scatter(kernels.fused(spec, self.rows(queries), self.slots(keys), self.slots(values), self.bias), out)


class Masked:
    """A block in which a mask lets each row see the keys on its own path. Rows that are read or hooked lie here."""

    def __init__(self, groups: Sequence[Group], cache: Cache, device: torch.device, most_scores: int) -> None:
        self.most_scores = most_scores
        self.has_tail = any(piece.branch for group in groups for piece in group.pieces)
        self.rows = Gather([group.rows for group in groups], device)
        self.slots = Gather([group.slots for group in groups], device)
        self.scatter = Scatter([group.rows for group in groups], [0] * len(groups), self.rows.shape[1], device)
        columns = [[group.slots.searchsorted(path) for path in group.paths] for group in groups]
        self._prepare_masks(groups, columns, cache, device)
        self._prepare_readout(groups, columns, cache, device)
        self._prepare_evictions(groups, cache, device)
        # A piece whose keys or values are hooked is alone in its group.
        self.with_own_keys = [
            (entry, group.pieces[0], columns[entry][0], cache.positions[group.slots[columns[entry][0]]])
            for entry, group in enumerate(groups)
            if group.pieces[0].has_own_keys
        ]

    def _prepare_evictions(self, groups: Sequence[Group], cache: Cache, device: torch.device) -> None:
        """Send the device the keys that each piece has lost, as [layer, kv_head, piece, key]."""
        self.dropped: Tensor | None = None
        pieces = [(group, piece) for group in groups for piece in group.pieces]
        shapes = [piece.eviction.is_dropped.shape[:2] for _, piece in pieces if piece.eviction]
        if not shapes:
            return
        dropped = np.zeros((*shapes[0], len(pieces), self.slots.shape[1]), dtype=bool)
        for number, (group, piece) in enumerate(pieces):
            if piece.eviction:
                tokens = cache.positions[group.slots]
                in_context = np.flatnonzero(tokens < piece.eviction.is_dropped.shape[-1])
                dropped[:, :, number, in_context] = piece.eviction.is_dropped[..., tokens[in_context]]
        self.dropped = to_device(dropped, device)

    def _hooked(self, kind: str, layer: int, states: Batch) -> Batch:
        """Lay a piece's keys or values out over its own tokens, and pass them through its hooks."""
        for entry, piece, columns, tokens in self.with_own_keys:
            if piece.branch and (kind, layer) in piece.hooked_points:
                by_token = states.new_zeros((piece.tokens.stop, len(states), states.shape[-1]))
                by_token[tokens] = states[:, entry, columns].transpose(0, 1)
                by_token = piece.branch.through_hooks(kind, layer, by_token, piece.tokens)
                states = states.clone()  # it may be the cache itself
                states[:, entry, columns] = by_token[tokens].transpose(0, 1)
        return states

    def _prepare_masks(
        self, groups: Sequence[Group], columns: list[list[np.ndarray]], cache: Cache, device: torch.device
    ) -> None:
        """Send the device what it needs to build masks.

        `columns` says where each piece's path is in its group's keys.
        """
        paths = [path for group_columns in columns for path in group_columns]
        on_path = np.zeros((len(paths), self.slots.shape[1]), dtype=bool)
        for flags, path in zip(on_path, paths, strict=True):
            flags[path] = True
        n_rows = np.array([len(group.rows) for group in groups])
        # The rows are numbered through all groups here. A short group repeats its last one.
        rows = (n_rows.cumsum() - n_rows)[:, None] + np.minimum(np.arange(n_rows.max()), n_rows[:, None] - 1)
        pieces = [piece for group in groups for piece in group.pieces]
        piece_of_row = np.arange(len(pieces)).repeat(list(map(len, pieces)))[rows]
        positions = np.concatenate([piece.positions for piece in pieces])[rows]
        self.on_path = to_device(on_path, device)
        self.piece_of_row = to_device(piece_of_row, device)
        self.query_positions = to_device(positions, device)[..., None]
        self.key_positions = to_device(cache.positions[self.slots.table], device)[:, None]
        self.masks: dict[object, tuple[int, Mask]] = {}

    def _prepare_readout(
        self, groups: Sequence[Group], columns: list[list[np.ndarray]], cache: Cache, device: torch.device
    ) -> None:
        """Find the rows that need explicit scores. The plan sees to it that all groups have some, or none has."""
        self.readout: Readout | None = None
        # In a step of a watched reply, every row is explicit. The fused kernel would then only repeat the work.
        self.is_all_explicit = all(len(piece.explicit) == len(piece) for group in groups for piece in group.pieces)
        width = max(sum(len(piece.explicit) for piece in group.pieces) for group in groups)
        if not width:
            return
        views = []
        in_batch, in_pass = [], []
        for entry, group in enumerate(groups):
            rows: list[int] = []
            first_row = 0
            for piece, path in zip(group.pieces, columns[entry], strict=True):
                if piece.branch and piece.explicit:
                    key_tokens = cache.positions[group.slots[path]]
                    views.append(View(piece.branch, piece.explicit, entry * width + len(rows), path, key_tokens))
                    rows += [first_row + token - piece.tokens.start for token in piece.explicit]
                first_row += len(piece)
            if not self.is_all_explicit:
                in_batch.append(entry * self.rows.shape[1] + np.array(rows))
                in_pass.append(group.rows[rows])
        self.readout = Readout(views, len(groups) * width, self.slots.shape[1], device, self.most_scores)
        if self.is_all_explicit:
            self.scatter_explicit = self.scatter
            return
        self.explicit_rows = Gather(in_batch, device)
        self.scatter_explicit = Scatter(in_pass, [0] * len(groups), width, device)

    def _mask(self, spec: LayerSpec, like: Tensor) -> tuple[int, Mask]:
        """Return the first key that any row can see, and the mask over the keys from that one on."""
        if (spec.mask_function, like.device) not in self.masks:
            seen = self.on_path[self.piece_of_row] & (self.key_positions <= self.query_positions)
            first_key = 0
            if spec.mask_function:
                # The rule is asked about positions, so a sliding window counts the masked tokens that were dropped.
                seen &= spec.mask_function(0, 0, self.query_positions, self.key_positions)
                first_key = int(seen.flatten(0, 1).any(0).byte().argmax())
            unseen = ~seen[..., first_key:].to(like.device)
            mask = kernels.aligned_zeros(like, *unseen.shape).masked_fill_(unseen, -torch.inf)
            self.masks[spec.mask_function, like.device] = first_key, mask
        return self.masks[spec.mask_function, like.device]

    def attend(self, spec: LayerSpec, queries: Queries, keys: States, values: States, out: Output) -> None:
        first_key, mask = self._mask(spec, queries)
        queries = self.rows(queries)
        keys = self._hooked(KEYS, spec.layer, self.slots(keys))[:, :, first_key:]
        values = self._hooked(VALUES, spec.layer, self.slots(values))[:, :, first_key:]
        dropped = None
        if self.dropped is not None:
            dropped = self.dropped[spec.place][:, self.piece_of_row, first_key:].to(keys.device)
        if not self.is_all_explicit:
            self.scatter(self._attend_with_every_row(spec, queries, keys, values, mask, dropped), out)
            if not self.readout:
                return
            queries = self.explicit_rows(queries.flatten(1, 2))
            mask = self.explicit_rows(mask.flatten(0, 1)[None])[0]
            dropped = None if dropped is None else self.explicit_rows(dropped.flatten(1, 2))
        assert self.readout
        scores = kernels.explicit_scores(spec, queries, keys, mask, dropped)
        if first_key:
            scores = pad(scores, (first_key, 0), value=-torch.inf)
        pattern = self.readout.attend(spec.layer, scores, spec.sinks)
        if self.readout.attributed:
            self.readout.note_taken(pattern, values, first_key)
        if self.is_all_explicit or spec.layer in self.readout.hooked_layers:
            self.scatter_explicit(kernels.weighted_values(pattern[..., first_key:], values), out)

    def _attend_with_every_row(
        self, spec: LayerSpec, queries: Batch, keys: Batch, values: Batch, mask: Mask, dropped: Dropped | None
    ) -> Batch:
        """Use the fused kernel where it can serve. Otherwise take a few rows at a time, within `most_scores`."""
        if spec.fusable:
            return kernels.fused_under_mask(spec, queries, keys, values, mask, dropped)
        step = max(self.most_scores // (len(queries) * mask[:, 0].numel()), 1)
        outputs = []
        for start in range(0, queries.shape[2], step):
            rows = slice(start, start + step)
            of_rows = None if dropped is None else dropped[:, :, rows]
            scores = kernels.explicit_scores(spec, queries[:, :, rows], keys, mask[:, rows], of_rows)
            outputs.append(kernels.weighted_values(kernels.softmax(scores, spec.sinks), values))
        return torch.cat(outputs, dim=2)


Block = Causal | Masked
