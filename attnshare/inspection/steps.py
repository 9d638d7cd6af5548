"""The work of one inspection: get the model's reply and its source, the chunks' relevance, the loss, and conflicts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from attnshare.inspection.cleaning import clean
from attnshare.inspection.conflicts import find_conflicts
from attnshare.inspection.result import Fixed, Inspection
from attnshare.judging.judge import Judge
from attnshare.judging.rules import coverage
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import indices
from attnshare.question import Question
from attnshare.questions.ask import Answer, ask
from attnshare.questions.fixes import Fix
from attnshare.questions.gold import with_gold
from attnshare.questions.relevance import relevance
from attnshare.questions.rounds import Step, together
from attnshare.questions.style import Style, start_of
from attnshare.questions.written import with_only
from attnshare.sentences import sentences
from attnshare.share import Head


@dataclass(frozen=True)
class Inspector:
    """Inspects questions with one set of options."""

    style: Style
    question_heads: tuple[Head, ...]  # in which the question's attention is read
    reply_heads: tuple[Head, ...]
    judge: Judge
    plain_tokenizer: PromptTokenizer  # without a thought, since the rule for near-copies was set so
    keep: int | None = None
    prefer: str | None = None
    fix: Fix | None = None

    def inspect(self, question: Question) -> Step[Inspection]:
        steps: list[Step[Any]] = [
            self._ask_beside_gold_alone(question),
            relevance(question, self.style, self.question_heads),
            find_conflicts(question, self.plain_tokenizer),
        ]
        (answer, lp_short), shares, conflicts = yield from together(steps)
        fixed = None
        if self.fix:
            fixed = yield from self._with_fix(self.fix, replace(question, reply=None))

        chunks = question.documents
        table = {
            "id": [chunk.id for chunk in chunks],
            "title": [chunk.title for chunk in chunks],
            "share": shares,
            "support": [answer.support.nats.get(place, np.nan) for place in range(len(chunks))],
        }
        lp_long = answer.scored.log_probs[0] if answer.scored else None
        thought = answer.replied.thought
        return Inspection(
            model=self.style.tokenizer.name,
            question=question.text_with_options,
            answer=answer.reply.strip(),
            chunks=pd.DataFrame(table),
            conflicts=[[member.id for member in group] for group in conflicts.groups],
            cleaned=clean(chunks, shares, conflicts.groups, self.keep, self.prefer),
            lp_long=lp_long,
            loss=None if lp_long is None else lp_short - lp_long,
            correct=self._is_correct(answer),
            source=answer.source and answer.source.id,
            sentence=_source_sentence(answer),
            _answer=answer,
            _conflicts=conflicts,
            fixed=fixed,
            thought=thought and thought.text,
            sentences=[
                (text, None if place is None else str(chunks[place].id)) for text, place in answer.support.sentences
            ],
        )

    def _is_correct(self, answer: Answer) -> bool | None:
        return self.judge.verdicts([(answer.question, answer.reply)])[0] if answer.question.answers else None

    def _with_fix(self, fix: Fix, question: Question) -> Step[Fixed]:
        fixed = yield from fix.apply(question, self.style, self.question_heads, seed=[0])
        named = [replace(one, id=one.id or f"new {place}") for place, one in enumerate(fixed.documents, 1)]
        answer = yield from ask(fixed.with_documents(named), self.style, self.reply_heads)
        source = str(answer.source.id) if answer.source else None
        return Fixed(fix.name, answer.reply.strip(), source, [str(one.id) for one in named], self._is_correct(answer))

    def _ask_beside_gold_alone(self, question: Question) -> Step[tuple[Answer, float | None]]:
        """Ask a question. If it has an answer, also give that answer's log-probability with the gold alone."""
        if not question.answers:
            return (yield from ask(question, self.style, self.reply_heads)), None
        golds = [place for place, chunk in enumerate(with_gold(question).documents) if chunk.is_gold]
        coverages = [coverage("", question.answers_in_words[0], chunk.text) for chunk in question.documents]
        gold_alone = with_only(question, golds or [int(np.argmax(coverages))])
        alone = yield from ask(gold_alone, self.style)
        assert alone.scored
        answer = yield from ask(replace(question, own_words=alone.question.own_words), self.style, self.reply_heads)
        return answer, alone.scored.log_probs[0]


def _source_sentence(answer: Answer) -> str | None:
    """Find the sentence of a reply's source that the reply attends to most."""
    support, source = answer.support, answer.source
    if support is None or support.source is None or source is None:
        return None
    start = start_of(source, support.source, answer.text)

    def attention_on(sentence: tuple[int, int]) -> float:
        span = answer.tokens.span_at((start + sentence[0], start + sentence[1]))
        return float(support.attention[indices(span)].sum())

    first, last = max(sentences(source.text), key=attention_on)
    return source.text[first:last]
