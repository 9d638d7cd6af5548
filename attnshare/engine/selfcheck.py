"""Choose a model's path: the fastest one that agrees with a single pass of its own eager attention.

The trial prompts are short, but hold what goes wrong: a shared prefix, a masked stretch, a suffix of
several tokens over a cache, and positions beyond the number of tokens run.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch

from attnshare.engine import memory, traits
from attnshare.engine.branch import Branch, branches_of
from attnshare.engine.fast import FastPath
from attnshare.engine.forward import OwnMask
from attnshare.engine.interceptor import SoftmaxInterceptor
from attnshare.engine.plain import PlainPath
from attnshare.errors import ModelUnavailable, first_line
from attnshare.prompt import Prompt

# Attention weights, and nats. Half precision differs this much between two exact kernels.
TOLERANCE = {torch.float32: (1e-4, 2e-3), torch.float16: (0.005, 0.2), torch.bfloat16: (0.03, 1.0)}
OWN_MASK = "it reworks its own attention mask, so it gets one whole pass, with memory quadratic in length"


class Path(Protocol):
    def run(self, branches: Sequence[Branch]) -> None: ...


@dataclass(frozen=True)
class Anatomy:
    layers: tuple[int, ...]  # those with softmax attention
    heads: int
    sinks: tuple[bool, ...]
    takes_positions: bool  # and counts them from 0, as it does itself


@dataclass(frozen=True)
class Distance:
    attention: float
    log_prob: float


def anatomy(model: Any, name: str) -> Anatomy:
    """Watch one eager pass, to see which layers attend."""
    ids = torch.tensor([_ids(model, 7)], device=traits.input_device(model))
    entered: list[int] = []
    seen: list[tuple[int | None, torch.Tensor]] = []

    def attend(scores: torch.Tensor) -> torch.Tensor:
        seen.append((entered[-1] if entered else None, scores.softmax(-1)))
        return seen[-1][1]

    numbered = [m for m in model.modules() if isinstance(getattr(m, "layer_idx", None), int) and m.layer_idx >= 0]
    handles = [m.register_forward_pre_hook(lambda module, _: entered.append(module.layer_idx)) for m in numbered]
    try:
        with traits.borrowed(model, "eager"), SoftmaxInterceptor(ids.shape[1], model.dtype, attend):
            model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)
    finally:
        for handle in handles:
            handle.remove()

    layers = tuple(i if layer is None else layer for i, (layer, _) in enumerate(seen))
    patterns = [pattern for _, pattern in seen]
    faults = {
        "it has no softmax attention to read": not seen,
        "a layer has several attention maps": len(set(layers)) < len(layers),
        "its layers differ in their number of heads": len({len(pattern) for pattern in patterns}) > 1,
        "its keys are not the prompt's tokens": any(p.shape[-1] - ids.shape[1] not in (0, 1) for p in patterns),
        "its tokens see later ones": any(p[..., : ids.shape[1]].triu(1).max() > 1e-6 for p in patterns),
    }
    for fault, found in faults.items():
        if found:
            raise ModelUnavailable(f"{name} ({type(model).__name__}) cannot be measured: {fault}.")
    sinks = tuple(pattern.shape[-1] > ids.shape[1] for pattern in patterns)
    return Anatomy(
        layers, len(patterns[0]), sinks, traits.accepts(model, "position_ids") and _counts_from_0(model, ids)
    )


def _counts_from_0(model: Any, ids: torch.Tensor) -> bool:
    """RoBERTa's positions begin after its padding token. Both paths would agree on giving it the wrong ones."""
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False}
    with (
        traits.borrowed(model, "eager"),
        SoftmaxInterceptor(ids.shape[1], model.dtype, lambda scores: scores.softmax(-1)),
    ):
        own, given = (
            model(**inputs, **more).logits for more in ({}, {"position_ids": torch.ones_like(ids).cumsum(1) - 1})
        )
    return bool((own - given).abs().max() <= TOLERANCE.get(model.dtype, TOLERANCE[torch.float32])[1] / 4)


def choose(model: Any, shape: Anatomy) -> tuple[FastPath | PlainPath, str, Distance]:
    """The path, the reason for it, and how far it is from eager attention."""
    whole = PlainPath(model, shape.layers, shape.sinks, shape.takes_positions)
    expected = _trial(model, whole)
    fast = FastPath(model, shape.layers, shape.heads)
    outcome = traits.obstacle_to_sharing(model, shape.takes_positions) or _compare(model, fast, expected)
    if isinstance(outcome, Distance):
        return fast, "it agrees with the model's eager attention", outcome
    if outcome == OWN_MASK:  # it may choose keys by the length of the pass, which short prompts would not show
        return whole, outcome, Distance(0.0, 0.0)
    for plain in (replace(whole, feed="chunks"), replace(whole, feed="steps")):
        if isinstance(distance := _compare(model, replace(plain, chunk=12), expected), Distance):
            return plain, outcome, distance
    return whole, f"{outcome}; its cache is not exact either, so memory is quadratic in length", Distance(0.0, 0.0)


def _ids(model: Any, n: int) -> tuple[int, ...]:
    vocabulary = len(model.get_input_embeddings().weight)
    return tuple(np.random.default_rng(n).integers(vocabulary // 8, vocabulary // 2, n).tolist())


def _trial(model: Any, path: Path) -> list[Branch]:
    ids = _ids(model, 48)
    branches = []
    for own, masked in ((ids[:44], (range(8, 36),)), (ids[:5] + ids[20:26], ())):
        spans = {str(token): (range(token, token + 1),) for token in range(len(own))}
        branches += branches_of(Prompt("the self-check", own, spans, masked, answers=(ids[-3:],)))
    path.run(branches)
    return branches


def _compare(model: Any, path: Path, expected: Sequence[Branch]) -> Distance | str:
    """The distance if the path is exact, or else the reason."""
    try:
        pairs = list(zip(_trial(model, path), expected, strict=True))
        by_head = np.stack([np.abs(np.subtract(np.array(a.mass), np.array(b.mass))).max(-2) for a, b in pairs])
    except OwnMask:
        return OWN_MASK
    except Exception as error:  # unknown model code may fail in any way under our attention
        if memory.ran_out(error):
            raise
        return first_line(error) if isinstance(error, NotImplementedError) else f"it failed: {first_line(error)}"
    distance = Distance(float(by_head.max()), float(np.max([abs(a.log_prob - b.log_prob) for a, b in pairs])))
    attention, nats = TOLERANCE.get(model.dtype, TOLERANCE[torch.float32])
    # In half precision a single head can be far off by rounding alone.
    if (by_head.mean() if model.dtype.itemsize < 4 else by_head.max()) <= attention and distance.log_prob <= nats:
        return distance
    return f"sharing tokens moved its attention by {distance.attention:.1e} and an answer by {distance.log_prob:.1e}"
