"""Put filler into the slots of a prompt. A user's `{filler}` and the needle kinds both come to their length here."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from attnshare.model.tokenizer import PromptTokenizer
from attnshare.text import Characters, Text

PADDING = "padding "  # with its number, this names the span of the filler in one slot


def pieces_for(tokenizer: PromptTokenizer, pieces: Iterable[str], n_tokens: int) -> list[str]:
    """Take as many whole pieces of filler, such as words or records, as fit in so many tokens."""
    taken = []
    for piece in pieces:
        n_tokens -= max(len(tokenizer.piece(piece)), 1)
        if n_tokens < 0:
            break
        taken.append(piece)
    return taken


def filled(text: Text, slots: Sequence[Characters], pieces: Sequence[str], depths: Sequence[float]) -> Text:
    """Deal the pieces out over the slots. `depths` says how much of the filler lies before each gap between two slots.

    Each slot that gets some filler becomes a span of padding.
    """
    cuts = [0, *(round(depth * len(pieces)) for depth in depths), len(pieces)]
    fillers = ["".join(pieces[start:stop]) for start, stop in pairwise(cuts)]
    spans = {}
    shift = 0
    for number, ((start, stop), filler) in enumerate(zip(slots, fillers, strict=True)):
        start, stop = start + shift, stop + shift
        text = text.replaced((start, stop), filler)
        if filler:
            spans[f"{PADDING}{number}"] = [(start, start + len(filler))]
        shift += len(filler) - (stop - start)
    return replace(text, spans={**text.spans, **spans})


def filled_within(
    tokenizer: PromptTokenizer,
    text: Text,
    slots: Sequence[Characters],
    pieces: Sequence[str],
    depths: Sequence[float],
    most_tokens: int,
) -> Text:
    """Fill the slots, and drop pieces until the whole prompt has at most so many tokens."""
    while True:
        whole = filled(text, slots, pieces, depths)
        excess = tokenizer.count(whole) - most_tokens
        if excess <= 0 or not pieces:
            return whole
        pieces = pieces[: len(pieces) - 1 - len(pieces_for(tokenizer, reversed(pieces), excess - 1))]


def even_depths(n_slots: int) -> list[float]:
    return list(np.linspace(0, 1, n_slots + 1)[1:-1].tolist())
