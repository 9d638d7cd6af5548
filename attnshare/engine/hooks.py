"""What may change a branch's attention, from its first read row on: its prompt's edits, an ablation, users' hooks.

Users' hooks run on TransformerLens's hook points, after ours. Only they import it, which takes seconds.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from attnshare.errors import AttnshareError, suggest
from attnshare.prompt import Prompt, indices
from attnshare.share import Head

Hook = tuple[str | Callable[[str], bool], Callable[..., Any]]
Rows = Float[Tensor, "1 head query key"]
SCORES, PATTERN = "blocks.{}.attn.hook_attn_scores", "blocks.{}.attn.hook_pattern"


class Hooks:
    def __init__(self, layers: Sequence[int], hooks: Sequence[Hook] = (), ablated: Sequence[Head] = ()) -> None:
        self.layers, self.ablated = frozenset(layers), ablated
        names = [name.format(layer) for layer in layers for name in (SCORES, PATTERN)] if hooks else []
        self.users: list[tuple[str, Callable[..., Any]]] = []
        for wanted, hook in hooks:
            matches = [name for name in names if (wanted(name) if callable(wanted) else name == wanted)]
            if not matches:
                remedy = suggest(wanted, names) if isinstance(wanted, str) else "The filter accepts none."
                raise AttnshareError(
                    f"No hook point is named {wanted!r}; there are {SCORES.format('L')} and "
                    f"{PATTERN.format('L')} for each attention layer L. {remedy}"
                )
            self.users += [(name, hook) for name in matches]
        self.user_layers = frozenset(int(name.split(".")[1]) for name, _ in self.users)

    @cached_property
    def points(self) -> dict[str, Any]:
        from transformer_lens.hook_points import HookPoint

        points: dict[str, Any] = {}
        for name, hook in self.users:
            points.setdefault(name, HookPoint()).name = name
            points[name].add_hook(hook)
        return points

    def layers_for(self, prompt: Prompt) -> frozenset[int]:
        if any(edit.heads is None for edit in prompt.edits):
            return self.layers
        heads = [*self.ablated, *(head for edit in prompt.edits for head in edit.heads or ())]
        return self.user_layers.union(layer for layer, _ in heads)

    def scores(self, layer: int, scores: Rows, prompt: Prompt, tokens: range) -> Rows:
        first = max(len(prompt.ids) - 1 - tokens.start, 0)
        for edit in prompt.edits if first < len(tokens) else ():
            keys = torch.from_numpy(indices(prompt.spans[edit.span])).to(scores.device)
            for head in [slice(None)] if edit.heads is None else [h for own, h in edit.heads if own == layer]:
                scores[0, head, first:, keys] += edit.dose
        return self._users(SCORES.format(layer), scores, prompt, tokens)

    def pattern(self, layer: int, pattern: Rows, prompt: Prompt, tokens: range) -> Rows:
        for head in (head for own, head in self.ablated if own == layer):
            pattern[0, head] = 0
        return self._users(PATTERN.format(layer), pattern, prompt, tokens)

    def _users(self, name: str, rows: Rows, prompt: Prompt, tokens: range) -> Rows:
        if not self.users or name not in self.points:
            return rows
        self.points[name].ctx.update(prompt=prompt, rows=tokens)
        result: Rows = self.points[name](rows)
        if result.shape != rows.shape:
            raise AttnshareError(f"A hook on {name} returned shape {list(result.shape)}, not {list(rows.shape)}.")
        return result


NO_HOOKS = Hooks(())
