"""A branch is one continuation of a prompt: an answer to score, or a reply to decode.

Each path through the model takes a list of branches, and writes its results on them. A branch's prefix is the part of
its prompt that it may share with others. Its tail is the rest, from the first row that is read.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from attnshare.engine.drafts import Drafter
from attnshare.engine.hook_points import KEYS, VALUES
from attnshare.engine.hooks import NO_HOOKS, HookedRows, Hooks
from attnshare.errors import AttnshareError
from attnshare.prompt import Ids, Prompt, indices, overlap
from attnshare.reading import Attribution, Reading, Steps
from attnshare.share import Mass

NO_ENDS: frozenset[int] = frozenset()


@dataclass(eq=False)
class Branch:
    prompt: Prompt
    hooks: Hooks
    answer: Ids = ()
    decodes: bool = False
    is_read: bool = False  # attention is read on a prompt's first branch, and on a reply that is watched

    token_log_probs: list[float] = field(default_factory=list)  # of the answer
    top_tokens: list[int] = field(default_factory=list)  # the top prediction in place of each of its tokens
    mass: Float[np.ndarray, "read layer span head"] | None = None
    attention: dict[int, Float[np.ndarray, "layer head key"]] = field(default_factory=dict)  # by read
    watched: list[Float[np.ndarray, "token"]] = field(default_factory=list)  # for each step of a watched reply
    decoded: list[int] = field(default_factory=list)
    decoded_log_probs: list[float] = field(default_factory=list)
    taken: list[Float[Tensor, "head span dim"]] = field(default_factory=list)  # by each layer, if it is attributed
    attribution: Attribution | None = None
    hook_contexts: dict[str, dict[str, Any]] = field(default_factory=dict)  # each hook point's `hook.ctx`

    @property
    def log_prob(self) -> float:
        return sum(self.token_log_probs)

    @property
    def preferred(self) -> Ids:
        """The model's own answer, up to the first token in which it differs. It is empty if none does."""
        pairs = enumerate(zip(self.top_tokens, self.answer, strict=True))
        return next((tuple(self.top_tokens[: place + 1]) for place, (top, wanted) in pairs if top != wanted), ())

    @property
    def ids(self) -> Ids:
        return self.prompt.ids + self.answer + tuple(self.decoded)

    @cached_property
    def span_tokens(self) -> list[np.ndarray]:
        return list(map(indices, self.prompt.spans.values()))

    @cached_property
    def last_query(self) -> int:
        return len(self.prompt.ids) - 1

    @cached_property
    def is_watched(self) -> bool:
        """Whether this is a reply whose attention is read at every step."""
        return self.decodes and bool(self.prompt.reads.watched)

    @cached_property
    def tail(self) -> range:
        """The tokens from the first row that is read or changed to the last token whose prediction matters."""
        start = min(self.prompt.rows_read[0].start, self.last_query, *self.change_starts)
        return range(start, self.last_query + max(len(self.answer), 1))

    @cached_property
    def hooks_start(self) -> int:
        """The first row that hooks, ablations and edits are given."""
        changes = self.prompt.changes
        start = min(self.prompt.rows_read[0].start, self.last_query) if changes.start is None else changes.start
        return min(start, changes.sharpening.start) if changes.sharpening else start

    @cached_property
    def own_hooks_start(self) -> int:
        own_start = self.prompt.changes.own_start
        return self.hooks_start if own_start is None else min(own_start, self.hooks_start)

    @cached_property
    def change_starts(self) -> list[int]:
        """The rows at which something begins to change the branch. No piece of it spans one of these."""
        starts = [self.hooks_start, self.own_hooks_start] if self.hooked_layers or self.hooked_points else []
        if eviction := self.prompt.changes.eviction:
            starts.append(eviction.is_dropped.shape[-1])
        return starts

    @cached_property
    def hooked_points(self) -> frozenset[tuple[str, int]]:
        return self.hooks.points_for(self.prompt)

    @cached_property
    def has_own_keys(self) -> bool:
        """Whether a hook may change the keys or the values that the tail sees."""
        return any(kind in (KEYS, VALUES) for kind, _ in self.hooked_points)

    def hooked_among(self, tokens: range) -> range:
        """Pick out the tokens whose rows hooks are given."""
        return overlap(tokens, range(self.own_hooks_start, tokens.stop if self.decodes else self.tail.stop))

    def through_hooks(self, kind: str, layer: int, states: Tensor, tokens: range) -> Tensor:
        return self.hooks.states(kind, layer, states, self.hooked_rows(tokens))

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
        if self.hooked_layers and self.hooked_among(tokens):
            return overlap(tokens, range(self.tail.start, self.hooked_among(tokens).stop))
        if not self.is_read:
            return range(0)
        if self.is_watched:
            return overlap(tokens, range(self.last_query, tokens.stop))
        reads = self.prompt.rows_read
        return overlap(tokens, range(min(rows.start for rows in reads), max(rows.stop for rows in reads)))

    def reads_among(self, tokens: range) -> Iterator[tuple[int, range]]:
        """Yield the number and the rows of each read that has a row among these tokens.

        A read is a set of rows whose attention is averaged. A watched reply has one for each step.
        """
        if self.is_watched:
            for token in overlap(tokens, range(self.last_query, tokens.stop)):
                yield token - self.last_query, range(token, token + 1)
        elif self.is_read:
            yield from ((number, rows) for number, rows in enumerate(self.prompt.rows_read) if overlap(rows, tokens))

    def keeps_every_token(self, read: int) -> bool:
        """Tell whether the attention of a read is kept on each single token, and not only on the spans."""
        return self.prompt.reads.per_token and (read == 0 or self.is_watched)

    def hooked_rows(self, tokens: range) -> HookedRows:
        return HookedRows(self.prompt, tokens, self.hook_contexts, is_users=tokens.start >= self.hooks_start)

    @cached_property
    def drafter(self) -> Drafter:
        return Drafter.of(self.prompt)

    def draft(self, most: int) -> Ids:
        """Guess the tokens that follow those decoded so far. A user's hook must see only true ones, so it gets none."""
        most = 0 if self.hooked_points else min(most, self.prompt.decoding.most_tokens - len(self.decoded) - 1)
        if self.prompt.decoding.forced:
            return self.prompt.decoding.forced[len(self.decoded) :][:most]
        return self.drafter.guess(self.decoded, most) if most > 0 else ()

    def drawn_or(self, targets: Ids, logits: Float[Tensor, "query vocab"]) -> Ids:
        """Choose a token for each target if this reply is forced or sampled. Otherwise return `targets`."""
        sampling = self.prompt.decoding.sampling
        if self.decodes and self.prompt.decoding.forced:
            return self.prompt.decoding.forced[len(self.decoded) :][: len(targets)]
        if not (self.decodes and sampling):
            return targets
        chosen = list(targets)
        for row, guessed in enumerate(targets):
            scores = logits[row].cpu().double().numpy()
            cumulative = np.exp((scores - scores.max()) / sampling.temperature).cumsum()
            # Each step has a generator of its own, so that a reply does not depend on its batch or on the guesses.
            generator = np.random.default_rng([sampling.seed, len(self.decoded) + row, sampling.is_of_thought])
            drawn = generator.random() * cumulative[-1]
            chosen[row] = min(int(cumulative.searchsorted(drawn, "right")), len(scores) - 1)
            if chosen[row] != guessed:
                break
        return tuple(chosen)

    def targets(self, tokens: range) -> Ids:
        """Return the ids that the last of these tokens should predict. In decoding, 0 stands in for the next token."""
        if self.decodes:
            return (0,) if tokens.stop > self.last_query else ()
        return self.answer[max(tokens.start - self.last_query, 0) : max(tokens.stop - self.last_query, 0)]

    def record(
        self, targets: Ids, predictions: Float[np.ndarray, "3 query"], draft: Ids = (), ends: frozenset[int] = NO_ENDS
    ) -> None:
        """Score these tokens of the answer, or decode one token and as many more as the draft has right.

        For each target, `predictions` has its log-probability, the top token, and the top token's log-probability.
        """
        log_probs, top_tokens, top_log_probs = predictions
        if not self.decodes:
            self.token_log_probs += log_probs.tolist()
            self.top_tokens += top_tokens.astype(int).tolist()
            return
        is_chosen = bool(self.prompt.decoding.sampling or self.prompt.decoding.forced)
        for row, target in enumerate(targets):
            self.decoded.append(target if is_chosen else int(top_tokens[row]))
            self.decoded_log_probs.append(float((log_probs if is_chosen else top_log_probs)[row]))
            if row == len(draft) or self.decoded[-1] != draft[row] or not self.has_more_to_decode(ends):
                self.drafter.note(len(draft), row)
                return

    def record_logits(self, tokens: range, logits: Float[Tensor, "query vocab"]) -> None:
        """Score the answer or decode one token from whole logits, which begin at the last query token or later."""
        targets = self.targets(tokens)
        if not targets:
            return
        targets = self.drawn_or(targets, logits)
        log_probs = logits[: len(targets)].float().log_softmax(-1)
        top_log_probs, top_tokens = log_probs.max(-1)
        of_targets = log_probs[range(len(targets)), targets]
        self.record(targets, torch.stack([of_targets, top_tokens, top_log_probs]).cpu().numpy())

    def add_mass(self, read: int, mass: Float[np.ndarray, "layer span head"]) -> None:
        """Add what some rows contribute to one of the branch's reads. Its rows may be spread over several passes."""
        if self.mass is None:
            n_reads = self.prompt.decoding.most_tokens if self.is_watched else len(self.prompt.rows_read)
            self.mass = np.zeros((n_reads, *mass.shape), dtype=np.float32)
        self.mass[read] += mass

    def add_attention(self, read: int, tokens: np.ndarray, attention: Float[np.ndarray, "layer head key"]) -> None:
        """Add what some rows of a read contribute to the attention on each of these tokens."""
        if read not in self.attention:
            n_prompt = len(self.prompt.ids)
            width = n_prompt + read if self.is_watched else max(n_prompt, self.prompt.rows_read[0].stop)
            self.attention[read] = np.zeros((*attention.shape[:2], width), dtype=np.float32)
        inside = tokens < self.attention[read].shape[-1]
        self.attention[read][..., tokens[inside]] += attention[..., inside]

    def add_watched(self, tokens: np.ndarray, summed: Float[np.ndarray, "key"]) -> None:
        """Keep the next step's attention on the prompt, given its sum over the watched heads on these tokens."""
        inside = tokens < len(self.prompt.ids)
        mean = np.zeros(len(self.prompt.ids), dtype=np.float32)
        mean[tokens[inside]] = summed[inside] / len(self.prompt.reads.watched)
        self.watched.append(mean)

    def add_patterns(self, read: int, layers: Sequence[int], patterns: Float[np.ndarray, "layer head key"]) -> None:
        """Keep all that is wanted of one read, given every head's whole pattern. Key i is token i."""
        n_layers, n_heads, n_keys = patterns.shape
        mass = np.zeros((n_layers, len(self.prompt.spans), n_heads), dtype=np.float32)
        for index, keys in enumerate(self.span_tokens):
            mass[:, index] = patterns[..., keys[keys < n_keys]].sum(-1)
        self.add_mass(read, mass)
        if self.keeps_every_token(read):
            self.add_attention(read, np.arange(n_keys), patterns)
        if self.is_watched:
            watched = [patterns[layers.index(layer), head] for layer, head in self.prompt.reads.watched]
            self.add_watched(np.arange(n_keys), np.sum(watched, axis=0))

    def has_more_to_decode(self, end_of_text: frozenset[int]) -> bool:
        if not self.decoded or len(self.decoded) >= self.prompt.decoding.most_tokens:
            return False
        if self.prompt.decoding.forced:
            return True
        if self.decoded[-1] in end_of_text or self.decoded[-1] in self.prompt.decoding.stop:
            return False
        return not (self.prompt.decoding.is_finished and self.prompt.decoding.is_finished(self.decoded))


