"""Find the document that a reply came from. A document's support is the nats that the reply loses without it.

Only the few documents that the reply attends to most are tried, so that the cost hardly grows with their number. A
knock-out hides a document from every head, from the last query token on. All knock-outs share the prompt's prefill,
so each costs one short branch. Two documents that say the same would each cover for the other, so if none is needed,
each is also tried as the only one left. Where several suffice alone, the support of each is what it gives back then.

A reply may copy its answer from the thought before it. So a knock-out starts before the thought, and what is lost on
the thought's words that the reply repeats counts too.

A logged reply is in another writer's words. Its source draws our model towards the source's own wording, so most of
the reply gains without it. Those gains would cancel what the facts lose, so there the clear losses are counted alone.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from attnshare.judging.replies import has_answered
from attnshare.judging.said import said
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Edit, Ids, Prompt, Span, Spans, indices, repeated_in, span_of
from attnshare.question import Question
from attnshare.reading import Reading
from attnshare.rounds import Step
from attnshare.text import token_span

SUFFICES = 0.75  # a document suffices if it gives this part of what all of them together give the reply
NEEDED = 0.5  # if the reply loses this part of all that without one document, no other can suffice
LEAST_SUPPORT = 1.0  # nats, for a document to count as the source
MOST_KNOCKED_OUT = 5  # for the answer; each further sentence adds the one that it attends to most
MOST_IN_ALL = 10
FEWEST_TRACED = 48  # tokens; the source of a longer reply is that of its words until it has answered


class SentenceSource(NamedTuple):
    text: str
    source: int | None


@dataclass(frozen=True)
class Support:
    """What the documents give a reply. Each goes by its place in the question."""

    nats: Mapping[int, float]  # for each document that was tried
    source: int | None
    twins: tuple[int, ...]  # other documents that would give the reply alone
    attention: np.ndarray  # of the reply on each token of the prompt, in the retrieval heads
    sentences: tuple[SentenceSource, ...] = ()  # only for a finished reply of several

    def source_of(self, words: str) -> int | None:
        """Give the source of the sentence that has these words. A lone sentence's is that of the reply."""
        if not self.sentences:
            return self.source if words else None
        return next((source for text, source in self.sentences if said(text).words.split() == words.split()), None)


@dataclass(frozen=True)
class _Traced:
    """All that a model wrote after a prompt: any thought, the words that close it, and the reply."""

    prompt: Prompt  # it scores those tokens as its answer
    log_probs: Float[np.ndarray, "step"]
    attention: Float[np.ndarray, "step token"]
    thought: list[str]  # the text of each token
    reply: list[str]

    @classmethod
    def of(cls, replying: Prompt, replied: Reading, reply: Ids, tokenizer: PromptTokenizer) -> "_Traced":
        assert replied.steps
        thought, n_prompt = (
            replied.thought,
            replying.decoding.thinking.place if replying.decoding.thinking else len(replying.ids),
        )
        written = (thought.written.ids[n_prompt:] if thought else ()) + reply
        log_probs = np.zeros(len(written))
        attention = np.zeros((len(written), len(replying.ids)), dtype=np.float32)
        log_probs[-len(reply) :] = replied.decoded_log_probs[: len(reply)]
        attention[-len(reply) :, :n_prompt] = replied.steps.watched[: len(reply), :n_prompt]
        if thought:
            log_probs[: len(thought.ids)] = thought.log_probs
            attention[: len(thought.ids), :n_prompt] = thought.steps.watched
        attention[:, 0] = 0  # heads rest on token 0, whatever it says
        prompt = (
            replace(replying, ids=replying.ids[:n_prompt], answers=(written,))
            .with_reads(watched=())
            .with_decoding(most_tokens=0, forced=(), thinking=None)
        )
        texts = tokenizer.token_texts(thought.ids if thought else ()), tokenizer.token_texts(reply)
        return cls(prompt, log_probs, attention, *texts)

    def steps_of(self, tokens: Sequence[int]) -> list[int]:
        """List the steps that count for these tokens of the reply: their own, and their likes in the thought."""
        first = len(self.log_probs) - len(self.reply)
        in_thought = repeated_in([*self.thought, *(self.reply[token] for token in tokens)], len(self.thought))
        return [*in_thought, *(first + token for token in tokens)]


class _Words:
    """The tokens of a reply that are its words, and neither a thought nor a pointer."""

    def __init__(self, tokens: Sequence[str], answers: tuple[str, ...]) -> None:
        stops = np.cumsum([0, *map(len, tokens)])
        self.offsets = np.column_stack([stops[:-1], stops[1:]])
        self.cut = said("".join(tokens), answers)
        self.tokens: list[int] = indices(token_span(self.offsets, self.cut.word_places)).tolist()

    def text_of_first(self, n_tokens: int) -> str:
        return self.cut.blanked[: self.offsets[self.tokens[:n_tokens][-1], 1]]

    def sentences(self) -> list[tuple[str, list[int]]]:
        are_words = set(self.tokens)
        found = []
        for place in self.cut.sentence_places:
            tokens = [token for token in token_span(self.offsets, [place])[0] if token in are_words]
            found.append((self.cut.text[slice(*place)], tokens))
        return found


