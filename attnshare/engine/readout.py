"""The fast path's read-out: from the explicit scores of a few rows to the attention that they put on each span.

The rows of many branches are handled at once. A branch with a hook takes a detour: its rows are laid out over its own
tokens, as if it had been run alone, and are passed through the hooks.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import embedding_bag

from attnshare.engine.branch import Branch
from attnshare.engine.kernels import Batch, Scores, Sinks, softmax, to_device, weighted_values
from attnshare.prompt import overlap
from attnshare.share import Head

WAITING_PART = 16  # patterns wait until they fill one part in so many of the room for scores

Folding = tuple[int, int, int, int]  # the key heads, the groups of rows, the heads of a key head, and the rows


@dataclass(frozen=True)
class View:
    """Where one branch lies in a matrix of scores that it shares with others."""

    branch: Branch
    tokens: range  # the branch's tokens that have a row
    first_row: int
    columns: np.ndarray  # the columns of the keys that the branch sees
    key_tokens: np.ndarray  # the branch's token in each of those columns, ascending

    @property
    def rows(self) -> slice:
        return slice(self.first_row, self.first_row + len(self.tokens))

    @property
    def most_reads(self) -> int:
        return len(self.tokens) if self.branch.is_watched else len(self.branch.prompt.rows_read)

    def is_hooked_in(self, layer: int) -> bool:
        return layer in self.branch.hooked_layers and self.tokens.start >= self.branch.hooks_start

    def fills(self, scores: Scores) -> bool:
        """Tell whether these scores are the branch's alone, and are laid out over its own tokens already."""
        is_whole = scores.shape[1:] == (len(self.tokens), self.tokens.stop) and len(self.columns) == self.tokens.stop
        return is_whole and bool((self.columns == self.key_tokens).all())

    def span_columns(self) -> list[np.ndarray]:
        """Find the columns of each of the prompt's spans. A masked token has no column."""
        prompt = self.branch.prompt
        if self.key_tokens[-1] + 1 == len(self.key_tokens) >= len(prompt.ids):  # every token has its column
            return [self.columns[tokens] for tokens in self.branch.span_tokens]
        column_of = np.full(max(len(prompt.ids), int(self.key_tokens[-1]) + 1), -1)
        column_of[self.key_tokens] = self.columns
        spans = [column_of[tokens] for tokens in self.branch.span_tokens]
        return [columns[columns >= 0] for columns in spans]


@dataclass(frozen=True)
class _Read:
    """One set of a branch's rows, whose attention is averaged and then summed over bags of columns."""

    view: View
    number: int  # which of the branch's reads this is
    bags: slice  # first one bag for each span, and then, if wanted, one for each token


