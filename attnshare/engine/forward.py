"""One forward pass of the fast path: the model's own code, with attention taken over.

transformers hands each layer's post-RoPE queries, keys and values to a registered function, so
nothing here knows an architecture. The registered mask function builds no mask: it passes the
model's rule (causal, sliding or chunked) on to that layer.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import causal_mask_function

from attnshare.engine.block import Block, LayerSpec
from attnshare.engine.cache import Cache
from attnshare.engine.plan import Plan

NAME = "attnshare_tree"
UNDERSTOOD = {"position_ids", "cache_position", "s_aux"}  # any other tensor might change the scores


class NothingLeft(Exception):
    """The last layer's keys and values are stored, and nobody reads this pass's output."""


class OwnMask(AttributeError):
    """The model took our rule for a tensor, so it reworks its mask in a way that we cannot see."""


@dataclass(frozen=True)
class MaskFunction:
    function: Callable[..., Tensor] | None

    def __getattr__(self, name: str) -> object:
        raise OwnMask(name)


@dataclass
class Forward:
    plan: Plan
    cache: Cache
    layers: tuple[int, ...]
    positions: Tensor  # of the rows in the pass, and of any last one that only sets the RoPE frequencies
    n_rows: int
    outputs: Tensor  # the rows whose logits are wanted
    calls: int = 0
    _cutting: dict[object, Callable[..., Tensor] | None] = field(default_factory=lambda: {None: None})

    @property
    def width(self) -> int:
        return len(self.positions)

    @property
    def past_last_attention(self) -> bool:
        return self.calls == len(self.layers)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, mask: MaskFunction, options: dict[str, Any]) -> Tensor:
        if self.past_last_attention or not query.shape[2] == key.shape[2] == self.width:
            raise NotImplementedError("its attention is not one call a layer over the input tokens")
        spec = LayerSpec(
            layer=self.layers[self.calls],
            scale=options.get("scaling") or query.shape[-1] ** -0.5,
            mask_function=self._if_it_cuts(mask.function),
            softcap=options.get("softcap"),
            sinks=options.get("s_aux"),
        )
        keys, values = self.cache.write(self.calls, key[0, :, : self.n_rows], value[0, :, : self.n_rows])
        self.calls += 1

        out = query.new_zeros((1, self.width, query.shape[1], value.shape[-1]))
        blocks: list[Block] = [block for block in self.plan.short if block.has_tail or not self.past_last_attention]
        if not self.past_last_attention:
            blocks += self.plan.long(causal=spec.fusable and spec.mask_function is None)
        for block in blocks:
            block.attend(spec, query[0], keys, values, out[0])
        if self.past_last_attention and not len(self.outputs):
            raise NothingLeft
        return out

    def _if_it_cuts(self, function: Callable[..., Tensor] | None) -> Callable[..., Tensor] | None:
        """A window or a chunk that reaches from every row back to token 0 changes nothing."""
        if function and function not in self._cutting:
            reaches = function(0, 0, self.positions, torch.zeros_like(self.positions)).all()
            self._cutting[function] = None if reaches else function
        return self._cutting[function]


current: ContextVar[Forward] = ContextVar("forward")


def _attention(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: object, **options: Any
) -> tuple[Tensor, None]:
    unknown = [name for name, option in options.items() if isinstance(option, Tensor) and name not in UNDERSTOOD]
    if unknown or not isinstance(attention_mask, MaskFunction):
        raise NotImplementedError(f"its attention takes {', '.join(unknown) or 'a mask of its own making'}")
    return current.get().attend(query, key, value, attention_mask, options), None


def _mask(mask_function: Callable[..., Tensor], **_: object) -> MaskFunction:
    return MaskFunction(None if mask_function is causal_mask_function else mask_function)


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, _mask)
