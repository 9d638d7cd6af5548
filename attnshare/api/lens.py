"""The share from a TransformerLens ActivationCache."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from attnshare.errors import AttnshareError
from attnshare.prompt import Reading


def share_from_cache(
    cache: Mapping[str, Any],
    needle: range,
    *,
    short: tuple[Mapping[str, Any], range] | None = None,
    heads: Sequence[Sequence[int]] | None = None,
    query: int = -1,
) -> float:
    """The share of one prompt's attention, at token `query`, that falls on the tokens in `needle`.

    Give either `heads`, as (layer, head) pairs, or `short`: the cache of the short prompt and the needle's tokens
    in it, from which the top 8 heads are chosen. A negative `query` counts from the end of each prompt.
    """
    from attnshare.tasks.share import TOP_K, ranked_heads, share

    if short is not None and heads is None:
        if query >= 0:
            raise AttnshareError("With a short prompt, count query from the end, so that it names one token in both.")
        heads = ranked_heads(_reading(*short, query))[:TOP_K]
    elif short is not None or heads is None or not len(heads):
        raise AttnshareError("Give either heads or short. Heads chosen in the long prompt would flatter the share.")
    reading, chosen = _reading(cache, needle, query), [(int(layer), int(head)) for layer, head in heads]
    for layer, head in chosen:
        if layer not in reading.layers or not 0 <= head < reading.mass["needle"].shape[1]:
            raise AttnshareError(f"The cache has no pattern for layer {layer}, head {head}.")
    return share(reading, chosen)


def _reading(cache: Mapping[str, Any], needle: range, query: int) -> Reading:
    mass = {}
    for name, pattern in cache.items():
        if match := re.fullmatch(r"blocks\.(\d+)\.attn\.hook_pattern", name):
            if pattern.ndim == 4 and len(pattern) != 1:
                raise AttnshareError(f"The cache holds {len(pattern)} prompts. Give one at a time.")
            n = pattern.shape[-1]
            if not (len(needle) and min(needle) >= 0 and -n <= query < n and max(needle) <= query % n):
                raise AttnshareError(f"The needle {needle} must lie before token {query} of the cache's {n} tokens.")
            mass[int(match[1])] = pattern[..., query, list(needle)].detach().float().sum(-1).flatten().cpu().numpy()
    if not mass:
        raise AttnshareError("The cache has no blocks.L.attn.hook_pattern. Run the model with those hooks cached.")
    return Reading((), (), {"needle": np.stack([mass[layer] for layer in sorted(mass)])}, tuple(sorted(mass)))
