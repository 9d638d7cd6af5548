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
from attnshare.engine.interceptor import SoftmaxInterceptor
from attnshare.engine.readout import Readout, View, explicit_tokens

# chunks: the prompt in chunks over a cache. steps: one prefill, then single tokens, for caches that take
# nothing else. whole: one pass without a cache, which holds a length-by-length matrix for each head.
Feed = Literal["chunks", "steps", "whole"]


@dataclass
class PlainPath:
    model: Any
    layers: tuple[int, ...]
    sinks: tuple[bool, ...]  # whether each layer's softmax has a last column for a learned sink
    takes_positions: bool
    feed: Feed = "whole"
    chunk: int = 256
    counts_mask: bool = field(init=False)

    def __post_init__(self) -> None:
        self.counts_mask = traits.takes_positions_from_mask(self.model, self.takes_positions)

    def run(self, branches: Sequence[Branch]) -> None:
        end_of_text = traits.end_of_text(self.model)
        for branch in branches:
            feed = self._feed(branch)
            cache, logits = None, []
            for tokens in self._stretches(branch, feed):
                own, cache = self._forward(branch, tokens, tokens, cache, keep_cache=feed != "whole")
                logits.append(own)
            branch.predict(branch.tail, torch.cat(logits))
            while branch.goes_on(end_of_text):
                newest = range(len(branch.ids) - 1, len(branch.ids))
                tokens = range(newest.stop) if feed == "whole" else newest
                own, cache = self._forward(branch, tokens, newest, cache, keep_cache=feed != "whole")
                branch.predict(newest, own[-1:])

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
        step = self.chunk if feed == "chunks" else 1
        return stem + [range(start, min(start + step, tail.stop)) for start in tail[::step]]

    def _forward(self, branch: Branch, tokens: range, fresh: range, cache: Any, keep_cache: bool) -> tuple[Tensor, Any]:
        """Run `tokens`, and return their logits from the last query token on. Only `fresh` ones are read."""
        model, device = self.model, traits.input_device(self.model)
        visible = branch.visible(tokens.stop)
        # Where a padding mask would close the gap that masked tokens leave, they are masked at the softmax alone.
        mask = np.ones_like(visible) if self.counts_mask else visible
        n_logits = max(tokens.stop - branch.last_query, 0) if tokens.start <= branch.last_query else len(tokens)
        inputs = {
            "input_ids": torch.tensor([branch.ids[tokens.start : tokens.stop]], device=device),
            "attention_mask": torch.from_numpy(mask).to(device, torch.long)[None],
            "use_cache": keep_cache,
        }
        if cache is not None:
            inputs["past_key_values"] = cache
        if self.takes_positions:
            inputs["position_ids"] = torch.tensor([tokens], device=device)
        if traits.accepts(model, "logits_to_keep"):
            # Not a count: given one, some models drop the other rows before their last layers.
            inputs["logits_to_keep"] = np.arange(len(tokens) - max(n_logits, 1), len(tokens))

        explicit = explicit_tokens(branch, tokens if branch.hooked else fresh)
        layers = _Layers(self, branch, tokens, explicit, visible)
        fused = self._may_fuse and not explicit and not n_logits and (mask == visible).all()
        interceptor = nullcontext() if fused else SoftmaxInterceptor(len(tokens), model.dtype, layers.attend)
        with traits.borrowed(model, "sdpa" if fused else "eager"), interceptor:
            output = model(**inputs)
        if not fused and layers.calls != len(self.layers):
            raise NotImplementedError("its attention weights cannot be read")
        if layers.readout and fresh == tokens:
            layers.readout.finish(layers.readout.result().cpu().numpy())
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
        masked = torch.from_numpy(~self.visible[dropped:]).to(scores.device)
        # Not -inf: a masked token may have nothing left to see, and its NaN would spread.
        scores[..., :n_keys].masked_fill_(masked, torch.finfo(torch.float32).min)
        pattern = scores.softmax(-1)
        if self.explicit:
            if self.readout is None:
                keys = np.flatnonzero(self.visible[: self.explicit.stop])
                view = View(self.branch, self.explicit, 0, keys, keys)
                self.readout = Readout([view], len(self.explicit), self.tokens.stop, scores.device)
            rows = slice(self.explicit.start - self.tokens.start, self.explicit.stop - self.tokens.start)
            own = scores[:, rows, :n_keys]
            if sink:  # the model may have shifted each row by its maximum, the sink's column too
                own = own - scores[:, rows, -1:]
            own = own.masked_fill(own < torch.finfo(self.path.model.dtype).min / 2, -torch.inf)
            own = torch.nn.functional.pad(own, (dropped, 0), value=-torch.inf)
            sinks = own.new_zeros(len(own)) if sink else None
            pattern[:, rows, :n_keys] = self.readout(layer, own, sinks)[..., dropped:]
        return pattern
