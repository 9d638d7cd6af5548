"""From the attention scores of a few rows to their pattern, and its mass on each span.

The rows of many branches are handled at once. A branch with a hook takes a detour: its rows are
laid out over its own tokens, as if it had been run alone, and passed through the hooks.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from einops import repeat
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import embedding_bag

from attnshare.engine.branch import Branch
from attnshare.errors import AttnshareError
from attnshare.prompt import indices

Scores = Float[Tensor, "head query key"]


def sent(array: np.ndarray, device: torch.device) -> Tensor:
    """On the device, without waiting for it."""
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")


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
    row: int  # the first of those rows
    columns: np.ndarray  # the columns of the keys that it sees
    keys: np.ndarray  # the branch's token in each of those columns, ascending

    @property
    def rows(self) -> slice:
        return slice(self.row, self.row + len(self.tokens))


def explicit_tokens(branch: Branch, tokens: range) -> range:
    """Those of `tokens` whose attention must be computed in full: the hooked ones, or else the read ones."""
    if branch.hooked:
        stop = tokens.stop if branch.decodes else min(tokens.stop, branch.tail.stop)
        return range(max(tokens.start, branch.tail.start), stop)
    if not branch.captures:
        return range(0)
    reads = branch.prompt.reads
    return range(max(tokens.start, min(r.start for r in reads)), min(tokens.stop, max(r.stop for r in reads)))


class Readout:
    """Each set of read rows is averaged, and each span is then a bag of its columns, so memory is linear in keys."""

    def __init__(self, views: Sequence[View], n_rows: int, n_keys: int, device: torch.device) -> None:
        self.views, self.hooked = views, frozenset[int]().union(*(view.branch.hooked for view in views))
        self.reads: list[tuple[View, int]] = []
        self.sums: list[Float[Tensor, "bag head"]] = []
        averages, entries, sizes = [], [], [np.zeros(1, dtype=np.int64)]
        for view in (view for view in views if view.branch.captures):
            prompt = view.branch.prompt
            column_of = np.full(max(view.tokens.stop, len(prompt.ids)), -1)
            column_of[view.keys[view.keys < len(column_of)]] = view.columns[view.keys < len(column_of)]
            bags = [column_of[indices(span)] for span in prompt.spans.values()]
            bags = [bag[bag >= 0] for bag in bags] + [view.columns[view.keys < len(column_of)]] * prompt.per_token
            own_sizes = [len(bag) for bag in bags[: len(prompt.spans)]] + [1] * len(bags[-1]) * prompt.per_token
            for number, rows in enumerate(prompt.reads):
                start, stop = max(rows.start, view.tokens.start), min(rows.stop, view.tokens.stop)
                if start < stop:
                    averages.append(np.zeros(n_rows, dtype=np.float32))
                    averages[-1][view.rows][start - view.tokens.start : stop - view.tokens.start] = 1 / len(rows)
                    entries.append(np.concatenate(bags) + len(self.reads) * n_keys)
                    sizes.append(np.array(own_sizes, dtype=np.int64))
                    self.reads.append((view, number))
        self.n_bags = [len(own) for own in sizes[1:]]
        arrays = (np.stack(averages), np.concatenate(entries), np.concatenate(sizes).cumsum()[:-1]) if averages else ()
        self.tensors = [sent(array, device) for array in arrays]

    def __call__(self, layer: int, scores: Scores, sinks: Tensor | None = None) -> Scores:
        pattern = softmax(scores, sinks)
        for view in self.views if layer in self.hooked else ():
            if layer in view.branch.hooked:
                columns = sent(view.columns, scores.device)
                pattern[:, view.rows, columns] = _through_hooks(layer, view, scores[:, view.rows, columns], sinks)
        if self.reads:
            averages, entries, offsets = (tensor.to(pattern.device) for tensor in self.tensors)
            mean = (averages @ pattern).permute(1, 2, 0).reshape(-1, len(pattern))  # [(read key), head]
            self.sums.append(embedding_bag(entries, mean.contiguous(), offsets, mode="sum"))
        return pattern

    def result(self) -> Float[Tensor, "layer bag head"]:
        return torch.stack([own.to(self.sums[0].device) for own in self.sums]) if self.sums else torch.empty(0, 0, 0)

    def finish(self, result: Float[np.ndarray, "layer bag head"]) -> None:
        """Add the mass of these rows to their branches."""
        n_layers, _, n_heads = result.shape
        for (view, number), own in zip(self.reads, np.split(result, np.cumsum(self.n_bags), axis=1), strict=False):
            branch, prompt = view.branch, view.branch.prompt
            if branch.mass is None:
                branch.mass = np.zeros((len(prompt.reads), n_layers, len(prompt.spans), n_heads), dtype=np.float32)
            branch.mass[number] += own[:, : len(prompt.spans)]
            if prompt.per_token and number == 0:
                if branch.attention is None:
                    width = max(len(prompt.ids), prompt.reads[0].stop)
                    branch.attention = np.zeros((n_layers, n_heads, width), dtype=np.float32)
                keys = view.keys[view.keys < branch.attention.shape[-1]]
                branch.attention[..., keys] += own[:, len(prompt.spans) :][:, : len(keys)].swapaxes(1, 2)


def _through_hooks(layer: int, view: View, scores: Scores, sinks: Tensor | None) -> Scores:
    keys, prompt, hooks = sent(view.keys, scores.device), view.branch.prompt, view.branch.hooks
    own = scores.new_full((1, *scores.shape[:2], max(view.tokens.stop, int(view.keys[-1]) + 1)), -torch.inf)
    own[..., keys] = scores
    unseen = own.isneginf()
    own = hooks.scores(layer, own, prompt, view.tokens)
    pattern = hooks.pattern(layer, softmax(own[0], sinks)[None], prompt, view.tokens)
    if layer in hooks.user_layers and pattern[unseen].any():
        raise AttnshareError(
            f"{prompt.name}: a hook in layer {layer} put attention on a masked or later token. "
            "Leave keys whose score is -inf at zero weight."
        )
    return pattern[0][..., keys].to(scores.dtype)
