"""Everything that may change a branch's tail: its prompt's edits and own hooks, an ablation, and a user's hooks.

A user's hooks run last, on TransformerLens's hook points. That library takes seconds to import, so it is imported only
when there are such hooks.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnshare.engine.hook_points import PATTERN, SCORES, kind_and_layer, matching_points
from attnshare.engine.kernels import Scores, Sinks, softmax, to_device
from attnshare.errors import AttnshareError
from attnshare.prompt import Prompt, indices
from attnshare.variant import UNCHANGED, Variant


class HookedRows(NamedTuple):
    """Which rows a hook is given."""

    prompt: Prompt
    tokens: range
    contexts: dict[str, dict[str, Any]]  # by hook point; they last as long as the branch that the rows belong to
    is_users: bool  # whether a user's hooks get these rows too, and not only the prompt's own


class Hooks:
    def __init__(self, layers: Sequence[int], variant: Variant = UNCHANGED, n_layers: int = 0) -> None:
        """`layers` are those that have attention. A hybrid has more than those, and `n_layers` counts them all."""
        self.layers = frozenset(layers)
        self.ablated = variant.ablate
        self.functions: dict[str, list[Callable[..., Any]]] = {}  # the user's, by the name of their hook point
        for wanted, function in variant.hooks:
            for name in matching_points(wanted, layers, n_layers):
                self.functions.setdefault(name, []).append(function)
        self._user_points = frozenset(map(kind_and_layer, self.functions))

    def points_for(self, prompt: Prompt) -> frozenset[tuple[str, int]]:
        """Return the kind and the layer of each point at which this prompt is hooked."""
        return self._user_points.union(kind_and_layer(name) for name, _ in prompt.changes.hooks)

    def layers_for(self, prompt: Prompt) -> frozenset[int]:
        """Return the layers in which something changes this prompt's attention scores or pattern."""
        if prompt.changes.sharpening:
            return self.layers
        heads = list(self.ablated)
        for edit in prompt.changes.edits:
            if edit.heads is None:
                return self.layers
            heads += edit.heads
        hooked = frozenset(layer for kind, layer in self.points_for(prompt) if kind in (SCORES, PATTERN))
        return hooked.union(layer for layer, _ in heads)

    def attend(self, layer: int, scores: Scores, sinks: Sinks | None, hooked: HookedRows) -> Scores:
        """Turn the scores of some rows into their pattern, with every change. Key i is token i of the prompt."""
        is_users = not self._user_points.isdisjoint([(SCORES, layer), (PATTERN, layer)])
        unseen = scores.isneginf() if is_users else None
        if sharpening := hooked.prompt.changes.sharpening:
            if sinks is not None:  # a sink's score is one of the row's, so the others are taken against it
                scores, sinks = scores - sinks.view(-1, 1, 1), torch.zeros_like(sinks)
            scores[:, max(sharpening.start - hooked.tokens.start, 0) :] *= sharpening.factor
        _apply_edits(layer, scores, hooked.prompt, hooked.tokens)
        scores = self._run_functions(SCORES.format(layer), scores, hooked)
        pattern = softmax(scores, sinks)
        for ablated_layer, head in self.ablated:
            if ablated_layer == layer:
                pattern[head] = 0
        pattern = self._run_functions(PATTERN.format(layer), pattern, hooked)
        if unseen is not None and (pattern[unseen].abs() > 0).any():
            raise AttnshareError(
                f"{hooked.prompt.name}: a hook in layer {layer} put attention on a masked or later token. "
                "Leave keys whose score is -inf at zero weight."
            )
        return pattern

    def states(self, kind: str, layer: int, states: Tensor, hooked: HookedRows) -> Tensor:
        """Pass a float32 copy of some queries, keys, values, outputs or rows of the stream through their hooks."""
        return self._run_functions(kind.format(layer), states.to(torch.float32, copy=True), hooked).to(states)

    @cached_property
    def _points(self) -> dict[str, Any]:
        from transformer_lens.hook_points import HookPoint

        points = {}
        for name in self.functions:
            points[name] = HookPoint()
            points[name].name = name
        return points

    def _run_functions(self, name: str, rows: Tensor, hooked: HookedRows) -> Tensor:
        """Pass the rows through the functions on one hook point. A fault is blamed on the function that made it."""
        for point_name, own in hooked.prompt.changes.hooks:
            if point_name == name:
                own(rows, hooked.tokens)
        if name not in self.functions or not hooked.is_users:
            return rows
        point = self._points[name]
        point.ctx = hooked.contexts.setdefault(name, {})
        point.ctx.update(prompt=hooked.prompt, rows=hooked.tokens)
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
                raise AttnshareError(f"{hooked.prompt.name}: the hook {label} on {name} {fault}.")
        return batched[0]


def _apply_edits(layer: int, scores: Scores, prompt: Prompt, tokens: range) -> None:
    first_token = len(prompt.ids) - 1 if prompt.changes.start is None else prompt.changes.start
    first_row = max(first_token - tokens.start, 0)
    if first_row >= len(tokens):
        return
    for edit in prompt.changes.edits:
        keys = to_device(indices(prompt.spans[edit.span]), scores.device)
        if edit.heads is None:
            scores[:, first_row:, keys] += edit.dose
        for edited_layer, head in edit.heads or ():
            if edited_layer == layer:
                scores[head, first_row:, keys] += edit.dose


def _fault_of(returned: object, given: Tensor) -> str | None:
    """Say what is wrong with the type or the shape of a hook's result, if anything."""
    if returned is None:
        return None
    if not isinstance(returned, Tensor):
        return f"returned {type(returned).__name__}. Return a torch tensor, or None after a change in place"
    if returned.shape != given.shape:
        return f"returned shape {list(returned.shape)}, not {list(given.shape)}"
    return None


def _is_usable(name: str, rows: Tensor) -> bool:
    """Check that no NaN will come of these rows. A score may be -inf, as long as its row has a finite one too."""
    checked = rows.amax(-1) if name.endswith("scores") else rows
    return bool(torch.isfinite(checked).all())


NO_HOOKS = Hooks(())
