"""The public function that takes the share from a TransformerLens cache, or from transformers' own attentions."""

import re
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from attnshare.errors import AttnshareError
from attnshare.reading import Reading

Cache = Mapping[str, Any] | Sequence[Any]


def share_from_cache(
    cache: Cache,
    needle: range,
    *,
    short: tuple[Cache, range] | None = None,
    heads: Sequence[Sequence[int]] | None = None,
    query: int = -1,
) -> float:
    """Return the share of one prompt's attention, at token `query`, that falls on the tokens in `needle`.

    Give either `heads`, as (layer, head) pairs, or `short`: the cache of the short prompt and the needle's tokens
    in it, from which the top heads are chosen. A negative `query` counts from the end of each prompt.
    """
    if short is not None and heads is None:
        if query >= 0:
            raise AttnshareError("With a short prompt, count query from the end, so that it names one token in both.")
        heads = _reading(*short, query).top_heads("needle")
    elif short is not None or heads is None or not len(heads):
        raise AttnshareError("Give either heads or short. Heads chosen in the long prompt would flatter the share.")
    reading = _reading(cache, needle, query)
    chosen = [(int(layer), int(head)) for layer, head in heads]
    for layer, head in chosen:
        if layer not in reading.layers or not 0 <= head < reading.mass["needle"].shape[1]:
            raise AttnshareError(f"The cache has no pattern for layer {layer}, head {head}.")
    return reading.share("needle", chosen)


def _patterns(cache: Any) -> dict[int, Any]:
    """Find each layer's attention pattern in a cache, a model's output, or a tuple of attentions."""
    cache = getattr(cache, "attentions", cache)
    if isinstance(cache, tuple | list):
        return {layer: pattern for layer, pattern in enumerate(cache) if pattern is not None}
    if not hasattr(cache, "items"):
        raise AttnshareError("Give an ActivationCache, or the attentions of a model run with output_attentions=True.")
    matches = ((re.fullmatch(r"blocks\.(\d+)\.attn\.hook_pattern", name), pattern) for name, pattern in cache.items())
    return {int(match[1]): pattern for match, pattern in matches if match}


def _reading(cache: Any, needle: range, query: int) -> Reading:
    if isinstance(needle, str) or not all(isinstance(token, Integral) for token in needle):
        raise AttnshareError("The needle is a range of token indices. To give it by its words, use Model.prompt.")
    patterns = dict(sorted(_patterns(cache).items()))
    if not patterns:
        raise AttnshareError("The cache has no blocks.L.attn.hook_pattern. Run the model with those hooks cached.")
    masses = []
    for pattern in patterns.values():
        if pattern.ndim == 4 and len(pattern) != 1:
            raise AttnshareError(f"The cache holds {len(pattern)} prompts. Give one at a time.")
        n = pattern.shape[-1]
        if not (len(needle) and min(needle) >= 0 and -n <= query < n and max(needle) <= query % n):
            raise AttnshareError(f"The needle {needle} must lie before token {query} of the cache's {n} tokens.")
        masses.append(pattern[..., query, list(needle)].detach().float().sum(-1).flatten().cpu().numpy())
    return Reading((), (), {"needle": np.stack(masses)}, tuple(patterns))
