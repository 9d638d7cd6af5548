"""Say why a compressed cache harms an answer: how much of the needle it kept, and what giving the needle back wins."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool

from attnshare.cache_policy import CachePolicy
from attnshare.engine.hook_points import KEYS, VALUES
from attnshare.model.inside import Donor
from attnshare.prompt import Decoding, Prompt, Reads, Spans, indices
from attnshare.reading import Compression, Reading
from attnshare.rounds import ReadStep, Step, one_round, together


def with_compression(
    prompts: Sequence[Prompt], policy: CachePolicy, layers: Sequence[int], read_compressed: ReadStep
) -> Step[list[Reading]]:
    """Read prompts, and add to each compressed one what was kept. Where a needle's answer is scored, explain that."""
    compressed = [prompt for prompt in prompts if prompt.changes.is_compressed]
    others = [prompt for prompt in prompts if not prompt.changes.is_compressed]
    explained = [one for one in compressed if "needle" in one.spans and one.answers and one.reads.deciding is not None]
    restoring = (yield from _with_own_states(explained, layers)) if policy.is_rounding else map(_unevicted, explained)
    as_they_are = [others, list(map(_by_needle_token, explained)), list(restoring)]
    found = yield from together([read_compressed(compressed), *map(one_round, as_they_are)])
    of_compressed, of_others, unchanged, restored = found

    readings = dict(zip(others, of_others, strict=True))
    reasons = dict(zip(explained, zip(unchanged, restored, strict=True), strict=True))
    for prompt, reading in zip(compressed, of_compressed, strict=True):
        kept = prompt.changes.eviction.kept if prompt.changes.eviction else policy.kept
        compression = _explanation(prompt, kept, *reasons[prompt]) if prompt in reasons else Compression(kept)
        readings[prompt] = replace(reading, compression=compression)
    return [readings[prompt] for prompt in prompts]


def _explanation(prompt: Prompt, kept: float, unchanged: Reading, restored: Reading) -> Compression:
    by_token = np.stack([unchanged.mass[str(token)] for token in _needle(prompt)], axis=-1)
    on_kept = (by_token * _is_kept(prompt, by_token.shape[1])).sum(-1)
    return Compression(kept, by_token.sum(-1), on_kept, restored)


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


def _with_own_states(prompts: Sequence[Prompt], layers: Sequence[int]) -> Step[list[Prompt]]:
    """Let the rows after each context see the keys and values that the unchanged model has for its needle."""
    points = [kind.format(layer) for layer in layers for kind in (KEYS, VALUES)]
    donors = [Donor(_needle(prompt)) for prompt in prompts]
    plain = [replace(_uncompressed(prompt), answers=(), reads=Reads(), decoding=Decoding()) for prompt in prompts]
    yield [donor.noting(prompt.with_changes(edits=()), points) for donor, prompt in zip(donors, plain, strict=True)]
    return [
        donor.giving(prompt.with_changes(own_start=prompt.changes.context_end), points)
        for donor, prompt in zip(donors, prompts, strict=True)
    ]
