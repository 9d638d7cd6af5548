"""Which chunk the answer came from: the nats that the model's own reply loses when a chunk is knocked out.

A knock-out hides a chunk from every head, from the last query token on. All share the prompt's prefill, so each costs
one short branch. Two chunks that say the same would each cover for the other, so each chunk is also tried as the only
one left. Where several suffice alone, each one's support is what it gives back then.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from attnshare.model.chat import Characters
from attnshare.model.tokenizer import token_span
from attnshare.prompt import Edit, Ids, Prompt, Span, indices, stretches
from attnshare.questions.prompts import Asked, Asker, Step
from attnshare.share import Head
from attnshare.writing_systems import WORD, sentences

SUFFICES = 0.75  # of what all the chunks together give the reply
LEAST_SUPPORT = 1.0  # nats, for a source
MOST_SHADES = 1500  # beyond this many words, neighbours are shaded together


@dataclass(frozen=True)
class Support:
    nats: np.ndarray  # of each chunk
    source: int | None
    also: tuple[int, ...] = ()  # other chunks that would give the reply alone
    sentence: Characters | None = None  # in the source
    shades: Sequence[tuple[str, float]] = ()  # the prompt in pieces, each with the reply's attention on it


def knock_outs(asker: Asker, prompt: Prompt, spans: Sequence[Span]) -> list[Prompt]:
    """The prompt without each chunk, with each alone, and with none."""

    def without(hidden: Sequence[Span]) -> Prompt:
        flags = np.zeros(len(prompt.ids), dtype=bool)
        flags[indices(tuple(part for span in hidden for part in span))] = True
        flags[[0, -1]] = False  # heads rest their attention on token 0, whatever it says
        if not (span := stretches(flags)):
            return prompt
        if asker.tokenizer.seq2seq:  # its encoder has no last token to cut from
            return replace(prompt, masked=span)
        return replace(prompt, spans={"out": span}, edits=(Edit(None, "out", -math.inf),))

    each = [without([span]) for span in spans]
    return [*each, *(without([*spans[:i], *spans[i + 1 :]]) for i in range(len(spans))), without(spans)]


def supported(asker: Asker, asked: Asked, reply: Ids, heads: Sequence[Head]) -> Step[Support]:
    n = len(asked.chunks)
    if not reply:
        return Support(np.zeros(n), None, shades=[(asked.text.text, 0.0)])
    tokens = asker.tokenizer.tokens(asked.text)
    prompt = Prompt("The prompt", tokens.ids, answers=(reply,))
    rows = range(len(prompt.ids) - 1, len(prompt.ids) - 1 + len(reply))
    whole, *rest = yield [
        replace(prompt, rows=rows, per_token=True),
        *knock_outs(asker, prompt, [tokens.spans[str(i)] for i in range(n)]),
    ]

    log_probs = np.array([reading.log_probs[0] for reading in rest])
    lost, regained = whole.log_probs[0] - log_probs[:n], log_probs[n:-1] - log_probs[-1]
    suffices = (regained >= SUFFICES * (whole.log_probs[0] - log_probs[-1])) & (regained >= LEAST_SUPPORT)
    nats = np.where(suffices, np.maximum(lost, regained), lost) if suffices.sum() > 1 else lost
    source = int(nats.argmax()) if nats.max() >= LEAST_SUPPORT else None

    assert whole.attention is not None
    attention = np.mean([whole.attention[whole.layers.index(layer), head] for layer, head in heads], axis=0)
    attention[0] = 0

    def drawn(place: Characters) -> float:
        return float(attention[indices(token_span(tokens.offsets, [place], tokens.first))].sum())

    shades = [(asked.text.text[a:b], drawn((a, b)) if shaded else 0.0) for (a, b), shaded in _words(asked)]
    if source is None:
        return Support(nats, None, shades=shades)
    start, passage = asked.place(source)[0], asked.chunks[source].passage
    sentence = max(sentences(passage.text), key=lambda own: drawn((start + own[0], start + own[1])))
    # A near-copy with another value gives most of a long reply too, and must not be said to hold it.
    alike = suffices & suffices[source] & (regained >= regained[source] - LEAST_SUPPORT)
    return Support(nats, source, tuple(i for i in np.flatnonzero(alike).tolist() if i != source), sentence, shades)


def _words(asked: Asked) -> list[tuple[Characters, bool]]:
    """The whole text in pieces: the chunks' words, and what lies between the chunks."""
    text, pieces, done = asked.text.text, [], 0
    step = len(WORD.findall(text)) // MOST_SHADES + 1
    for start, stop in map(asked.place, range(len(asked.chunks))):
        edges = [match.end() for match in WORD.finditer(text, start, stop)][step - 1 : -1 : step]
        pieces += [
            ((done, start), False),
            *((place, True) for place in zip([start, *edges], [*edges, stop], strict=True)),
        ]
        done = stop
    return [*pieces, ((done, len(text)), False)]
