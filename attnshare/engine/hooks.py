"""Everything that may change attention in a branch's tail: its prompt's edits, an ablation, and a user's hooks.

A user's hooks run last, on TransformerLens's hook points. That library takes seconds to import, so it is imported only
when there are such hooks.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from attnshare.engine.hook_list import Hook
from attnshare.engine.kernels import Scores, Sinks, softmax, to_device
from attnshare.errors import AttnshareError, suggest
from attnshare.prompt import Prompt, indices
from attnshare.share import Head

Outputs = Float[Tensor, "query head dim"]
SCORES, PATTERN = "blocks.{}.attn.hook_attn_scores", "blocks.{}.attn.hook_pattern"
OUTPUTS = "blocks.{}.attn.hook_z"


class HookedRows(NamedTuple):
    """Which rows a hook is given."""

    prompt: Prompt
    tokens: range
    contexts: dict[str, dict[str, Any]]  # by hook point; they last as long as the branch that the rows belong to


class Hooks:
    def __init__(self, layers: Sequence[int], hooks: Sequence[Hook] = (), ablated: Sequence[Head] = ()) -> None:
        self.layers = frozenset(layers)
        self.ablated = ablated
        self.functions: dict[str, list[Callable[..., Any]]] = {}  # the user's, by the name of their hook point
        for wanted, function in hooks:
            for name in _matching_points(wanted, layers):
                self.functions.setdefault(name, []).append(function)
        self.user_layers = frozenset(int(name.split(".")[1]) for name in self.functions)
        self.output_layers = frozenset(layer for layer in layers if OUTPUTS.format(layer) in self.functions)

    def layers_for(self, prompt: Prompt) -> frozenset[int]:
        """Return the layers in which something changes this prompt's attention."""
        if prompt.sharpening:
            return self.layers
        heads = list(self.ablated)
        for edit in prompt.edits:
            if edit.heads is None:
                return self.layers
            heads += edit.heads
        return self.user_layers.union(layer for layer, _ in heads)

    def attend(self, layer: int, scores: Scores, sinks: Sinks | None, hooked: HookedRows) -> Scores:
        """Turn the scores of some rows into their pattern, with every change. Key i is token i of the prompt."""
        unseen = scores.isneginf()
        if sharpening := hooked.prompt.sharpening:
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
        if layer in self.user_layers and (pattern[unseen].abs() > 0).any():
            raise AttnshareError(
                f"{hooked.prompt.name}: a hook in layer {layer} put attention on a masked or later token. "
                "Leave keys whose score is -inf at zero weight."
            )
        return pattern

    def outputs(self, layer: int, outputs: Outputs, hooked: HookedRows) -> Outputs:
        """Pass each head's output on some rows through the user's functions on `hook_z`."""
        return self._run_functions(OUTPUTS.format(layer), outputs.to(torch.float32, copy=True), hooked).to(outputs)

    @cached_property
    def _points(self) -> dict[str, Any]:
        from transformer_lens.hook_points import HookPoint

        points = {}
        for name in self.functions:
            points[name] = HookPoint()
            points[name].name = name
        return points

    def _run_functions(self, name: str, rows: Tensor, hooked: HookedRows) -> Tensor:
        """Pass the rows through the user's functions on one hook point.

        A fault is blamed on the function that made it.
        """
        if name not in self.functions:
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


def _matching_points(wanted: str | Callable[[str], bool], layers: Sequence[int]) -> list[str]:
    """List the hook points that a name or a filter picks.

    Outputs have other axes than scores and patterns. So a filter gets `hook_z` only if it accepts neither of those.
    """
    of_attention = [name.format(layer) for layer in layers for name in (SCORES, PATTERN)]
    of_outputs = [OUTPUTS.format(layer) for layer in layers]
    for names in (of_attention, of_outputs):
        if matches := [name for name in names if (wanted(name) if callable(wanted) else name == wanted)]:
            return matches
    remedy = suggest(wanted, of_attention + of_outputs) if isinstance(wanted, str) else "The filter accepts none."
    raise AttnshareError(
        f"No hook point is named {wanted!r}; there are {SCORES.format('L')}, {PATTERN.format('L')} and "
        f"{OUTPUTS.format('L')} for each attention layer L. {remedy}"
    )


def _apply_edits(layer: int, scores: Scores, prompt: Prompt, tokens: range) -> None:
    first_token = len(prompt.ids) - 1 if prompt.changed_from is None else prompt.changed_from
    first_row = max(first_token - tokens.start, 0)
    if first_row >= len(tokens):
        return
    for edit in prompt.edits:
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