def find_support(
    question: Question,
    replying: Prompt,
    replied: Reading,
    reply: Ids,
    spans: Mapping[int, Span],
    tokenizer: PromptTokenizer,
    by_sentence: bool,
) -> Step[Support]:
    """Measure the support that the documents with these spans give the tokens of a reply.

    `replying` is the watched prompt that gave `replied`.
    """
    words = _Words(tokenizer.token_texts(reply), question.answers_in_words)
    if not words.tokens:
        return Support(dict.fromkeys(spans, 0.0), None, (), np.zeros(len(replying.ids)))
    n_answering = FEWEST_TRACED
    while n_answering < len(words.tokens) and not has_answered(question.text, words.text_of_first(n_answering)):
        n_answering *= 2
    answering = words.tokens[:n_answering]
    traced = _Traced.of(replying, replied, reply if by_sentence else reply[: answering[-1] + 1], tokenizer)
    parts = words.sentences() if by_sentence else []
    parts = parts if len(parts) > 1 else []
    groups = [traced.steps_of(tokens) for tokens in (answering, *(part for _, part in parts))]
    attention = traced.attention[groups[0]].mean(axis=0)
    if not spans:
        return Support({}, None, (), attention)

    def nats_without(hidden: Sequence[Sequence[Span]]) -> Step[Float[np.ndarray, "group knockout"]]:
        readings = yield [_without(traced.prompt, some, tokenizer.seq2seq) for some in hidden]
        lost = traced.log_probs - np.array([reading.token_log_probs for reading in readings])
        return np.array([_total(lost[:, steps], bool(replying.decoding.forced)) for steps in groups])

    tried = _most_attended(traced.attention, groups, spans)
    losses = yield from nats_without([*([spans[place]] for place in tried), list(spans.values())])
    lost, given_by_all = losses[:, :-1], losses[:, -1]
    regained = np.zeros_like(lost)
    is_covered = (lost.max(axis=1) < NEEDED * given_by_all) & (given_by_all >= LEAST_SUPPORT)
    if is_covered.any():
        all_but_each = [[span for other, span in spans.items() if other != place] for place in tried]
        regained = (given_by_all[:, None] - (yield from nats_without(all_but_each))) * is_covered[:, None]
    whole, *of_parts = (_weighed(tried, *each, attention) for each in zip(lost, regained, given_by_all, strict=True))
    found = (SentenceSource(text, support.source) for (text, _), support in zip(parts, of_parts, strict=True))
    return replace(whole, sentences=tuple(found))


def _total(lost: Float[np.ndarray, "knockout step"], is_logged: bool) -> Float[np.ndarray, "knockout"]:
    """Add up what the tokens of a whole reply, or of one sentence, lose."""
    return np.asarray(lost.sum(axis=1, where=lost >= LEAST_SUPPORT) if is_logged else lost.sum(axis=1))


def _most_attended(attention: np.ndarray, groups: Sequence[list[int]], spans: Mapping[int, Span]) -> list[int]:
    tokens = {place: indices(span) for place, span in spans.items()}
    tried: list[int] = []
    for steps in groups:
        by_token = attention[steps].sum(axis=0)
        totals = {place: by_token[tokens[place]].sum() for place in spans}
        tried += sorted(totals, key=totals.__getitem__, reverse=True)[: 1 if tried else MOST_KNOCKED_OUT]
    return sorted(list(dict.fromkeys(tried))[:MOST_IN_ALL])


def _weighed(
    tried: Sequence[int],
    lost: np.ndarray,
    regained: np.ndarray,
    given_by_all: float,
    attention: np.ndarray,
) -> Support:
    """Name the source, from what is lost without each document and what each gives back alone."""
    suffices = (regained >= SUFFICES * given_by_all) & (regained >= LEAST_SUPPORT)
    support = np.where(suffices, np.maximum(lost, regained), lost) if suffices.sum() > 1 else lost
    nats = dict(zip(tried, support.tolist(), strict=True))
    best = int(support.argmax())
    if support[best] < LEAST_SUPPORT:
        return Support(nats, None, (), attention)
    # A near-copy with another value gives most of a long reply too, and must not be said to hold it.
    is_twin = suffices & suffices[best] & (regained >= regained[best] - LEAST_SUPPORT)
    twins = tuple(tried[index] for index in np.flatnonzero(is_twin).tolist() if index != best)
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
    return replace(prompt, spans=Spans(prompt.spans, out=hidden)).with_changes(edits=(Edit(None, "out", -math.inf),))
