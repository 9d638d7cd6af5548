"""A step of decoding has few rows, so its time goes to calls and not to arithmetic. This block makes the fewest calls.

Its indices and its mask are made once for all layers. Each key head and each group of rows is one entry of a batch, in
which the query heads of that key head follow each other as rows.
"""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from attnshare.engine import kernels
from attnshare.engine.block import Group, Masked, Output, Queries, padded
from attnshare.engine.cache import Cache, States
from attnshare.engine.kernels import KEY_COST, LayerSpec, to_device

Folded = Float[Tensor, "entry row dim"]


def is_step(groups: Sequence[Group]) -> bool:
    """Tell whether these are a few rows of replies that nothing changes, of which either all are read or none is."""
    pieces = [piece for group in groups for piece in group.pieces]
    if max(len(group.rows) for group in groups) >= KEY_COST:
        return False
    for piece in pieces:
        branch = piece.branch
        if not (branch and branch.decoded) or branch.hooked_layers or branch.has_own_keys or piece.eviction:
            return False
    return all(len(piece.explicit) == len(piece) for piece in pieces) or not any(piece.explicit for piece in pieces)


class Layout:
    """Where a block's rows lie in a folded batch, for the layers that have one shape."""

    def __init__(self, groups: Sequence[Group], mask: kernels.Mask, heads: int, kv_heads: int, width: int) -> None:
        n_groups, n_rows, n_keys = mask.shape
        self.shape = (kv_heads, n_groups, heads // kv_heads, n_rows)
        self.entries = (kv_heads * n_groups, heads // kv_heads * n_rows, -1)
        self.mask = kernels.aligned_zeros(mask, *self.entries[:2], n_keys)
        self.mask.view(*self.shape, n_keys).copy_(mask[:, None])
        rows = padded([group.rows for group in groups])
        self.is_whole_pass = n_groups == 1 and n_rows == width
        if not self.is_whole_pass:
            first_rows = width * np.arange(heads).reshape(kv_heads, 1, -1, 1)
            self.queries = to_device((first_rows + rows[:, None]).ravel(), mask.device)
            is_real = np.arange(n_rows) < np.array([len(group.rows) for group in groups])[:, None]
            places = np.arange(np.prod(self.shape)).reshape(self.shape).transpose(1, 3, 0, 2)
            self.outputs = to_device(places[is_real].ravel(), mask.device)
            self.rows = to_device(rows[is_real], mask.device)


class Step(Masked):
    def __init__(self, groups: Sequence[Group], cache: Cache, device: torch.device, most_scores: int) -> None:
        super().__init__(groups, cache, device, most_scores)
        self.groups = groups
        self.layouts: dict[object, Layout | None] = {}

    def _layout(self, spec: LayerSpec, queries: Queries, keys: States) -> Layout | None:
        """A layer with sinks, a soft cap or a window that has moved on has none, and takes the general way."""
        heads, width, _ = queries.shape
        key = (spec.mask_function, spec.fusable, queries.device, heads, keys.shape[0])
        if key not in self.layouts:
            first_key, mask = self._mask(spec, queries)
            mask = mask.float() if self.readout else mask
            is_plain = spec.fusable and not first_key
            self.layouts[key] = Layout(self.groups, mask, heads, keys.shape[0], width) if is_plain else None
        return self.layouts[key]

    def attend(self, spec: LayerSpec, queries: Queries, keys: States, values: States, out: Output) -> None:
        layout = self._layout(spec, queries, keys)
        if layout is None:
            super().attend(spec, queries, keys, values, out)
        elif layout.is_whole_pass:
            output = self._attend(spec, layout, queries.reshape(layout.entries), keys, values)
            out.transpose(0, 1).copy_(output.reshape(queries.shape[0], queries.shape[1], -1))
        else:
            folded = queries.flatten(0, 1).index_select(0, layout.queries).view(layout.entries)
            output = self._attend(spec, layout, folded, keys, values).flatten(0, 1)
            out.index_copy_(0, layout.rows, output.index_select(0, layout.outputs).view(-1, *out.shape[1:]))

    def _attend(self, spec: LayerSpec, layout: Layout, queries: Folded, keys: States, values: States) -> Folded:
        keys, values = self.slots.as_entries(keys), self.slots.as_entries(values)
        if not self.readout:
            return scaled_dot_product_attention(
                queries[None], keys[None], values[None], layout.mask[None], scale=spec.scale
            )[0]
        if keys.dtype != torch.float32:
            queries, keys = queries.float(), keys.float()
        pattern = torch.baddbmm(layout.mask, queries, keys.mT, alpha=spec.scale).softmax(-1)
        self.readout.note(spec.layer, pattern, layout.shape)
        if values.dtype == torch.float32:
            return torch.bmm(pattern, values)
        dtype = torch.float32 if kernels.is_widened(values) else values.dtype
        return torch.bmm(pattern.to(dtype), values.to(dtype)).to(values.dtype)
