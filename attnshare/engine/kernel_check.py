"""Check PyTorch's fused attention kernel at the row counts where its tiles begin and end.

A kernel works in tiles of 32 rows or a multiple of that, and a last tile of one row or one row short takes code of its
own. Short prompts never reach it. So the kernel is tried directly, on random states of the model's own head sizes.
"""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn.attention import sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

from attnshare.engine import kernels
from attnshare.engine.forward import HeadShape
from attnshare.engine.sizes import Sizes
from attnshare.engine.traits import BACKENDS

TILE = 32
EARLIER_KEYS = 7
TOLERANCE = {torch.float16: 0.02, torch.bfloat16: 0.15}  # in outputs whose size is about 1; in float32, 0.005


def tile_edges(most_rows: int) -> list[int]:
    """List the row counts on both sides of each multiple of 32, up to the multiple `most_rows`."""
    return [multiple + side for multiple in range(TILE, most_rows + 1, TILE) for side in (-1, 1)]


def kernel_fault(shapes: Iterable[HeadShape], dtype: torch.dtype, sizes: Sizes) -> str | None:
    """Return a sentence about the first row count at which the fused kernel is wrong, or None if it is always right."""
    row_counts = tile_edges(sizes.block_rows)
    for shape in shapes:
        generator = torch.Generator().manual_seed(0)
        n = row_counts[-1] + EARLIER_KEYS
        axes = ((shape.heads, shape.key_dim), (shape.kv_heads, shape.key_dim), (shape.kv_heads, shape.value_dim))
        queries, keys, values = (
            torch.randn(heads, 1, n, dim, generator=generator).to(shape.device, dtype) for heads, dim in axes
        )
        with torch.no_grad(), sdpa_kernel(BACKENDS):
            errors = [torch.stack(list(_errors(rows, queries, keys, values, sizes))).max() for rows in row_counts]
        for rows, error in zip(row_counts, torch.stack(errors).tolist(), strict=True):
            if not error <= TOLERANCE.get(dtype, 0.005):
                return f"PyTorch's fused attention is off by {error:.1e} on {rows} rows on this device"
    return None


def _errors(rows: int, queries: Tensor, keys: Tensor, values: Tensor, sizes: Sizes) -> Iterator[Tensor]:
    """Make each kind of call that the fast path makes, and yield its error in the first and the last two rows."""
    spec = kernels.LayerSpec(layer=0, scale=3 * queries.shape[-1] ** -0.5)  # sharp, so that a wrong key shows
    queries = queries[:, :, :rows]
    checked = [0, rows - 2, rows - 1]

    def error(output: Tensor, n_keys: int, mask: Tensor) -> Tensor:
        scores = kernels.explicit_scores(spec, queries[:, :, checked], keys[:, :, :n_keys], mask[:, checked])
        expected = kernels.weighted_values(scores.softmax(-1), values[:, :, :n_keys].float())
        return (output[:, :1, checked] - expected).abs().max()

    n_keys = rows + EARLIER_KEYS
    later = torch.ones(rows, n_keys, dtype=torch.bool, device=queries.device).triu(EARLIER_KEYS + 1)
    mask = kernels.aligned_zeros(queries, 1, rows, n_keys).masked_fill_(later, -torch.inf)
    over_prefix = (queries, keys[:, :, :n_keys], values[:, :, :n_keys])
    yield error(kernels.fused_under_mask(spec, *over_prefix, mask), n_keys, mask)
    square = kernels.fused(spec, queries, keys[:, :, :rows], values[:, :, :rows], None)
    yield error(square, rows, mask[..., EARLIER_KEYS:])
    if sizes.over_prefix:
        yield error(kernels.fused(spec, *over_prefix, causal_lower_right(rows, n_keys)), n_keys, mask)
    if sizes.batched:
        twice = [states.repeat(1, 2, 1, 1) for states in over_prefix]
        both_masks = kernels.aligned_zeros(queries, 2, rows, n_keys).copy_(mask)
        yield error(kernels.fused_under_mask(spec, twice[0], twice[1], twice[2], both_masks), n_keys, mask)
