"""Find the document that a reply came from. A document's support is the nats that the reply loses without it.

Only the few documents that the reply attends to most are tried, so that the cost hardly grows with their number. A
knock-out hides a document from every head, from the last query token on. All knock-outs share the prompt's prefill,
so each costs one short branch. Two documents that say the same would each cover for the other, so if none is needed,
each is also tried as the only one left. Where several suffice alone, the support of each is what it gives back then.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from attnshare.prompt import Edit, Ids, Prompt, Reading, Span, Spans, indices, span_of
from attnshare.questions.rounds import Step

SUFFICES = 0.75  # a document suffices if it gives this part of what all of them together give the reply
NEEDED = 0.5  # if the reply loses this part of all that without one document, no other can suffice
LEAST_SUPPORT = 1.0  # nats, for a document to count as the source
MOST_KNOCKED_OUT = 5


@dataclass(frozen=True)
class Support:
    """What the documents give a reply. Each goes by its place in the question."""

    nats: Mapping[int, float]  # for each document that was tried
    source: int | None
    twins: tuple[int, ...]  # other documents that would give the reply alone
    attention: np.ndarray  # of the whole reply on each token of the prompt, in the retrieval heads


def find_support(
    replying: Prompt, replied: Reading, reply: Ids, spans: Mapping[int, Span], is_seq2seq: bool
) -> Step[Support]:
    """Measure the support that the documents with these spans give the tokens of a reply.

    `replying` is the watched prompt that gave `replied`.
    """
    if not reply:
        return Support(dict.fromkeys(spans, 0.0), None, (), np.zeros(len(replying.ids)))
    assert replied.steps
    attention = replied.steps.watched[: len(reply)].mean(axis=0)
    attention[0] = 0  # heads rest on token 0, whatever it says
    if not spans:
        return Support({}, None, (), attention)
    prompt = replace(replying, answers=(reply,), decode=0, watched=())
    most_attended = sorted(spans, key=lambda place: -attention[indices(spans[place])].sum())
    tried = sorted(most_attended[:MOST_KNOCKED_OUT])
    each_alone = [[spans[place]] for place in tried]
    hidden = [*each_alone, list(spans.values())]
    whole, *knocked_out = yield [prompt, *(_without(prompt, some, is_seq2seq) for some in hidden)]
    with_all, with_none = whole.log_probs[0], knocked_out[-1].log_probs[0]
    lost = with_all - np.array([reading.log_probs[0] for reading in knocked_out[:-1]])

    regained = np.zeros(len(tried))
    if lost.max() < NEEDED * (with_all - with_none):
        all_but_each = [[span for other, span in spans.items() if other != place] for place in tried]
        only_one = yield [_without(prompt, some, is_seq2seq) for some in all_but_each]
        regained = np.array([reading.log_probs[0] for reading in only_one]) - with_none
    suffices = (regained >= SUFFICES * (with_all - with_none)) & (regained >= LEAST_SUPPORT)
    support = np.where(suffices, np.maximum(lost, regained), lost) if suffices.sum() > 1 else lost

    nats = dict(zip(tried, support.tolist(), strict=True))
    best = int(support.argmax())
    if support[best] < LEAST_SUPPORT:
        return Support(nats, None, (), attention)
    # A near-copy with another value gives most of a long reply too, and must not be said to hold it.
    is_twin = suffices & suffices[best] & (regained >= regained[best] - LEAST_SUPPORT)
    twins = tuple(tried[index] for index in np.flatnonzero(is_twin) if index != best)
    return Support(nats, tried[best], twins, attention)


def _without(prompt: Prompt, spans: Sequence[Span], is_seq2seq: bool) -> Prompt:
    """Knock these spans out of a prompt. Its first and last tokens always stay."""
    is_hidden = np.zeros(len(prompt.ids), dtype=bool)
    for part in (part for span in spans for part in span):
        is_hidden[part.start : part.stop] = True
    is_hidden[[0, -1]] = False
    hidden = span_of(is_hidden)
    if not hidden:
        return prompt
    if is_seq2seq:  # an encoder has no last token from which the knock-out could start
        return replace(prompt, masked=(*prompt.masked, *hidden))
    return replace(prompt, spans=Spans(prompt.spans, out=hidden), edits=(Edit(None, "out", -math.inf),))
