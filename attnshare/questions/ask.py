"""`ask`: put a Question to a model in some Style, and get its Answer.

`probe --data`, the position tasks, the fixes and `inspect` all ask in this way.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from attnshare.judging.said import said
from attnshare.prompt import Prompt, Span, indices
from attnshare.question import Document, OwnWords, Question, span_name
from attnshare.questions.prompts import (
    has_ended,
    marked_text,
    own_words_in,
    reply_ids,
    reply_prompt,
    reply_text,
    scoring_prompt,
)
from attnshare.questions.source import Support, find_support
from attnshare.questions.style import Style, start_of
from attnshare.reading import Reading
from attnshare.rounds import Step, together
from attnshare.sentences import sentences
from attnshare.share import Head
from attnshare.text import Text, Tokens


@dataclass(frozen=True)
class Answer:
    """What a model did with one Question."""

    question: Question
    text: Text  # the prompt
    tokens: Tokens  # of that text
    reply: str
    is_finished: bool  # the reply ended before its limit cut it off
    replied: Reading
    scored: Reading | None  # of the right answer, if the question has one
    lp_reply: float | None  # the log-probability of the whole reply in the question's `own_words`
    support: Support | None  # what each document gives the reply, if that was traced

    @property
    def source(self) -> Document | None:
        """The document that the reply rests on most."""
        place = self.support.source if self.support else None
        return None if place is None else self.question.documents[place]

    @property
    def source_sentence(self) -> str | None:
        """The sentence of its source that the reply attends to most."""
        support, source = self.support, self.source
        if support is None or support.source is None or source is None:
            return None
        start = start_of(source, support.source, self.text)

        def attention_on(sentence: tuple[int, int]) -> float:
            span = self.tokens.span_at((start + sentence[0], start + sentence[1]))
            return float(support.attention[indices(span)].sum())

        first, last = max(sentences(source.text), key=attention_on, default=(0, 0))
        return source.text[first:last]

    @property
    def confidence(self) -> float:
        """The probability of the whole reply."""
        return math.exp(sum(self.replied.decoded_log_probs))

    @property
    def sentences(self) -> list[tuple[str, str]]:
        """Each sentence of a finished reply, and its words."""
        return said(self.reply, self.question.answers_in_words).sentences if self.is_finished else []

    @property
    def sentence_sources(self) -> list[Document | None]:
        places = [self.support.source_of(words) if self.support else None for _, words in self.sentences]
        return [None if place is None else self.question.documents[place] for place in places]

    def span_of(self, place: int) -> Span:
        """Give the tokens of the document that has this place in the question."""
        return self.tokens.spans[span_name(place)]


def ask(question: Question, style: Style, heads: Sequence[Head] = ()) -> Step[Answer]:
    """Get the model's reply, and score the right answer. With `heads`, the reply is traced to its source in those.

    The answer is scored in the question's `own_words`. If it has none yet, they are taken from this reply.
    A logged reply is read in place of the model's own, and nothing is decoded.
    """
    text = marked_text(question, style)
    tokens = style.tokenizer.tokens(text)
    replying = reply_prompt(question, style, tokens).with_reads(watched=tuple(heads))
    needs_own_words = bool(question.answers) and style.scores_own_words and question.own_words is None
    needs_own_words &= question.reply is None
    replied, *scores = yield [replying, *([] if needs_own_words else _scoring_prompts(question, style, replying))]

    tracing = _trace(question, style, tokens, replying, replied)
    if needs_own_words:
        question = replace(question, own_words=own_words_in(replied.decoded, question, style))
        scores, support = yield from together([score([question], style), tracing])
        lp_reply: float | None = sum(replied.decoded_log_probs)
    else:
        support = yield from tracing
        lp_reply = scores[1].log_probs[0] if len(scores) > 1 else None
    reply = reply_text(style, replied.decoded) if question.reply is None else question.reply
    is_finished = has_ended(replying, replied.decoded)
    return Answer(question, text, tokens, reply, is_finished, replied, next(iter(scores), None), lp_reply, support)


def _scoring_prompts(question: Question, style: Style, replying: Prompt) -> list[Prompt]:
    """Make the prompts that score the answer and the whole gold-alone reply, as far as the question has those."""
    prompts = [answer_prompt(question, style)] if question.answers else []
    if question.own_words and question.own_words.reply:
        prompts.append(
            replace(replying, answers=(question.own_words.reply,))
            .with_reads(watched=())
            .with_decoding(most_tokens=0, forced=())
        )
    return prompts


def _trace(
    question: Question, style: Style, tokens: Tokens, replying: Prompt, replied: Reading
) -> Step[Support | None]:
    if not replying.reads.watched:
        return None
    visible = [place for place, document in enumerate(question.documents) if not document.is_hidden]
    spans = {place: tokens.spans[span_name(place)] for place in visible}
    reply = reply_ids(style, replied.decoded)
    is_finished = has_ended(replying, replied.decoded)
    return (yield from find_support(question, replying, replied, reply, spans, style.tokenizer, is_finished))


def require_fit(question: Question, style: Style) -> None:
    """Refuse a question whose prompt does not fit the model's window, together with its reply or its answer."""
    tokenizer = style.tokenizer
    prompts = [reply_prompt(question, style, tokenizer.tokens(style.write(question)))]
    if question.answers:
        prompts.append(answer_prompt(question, style))
    for prompt in prompts:
        prompt.require_fit(tokenizer.name, tokenizer.window)


def score(questions: Sequence[Question], style: Style) -> Step[list[Reading]]:
    """Score the right answer of each question, and get no reply."""
    return (yield [answer_prompt(question, style) for question in questions])


def answer_prompt(question: Question, style: Style) -> Prompt:
    own = question.own_words or OwnWords(())
    return scoring_prompt(question, style, [own.answer or scored_answer(question)], own.opening)


def scored_answer(question: Question) -> str:
    """Give the words whose log-probability is taken: the first answer, or all of them where RULER wants them all."""
    needs_all = question.ruler and question.ruler.kind != "qa"
    return " ".join(question.answers) if needs_all else question.answers[0]


def document_shares(
    question: Question, scored: Reading, heads: Sequence[Sequence[int]]
) -> list[tuple[Document, float]]:
    """Give these heads' share of each document that was read when the answer was scored."""
    pairs = [(layer, head) for layer, head in heads]
    read = [place for place in range(len(question.documents)) if span_name(place) in scored.mass]
    return [(question.documents[place], scored.share(span_name(place), pairs)) for place in read]
