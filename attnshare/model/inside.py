"""Look inside a model: what each layer would answer, and what one piece of another prompt's run is worth."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from attnshare.engine.engine import Engine
from attnshare.engine.hook_points import AFTER_LAYER, KEYS, OUTPUTS, VALUES
from attnshare.engine.stream import unembedded
from attnshare.errors import AttnshareError, suggest
from attnshare.model.attributing import at_deciding_token
from attnshare.prompt import Changes, Prompt, Reads, indices

PIECES = {"z": OUTPUTS, "resid": AFTER_LAYER, "keys": KEYS, "values": VALUES}
SMALLEST_GAP = 1e-3  # nats; two prompts that are closer than this leave nothing to recover


def lens(engine: Engine, prompt: Prompt, deciding: int) -> pd.DataFrame:
    """Do the work of `Model.lens`. `deciding` is the deciding token of a lone answer."""
    moved = at_deciding_token(prompt, deciding)
    tokens = [answer[len(moved.ids) - len(prompt.ids)] for answer in prompt.answers]
    states: dict[int, Tensor] = {}

    def note(layer: int, stream: Tensor, _: range) -> None:
        states[layer] = stream[-1].cpu()

    hooks = tuple((AFTER_LAYER.format(layer), partial(note, layer)) for layer in range(engine.n_layers))
    engine.read([replace(moved, spans={}, changes=Changes(hooks=hooks))])
    log_probs = unembedded(engine.model, torch.stack([states[layer] for layer in sorted(states)])).log_softmax(-1)
    rows = [
        (layer, answer, float(of_layer[token]), int((of_layer > of_layer[token]).sum()) + 1)
        for layer, of_layer in enumerate(log_probs.cpu())
        for answer, token in enumerate(tokens)
    ]
    return pd.DataFrame(rows, columns=["layer", "answer", "log_prob", "rank"])


@dataclass
class Donor:
    """Keeps a prompt's values at some hook points, and gives them to another prompt.

    Outputs and the stream are kept on the rows from the last query token on. Keys and values are kept on a span.
    """

    tokens: np.ndarray | None = None  # of the span
    _kept: dict[str, dict[int, Tensor]] = field(default_factory=dict)  # by point, and then by row; a span's go under 0

    def noting(self, prompt: Prompt, points: Sequence[str]) -> Prompt:
        hooks = tuple((point, partial(self._note, point, len(prompt.ids) - 1)) for point in points)
        return replace(prompt, spans={}, reads=Reads(), changes=replace(prompt.changes, start=None, hooks=hooks))

    def _note(self, point: str, last_query: int, values: Tensor, rows: range) -> None:
        kept = self._kept.setdefault(point, {})
        if self.tokens is None:
            kept |= {row - last_query: value for row, value in zip(rows, values.clone(), strict=True)}
        else:
            kept[0] = values[self.tokens]

    def n_heads(self, point: str) -> int:
        return int(self._kept[point][0].shape[-2])

    def giving(self, prompt: Prompt, points: Sequence[str], head: int | None = None) -> Prompt:
        """Add hooks to a prompt that copy in what was kept at these points, for one head or for all."""
        heads = slice(None) if head is None else head
        hooks = tuple((point, partial(self._give, point, heads, len(prompt.ids) - 1)) for point in points)
        return prompt.with_changes(hooks=prompt.changes.hooks + hooks)

    def _give(self, point: str, heads: slice | int, last_query: int, values: Tensor, rows: range) -> None:
        kept = self._kept[point]
        if self.tokens is None:
            values[:, heads] = torch.stack([kept[row - last_query] for row in rows])[:, heads]
        else:
            seen = self.tokens[self.tokens < len(values)]
            values[seen, heads] = kept[0][: len(seen), heads]


def require_patchable(prompt: Prompt, source: Prompt, piece: str, span: str | None) -> None:
    if piece not in PIECES:
        raise AttnshareError(f"There is no piece {piece!r} to patch. {suggest(str(piece), PIECES)}")
    if not prompt.answers:
        raise AttnshareError("patch scores the first prompt's first answer, and it has none.")
    if piece in ("z", "resid"):
        if span is not None:
            raise AttnshareError(f'"{piece}" is patched from the last query token on, so it takes no span.')
        return
    if span is None:
        raise AttnshareError(f'"{piece}" are patched on a span. Name it, as in span="needle".')
    for one in (prompt, source):
        if span not in one.spans:
            raise AttnshareError(f"{one.name} has no span named {span!r}. {suggest(span, one.spans)}")
        if np.isin(indices(one.spans[span]), indices(one.masked)).any():
            raise AttnshareError(f"The span {span!r} is masked in one of the prompts, so it has no {piece} there.")
    ours, theirs = (np.unique(indices(one.spans[span])) for one in (prompt, source))
    if not np.array_equal(ours, theirs):
        raise AttnshareError(
            f"The span {span!r} lies at tokens {ours[0]} to {ours[-1]} in the first prompt, and at {theirs[0]} to "
            f"{theirs[-1]} in the second. A key holds its position, so both must have it at the same tokens. "
            "Mask the filler, and do not cut it out."
        )


def patch(engine: Engine, prompt: Prompt, source: Prompt, piece: str, span: str | None) -> pd.DataFrame:
    """Do the work of `Model.patch`."""
    donor = Donor(None if span is None else np.unique(indices(prompt.spans[span])))
    layers = range(engine.n_layers) if piece == "resid" else engine.layers
    points = {layer: PIECES[piece].format(layer) for layer in layers}
    changes = prompt.changes if span else replace(prompt.changes, start=None)
    plain = replace(prompt, spans={}, answers=prompt.answers[:1], reads=Reads(), changes=changes)
    source = replace(source, answers=plain.answers, reads=Reads())
    with engine.keeping_prefill():
        before, goal = (one.log_probs[0] for one in engine.read([plain, donor.noting(source, list(points.values()))]))
        pieces = [
            (layer, head)
            for layer, point in points.items()
            for head in ([None] if piece == "resid" else range(donor.n_heads(point)))
        ]
        readings = engine.read([donor.giving(plain, [points[layer]], head) for layer, head in pieces])
    table = pd.DataFrame(pieces, columns=["layer", "head"]).astype({"head": "Int64" if piece == "resid" else int})
    table["log_prob"] = [reading.log_probs[0] for reading in readings]
    table["recovered"] = (table["log_prob"] - before) / (goal - before) if abs(goal - before) > SMALLEST_GAP else np.nan
    return table
