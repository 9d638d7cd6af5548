"""Patching every head, and nine evictions of one haystack."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

import attnshare
from attnshare.defaults import MODEL
from attnshare.prompt import Prompt
from attnshare.tasks.needle.task import Needle
from attnshare.tasks.needle.trial import NeedleTrial, Steering
from experiments.benchmark.footprint import in_own_process, peak_bytes
from experiments.benchmark.models import open_variant
from experiments.benchmark.speed import published_method, ratio, seconds

LENS_LENGTH = 128  # TransformerLens takes a whole pass for each head, with every pattern in memory
NINE = [f"{method}:{part}" for method in ("streaming", "snapkv", "keydiff") for part in (0.5, 0.25, 0.125)]


def _long_and_masked(model: attnshare.Model, length: int) -> tuple[Prompt, Prompt]:
    task = Needle(lengths=(length,), trials=1)
    (haystack,) = task.haystacks(model.prompt_tokenizer, task.units()[0])
    prompts = NeedleTrial.for_each(haystack, 0, [Steering()])[0].prompts(model.read)
    return replace(prompts["long"], answers=prompts["long"].answers[:1]), prompts["masked"]


def patching() -> Iterator[str]:
    model = open_variant(MODEL).model
    long, masked = _long_and_masked(model, 2048)
    n_heads = len(model.checkpoint.attention_heads())
    one_pass = min(seconds(partial(published_method, model.engine.model, [long])) for _ in range(2))
    taken = seconds(partial(model.patch, long, masked, "z"))
    yield f"patching {n_heads} heads, 2,048 tokens: {taken:.1f} s, {n_heads * one_pass / taken:.0f} times a pass each"
    yield _beside_transformer_lens(model)
    yield in_own_process(_patching_memory)


def _beside_transformer_lens(model: attnshare.Model) -> str:
    """Time TransformerLens on the nine heads of one layer. Each head costs it the same."""
    from transformer_lens.model_bridge import TransformerBridge

    long, masked = _long_and_masked(model, LENS_LENGTH)
    bridge = TransformerBridge.boot_transformers(MODEL, device="cpu")
    ids, point = torch.tensor([long.ids + long.answers[0][:-1]]), "blocks.21.attn.hook_z"

    def copy(head: int, outputs: Tensor, hook: Any) -> Tensor:
        outputs[:, len(long.ids) - 1 :, head] = cache[point][:, len(long.ids) - 1 :, head]
        return outputs

    with torch.no_grad():
        _, cache = bridge.run_with_cache(ids)
        heads = range(model.engine.heads)
        layer = sum(
            seconds(partial(bridge.run_with_hooks, ids, fwd_hooks=[(point, partial(copy, head))])) for head in heads
        )
    ours = seconds(partial(model.patch, long, masked, "z"))
    return f"at {len(long.ids)} tokens: {layer * len(model.engine.layers) / ours:.0f} times as fast as TransformerLens"


def _patching_memory() -> str:
    model = open_variant(MODEL).model
    libraries = peak_bytes() - model.engine.memory.weights
    long, masked = _long_and_masked(model, 8000)
    model.patch(long, masked, "z")
    used, bound = peak_bytes() - libraries, model.engine.memory.needed(8000)
    return f"memory while patching at 8,000 tokens: {used / 1e9:.2f} GB; the bound is {bound / 1e9:.2f}"


def evictions() -> Iterator[str]:
    model = open_variant(MODEL).model
    probe = partial(attnshare.probe, model, lengths=[2048], conditions=["neutral"], needles=1, trials=2, audit=False)
    yield ratio(
        "the time of nine evictions with the unchanged model, against it alone", partial(probe, cache=NINE), probe
    )
