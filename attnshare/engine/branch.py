"""A branch is one continuation of a prompt: an answer to score, or the text to decode.

Every path runs branches, and writes what it finds on them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from attnshare.engine.hooks import NO_HOOKS, Hooks
from attnshare.errors import AttnshareError
from attnshare.prompt import Ids, Prompt, Reading

CPU_LOGITS = 2**18  # at once: so many stay in the processor's cache


@dataclass(eq=False)
class Branch:
    prompt: Prompt
    hooks: Hooks
    answer: Ids = ()
    decodes: bool = False
    captures: bool = False  # attention is read on one branch of a prompt only
    log_prob: float = 0.0
    top1: bool = True
    mass: Float[np.ndarray, "read layer span head"] | None = None
    attention: Float[np.ndarray, "layer head key"] | None = None
    decoded: list[int] = field(default_factory=list)

    @property
    def ids(self) -> Ids:
        return self.prompt.ids + self.answer + tuple(self.decoded)

    @property
    def last_query(self) -> int:
        return len(self.prompt.ids) - 1

    @cached_property
    def tail(self) -> range:
        """The tokens from the first read row to the last one whose prediction matters."""
        return range(min(self.prompt.reads[0].start, self.last_query), self.last_query + max(len(self.answer), 1))

    @cached_property
    def hooked(self) -> frozenset[int]:
        """The layers in which the tail passes through a hook."""
        return self.hooks.layers_for(self.prompt)

    def visible(self, stop: int) -> np.ndarray:
        """One flag for each of the first `stop` tokens."""
        flags = np.ones(stop, dtype=bool)
        for part in self.prompt.masked:
            flags[part.start : part.stop] = False
        return flags

    def targets(self, tokens: range) -> Ids:
        """What each of these tokens should predict, from the last query token on. In decoding, anything will do."""
        if self.decodes:
            return (0,) * (tokens.stop > self.last_query)
        return self.answer[max(tokens.start - self.last_query, 0) : max(tokens.stop - self.last_query, 0)]

    def take(self, targets: Ids, predicted: Float[np.ndarray, "2 query"]) -> None:
        """Score the answer, or decode one token, from what `predictions` gave for these targets."""
        log_probs, best = predicted
        if self.decodes and targets:
            self.log_prob += float(log_probs[0]) if np.isnan(log_probs[0]) else 0.0  # for the check in `reading`
            self.decoded.append(int(best[0]))
        elif targets:
            self.log_prob += float(log_probs.sum(dtype=float))
            self.top1 &= tuple(best.tolist()) == targets

    def predict(self, tokens: range, logits: Float[Tensor, "query vocab"]) -> None:
        """For the paths that run one branch at a time. `logits` begin at the last query token, or later."""
        targets = self.targets(tokens)
        self.take(targets, predictions(logits[: len(targets)], targets).cpu().numpy())

    def goes_on(self, end_of_text: frozenset[int]) -> bool:
        if not self.decoded or len(self.decoded) >= self.prompt.decode:
            return False
        return self.decoded[-1] not in end_of_text and self.decoded[-1] not in self.prompt.stop


def predictions(logits: Float[Tensor, "query vocab"], targets: Sequence[int]) -> Float[Tensor, "2 query"]:
    """Each target's log-probability, and each row's top token. Float32 holds an id exactly, up to 16 million."""
    wanted = torch.tensor(targets, dtype=torch.long).to(logits.device, non_blocking=logits.is_cuda)[:, None]
    on_cpu, found = logits.is_cpu and logits.dtype == torch.float32, []
    step = max(CPU_LOGITS // logits.shape[1], 1) if on_cpu else max(len(logits), 1)
    for own, target in zip(logits.split(step), wanted.split(step), strict=True):
        # NumPy's argmax is vectorised, and PyTorch's on a CPU is not.
        best = (torch.from_numpy(own.numpy().argmax(-1)) if on_cpu else own.argmax(-1))[:, None]
        own = own.float()
        own -= own.gather(1, best)  # in place: the logits are used up
        found.append(torch.cat([own.gather(1, target) - own.exp_().sum(-1, keepdim=True).log_(), best], dim=1))
    return torch.cat(found).T


def branches_of(prompt: Prompt, hooks: Hooks = NO_HOOKS) -> list[Branch]:
    branches = [Branch(prompt, hooks, answer) for answer in prompt.answers]
    if prompt.decode or not branches:
        branches.append(Branch(prompt, hooks, decodes=prompt.decode > 0))
    branches[0].captures = bool(prompt.spans) or prompt.per_token
    return branches


def reading(branches: Sequence[Branch], layers: tuple[int, ...]) -> Reading:
    prompt = branches[0].prompt
    mass = branches[0].mass if branches[0].mass is not None else np.zeros((0, 0, 0, 0))
    if not (np.isfinite(mass).all() and np.isfinite([branch.log_prob for branch in branches]).all()):
        raise AttnshareError(
            f"{prompt.name}: the model returned NaN or infinity. In float16 that is usually an overflow: "
            "try --dtype bfloat16 or float32."
        )
    by_span = [{name: own[:, i] for i, name in enumerate(prompt.spans)} for own in mass] + [{}, {}]
    scored = [branch for branch in branches if branch.answer]
    return Reading(
        log_probs=tuple(branch.log_prob for branch in scored),
        top1=tuple(branch.top1 for branch in scored),
        mass=by_span[0],
        layers=layers,
        decoded=tuple(branches[-1].decoded),
        mass_deciding=by_span[1],
        attention=branches[0].attention,
    )