def branches_of(prompt: Prompt, hooks: Hooks = NO_HOOKS) -> list[Branch]:
    """Make a branch for each answer of a prompt, and a last one if it decodes or has no answer."""
    branches = [Branch(prompt, hooks, answer) for answer in prompt.answers]
    if prompt.decoding.most_tokens or not branches:
        branches.append(Branch(prompt, hooks, decodes=prompt.decoding.most_tokens > 0))
    branches[0].is_read = bool(prompt.spans) or prompt.reads.per_token or prompt.reads.is_attributed
    branches[-1].is_read |= branches[-1].is_watched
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
        top1=tuple(not branch.preferred for branch in scored),
        preferred=first.preferred,
        mass=by_span(0),
        layers=layers,
        decoded=tuple(last.decoded),
        mass_deciding={} if first.is_watched else by_span(1),
        attention=first.attention.get(0),
        decoded_log_probs=tuple(last.decoded_log_probs),
        token_log_probs=tuple(first.token_log_probs),
        steps=_steps_of(last) if last.is_watched else None,
    )


def _steps_of(branch: Branch) -> Steps:
    n_steps = len(branch.decoded)
    mass = {}
    if branch.mass is not None:
        mass = {name: branch.mass[:n_steps, :, number] for number, name in enumerate(branch.prompt.spans)}
    attention = None
    if branch.attention:
        attention = np.zeros((n_steps, *branch.attention[n_steps - 1].shape), dtype=np.float32)
        for step, at_step in branch.attention.items():
            attention[step, ..., : at_step.shape[-1]] = at_step
    return Steps(mass, np.stack(branch.watched), attention)
