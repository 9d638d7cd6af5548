"""TransformerLens hook points for the read-out rows. Steering is one such hook; users add their own."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from attnshare.engine.branch import Branch
from attnshare.errors import AttnshareError, suggest
from attnshare.prompt import indices

Hook = tuple[str | Callable[[str], bool], Callable[..., Any]]
Rows = Float[Tensor, "1 head query key"]
SCORES, PATTERN = "blocks.{}.attn.hook_attn_scores", "blocks.{}.attn.hook_pattern"


def steer(scores: Rows, hook: Any) -> Rows:
    """Apply the prompt's edits in this layer."""
    prompt = hook.ctx["prompt"]
    first = max(len(prompt.ids) - 1 - hook.ctx["rows"].start, 0)
    for edit in prompt.edits:
        keys = torch.from_numpy(indices(prompt.spans[edit.span])).to(scores.device)
        for layer, head in edit.heads:
            if layer == hook.layer():
                scores[0, head, first:, keys] += edit.dose
    return scores


class Hooks:
    def __init__(self, layers: Sequence[int], hooks: Sequence[Hook] = ()) -> None:
        self.names = [name.format(layer) for layer in layers for name in (SCORES, PATTERN)]
        self.users: list[tuple[str, Callable[..., Any]]] = []
        for wanted, hook in hooks:
            matches = [name for name in self.names if (wanted(name) if callable(wanted) else name == wanted)]
            if not matches:
                remedy = suggest(wanted, self.names) if isinstance(wanted, str) else "The filter accepts none."
                raise AttnshareError(
                    f"No hook point is named {wanted!r}; there are {SCORES.format('L')} and "
                    f"{PATTERN.format('L')} for each attention layer L. {remedy}"
                )
            self.users += [(name, hook) for name in matches]
        self.user_layers = {int(name.split(".")[1]) for name, _ in self.users}

    @cached_property
    def points(self) -> dict[str, Any]:
        from transformer_lens.hook_points import HookPoint  # seconds to import, and most runs have no hook

        points = {name: HookPoint() for name in self.names}
        for name, point in points.items():
            point.name = name
            if name.endswith("scores"):
                point.add_hook(steer)
        for name, hook in self.users:
            points[name].add_hook(hook)
        return points

    def layers_for(self, branch: Branch) -> set[int]:
        """The layers in which this branch's rows pass through a hook."""
        return self.user_layers | {layer for edit in branch.prompt.edits for layer, _ in edit.heads}

    def __call__(self, name: str, rows: Rows, branch: Branch, tokens: range) -> Rows:
        point = self.points[name]
        point.ctx.update(prompt=branch.prompt, rows=tokens)
        result: Rows = point(rows)
        if result.shape != rows.shape:
            raise AttnshareError(f"A hook on {name} returned shape {list(result.shape)}, not {list(rows.shape)}.")
        return result
