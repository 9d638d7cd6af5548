"""The arithmetic of attention on a batch of rows: by PyTorch's fused kernel, or with explicit scores.

The fused kernel never holds a query-by-key matrix for each head. Explicit scores do, in float32, so they serve only
the rows that are read or hooked, and the layers that the kernel cannot express.

Where several query heads share a key head, the keys are never expanded to a head stride of 0. Given such keys and a
mask, CUDA's memory-efficient kernel applies the mask of row 0 to a last tile of one row (pytorch/pytorch#191937).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from einops import repeat
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

Batch = Float[Tensor, "head batch row dim"]
Mask = Float[Tensor, "batch query key"]  # it is added to the scores
Scores = Float[Tensor, "head query key"]
Dropped = Bool[Tensor, "kv_head batch query key"]
Sinks = Float[Tensor, "head"]
KEY_COST = 48  # fetching a key costs about as much as this many rows attending to it
ALIGNMENT = 16  # the memory-efficient kernel refuses a mask whose rows start elsewhere
WIDENS_BFLOAT16 = torch.backends.cpu.get_cpu_capability() == "AVX2"  # its products are faster in float32 there


class LayerSpec(NamedTuple):
    """How one layer of the model attends."""

    layer: int
    scale: float
    mask_function: Callable[..., Tensor] | None = None  # the model's rule, where it hides more than later tokens
    softcap: float | None = None
    sinks: Sinks | None = None
    place: int = 0  # its place among the layers that attend

    @property
    def fusable(self) -> bool:
        return self.softcap is None and self.sinks is None


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array to the device, without waiting for the device to finish its other work."""
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")


def aligned_zeros(like: Tensor, *shape: int) -> Tensor:
    """Make a mask of zeros whose rows start at the addresses that the fused kernel accepts."""
    n_keys = shape[-1]
    return like.new_zeros((*shape[:-1], n_keys + -n_keys % ALIGNMENT))[..., :n_keys]


def is_widened(states: Tensor) -> bool:
    """Tell whether a product with these states is to be computed in float32, and then rounded."""
    return WIDENS_BFLOAT16 and states.is_cpu and states.dtype == torch.bfloat16


def fused(spec: LayerSpec, queries: Batch, keys: Batch, values: Batch, bias: Tensor | None) -> Batch:
    """Attend with many rows. Without a bias, attention is causal."""
    group = len(queries) // len(keys)
    queries, keys, values = (states.transpose(0, 1) for states in (queries, keys, values))
    if bias is None and queries.is_cpu:  # one call with every head divides the causal triangle evenly among threads
        output = scaled_dot_product_attention(
            queries, keys, values, None, is_causal=True, scale=spec.scale, enable_gqa=group > 1
        )
        return output.transpose(0, 1)
    # Not every GPU kernel takes grouped heads, so each call takes one query head for each key head.
    outputs = [
        scaled_dot_product_attention(
            queries[:, member::group], keys, values, bias, is_causal=bias is None, scale=spec.scale
        )
        for member in range(group)
    ]
    if group == 1:
        return outputs[0].transpose(0, 1)
    by_row = torch.stack([output.transpose(1, 2) for output in outputs], dim=3)  # [batch, row, kv_head, member, dim]
    return by_row.flatten(2, 3).permute(2, 0, 1, 3)


def fused_under_mask(
    spec: LayerSpec, queries: Batch, keys: Batch, values: Batch, mask: Mask, dropped: Dropped | None = None
) -> Batch:
    """Attend under a mask. With few rows, the query heads of a group become rows of one head, and fetch keys once."""
    heads, batch, rows, _ = queries.shape
    bias = mask[:, None]  # as [batch, kv_head, query, key]
    if dropped is not None:
        bias = aligned_zeros(mask, batch, len(keys), *mask.shape[1:]).copy_(bias)
        bias.masked_fill_(dropped.transpose(0, 1), -torch.inf)
    if batch == 1 and rows >= KEY_COST:
        return fused(spec, queries, keys, values, bias)
    group = heads // len(keys)
    if group > 1:
        bias = aligned_zeros(bias, *bias.shape[:2], group, *bias.shape[2:]).copy_(bias[:, :, None]).flatten(2, 3)
    folded = queries.transpose(0, 1).reshape(batch, len(keys), group * rows, -1)
    output = scaled_dot_product_attention(folded, keys.transpose(0, 1), values.transpose(0, 1), bias, scale=spec.scale)
    return output.reshape(batch, heads, rows, -1).transpose(0, 1)


def explicit_scores(spec: LayerSpec, queries: Batch, keys: Batch, mask: Mask, dropped: Dropped | None = None) -> Scores:
    """Compute every score in float32. The rows of the whole batch follow each other along the query axis."""
    products = _by_key_head(queries.float() * spec.scale, len(keys)) @ keys.float().mT
    scores = _by_query_head(products, len(queries))
    if spec.softcap is not None:
        scores = torch.tanh(scores / spec.softcap) * spec.softcap
    if dropped is not None:
        scores = scores.masked_fill(dropped.repeat_interleave(len(queries) // len(keys), 0), -torch.inf)
    return scores.add_(mask).flatten(1, 2)


def softmax(scores: Scores, sinks: Sinks | None) -> Scores:
    """Turn scores into a pattern. A learned sink takes attention and has no key, so then rows sum to less than 1."""
    if sinks is None:
        return scores.softmax(-1)
    column = repeat(sinks.to(scores), "head -> head query 1", query=scores.shape[1])
    return torch.cat([scores, column], dim=-1).softmax(-1)[..., :-1]


def weighted_values(pattern: Scores, values: Batch) -> Batch:
    """Compute each head's output from its explicit pattern."""
    dtype = torch.float32 if is_widened(values) else values.dtype
    batched = pattern.to(dtype).unflatten(1, (values.shape[1], -1))
    products = _by_key_head(batched, len(values)) @ values.to(dtype)
    return _by_query_head(products.to(values.dtype), len(pattern))


def _by_key_head(rows: Batch, kv_heads: int) -> Float[Tensor, "kv_head batch group_row dim"]:
    return rows.unflatten(0, (kv_heads, -1)).transpose(1, 2).flatten(2, 3)


def _by_query_head(rows: Float[Tensor, "kv_head batch group_row dim"], heads: int) -> Batch:
    return rows.unflatten(2, (heads // len(rows), -1)).transpose(1, 2).flatten(0, 1)
