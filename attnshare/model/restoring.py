"""Say why a compressed cache harms an answer: how much of the needle it kept, and what giving the needle back wins."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool

from attnshare.cache_policy import CachePolicy
from attnshare.engine.hook_points import KEYS, VALUES
from attnshare.model.inside import Donor
from attnshare.prompt import Decoding, Prompt, Reads, Spans, indices
from attnshare.reading import Compression, Read, Reading


def with_compression(
    prompts: Sequence[Prompt], readings: Sequence[Reading], policy: CachePolicy, read: Read, read_unchanged: Read
) -> list[Reading]:
    """Add to each compressed prompt's reading what was kept. Where a needle's answer is scored, explain that too.

    `read` runs prompts as they are, and `read_unchanged` may answer from what other variants have read.
    """
    result = list(readings)
    explained = []
    for place, prompt in enumerate(prompts):
        if prompt.changes.eviction or prompt.changes.rounding:
            kept = prompt.changes.eviction.kept if prompt.changes.eviction else policy.kept
            result[place] = replace(readings[place], compression=Compression(kept))
            if "needle" in prompt.spans and prompt.answers and prompt.reads.deciding is not None:
                explained.append(place)
    if not explained:
        return result
    chosen = [prompts[place] for place in explained]
    unchanged = read_unchanged(list(map(_by_needle_token, chosen)))
    twins = _with_own_states(chosen, unchanged[0].layers, read) if policy.is_rounding else list(map(_unevicted, chosen))
    wanted = [twin for twin, prompt in zip(twins, chosen, strict=True) if twin is not prompt]
    restored = dict(zip(map(id, wanted), read(wanted) if wanted else (), strict=True))
    for place, twin, reading in zip(explained, twins, unchanged, strict=True):
        by_token = np.stack([reading.mass[str(token)] for token in _needle(prompts[place])], axis=-1)
        on_kept = (by_token * _is_kept(prompts[place], by_token.shape[1])).sum(-1)
        compression = result[place].compression
        assert compression
        compression = Compression(compression.kept, by_token.sum(-1), on_kept, restored.get(id(twin), readings[place]))
        result[place] = replace(readings[place], compression=compression)
    return result


def _needle(prompt: Prompt) -> np.ndarray:
    return np.unique(indices(prompt.spans["needle"]))


def _uncompressed(prompt: Prompt) -> Prompt:
    return prompt.with_changes(context_end=None, eviction=None, rounding=None)


def _by_needle_token(prompt: Prompt) -> Prompt:
    """Make the unchanged prompt in which each token of the needle is a span too."""
    tokens = {str(token): (range(token, token + 1),) for token in _needle(prompt).tolist()}
    return replace(_uncompressed(prompt), spans=Spans(prompt.spans, **tokens), answers=(), reads=Reads())


def _is_kept(prompt: Prompt, n_heads: int) -> Bool[np.ndarray, "layer head token"] | bool:
    if prompt.changes.eviction is None:
        return True
    is_dropped, needle = prompt.changes.eviction.is_dropped, _needle(prompt)
    on_needle = is_dropped[..., needle.clip(max=is_dropped.shape[-1] - 1)] & (needle < is_dropped.shape[-1])
    return ~on_needle.repeat(n_heads // is_dropped.shape[1], axis=1)


def _unevicted(prompt: Prompt) -> Prompt:
    """Give a prompt its needle back. If it has lost none of it, return the prompt itself."""
    eviction = prompt.changes.eviction
    assert eviction
    is_needle = np.isin(np.arange(eviction.is_dropped.shape[-1]), _needle(prompt))
    if not eviction.is_dropped[..., is_needle].any():
        return prompt
    return prompt.with_changes(eviction=replace(eviction, is_dropped=eviction.is_dropped & ~is_needle))


def _with_own_states(prompts: Sequence[Prompt], layers: Sequence[int], read: Read) -> list[Prompt]:
    """Let the rows after each context see the keys and values that the unchanged model has for its needle."""
    points = [kind.format(layer) for layer in layers for kind in (KEYS, VALUES)]
    donors = [Donor(_needle(prompt)) for prompt in prompts]
    plain = [replace(_uncompressed(prompt), answers=(), reads=Reads(), decoding=Decoding()) for prompt in prompts]
    read([donor.noting(prompt.with_changes(edits=()), points) for donor, prompt in zip(donors, plain, strict=True)])
    return [
        donor.giving(prompt.with_changes(own_start=prompt.changes.context_end), points)
        for donor, prompt in zip(donors, prompts, strict=True)
    ]
