"""One forward pass of the fast path: the model's own code, with attention taken over.

transformers hands each layer's post-RoPE queries, keys and values to a registered function, so
nothing here knows an architecture. The registered mask function builds no mask: it passes the
model's rule (causal, sliding or chunked) on to that layer.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import causal_mask_function

from attnshare.engine.block import Block, Rule
from attnshare.engine.cache import Cache

NAME = "attnshare_tree"
UNDERSTOOD = {"position_ids", "cache_position", "s_aux"}  # any other tensor might change the scores


class NothingLeft(Exception):
    """The last layer's keys and values are stored, and nobody reads this pass's output."""


class OwnMask(AttributeError):
    """The model took our rule for a tensor, so it reworks its mask in a way that we cannot see."""


@dataclass(frozen=True)
class Reach:
    function: Callable[..., Tensor] | None

    def __getattr__(self, name: str) -> object:
        raise OwnMask(name)


@dataclass
class Forward:
    blocks: Sequence[Block]
    cache: Cache
    layers: tuple[int, ...]
    outputs: Tensor  # the rows whose logits are wanted
    width: int  # rows in the pass, with any that only sets the RoPE frequencies
    calls: int = 0

    @property
    def past_last_attention(self) -> bool:
        return self.calls == len(self.layers)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, reach: Reach, options: dict[str, Any]) -> Tensor:
        if self.past_last_attention or not query.shape[2] == key.shape[2] == self.width:
            raise NotImplementedError("its attention is not one call a layer over the input tokens")
        rule = Rule(
            layer=self.layers[self.calls],
            scale=options.get("scaling") or query.shape[-1] ** -0.5,
            reach=reach.function,
            softcap=options.get("softcap"),
            sinks=options.get("s_aux"),
        )
        n_rows = sum(block.n_rows for block in self.blocks)
        keys, values = self.cache.write(self.calls, key[0, :, :n_rows], value[0, :, :n_rows])
        self.calls += 1

        out = query.new_zeros((1, self.width, query.shape[1], value.shape[-1]))
        start = 0
        for block in self.blocks:
            rows = slice(start, start := start + block.n_rows)
            if block.has_tail or not self.past_last_attention:
                out[0, rows] = block.attend(rule, query[0, :, rows], keys, values).transpose(0, 1)
        if self.past_last_attention and not len(self.outputs):
            raise NothingLeft
        return out


current: ContextVar[Forward] = ContextVar("forward")


def _attention(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: object, **options: Any
) -> tuple[Tensor, None]:
    unknown = [name for name, option in options.items() if isinstance(option, Tensor) and name not in UNDERSTOOD]
    if unknown or not isinstance(attention_mask, Reach):
        raise NotImplementedError(f"its attention takes {', '.join(unknown) or 'a mask of its own making'}")
    return current.get().attend(query, key, value, attention_mask, options), None


def _mask(mask_function: Callable[..., Tensor], **_: object) -> Reach:
    return Reach(None if mask_function is causal_mask_function else mask_function)


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, _mask)