class Readout:
    """Sums attention over spans with `embedding_bag`, so that memory is linear in the keys for any number of spans."""

    def __init__(self, views: Sequence[View], n_rows: int, n_keys: int, device: torch.device, most_scores: int) -> None:
        self.views, self.most_scores = views, most_scores
        self.hooked_layers = frozenset[int]().union(*(view.branch.hooked_layers for view in views))
        self.reads: list[_Read] = []
        self.sums: list[Float[Tensor, "layer bag head"]] = []
        # Patterns wait, so that those of many layers are summed at once. They all have one shape and one device.
        self.waiting: dict[int, Tensor] = {}  # by layer
        self.folding: Folding | None = None
        row_weights = np.zeros((sum(view.most_reads for view in views), n_rows), dtype=np.float32)
        entries = []
        bag_sizes: list[int] = []
        for view in views:
            if not view.branch.is_read:
                continue
            span_columns = view.span_columns()
            for number, rows in view.branch.reads_among(view.tokens):
                present = overlap(rows, view.tokens)
                first = view.first_row + present.start - view.tokens.start
                row_weights[len(self.reads), first : first + len(present)] = 1 / len(rows)
                columns, sizes = list(span_columns), list(map(len, span_columns))
                if view.branch.keeps_every_token(number):
                    columns.append(view.columns)
                    sizes += [1] * len(view.columns)
                if columns:
                    entries.append(np.concatenate(columns) + len(self.reads) * n_keys)
                self.reads.append(_Read(view, number, slice(len(bag_sizes), len(bag_sizes) + len(sizes))))
                bag_sizes += sizes
        if self.reads:
            self._prepare_sums(row_weights[: len(self.reads)], entries, bag_sizes, n_keys, device)
        self._prepare_watching(n_keys, device)
        deciding = [view for view in views if view.branch.last_query in view.tokens]
        self.attributed = [_with_spans(view) for view in deciding if view.branch.prompt.reads.is_attributed]

    def _prepare_sums(
        self,
        row_weights: np.ndarray,
        entries: list[np.ndarray],
        bag_sizes: list[int],
        n_keys: int,
        device: torch.device,
    ) -> None:
        """Send the device the weights of each read's rows, and the places that any bag sums over."""
        is_row_by_row = np.array_equal(row_weights, np.eye(len(row_weights)))  # as in a step of decoding
        self.row_weights = None if is_row_by_row else to_device(row_weights, device)
        places = np.concatenate([np.empty(0, dtype=np.int64), *entries])
        is_summed = np.zeros(len(row_weights) * n_keys, dtype=bool)
        is_summed[places] = True
        summed = np.flatnonzero(is_summed)
        self.summed = to_device(summed, device)
        self.entries = to_device(np.searchsorted(summed, places), device)
        self.offsets = to_device(np.cumsum([0, *bag_sizes])[:-1], device)

    def _prepare_watching(self, n_keys: int, device: torch.device) -> None:
        """List the layer, the head and the read of everything that is watched."""
        reads_by_heads: dict[tuple[Head, ...], list[int]] = {}
        for index, read in enumerate(self.reads):
            if read.view.branch.is_watched:
                reads_by_heads.setdefault(tuple(read.view.branch.prompt.reads.watched), []).append(index)
        listed = [
            np.column_stack([np.tile(heads, (len(reads), 1)), np.repeat(reads, len(heads))])
            for heads, reads in reads_by_heads.items()
        ]
        self.watching = np.concatenate([np.empty((0, 3), dtype=np.int64), *listed])
        self.watched = torch.zeros((len(self.reads), n_keys), dtype=torch.float32, device=device) if listed else None

    def attend(self, layer: int, scores: Scores, sinks: Sinks | None) -> Scores:
        """Turn one layer's scores into its pattern, and note the pattern's mass on each span."""
        hooked = [view for view in self.views if view.is_hooked_in(layer)] if layer in self.hooked_layers else []
        if len(hooked) == 1 and hooked[0].fills(scores):
            pattern = hooked[0].branch.hooks.attend(
                layer, scores, sinks, hooked[0].branch.hooked_rows(hooked[0].tokens)
            )
        else:
            pattern = softmax(scores, sinks)
            for view in hooked:
                columns = to_device(view.columns, scores.device)
                own = _through_hooks(layer, view, scores[:, view.rows].index_select(2, columns), sinks)
                pattern[:, view.rows].index_copy_(2, columns, own)
        self.note(layer, pattern)
        if hooked:  # a hook may write into its tensor again
            self._add_up()
        return pattern

    def note(self, layer: int, pattern: Tensor, folding: Folding | None = None) -> None:
        """Keep a layer's pattern, to be summed over the spans. With `folding`, it is laid out as in a step."""
        if not self.reads:
            return
        if self.waiting and (folding != self.folding or pattern.device != next(iter(self.waiting.values())).device):
            self._add_up()
        self.waiting[layer], self.folding = pattern, folding
        if len(self.waiting) * pattern.numel() > self.most_scores // WAITING_PART:
            self._add_up()

    def _add_up(self) -> None:
        if not self.waiting:
            return
        layers, patterns = list(self.waiting), list(self.waiting.values())
        self.waiting = {}
        means = patterns[0][None] if len(patterns) == 1 else torch.stack(patterns)
        if self.folding:
            means = means.view(len(layers), *self.folding, -1).transpose(2, 3).flatten(3, 4).flatten(1, 2)
        device = means.device
        if self.row_weights is not None:
            means = self.row_weights.to(device) @ means
        by_key = means.flatten(2).flatten(0, 1).index_select(1, self.summed.to(device)).T.contiguous()
        sums = embedding_bag(self.entries.to(device), by_key, self.offsets.to(device), mode="sum")
        self.sums.append(sums.unflatten(1, means.shape[:2]).transpose(0, 1))
        watching = self.watching[(self.watching[:, :1] == layers).any(axis=1)]
        if self.watched is not None and len(watching):
            watching[:, 0] = np.searchsorted(layers, watching[:, 0])
            places, heads, reads = to_device(watching.T, self.watched.device)
            self.watched.index_add_(0, reads, means.to(self.watched.device)[places, heads, reads])

    def note_taken(self, pattern: Scores, values: Batch, first_key: int) -> None:
        """Keep what each head takes from each span, and from the other tokens, on the rows that are attributed."""
        totals = weighted_values(pattern[..., first_key:], values).flatten(1, 2).float()
        rows_of_entry, heads_of_kv = pattern.shape[1] // values.shape[1], len(pattern) // len(values)
        for view, columns, spans in self.attributed:
            row = view.rows.stop - 1
            in_spans = values[:, row // rows_of_entry, (columns - first_key).clamp(min=0)].float()
            weighted = pattern[:, row, columns, None] * in_spans.repeat_interleave(heads_of_kv, 0)
            taken = totals.new_zeros((len(pattern), len(view.branch.prompt.spans) + 1, totals.shape[-1]))
            taken.index_add_(1, spans.to(taken.device), weighted)
            taken[:, -1] = totals[:, row] - taken.sum(1)
            view.branch.taken.append(taken)

    def results(self) -> list[Tensor]:
        """Return the sums as [layer, bag, head], and then, if any heads are watched, their attention as [read, key]."""
        self._add_up()
        sums = torch.cat([sums.to(self.sums[0].device) for sums in self.sums])
        return [sums] if self.watched is None else [sums, self.watched]

    def record(self, sums: np.ndarray, watched: np.ndarray | None = None) -> None:
        """Write the results on the branches, once they have been fetched from the device."""
        for index, read in enumerate(self.reads):
            view, branch = read.view, read.view.branch
            if branch.is_watched and read.number >= len(branch.decoded):  # the row of a wrong guess
                continue
            n_spans = len(branch.prompt.spans)
            bags = sums[:, read.bags]
            branch.add_mass(read.number, bags[:, :n_spans])
            if bags.shape[1] > n_spans:
                branch.add_attention(read.number, view.key_tokens, bags[:, n_spans:].swapaxes(1, 2))
            if watched is not None and branch.is_watched:
                branch.add_watched(view.key_tokens, watched[index, view.columns])


def _with_spans(view: View) -> tuple[View, Tensor, Tensor]:
    """Give a view with every column that lies in a span, and the number of each one's span."""
    by_span = view.span_columns()
    columns = np.concatenate([np.empty(0, dtype=np.int64), *by_span])
    spans = np.arange(len(by_span)).repeat(list(map(len, by_span)))
    return view, torch.from_numpy(columns), torch.from_numpy(spans)


def _through_hooks(layer: int, view: View, scores: Scores, sinks: Sinks | None) -> Scores:
    """Spread a branch's scores over its own tokens, run its hooks, and gather the pattern back into its columns."""
    n_tokens = max(view.tokens.stop, int(view.key_tokens[-1]) + 1)
    if n_tokens == len(view.key_tokens):  # no token is masked
        return view.branch.hooks.attend(layer, scores, sinks, view.branch.hooked_rows(view.tokens))
    key_tokens = to_device(view.key_tokens, scores.device)
    spread = scores.new_full((*scores.shape[:2], n_tokens), -torch.inf)
    spread[..., key_tokens] = scores
    pattern = view.branch.hooks.attend(layer, spread, sinks, view.branch.hooked_rows(view.tokens))
    return pattern[..., key_tokens]
