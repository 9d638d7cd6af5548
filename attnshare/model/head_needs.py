"""Measure how much each head needs the far context: how its output changes if it keeps only the first and last tokens.

DuoAttention learns this by training. Here it is computed for all heads in one pass, from their patterns and values.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from jaxtyping import Float
from torch import Tensor

from attnshare.cache_policy import FIRST_TOKENS, LAST_TOKENS
from attnshare.engine.hook_points import BEFORE_LAYER, PATTERN, VALUES
from attnshare.prompt import Prompt

LEAST_MASS = 1e-6  # that a head is taken to have on the tokens which it keeps


class HeadNeeds:
    """Adds up, over the rows after each context, each head's change as a part of the residual stream's size."""

    def __init__(self, layers: Sequence[int], heads: int) -> None:
        self.layers = layers
        self.totals: Float[np.ndarray, "layer head"] = np.zeros((len(layers), heads))

    def measuring(self, prompt: Prompt, context_end: int) -> Prompt:
        """Give a prompt the hooks that add to the totals as it is read."""
        dropped = slice(FIRST_TOKENS, max(context_end - LAST_TOKENS, FIRST_TOKENS))
        seen: dict[tuple[str, int, int], Tensor] = {}  # each waits for the pattern of the same layer and rows

        def keep(kind: str, layer: int, states: Tensor, rows: range) -> None:
            seen[kind, layer, rows.start] = states.norm(dim=-1) if kind == BEFORE_LAYER else states

        def add(layer: int, pattern: Tensor, rows: range) -> None:
            values, sizes = (seen.pop((kind, layer, rows.start)) for kind in (VALUES, BEFORE_LAYER))
            changes = _changes(pattern, values, dropped) / sizes
            self.totals[self.layers.index(layer)] += changes.sum(-1).cpu().numpy()

        hooks = [
            (kind.format(layer), partial(keep, kind, layer)) for layer in self.layers for kind in (VALUES, BEFORE_LAYER)
        ]
        hooks += [(PATTERN.format(layer), partial(add, layer)) for layer in self.layers]
        return prompt.with_changes(hooks=tuple(hooks), start=context_end)


def _changes(
    pattern: Float[Tensor, "head row key"], values: Float[Tensor, "key kv_head dim"], dropped: slice
) -> Float[Tensor, "head row"]:
    without = pattern / (1 - pattern[..., dropped].sum(-1, keepdim=True)).clamp(min=LEAST_MASS)
    without[..., dropped] = 0
    by_kv_head = (pattern - without).unflatten(0, (values.shape[1], -1))
    return (by_kv_head @ values[: pattern.shape[-1]].transpose(0, 1)[:, None].float()).norm(dim=-1).flatten(0, 1)
