"""A branch is one continuation of a prompt: an answer to score, or a reply to decode.

Each path through the model takes a list of branches, and writes its results on them. A branch's stem is the part of
its prompt that it may share with others. Its tail is the rest, from the first row that is read.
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
from attnshare.prompt import Ids, Prompt, Reading, overlap
from attnshare.share import Mass


@dataclass(eq=False)
class Branch:
    prompt: Prompt
    hooks: Hooks
    answer: Ids = ()
    decodes: bool = False
    is_read: bool = False  # attention is read on one branch of a prompt only

    log_prob: float = 0.0  # of the answer
    top1: bool = True
    mass: Float[np.ndarray, "read layer span head"] | None = None
    attention: Float[np.ndarray, "layer head key"] | None = None
    decoded: list[int] = field(default_factory=list)
    decoded_log_probs: list[float] = field(default_factory=list)

    @property
    def ids(self) -> Ids:
        return self.prompt.ids + self.answer + tuple(self.decoded)

    @property
    def last_query(self) -> int:
        return len(self.prompt.ids) - 1

    @cached_property
    def tail(self) -> range:
        """The tokens from the first row that is read to the last token whose prediction matters."""
        start = min(self.prompt.reads[0].start, self.last_query)
        return range(start, self.last_query + max(len(self.answer), 1))

    @cached_property
    def hooked_layers(self) -> frozenset[int]:
        """The layers in which a hook, an ablation or an edit changes the tail's attention."""
        return self.hooks.layers_for(self.prompt)

    def visible(self, stop: int) -> np.ndarray:
        """Return one flag for each of the first `stop` tokens. It is false where the token is masked."""
        flags = np.ones(stop, dtype=bool)
        for part in self.prompt.masked:
            flags[part.start : part.stop] = False
        return flags

    def explicit_among(self, tokens: range) -> range:
        """Pick out the tokens whose attention must be computed in full, because they are hooked or read."""
        if self.hooked_layers:
            return overlap(tokens, range(self.tail.start, tokens.stop if self.decodes else self.tail.stop))
        if not self.is_read:
            return range(0)
        reads = self.prompt.reads
        return overlap(tokens, range(min(rows.start for rows in reads), max(rows.stop for rows in reads)))

    def targets(self, tokens: range) -> Ids:
        """Return the ids that the last of these tokens should predict. In decoding, 0 stands in for the next token."""
        if self.decodes:
            return (0,) if tokens.stop > self.last_query else ()
        return self.answer[max(tokens.start - self.last_query, 0) : max(tokens.stop - self.last_query, 0)]

    def record(self, targets: Ids, predictions: Float[np.ndarray, "3 query"]) -> None:
        """Score these tokens of the answer, or decode one token.

        For each target, `predictions` has its log-probability, the top token, and the top token's log-probability.
        """
        log_probs, top_tokens, top_log_probs = predictions
        if self.decodes:
            self.decoded.append(int(top_tokens[0]))
            self.decoded_log_probs.append(float(top_log_probs[0]))
        else:
            self.log_prob += float(log_probs.sum(dtype=float))
            self.top1 &= tuple(top_tokens.tolist()) == targets

    def record_logits(self, tokens: range, logits: Float[Tensor, "query vocab"]) -> None:
        """Score the answer or decode one token from whole logits, which begin at the last query token or later."""
        targets = self.targets(tokens)
        if not targets:
            return
        log_probs = logits[: len(targets)].float().log_softmax(-1)
        top_log_probs, top_tokens = log_probs.max(-1)
        of_targets = log_probs[range(len(targets)), targets]
        self.record(targets, torch.stack([of_targets, top_tokens, top_log_probs]).cpu().numpy())

    def add_mass(self, read: int, mass: Float[np.ndarray, "layer span head"]) -> None:
        """Add what some rows contribute to one of the prompt's reads. Its rows may be spread over several passes."""
        if self.mass is None:
            self.mass = np.zeros((len(self.prompt.reads), *mass.shape), dtype=np.float32)
        self.mass[read] += mass

    def add_attention(self, tokens: np.ndarray, attention: Float[np.ndarray, "layer head key"]) -> None:
        """Add what some rows contribute to the attention on each of these tokens."""
        if self.attention is None:
            width = max(len(self.prompt.ids), self.prompt.reads[0].stop)
            self.attention = np.zeros((*attention.shape[:2], width), dtype=np.float32)
        inside = tokens < self.attention.shape[-1]
        self.attention[..., tokens[inside]] += attention[..., inside]

    def has_more_to_decode(self, end_of_text: frozenset[int]) -> bool:
        if not self.decoded or len(self.decoded) >= self.prompt.decode:
            return False
        if self.decoded[-1] in end_of_text or self.decoded[-1] in self.prompt.stop:
            return False
        return not (self.prompt.is_finished and self.prompt.is_finished(self.decoded))


def branches_of(prompt: Prompt, hooks: Hooks = NO_HOOKS) -> list[Branch]:
    """Make a branch for each answer of a prompt, and a last one if it decodes or has no answer."""
    branches = [Branch(prompt, hooks, answer) for answer in prompt.answers]
    if prompt.decode or not branches:
        branches.append(Branch(prompt, hooks, decodes=prompt.decode > 0))
    branches[0].is_read = bool(prompt.spans) or prompt.per_token
    return branches


def reading_of(branches: Sequence[Branch], layers: tuple[int, ...]) -> Reading:
    """Collect the results on the branches of one prompt, once they have been run."""
    first, last = branches[0], branches[-1]
    log_probs = [*(branch.log_prob for branch in branches), *last.decoded_log_probs]
    if not np.isfinite(log_probs).all() or (first.mass is not None and not np.isfinite(first.mass).all()):
        raise AttnshareError(
            f"{first.prompt.name}: the model returned NaN or infinity. In float16 that is usually an overflow: "
            "try --dtype bfloat16 or float32."
        )

    def by_span(read: int) -> dict[str, Mass]:
        if first.mass is None or read >= len(first.mass):
            return {}
        return {name: first.mass[read, :, number] for number, name in enumerate(first.prompt.spans)}

    scored = [branch for branch in branches if branch.answer]
    return Reading(
        log_probs=tuple(branch.log_prob for branch in scored),
        top1=tuple(branch.top1 for branch in scored),
        mass=by_span(0),
        layers=layers,
        decoded=tuple(last.decoded),
        mass_deciding=by_span(1),
        attention=first.attention,
        decoded_log_probs=tuple(last.decoded_log_probs),
    )
