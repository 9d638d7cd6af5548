"""From the attention scores of a few rows to their pattern, and its mass on each span.

The rows of many branches are handled at once. A branch with a hook takes a detour: its rows are
laid out over its own tokens, as if it had been run alone, and passed through the hook points.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from einops import einsum, repeat
from jaxtyping import Float
from torch import Tensor

from attnshare.engine.branch import Branch
from attnshare.engine.hooks import PATTERN, SCORES, Hooks
from attnshare.errors import AttnshareError
from attnshare.prompt import indices

Scores = Float[Tensor, "head query key"]


def softmax(scores: Scores, sinks: Float[Tensor, "head"] | None) -> Scores:
    """A learned sink takes part of the attention and has no key, so those rows sum to less than 1."""
    if sinks is None:
        return scores.softmax(-1)
    column = repeat(sinks.to(scores), "head -> head query 1", query=scores.shape[1])
    return torch.cat([scores, column], dim=-1).softmax(-1)[..., :-1]


@dataclass(frozen=True)
class View:
    """Where one branch lies in a matrix of scores."""

    branch: Branch
    tokens: range  # the branch's tokens that its rows stand for
    columns: np.ndarray  # the columns of the keys that it sees
    keys: np.ndarray  # the branch's token in each of those columns


def explicit_tokens(branch: Branch, tokens: range, hooks: Hooks) -> range:
    """Those of `tokens` whose attention must be computed in full: the hooked ones, or else the read ones."""
    if hooks.layers_for(branch):
        stop = tokens.stop if branch.decodes else min(tokens.stop, branch.tail.stop)
        return range(max(tokens.start, branch.tail.start), stop)
    rows = branch.prompt.read_rows if branch.captures else range(0)
    return range(max(tokens.start, rows.start), min(tokens.stop, rows.stop))


class Readout:
    """The views' rows follow each other in the matrix, in order."""

    def __init__(self, views: Sequence[View], n_keys: int, hooks: Hooks, device: torch.device) -> None:
        self.views, self.hooks = views, hooks
        ends = np.cumsum([len(view.tokens) for view in views]).tolist()
        self.rows = [slice(end - len(view.tokens), end) for view, end in zip(views, ends, strict=True)]
        self.hooked = [hooks.layers_for(view.branch) for view in views]
        self.masses: list[Tensor] = []

        averages = np.zeros((len(views), ends[-1]), dtype=np.float32)
        spans = np.zeros((len(views), max(len(view.branch.prompt.spans) for view in views), n_keys), np.float32)
        for i, view in enumerate(views):
            prompt = view.branch.prompt
            averages[i, self.rows[i]] = [(t in prompt.read_rows) / len(prompt.read_rows) for t in view.tokens]
            for j, span in enumerate(prompt.spans.values()):
                spans[i, j, view.columns] = np.isin(view.keys, indices(span))
        self.averages, self.spans = torch.from_numpy(averages).to(device), torch.from_numpy(spans).to(device)

    def edits(self, layer: int) -> bool:
        return any(layer in layers for layers in self.hooked)

    def __call__(self, layer: int, scores: Scores, sinks: Tensor | None = None) -> Scores:
        pattern = softmax(scores, sinks)
        for view, rows, layers in zip(self.views, self.rows, self.hooked, strict=True):
            if layer in layers:
                columns = torch.from_numpy(view.columns).to(scores.device)
                pattern[:, rows, columns] = self._through_hooks(layer, view, scores[:, rows, columns], sinks)
        mean = einsum(self.averages.to(pattern.device), pattern, "view query, head query key -> view head key")
        self.masses.append(einsum(mean, self.spans.to(mean.device), "view head key, view span key -> view head span"))
        return pattern

    def _through_hooks(self, layer: int, view: View, scores: Scores, sinks: Tensor | None) -> Scores:
        keys = torch.from_numpy(view.keys).to(scores.device)
        own = scores.new_full((1, *scores.shape[:2], view.tokens.stop), -torch.inf)
        own[..., keys] = scores
        unseen = own.isneginf()
        own = self.hooks(SCORES.format(layer), own, view.branch, view.tokens)
        pattern = self.hooks(PATTERN.format(layer), softmax(own[0], sinks)[None], view.branch, view.tokens)
        if layer in self.hooks.user_layers and pattern[unseen].any():
            raise AttnshareError(
                f"{view.branch.prompt.name}: a hook in layer {layer} put attention on a hidden or later token. "
                "Leave keys whose score is -inf at zero weight."
            )
        return pattern[0][..., keys].to(scores.dtype)

    def finish(self) -> None:
        """Add the mass of these rows, in every layer, to their branches."""
        masses = torch.stack([mass.to(self.masses[0].device) for mass in self.masses], dim=1).cpu().numpy()
        for view, mass in zip(self.views, masses, strict=True):
            if view.branch.captures:
                mass = mass[..., : len(view.branch.prompt.spans)]
                view.branch.mass = mass if view.branch.mass is None else view.branch.mass + mass
