"""A branch is one continuation of a prompt: an answer to score, or the text to decode.

Every path runs branches, and writes what it finds on them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from attnshare.errors import AttnshareError
from attnshare.prompt import Ids, Prompt, Reading, indices


@dataclass(eq=False)
class Branch:
    prompt: Prompt
    answer: Ids = ()
    decodes: bool = False
    captures: bool = False  # attention is read on one branch of a prompt only
    log_prob: float = 0.0
    top1: bool = True
    mass: Float[np.ndarray, "layer head span"] | None = None
    decoded: list[int] = field(default_factory=list)

    @property
    def ids(self) -> Ids:
        return self.prompt.ids + self.answer + tuple(self.decoded)

    @property
    def last_query(self) -> int:
        return len(self.prompt.ids) - 1

    @property
    def tail(self) -> range:
        """The tokens from the first read row to the last one whose prediction matters."""
        return range(self.prompt.read_rows.start, self.last_query + max(len(self.answer), 1))

    def visible(self, stop: int) -> np.ndarray:
        """One flag for each of the first `stop` tokens."""
        flags = np.ones(max(stop, len(self.prompt.ids)), dtype=bool)
        flags[indices(self.prompt.hidden)] = False
        return flags[:stop]

    def take(self, logits: Float[Tensor, "query vocab"]) -> None:
        """Score the answer, or decode one token, from the logits that predict it."""
        if self.decodes:
            best = logits[-1].max(0)
            self.log_prob += float(best.values * 0)  # carries a NaN through to the check in `reading`
            self.decoded.append(int(best.indices))
        elif self.answer:
            answer = torch.tensor(self.answer, device=logits.device)
            self.log_prob = float(logits.float().log_softmax(-1).gather(1, answer[:, None]).sum())
            self.top1 = bool((logits.argmax(-1) == answer).all())

    def goes_on(self, end_of_text: frozenset[int]) -> bool:
        if not self.decodes or len(self.decoded) >= self.prompt.decode:
            return False
        return self.decoded[-1] not in end_of_text and self.decoded[-1] not in self.prompt.stop


def branches_of(prompt: Prompt) -> list[Branch]:
    branches = [Branch(prompt, answer) for answer in prompt.answers]
    if prompt.decode or not branches:
        branches.append(Branch(prompt, decodes=prompt.decode > 0))
    branches[0].captures = bool(prompt.spans)
    return branches


def reading(branches: Sequence[Branch], layers: tuple[int, ...]) -> Reading:
    prompt = branches[0].prompt
    mass = branches[0].mass if branches[0].mass is not None else np.zeros((0, 0, 0))
    if not (np.isfinite(mass).all() and np.isfinite([branch.log_prob for branch in branches]).all()):
        raise AttnshareError(
            f"{prompt.name}: the model returned NaN or infinity. In float16 that is usually an overflow: "
            "try --dtype bfloat16 or float32."
        )
    scored = [branch for branch in branches if branch.answer]
    return Reading(
        log_probs=tuple(branch.log_prob for branch in scored),
        top1=tuple(branch.top1 for branch in scored),
        mass={name: mass[..., i] for i, name in enumerate(prompt.spans)},
        layers=layers,
        decoded=tuple(branches[-1].decoded),
    )
