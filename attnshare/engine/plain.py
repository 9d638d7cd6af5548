"""The plain path: one branch at a time through the model's own forward pass, every token in place.

It is the fast path's oracle, and serves the models that the fast path cannot run exactly.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from attnshare.engine import traits
from attnshare.engine.branch import Branch
from attnshare.engine.hooks import Hooks
from attnshare.engine.readout import Readout, View, explicit_tokens
from attnshare.engine.tap import Tap

# chunks: the prompt in chunks over a cache. steps: one prefill, then single tokens, for caches that take
# nothing else. whole: one pass without a cache, which holds a length-by-length matrix for each head.
Feed = Literal["chunks", "steps", "whole"]


@dataclass
class PlainPath:
    model: Any
    layers: tuple[int, ...]
    sinks: tuple[bool, ...]  # whether each layer's softmax has a last column for a learned sink
    hooks: Hooks
    feed: Feed = "whole"
    chunk: int = 256
    counts_mask: bool = field(init=False)

    def __post_init__(self) -> None:
        self.counts_mask = traits.takes_positions_from_mask(self.model)

    def run(self, branches: Sequence[Branch]) -> None:
        end_of_text = traits.end_of_text(self.model)
        for branch in branches:
            feed = self._feed(branch)
            cache, logits = None, []
            for tokens in self._stretches(branch, feed):
                own, cache = self._forward(branch, tokens, tokens, cache, keep_cache=feed != "whole")
                logits.append(own)
            branch.take(torch.cat(logits)[: max(len(branch.answer), 1)])
            while branch.goes_on(end_of_text):
                newest = range(len(branch.ids) - 1, len(branch.ids))
                tokens = range(newest.stop) if feed == "whole" else newest
                own, cache = self._forward(branch, tokens, newest, cache, keep_cache=feed != "whole")
                branch.take(own)

    def _feed(self, branch: Branch) -> Feed:
        # Past longrope's switch, a cache holds keys that were rotated with the other frequencies.
        switch = traits.rope_switch(self.model.config)
        return "whole" if switch is not None and branch.prompt.n_tokens > switch else self.feed

    def _stretches(self, branch: Branch, feed: Feed) -> list[range]:
        tail = branch.tail
        if feed == "whole":
            return [range(len(branch.ids))]
        step = self.chunk if feed == "chunks" else max(tail.start, 1)
        stem = [range(start, min(start + step, tail.start)) for start in range(0, tail.start, step)]
        return stem + ([tail] if feed == "chunks" else [range(token, token + 1) for token in tail])

    def _forward(self, branch: Branch, tokens: range, fresh: range, cache: Any, keep_cache: bool) -> tuple[Tensor, Any]:
        """Run `tokens`, and return their logits from the last query token on. Only `fresh` ones are read."""
        model, device = self.model, traits.input_device(self.model)
        visible = branch.visible(tokens.stop)
        # Where a padding mask would close the gap that hidden tokens leave, they are hidden at the softmax alone.
        mask = np.ones_like(visible) if self.counts_mask else visible
        n_logits = max(tokens.stop - branch.last_query, 0) if tokens.start <= branch.last_query else len(tokens)
        inputs = {
            "input_ids": torch.tensor([branch.ids[tokens.start : tokens.stop]], device=device),
            "attention_mask": torch.from_numpy(mask).to(device, torch.long)[None],
            "use_cache": keep_cache,
        }
        if cache is not None:
            inputs["past_key_values"] = cache
        if traits.accepts(model, "position_ids"):
            inputs["position_ids"] = torch.tensor([tokens], device=device)
        if traits.accepts(model, "logits_to_keep"):
            inputs["logits_to_keep"] = max(n_logits, 1)

        explicit = explicit_tokens(branch, tokens if self.hooks.layers_for(branch) else fresh, self.hooks)
        layers = _Layers(self, branch, tokens, explicit, visible)
        fused = self._may_fuse and tokens.stop <= branch.tail.start and (mask == visible).all()
        tap = nullcontext() if fused else Tap(len(tokens), model.dtype, layers.attend)
        with traits.borrowed(model, "sdpa" if fused else "eager"), tap:
            output = model(**inputs)
        if not fused and layers.calls != len(self.layers):
            raise NotImplementedError("its attention weights cannot be read")
        if layers.readout and fresh == tokens:
            layers.readout.finish()
        logits = output.logits[0]
        return logits[len(logits) - n_logits :], output.past_key_values if keep_cache else None

    @property
    def _may_fuse(self) -> bool:
        """sdpa ignores soft caps and sinks."""
        capped = getattr(self.model.config.get_text_config(), "attn_logit_softcapping", None)
        return self.model._supports_sdpa and not capped and not any(self.sinks)


@dataclass
class _Layers:
    """Stands in for the softmax of each layer of one pass, in turn."""

    path: PlainPath
    branch: Branch
    tokens: range
    explicit: range
    visible: np.ndarray
    calls: int = 0
    readout: Readout | None = None

    def attend(self, scores: Tensor) -> Tensor:
        layer, sink = self.path.layers[self.calls], self.path.sinks[self.calls]
        self.calls += 1
        n_keys = scores.shape[-1] - sink
        dropped = self.tokens.stop - n_keys  # a sliding window's cache forgets the oldest keys
        hidden = torch.from_numpy(~self.visible[dropped:]).to(scores.device)
        # Not -inf: a hidden token may have nothing left to see, and its NaN would spread.
        scores[..., :n_keys].masked_fill_(hidden, torch.finfo(torch.float32).min)
        pattern = scores.softmax(-1)
        if self.explicit:
            if self.readout is None:
                keys = np.flatnonzero(self.visible[: self.explicit.stop])
                view = View(self.branch, self.explicit, keys, keys)
                self.readout = Readout([view], self.tokens.stop, self.path.hooks, scores.device)
            rows = slice(self.explicit.start - self.tokens.start, self.explicit.stop - self.tokens.start)
            own = scores[:, rows, :n_keys]
            if sink:  # the model may have shifted each row by its maximum, the sink's column too
                own = own - scores[:, rows, -1:]
            own = own.masked_fill(own < torch.finfo(self.path.model.dtype).min / 2, -torch.inf)
            own = torch.nn.functional.pad(own, (dropped, 0), value=-torch.inf)
            sinks = own.new_zeros(len(own)) if sink else None
            pattern[:, rows, :n_keys] = self.readout(layer, own, sinks)[..., dropped:]
        return pattern
