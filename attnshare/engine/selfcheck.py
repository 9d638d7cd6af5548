"""The check at load. It chooses the fastest path that agrees with a single pass of the model's own eager attention.

Its prompts are short, but they hold what goes wrong: a shared prefix, a masked stretch, a suffix of several tokens
over a cache, and positions beyond the number of tokens that are run. They run in float32 whatever the model's dtype, so
an architecture gets the same path in each.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from attnshare.engine import memory, traits
from attnshare.engine.anatomy import random_ids
from attnshare.engine.branch import Branch, branches_of
from attnshare.engine.fast import FastPath
from attnshare.engine.forward import ReworksItsMask
from attnshare.engine.kernel_check import kernel_fault
from attnshare.engine.plain import Feed, PlainPath
from attnshare.engine.widening import widest_precision
from attnshare.errors import first_line
from attnshare.prompt import Prompt

# The feed, whether prefixes are shared, and whether branches are batched. The fastest comes first.
CACHED_WAYS: list[tuple[Feed, bool, bool]] = [
    ("chunks", True, True),
    ("chunks", True, False),
    ("chunks", False, False),
    ("steps", True, False),
    ("steps", False, False),
]
REWORKS_MASK = "it reworks its own attention mask, so it gets one whole pass, with memory quadratic in length"


@dataclass(frozen=True)
class Distance:
    """How far two paths lie apart."""

    attention: float
    log_prob: float  # in nats


# A quantized model is checked in its own half precision, where two exact kernels differ by this much.
TOLERANCE = {
    torch.float32: Distance(1e-4, 2e-3),
    torch.float16: Distance(0.005, 0.2),
    torch.bfloat16: Distance(0.03, 1.0),
}


@dataclass(frozen=True)
class Choice:
    path: FastPath | PlainPath
    reason: str
    distance: Distance = Distance(0.0, 0.0)  # from the single eager pass


class SelfCheck:
    def __init__(self, whole: PlainPath) -> None:
        """`whole` is the plain path that takes a prompt in one pass. Every other path is compared with it."""
        self.whole = whole
        self.model = whole.model
        with widest_precision(self.model) as self.dtype:
            self.expected = _run_prompts(self.model, whole)

    def choose_path(self) -> Choice:
        fast = FastPath(self.model, self.whole.layers, self.whole.heads)
        outcome = traits.obstacle_to_sharing(self.model, self.whole.takes_positions) or self._compare(fast)
        if isinstance(outcome, str):
            obstacle = outcome
        else:
            if self.dtype != self.model.dtype:  # a pass in the model's own dtype shows the size of its cache
                fast.run(branches_of(Prompt("the self-check", random_ids(self.model, 2))))
            fast.fit_to_device()
            fault = kernel_fault(fast.head_shapes, self.model.dtype, fast.sizes)
            if fault is None:
                return Choice(fast, "it agrees with the model's eager attention", outcome)
            return self.cached_path(fault, always_eager=True)
        if obstacle == REWORKS_MASK:  # it may choose keys by the length of the pass, which short prompts would not show
            self.whole.scores_in_steps = True
            return Choice(self.whole, obstacle)
        return self.cached_path(obstacle)

    def cached_path(self, reason: str, always_eager: bool = False) -> Choice:
        """Choose the plain path over transformers' cache if that is exact, and otherwise the single pass."""
        for feed, shares, batches in CACHED_WAYS:
            if shares and always_eager:
                continue
            plain = replace(self.whole, feed=feed, shares=shares, batches=batches, always_eager=always_eager)
            outcome = self._compare(replace(plain, chunk=12))
            if isinstance(outcome, Distance):
                if traits.input_device(self.model).type != "cpu":
                    plain.fit_to_device(min(memory.free_bytes(self.model)))
                return Choice(plain, reason, outcome)
        if isinstance(self._compare(replace(self.whole, scores_in_steps=True)), str):
            self.whole.scores_in_steps = True  # its predictions depend on the length of the pass
        return Choice(self.whole, f"{reason}; its cache is not exact either, so memory is quadratic in length")

    def _compare(self, path: FastPath | PlainPath) -> Distance | str:
        """Return the path's distance from the single pass if the path is exact, and otherwise the reason why not."""
        try:
            with widest_precision(self.model):
                pairs = list(zip(_run_prompts(self.model, path), self.expected, strict=True))
            read = [(np.array(ours.mass), np.array(theirs.mass)) for ours, theirs in pairs if ours.is_read]
            by_head = np.stack([np.abs(ours - theirs).max(-2) for ours, theirs in read])
        except ReworksItsMask:
            return REWORKS_MASK
        except NotImplementedError as error:
            return first_line(error)
        except Exception as error:  # unknown model code may fail in any way under our attention
            if memory.ran_out(error):
                raise
            return f"it failed: {first_line(error)}"
        nats = np.max([abs(ours.log_prob - theirs.log_prob) for ours, theirs in pairs])
        distance = Distance(float(by_head.max()), float(nats))
        tolerance = TOLERANCE.get(self.dtype, TOLERANCE[torch.float32])
        # In half precision a single head can be far off by rounding alone.
        attention = by_head.mean() if self.dtype.itemsize < 4 else by_head.max()
        if attention <= tolerance.attention and distance.log_prob <= tolerance.log_prob:
            return distance
        return (
            f"sharing tokens moved its attention by {distance.attention:.1e} and an answer by {distance.log_prob:.1e}"
        )


def _run_prompts(model: Any, path: FastPath | PlainPath) -> Sequence[Branch]:
    """Run the two prompts of the check. Each token is a span of its own, so all of the attention is compared."""
    ids = random_ids(model, 48)
    branches = []
    for prompt_ids, masked in ((ids[:44], (range(8, 36),)), (ids[:5] + ids[20:26], ())):
        spans = {str(token): (range(token, token + 1),) for token in range(len(prompt_ids))}
        # The further answers make a fork at the end of the prompt, and a batch of two lengths from it.
        answers = (ids[-3:], ids[:2]) if masked else (ids[-3:], ids[:2], ids[5:8])
        branches += branches_of(Prompt("the self-check", prompt_ids, spans, masked, answers=answers))
    path.run(branches)
    return branches
