"""What the plain path does inside each layer of one pass. It masks and evicts tokens, runs hooks, and keeps rows.

The softmax is taken over by the interceptor. Queries, keys and values are reached through a registered function, which
then calls the model's own eager attention.
"""

import sys
from collections import defaultdict
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import pad
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from attnshare.engine.branch import Branch
from attnshare.engine.hook_points import KEYS, OUTPUTS, PATTERN, QUERIES, SCORES, VALUES
from attnshare.engine.rounding import rounded
from attnshare.errors import AttnshareError
from attnshare.prompt import overlap

WITH_STATES = "attnshare_states"
# This is not -inf: a masked token may have nothing left to see, and its NaN would spread.
UNSEEN = torch.finfo(torch.float32).min


@dataclass
class PlainLayers:
    layers: tuple[int, ...]
    sinks: tuple[bool, ...]  # whether each layer's softmax has a last column for a learned sink
    dtype: torch.dtype
    branch: Branch
    tokens: range  # those of the pass
    unread: range  # those of them that no earlier pass has read
    visible: np.ndarray
    layers_done: int = 0
    points_done: set[tuple[str, int]] = field(default_factory=set)
    read_rows: dict[int, list[Tensor]] = field(default_factory=lambda: defaultdict(list))  # by read, then by layer

    @cached_property
    def hooked(self) -> range:
        return self.branch.hooked_among(self.tokens)

    @cached_property
    def points(self) -> frozenset[tuple[str, int]]:
        """The points at which this pass is hooked, apart from the scores and the patterns."""
        points = self.branch.hooked_points if self.hooked else ()
        return frozenset((kind, layer) for kind, layer in points if kind not in (SCORES, PATTERN))

    @property
    def needs_states(self) -> bool:
        return bool(self.branch.prompt.changes.rounding) or any(
            kind in (QUERIES, KEYS, VALUES) for kind, _ in self.points
        )

    def states(self, queries: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Round and hook the next layer's queries, keys and values. Each is [1, head, token, dim]."""
        layer = self.layers[self.layers_done]
        if rounding := self.branch.prompt.changes.rounding:
            keys, values = rounded(keys, rounding), rounded(values, rounding)
        self.points_done.add((WITH_STATES, layer))
        self.hook_rows(QUERIES, layer, queries[0].transpose(0, 1))
        return queries, self._hooked_cache(KEYS, layer, keys), self._hooked_cache(VALUES, layer, values)

    def _hooked_cache(self, kind: str, layer: int, states: Tensor) -> Tensor:
        if (kind, layer) not in self.points:
            return states
        self.points_done.add((kind, layer))
        n_forgotten = self.tokens.stop - states.shape[2]
        by_token = pad(states[0], (0, 0, n_forgotten, 0)).transpose(0, 1)
        by_token = by_token * torch.from_numpy(self.visible).to(by_token)[:, None, None]
        return self.branch.through_hooks(kind, layer, by_token, self.hooked)[n_forgotten:].transpose(0, 1)[None]

    def hook_rows(self, kind: str, layer: int, by_row: Tensor) -> None:
        """Let the hooks at one point change their rows, in place."""
        if (kind, layer) in self.points:
            self.points_done.add((kind, layer))
            rows = by_row[self._rows(self.hooked)]
            rows.copy_(self.branch.through_hooks(kind, layer, rows, self.hooked))

    def hook_outputs(self, outputs: Float[Tensor, "head query dim"]) -> None:
        self.hook_rows(OUTPUTS, self.layers[self.layers_done - 1], outputs.transpose(0, 1))

    def attend(self, scores: Tensor) -> Tensor:
        """Stand in for one layer's softmax."""
        index = self.layers_done
        layer, has_sink = self.layers[index], self.sinks[index]
        self.layers_done += 1
        n_keys = scores.shape[-1] - 1 if has_sink else scores.shape[-1]
        n_forgotten = self.tokens.stop - n_keys  # a sliding window's cache forgets the oldest keys
        if not self.visible.all():
            scores[..., :n_keys].masked_fill_(torch.from_numpy(~self.visible[n_forgotten:]).to(scores.device), UNSEEN)
        if eviction := self.branch.prompt.changes.eviction:
            self._evict(eviction.is_dropped[index], scores, n_forgotten)
        pattern = scores.softmax(-1)
        if layer in self.branch.hooked_layers and self.hooked and self.hooked.start >= self.branch.hooks_start:
            rows = self._rows(self.hooked)
            hooked = self._through_hooks(layer, scores[:, rows], has_sink, n_forgotten)
            pattern[:, rows, : self.hooked.stop - n_forgotten] = hooked[..., n_forgotten:]
        for number, read in self.branch.reads_among(self.unread):
            part_of_mean = pattern[:, self._rows(overlap(read, self.unread)), :n_keys].sum(1) / len(read)
            self.read_rows[number].append(pad(part_of_mean, (n_forgotten, 0)).cpu())
        return pattern

    def _evict(self, is_dropped: Bool[np.ndarray, "kv_head token"], scores: Tensor, n_forgotten: int) -> None:
        if after := overlap(self.tokens, range(is_dropped.shape[1], self.tokens.stop)):
            by_head = is_dropped[:, n_forgotten:].repeat(len(scores) // len(is_dropped), axis=0)
            on_context = scores[:, self._rows(after), : by_head.shape[1]]
            on_context.masked_fill_(torch.from_numpy(by_head).to(scores.device)[:, None], UNSEEN)

    def _rows(self, tokens: range) -> slice:
        return slice(tokens.start - self.tokens.start, tokens.stop - self.tokens.start)

    def _through_hooks(self, layer: int, scores: Tensor, has_sink: bool, n_forgotten: int) -> Tensor:
        """Give the hooks these rows as the fast path would: over all the branch's tokens, with -inf where unseen."""
        sinks = None
        if has_sink:  # the model may have shifted each row by its maximum, so scores are taken against the sink's
            scores = scores[..., :-1] - scores[..., -1:]
            sinks = scores.new_zeros(len(scores))
        scores = scores.masked_fill(scores < torch.finfo(self.dtype).min / 2, -torch.inf)
        scores = pad(scores, (n_forgotten, 0), value=-torch.inf)[..., : self.hooked.stop]
        return self.branch.hooks.attend(layer, scores, sinks, self.branch.hooked_rows(self.hooked))

    def finish(self) -> None:
        """Check that the pass reached all that it had to, and write the rows that were kept on the branch."""
        if self.layers_done != len(self.layers):
            raise NotImplementedError("its attention weights cannot be read")
        for kind, layer in sorted(self.points - self.points_done):
            raise AttnshareError(f"This model's code does not show {kind.format(layer)}, so it takes no hook there.")
        if self.needs_states and any((WITH_STATES, layer) not in self.points_done for layer in self.layers):
            raise AttnshareError("This model's code does not show its keys and values, so they cannot be rounded.")
        for number, rows in self.read_rows.items():
            self.branch.add_patterns(number, self.layers, torch.stack(rows).numpy())


current: ContextVar[PlainLayers] = ContextVar("plain_layers")


def _attention(module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, *mask: Any, **options: Any) -> Any:
    eager = sys.modules[type(module).__module__].eager_attention_forward
    return eager(module, *current.get().states(query, key, value), *mask, **options)


AttentionInterface.register(WITH_STATES, _attention)
AttentionMaskInterface.register(WITH_STATES, eager_mask)
