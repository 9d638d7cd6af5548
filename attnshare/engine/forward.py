"""One forward pass of the fast path. It runs the model's own code, and takes over only its attention.

transformers hands each layer's queries, keys and values to a registered function, after RoPE, so nothing here knows
an architecture. The registered mask function builds no mask. It passes the model's rule (causal, sliding or chunked)
on to the layer.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import causal_mask_function

from attnshare.engine.block import Block
from attnshare.engine.cache import Cache
from attnshare.engine.hook_points import AFTER_LAYER, OUTPUTS, QUERIES
from attnshare.engine.kernels import LayerSpec
from attnshare.engine.plan import PassPlan
from attnshare.engine.rounding import rounded
from attnshare.engine.tree import Piece

ATTENTION_NAME = "attnshare_tree"
UNDERSTOOD_TENSORS = {"position_ids", "cache_position", "s_aux"}  # any other option might change the scores
Rule = Callable[..., Tensor]  # from (batch, head, query position, key position) to whether the key is seen


class NothingLeft(Exception):
    """Ends a pass early: the last layer's keys and values are stored, and nobody wants this pass's logits."""


class ReworksItsMask(AttributeError):
    """The model took our MaskFunction for a tensor, so it changes its mask in a way that we cannot see."""


@dataclass(frozen=True)
class MaskFunction:
    """What a layer receives in place of its mask. `rule` is None where attention is plainly causal."""

    rule: Rule | None

    def __getattr__(self, name: str) -> object:
        raise ReworksItsMask(name)


@dataclass(frozen=True)
class HeadShape:
    """The sizes that decide which kernel PyTorch chooses for a layer."""

    heads: int
    kv_heads: int
    key_dim: int
    value_dim: int
    device: torch.device


@dataclass
class Forward:
    """The state of the pass that is running."""

    plan: PassPlan
    cache: Cache
    layers: tuple[int, ...]
    positions: Tensor  # of each row; there may be an extra last row, which only sets the RoPE frequencies
    n_rows: int  # without that extra row
    logit_rows: Tensor
    rounding: str | None = None
    layers_done: int = 0
    head_shapes: set[tuple[Any, ...]] = field(default_factory=set)  # the fields of each HeadShape that was met
    _rules: dict[Rule, Rule | None] = field(default_factory=dict)

    @cached_property
    def width(self) -> int:
        return len(self.positions)

    @property
    def past_last_attention(self) -> bool:
        return self.layers_done == len(self.layers)

    @cached_property
    def hooked(self) -> dict[tuple[str, int], list[Piece]]:
        """The pieces that are hooked at each point."""
        by_point: dict[tuple[str, int], list[Piece]] = {}
        for piece in self.plan.pieces:
            for point in piece.hooked_points:
                by_point.setdefault(point, []).append(piece)
        return by_point

    @cached_property
    def wants_only_logits(self) -> bool:
        """Whether nothing but the logits is wanted of the work after the last attention."""
        last = self.layers[-1]
        return not any(kind == AFTER_LAYER and layer >= last for kind, layer in self.hooked)

    @cached_property
    def skips_rows(self) -> bool:
        """Whether some rows are not needed after the last attention."""
        return self.wants_only_logits and len(self.logit_rows) < self.width

    def hook_rows(self, kind: str, layer: int, by_row: Tensor) -> None:
        """Let each piece's hooks at one point change its own rows, in place."""
        for piece in self.hooked.get((kind, layer), ()):
            assert piece.branch
            first = piece.numbers[0] - self.plan.first_number
            rows = by_row[first : first + len(piece)]
            rows.copy_(piece.branch.through_hooks(kind, layer, rows, piece.tokens))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, mask: MaskFunction, options: dict[str, Any]) -> Tensor:
        if self.past_last_attention or not query.shape[2] == key.shape[2] == self.width:
            raise NotImplementedError("its attention is not one call a layer over the input tokens")
        spec = LayerSpec(
            layer=self.layers[self.layers_done],
            scale=options.get("scaling") or query.shape[-1] ** -0.5,
            mask_function=self._unless_idle(mask.rule),
            softcap=options.get("softcap"),
            sinks=options.get("s_aux"),
            place=self.layers_done,
        )
        if self.rounding:
            key, value = rounded(key, self.rounding), rounded(value, self.rounding)
        queries, keys, values = query[0], key[0], value[0]
        if self.hooked:
            self.hook_rows(QUERIES, spec.layer, queries.transpose(0, 1))
        if self.n_rows < self.width:
            keys, values = keys[:, : self.n_rows], values[:, : self.n_rows]
        self.head_shapes.add((query.shape[1], key.shape[1], key.shape[-1], value.shape[-1], query.device))
        keys, values = self.cache.write(self.layers_done, keys, values)
        self.layers_done += 1

        blocks: list[Block]
        if self.past_last_attention:  # no later layer looks at a prefix's output
            blocks = [block for block in self.plan.short_blocks if block.has_tail]
        else:
            plainly_causal = spec.fusable and spec.mask_function is None
            blocks = [*self.plan.short_blocks, *self.plan.long_blocks(plainly_causal)]
        out = query.new_zeros((1, self.width, query.shape[1], value.shape[-1]))
        by_row = out[0]
        for block in blocks:
            block.attend(spec, queries, keys, values, by_row)
        self.hook_rows(OUTPUTS, spec.layer, by_row)
        if self.past_last_attention and not len(self.logit_rows) and self.wants_only_logits:
            raise NothingLeft
        return out

    def _unless_idle(self, rule: Rule | None) -> Rule | None:
        """Drop the rule of a sliding window or a chunk if every row of this pass can still see token 0."""
        if rule is None:
            return None
        if rule not in self._rules:
            sees_everything = rule(0, 0, self.positions, torch.zeros_like(self.positions)).all()
            self._rules[rule] = None if sees_everything else rule
        return self._rules[rule]


current: ContextVar[Forward] = ContextVar("forward")


def _attention(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: object, **options: Any
) -> tuple[Tensor, None]:
    tensors = {name for name, option in options.items() if isinstance(option, Tensor)}
    if unknown := sorted(tensors - UNDERSTOOD_TENSORS):
        raise NotImplementedError(f"its attention takes {', '.join(unknown)}")
    if not isinstance(attention_mask, MaskFunction):
        raise NotImplementedError("its attention takes a mask of its own making")
    return current.get().attend(query, key, value, attention_mask, options), None


def _mask(mask_function: Rule, **_: object) -> MaskFunction:
    return MaskFunction(None if mask_function is causal_mask_function else mask_function)


AttentionInterface.register(ATTENTION_NAME, _attention)
AttentionMaskInterface.register(ATTENTION_NAME, _mask)
