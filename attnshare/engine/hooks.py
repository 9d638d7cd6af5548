"""Everything that may change attention in a branch's tail: its prompt's edits, an ablation, and a user's hooks.

A user's hooks run last, on TransformerLens's hook points. That library takes seconds to import, so it is imported only
when there are such hooks.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from attnshare.engine.hook_list import Hook
from attnshare.engine.kernels import Scores, Sinks, softmax, to_device
from attnshare.errors import AttnshareError, suggest
from attnshare.prompt import Prompt, indices
from attnshare.share import Head

Rows = Float[Tensor, "1 head query key"]
SCORES, PATTERN = "blocks.{}.attn.hook_attn_scores", "blocks.{}.attn.hook_pattern"


class Hooks:
    def __init__(self, layers: Sequence[int], hooks: Sequence[Hook] = (), ablated: Sequence[Head] = ()) -> None:
        self.layers = frozenset(layers)
        self.ablated = ablated
        self.functions: dict[str, list[Callable[..., Any]]] = {}  # the user's, by the name of their hook point
        for wanted, function in hooks:
            for name in _matching_points(wanted, layers):
                self.functions.setdefault(name, []).append(function)
        self.user_layers = frozenset(int(name.split(".")[1]) for name in self.functions)

    def layers_for(self, prompt: Prompt) -> frozenset[int]:
        """Return the layers in which something changes this prompt's attention."""
        heads = list(self.ablated)
        for edit in prompt.edits:
            if edit.heads is None:
                return self.layers
            heads += edit.heads
        return self.user_layers.union(layer for layer, _ in heads)

    def attend(self, layer: int, scores: Scores, sinks: Sinks | None, prompt: Prompt, tokens: range) -> Scores:
        """Turn the scores of these tokens into their pattern, with every change. Key i is token i of the prompt."""
        unseen = scores.isneginf()
        _apply_edits(layer, scores, prompt, tokens)
        scores = self._run_functions(SCORES.format(layer), scores, prompt, tokens)
        pattern = softmax(scores, sinks)
        for ablated_layer, head in self.ablated:
            if ablated_layer == layer:
                pattern[head] = 0
        pattern = self._run_functions(PATTERN.format(layer), pattern, prompt, tokens)
        if layer in self.user_layers and (pattern[unseen].abs() > 0).any():
            raise AttnshareError(
                f"{prompt.name}: a hook in layer {layer} put attention on a masked or later token. "
                "Leave keys whose score is -inf at zero weight."
            )
        return pattern

    @cached_property
    def _points(self) -> dict[str, Any]:
        from transformer_lens.hook_points import HookPoint

        points = {}
        for name in self.functions:
            points[name] = HookPoint()
            points[name].name = name
        return points

    def _run_functions(self, name: str, rows: Scores, prompt: Prompt, tokens: range) -> Scores:
        """Pass the rows through the user's functions on one hook point.

        A fault is blamed on the function that made it.
        """
        if name not in self.functions:
            return rows
        point = self._points[name]
        point.ctx.update(prompt=prompt, rows=tokens)
        batched = rows[None]
        was_usable = _is_usable(name, batched)
        for function in self.functions[name]:
            returned = function(batched, hook=point)
            fault = _fault_of(returned, batched)
            if not fault and returned is not None:
                batched = returned.to(rows)
            if not fault and was_usable and not _is_usable(name, batched):
                fault = "gave NaN or infinity, or left a row with no key to attend to"
            if fault:
                label = getattr(function, "__name__", type(function).__name__)
                raise AttnshareError(f"{prompt.name}: the hook {label} on {name} {fault}.")
        return batched[0]


def _matching_points(wanted: str | Callable[[str], bool], layers: Sequence[int]) -> list[str]:
    names = [name.format(layer) for layer in layers for name in (SCORES, PATTERN)]
    matches = [name for name in names if (wanted(name) if callable(wanted) else name == wanted)]
    if not matches:
        remedy = suggest(wanted, names) if isinstance(wanted, str) else "The filter accepts none."
        raise AttnshareError(
            f"No hook point is named {wanted!r}; there are {SCORES.format('L')} and "
            f"{PATTERN.format('L')} for each attention layer L. {remedy}"
        )
    return matches


def _apply_edits(layer: int, scores: Scores, prompt: Prompt, tokens: range) -> None:
    first_row = max(len(prompt.ids) - 1 - tokens.start, 0)
    if first_row >= len(tokens):
        return
    for edit in prompt.edits:
        keys = to_device(indices(prompt.spans[edit.span]), scores.device)
        if edit.heads is None:
            scores[:, first_row:, keys] += edit.dose
        for edited_layer, head in edit.heads or ():
            if edited_layer == layer:
                scores[head, first_row:, keys] += edit.dose


def _fault_of(returned: object, given: Rows) -> str | None:
    """Say what is wrong with the type or the shape of a hook's result, if anything."""
    if returned is None:
        return None
    if not isinstance(returned, Tensor):
        return f"returned {type(returned).__name__}. Return a torch tensor, or None after a change in place"
    if returned.shape != given.shape:
        return f"returned shape {list(returned.shape)}, not {list(given.shape)}"
    return None


def _is_usable(name: str, rows: Rows) -> bool:
    """Check that no NaN will come of these rows. A score may be -inf, as long as its row has a finite one too."""
    checked = rows.amax(-1) if name.endswith("scores") else rows
    return bool(torch.isfinite(checked).all())


NO_HOOKS = Hooks(())
