"""The plain path: each branch through the model's own forward pass, with every token in its place.

It serves the models that the fast path cannot run exactly, and it is what the fast path is checked against. So it
shares no attention kernel and no read-out with the fast path.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from attnshare.engine import forks, memory, plain_layers, traits
from attnshare.engine.branch import Branch
from attnshare.engine.forks import Fork
from attnshare.engine.hook_points import KEYS, VALUES
from attnshare.engine.interceptor import SoftmaxInterceptor
from attnshare.engine.linear import lean_linears
from attnshare.engine.plain_layers import PlainLayers
from attnshare.engine.stream import hooked_stream
from attnshare.errors import AttnshareError
from attnshare.prompt import overlap

# How a prompt is given to the model:
#   chunks   a few hundred tokens at a time, over transformers' cache
#   steps    one prefill and then single tokens, for the caches that take nothing else
#   whole    one pass without a cache, which holds a length-by-length matrix for each head
Feed = Literal["chunks", "steps", "whole"]
CPU_SCORES = 2**24  # in one layer of one chunk
GPU_CHUNK = 4096  # tokens
STEP_COST = 16  # a pass of one token takes about as long as so many tokens of a prefill


@dataclass
class PlainPath:
    model: Any
    layers: tuple[int, ...]
    heads: int
    sinks: tuple[bool, ...]  # whether each layer's softmax has a last column for a learned sink
    takes_positions: bool
    feed: Feed = "whole"
    chunk: int = 256  # tokens
    always_eager: bool = False  # otherwise, tokens that are neither read nor scored go through the fused kernel
    shares: bool = False  # whether branches go on from the cache of a prefix that they have in common
    batches: bool = False  # whether the short branches of one fork go through the model together
    most_scores: int = CPU_SCORES
    scores_in_steps: bool = False  # whether each token of an answer gets a whole pass, as each token of a reply does
    positions_follow_mask: bool = field(init=False)

    def __post_init__(self) -> None:
        self.positions_follow_mask = traits.takes_positions_from_mask(self.model, self.takes_positions)

    def fit_to_device(self, free_bytes: int) -> None:
        """Size the chunks for a GPU with so much free memory. One layer's scores get an eighth of it."""
        self.chunk = GPU_CHUNK
        self.most_scores = max(free_bytes // 8 // memory.SCORE_BYTES, CPU_SCORES)

    def run(self, branches: Sequence[Branch]) -> None:
        by_rounding: dict[str | None, list[Branch]] = {}
        for branch in branches:
            if self.shares and self.feed_for(branch.prompt.n_tokens) != "whole":
                by_rounding.setdefault(branch.prompt.changes.rounding, []).append(branch)
            else:
                self._run(branch, [Fork(0, None)], [])
        for sharing in by_rounding.values():
            with lean_linears(self.model):
                self._walk(sharing)

    def _walk(self, sharing: Sequence[Branch]) -> None:
        held = [Fork(0, None)]
        waiting: list[Branch] = []  # they go on from the last fork that is held
        for branch, n_shared, later_forks in forks.in_walking_order(sharing):
            if held[-1].length > n_shared:
                self._run_together(waiting, held[-1])
            held = [fork for fork in held if fork.length <= n_shared]
            if self.batches and forks.can_join_batch(branch, held[-1]):
                waiting.append(branch)
                continue
            self._run_together(waiting, held[-1])
            n_left = branch.tail.start - held[-1].length
            if self.feed == "steps" and n_left * STEP_COST > held[-1].length:  # one prefill is quicker than the steps
                held = held[:1]
            wanted = forks.worth_keeping(later_forks, held)
            if self.feed == "steps":
                wanted = [length for length in wanted if (branch.tail.start - length) * STEP_COST <= length][:1]
            self._run(branch, held, wanted)
        self._run_together(waiting, held[-1])

    def _run_together(self, waiting: list[Branch], fork: Fork) -> None:
        """Run the waiting branches of a fork in batches, and empty their list."""
        most_rows = self.most_scores // (self.heads * (fork.length + forks.SHORT_END))
        for batch in forks.batches(waiting, fork, most_rows) if waiting else ():
            self._run_batch(batch, fork)
        waiting.clear()

    def _run_batch(self, branches: Sequence[Branch], fork: Fork) -> None:
        """The shorter branches are padded at their end, where no row of theirs can see it."""
        tokens = range(fork.length, max(branch.tail.stop for branch in branches))
        first_scored = min(branch.last_query for branch in branches)
        layers, each = [], []
        for branch in branches:
            own, visible = range(fork.length, branch.tail.stop), branch.visible(tokens.stop)
            layers.append(PlainLayers(self.layers, self.sinks, self.model.dtype, branch, tokens, own, visible))
            each.append(self._inputs(branch, tokens, visible, tokens.stop - first_scored))
        inputs = each[0] | {key: torch.cat([one[key] for one in each]) for key in each[0] if key != "logits_to_keep"}

        def attend(scores: Tensor) -> Tensor:
            return torch.cat([one.attend(own) for one, own in zip(layers, scores.chunk(len(layers)), strict=True)])

        interceptor = SoftmaxInterceptor(len(tokens), self.model.dtype, attend, batch=len(branches))
        cache = forks.repeated(fork.cache, len(branches))
        with traits.using_attention(self.model, "eager"), interceptor:
            logits = self.model(**inputs, past_key_values=cache, use_cache=True).logits
        for one, own in zip(layers, logits, strict=True):
            one.finish()
            one.branch.record_logits(one.branch.tail, own[one.branch.last_query - tokens.stop :])

    def _run(self, branch: Branch, held: list[Fork], fork_lengths: Sequence[int]) -> None:
        """Run a branch from the last of the forks that are held, and add one to them at each of these lengths."""
        if self.scores_in_steps and len(branch.answer) > 1:
            self._score_in_steps(branch)
            return
        feed = self.feed_for(branch.prompt.n_tokens)
        keep_cache = feed != "whole"
        cache = forks.copied(held[-1].cache)
        all_logits = []
        for tokens in self._stretches(branch, feed, [held[-1].length, *fork_lengths]):
            logits, cache = self._forward(branch, tokens, tokens, cache, keep_cache)
            all_logits.append(logits)
            if tokens.stop in fork_lengths:
                held.append(Fork(tokens.stop, forks.copied(cache)))
        branch.record_logits(branch.tail, torch.cat(all_logits))
        end_of_text = traits.end_of_text(self.model)
        while branch.has_more_to_decode(end_of_text):
            newest = range(len(branch.ids) - 1, len(branch.ids))
            tokens = newest if keep_cache else range(newest.stop)
            logits, cache = self._forward(branch, tokens, newest, cache, keep_cache)
            branch.record_logits(newest, logits[-1:])

    def _score_in_steps(self, branch: Branch) -> None:
        for token in range(branch.last_query, branch.tail.stop):
            new = range(token if token > branch.last_query else 0, token + 1)
            logits, _ = self._forward(branch, range(token + 1), new, cache=None, keep_cache=False)
            branch.record_logits(range(token, token + 1), logits[-1:])

    def feed_for(self, n_tokens: int) -> Feed:
        """Say how a prompt of this size is fed. Past longrope's switch, cached keys would have the wrong rotation."""
        switch = traits.rope_switch(self.model.config)
        return "whole" if switch is not None and n_tokens > switch else self.feed

    def _stretches(self, branch: Branch, feed: Feed, cuts: Sequence[int]) -> list[range]:
        """Split a branch's tokens into the calls of the model that will run them. They begin at the first cut."""
        if feed == "whole":
            return [range(branch.tail.stop)]
        tail = branch.tail
        chunk = min(self.chunk, max(self.most_scores // (self.heads * tail.stop), 16))
        if branch.has_own_keys:  # no earlier row may see them
            parts = [range(*ends) for ends in pairwise([*cuts, tail.start, *sorted(branch.change_starts), tail.stop])]
        elif feed == "chunks" and tail.stop - cuts[-1] <= min(chunk, forks.SHORT_END):
            parts = [range(*ends) for ends in pairwise([*cuts, tail.stop])]
        else:
            parts = [range(*ends) for ends in pairwise([*cuts, tail.start, tail.stop])]
        if feed == "steps":
            is_prefill = [part.start == 0 and part.stop <= tail.start for part in parts]
            sizes = [max(len(part), 1) if prefills else 1 for part, prefills in zip(parts, is_prefill, strict=True)]
            return [stretch for part, size in zip(parts, sizes, strict=True) for stretch in _cut(part, size)]
        return [stretch for part in parts for stretch in _cut(part, chunk)]

    def _forward(self, branch: Branch, tokens: range, new: range, cache: Any, keep_cache: bool) -> tuple[Tensor, Any]:
        """Run `tokens`, and return their logits from the last query token on, with the cache.

        Only the `new` tokens are read. The others were run before, and are repeated where there is no cache.
        """
        visible = branch.visible(tokens.stop)
        n_logits = len(overlap(tokens, range(branch.last_query, tokens.stop)))
        inputs = self._inputs(branch, tokens, visible, n_logits) | {"use_cache": keep_cache}
        if cache is not None:
            inputs["past_key_values"] = cache

        is_untouched = not branch.explicit_among(new) and tokens.stop <= min(branch.change_starts, default=tokens.stop)
        if is_untouched and not n_logits and not branch.prompt.changes.rounding and self._may_fuse(visible, tokens):
            with traits.using_attention(self.model, "sdpa"):
                output = self.model(**inputs)
        else:
            layers = PlainLayers(self.layers, self.sinks, self.model.dtype, branch, tokens, new, visible)
            output = self._watched(layers, inputs)
        logits = output.logits[0]
        return logits[len(logits) - n_logits :], output.past_key_values if keep_cache else None

    def _watched(self, layers: PlainLayers, inputs: dict[str, Any]) -> Any:
        """Run one pass of the model's eager attention, with `layers` at work inside it."""
        if layers.branch.has_own_keys and layers.hooked and layers.hooked != layers.tokens:
            name = min(kind.format(layer) for kind, layer in layers.points if kind in (KEYS, VALUES))
            raise AttnshareError(
                f"This prompt takes one whole pass of the model, in which a change at {name} would reach earlier rows "
                "too. So it takes no hook there, and no cache policy that needs one."
            )
        shows_states = layers.needs_states and self.model._can_set_attn_implementation()
        interceptor = SoftmaxInterceptor(len(layers.tokens), self.model.dtype, layers.attend, layers.hook_outputs)
        token = plain_layers.current.set(layers)
        try:
            with (
                traits.using_attention(self.model, plain_layers.WITH_STATES if shows_states else "eager"),
                hooked_stream(self.model, layers.points, layers.hook_rows),
                interceptor,
            ):
                output = self.model(**inputs)
        finally:
            plain_layers.current.reset(token)
        layers.finish()
        return output

    def _inputs(self, branch: Branch, tokens: range, visible: np.ndarray, n_logits: int) -> dict[str, Any]:
        device = traits.input_device(self.model)
        # Where a padding mask would close the gap that masked tokens leave, they are masked at the softmax alone.
        mask = np.ones_like(visible) if self.positions_follow_mask else visible
        ids = branch.ids[tokens.start : tokens.stop]
        inputs: dict[str, Any] = {
            "input_ids": torch.tensor([ids + ids[-1:] * (len(tokens) - len(ids))], device=device),
            "attention_mask": torch.from_numpy(mask).to(device, torch.long)[None],
        }
        if self.takes_positions:
            inputs["position_ids"] = torch.tensor([tokens], device=device)
        if traits.accepts(self.model, "logits_to_keep"):
            # These are indices. Given a count instead, some models drop the other rows before their last layers.
            inputs["logits_to_keep"] = np.arange(len(tokens) - max(n_logits, 1), len(tokens))
        return inputs

    def _may_fuse(self, visible: np.ndarray, tokens: range) -> bool:
        """Tell whether the fused kernel may run these tokens. It ignores soft caps, sinks, and masks at the softmax."""
        if self.always_eager and visible[tokens.start : tokens.stop].any():
            return False
        if self.positions_follow_mask and not visible.all():
            return False
        softcap = getattr(self.model.config.get_text_config(), "attn_logit_softcapping", None)
        return self.model._supports_sdpa and not softcap and not any(self.sinks)


def _cut(tokens: range, step: int) -> list[range]:
    return [range(start, min(start + step, tokens.stop)) for start in tokens[::step]]
