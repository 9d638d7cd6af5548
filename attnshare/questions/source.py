"""Find the document that a reply came from. A document's support is the nats that the reply loses without it.

A knock-out hides a document from every head, from the last query token on. All knock-outs share the prompt's prefill,
so each costs one short branch. Two documents that say the same would each cover for the other, so each is also tried
as the only one left. Where several suffice alone, the support of each is what it gives back then.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from attnshare.model.text import Characters, Text, Tokens
from attnshare.prompt import Edit, Ids, Prompt, Reading, Span, indices, span_of
from attnshare.questions.prompts import Questioner, document_spans
from attnshare.questions.rounds import Step
from attnshare.share import Head

SUFFICES = 0.75  # a document suffices if it gives this part of what all of them together give the reply
LEAST_SUPPORT = 1.0  # nats, for a document to count as the source
MOST_KNOCKED_OUT = 32  # of more documents than this, only those that the reply attends to most are tried


@dataclass(frozen=True)
class Support:
    nats: np.ndarray  # for each document; NaN where it was not tried
    source: int | None
    twins: tuple[int, ...]  # other documents that would give the reply alone
    tokens: Tokens  # of the prompt
    attention: np.ndarray  # of the reply on each of those, in the retrieval heads

    def attention_on(self, place: Characters) -> float:
        return float(self.attention[indices(self.tokens.span_at(place))].sum())


def find_support(questioner: Questioner, text: Text, reply: Ids, heads: Sequence[Head]) -> Step[Support]:
    tokens = questioner.tokenizer.tokens(text)
    spans = [tokens.spans[name] for name in document_spans(text.spans)]
    if not reply:
        return Support(np.zeros(len(spans)), None, (), tokens, np.zeros(len(tokens.ids)))
    prompt = Prompt("The prompt", tokens.ids, answers=(reply,))
    reply_rows = range(len(prompt.ids) - 1, len(prompt.ids) - 1 + len(reply))
    watched = replace(prompt, rows=reply_rows, per_token=True)

    tried = list(range(len(spans)))
    if len(spans) > MOST_KNOCKED_OUT:
        (whole,) = yield [watched]
        attention = _mean_attention(whole, heads)
        drawn = np.array([attention[indices(span)].sum() for span in spans])
        tried = sorted(np.argsort(-drawn)[:MOST_KNOCKED_OUT].tolist())
    hidden = [[spans[index]] for index in tried] + [[*spans[:index], *spans[index + 1 :]] for index in tried] + [spans]
    whole, *knocked_out = yield [watched, *(_without(prompt, some, questioner.tokenizer.seq2seq) for some in hidden)]

    log_probs = np.array([reading.log_probs[0] for reading in knocked_out])
    with_all, with_none = whole.log_probs[0], log_probs[-1]
    lost = with_all - log_probs[: len(tried)]
    regained = log_probs[len(tried) : -1] - with_none
    suffices = (regained >= SUFFICES * (with_all - with_none)) & (regained >= LEAST_SUPPORT)
    support = np.where(suffices, np.maximum(lost, regained), lost) if suffices.sum() > 1 else lost

    nats = np.full(len(spans), np.nan)
    nats[tried] = support
    best = int(support.argmax())
    if support[best] < LEAST_SUPPORT:
        return Support(nats, None, (), tokens, _mean_attention(whole, heads))
    # A near-copy with another value gives most of a long reply too, and must not be said to hold it.
    is_twin = suffices & suffices[best] & (regained >= regained[best] - LEAST_SUPPORT)
    twins = tuple(tried[index] for index in np.flatnonzero(is_twin) if index != best)
    return Support(nats, tried[best], twins, tokens, _mean_attention(whole, heads))


def _mean_attention(reading: Reading, heads: Sequence[Head]) -> np.ndarray:
    """Average these heads' attention on each token. Token 0 gets none: heads rest there, whatever it says."""
    assert reading.attention is not None
    attention = np.mean([reading.attention[reading.layers.index(layer), head] for layer, head in heads], axis=0)
    attention[0] = 0
    return np.asarray(attention)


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
        return replace(prompt, masked=hidden)
    return replace(prompt, spans={"out": hidden}, edits=(Edit(None, "out", -math.inf),))
