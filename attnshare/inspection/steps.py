"""The work of one inspection: get the model's reply and its source, the chunks' relevance, the loss, and conflicts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from attnshare.inspection.cleaning import clean
from attnshare.inspection.conflicts import find_conflicts
from attnshare.inspection.result import Fixed, Inspection
from attnshare.inspection.subject import REPLY, Subject
from attnshare.judging.judge import BY_WORDS, Judge
from attnshare.prompt import Reading, indices
from attnshare.question import Choices
from attnshare.questions.fixes import Fix
from attnshare.questions.prompts import Questioner, document_spans, sharpened
from attnshare.questions.relevance import relevance
from attnshare.questions.rounds import Step, together
from attnshare.questions.source import Support, find_support
from attnshare.readers.documents.chunks import read_chunks
from attnshare.share import Head
from attnshare.writing_systems import sentences, words

SHORT_CANDIDATES = 5  # chunks that are tried alone, to find the one that makes the user's answer likeliest


@dataclass(frozen=True)
class Inspector:
    """Inspects prompts with one set of options."""

    question_heads: tuple[Head, ...]  # in which the question's attention is read
    reply_heads: tuple[Head, ...]
    judge: Judge = BY_WORDS
    keep: int | None = None
    prefer: str | None = None
    fix: Fix | None = None

    def inspect(
        self, subject: Subject, answers: Sequence[str] = (), choices: Choices | None = None
    ) -> Step[Inspection]:
        """Inspect one prompt. `answers` are those that the user counts as right, and the first is scored."""
        chunks = subject.chunks
        steps: list[Step[Any]] = [
            reply_with_support(subject, self.reply_heads),
            relevance(subject.questioner, subject.text, self.question_heads),
            _loss(subject, answers),
            find_conflicts(_in_our_wording(subject), subject.question, chunks),
        ]
        (reading, support), shares, (lp_long, loss), conflicts = yield from together(steps)
        reply = subject.questioner.reply(reading, REPLY).strip()
        fixed = None
        if self.fix:
            fixed = yield from self._with_fix(self.fix, subject, shares, answers, choices)
        table = {
            "id": [chunk.id for chunk in chunks],
            "title": [chunk.passage.title for chunk in chunks],
            "share": shares,
            "support": support.nats,
        }
        return Inspection(
            model=subject.questioner.tokenizer.name,
            question=subject.question,
            answer=reply,
            chunks=pd.DataFrame(table),
            conflicts=[[member.chunk.id for member in group] for group in conflicts.groups],
            cleaned=clean(chunks, shares, conflicts.groups, self.keep, self.prefer),
            lp_long=lp_long,
            loss=loss,
            correct=self.judge.accepts(reply, answers, choices) if answers else None,
            source=None if support.source is None else chunks[support.source].id,
            sentence=_source_sentence(subject, support),
            _subject=subject,
            _reading=reading,
            _support=support,
            _conflicts=conflicts,
            fixed=fixed,
        )

    def _with_fix(
        self, fix: Fix, subject: Subject, scores: np.ndarray, answers: Sequence[str], choices: Choices | None
    ) -> Step[Fixed]:
        chosen = fix.choose(subject.question, [chunk.passage for chunk in subject.chunks], scores, seed=[0])
        if not fix.sharpens_by:
            chunks = [
                read_chunks([{"id": f"new {place}", "text": one}])[0] if isinstance(one, str) else subject.chunks[one]
                for place, one in enumerate(chosen, 1)
            ]
            subject = Subject.of(subject.questioner, subject.question, chunks)
        reading, support = yield from reply_with_support(subject, self.reply_heads, fix.sharpens_by)
        reply = subject.questioner.reply(reading, REPLY).strip()
        ids = [chunk.id for chunk in subject.chunks]
        source = None if support.source is None else ids[support.source]
        return Fixed(fix.name, reply, source, ids, self.judge.accepts(reply, answers, choices) if answers else None)


def _in_our_wording(subject: Subject) -> Questioner:
    """Return the questioner for prompts of our own making, which use the model's chat template if it has one."""
    tokenizer = subject.questioner.tokenizer
    return Questioner(tokenizer, tokenizer.uses_chat(None))


def reply_with_support(
    subject: Subject, heads: tuple[Head, ...], sharpen_by: float | None = None
) -> Step[tuple[Reading, Support]]:
    """Let the model reply, and then measure how much each chunk supports that reply."""
    replying = replace(subject.reply_prompt(), watched=heads)
    if sharpen_by:
        replying = sharpened(replying, subject.questioner, subject.text, sharpen_by)
    (reading,) = yield [replying]
    spans = [subject.tokens.spans[name] for name in document_spans(subject.text.spans)]
    support = yield from find_support(subject.questioner, replying, reading, spans)
    return reading, support


def _source_sentence(subject: Subject, support: Support) -> str | None:
    if support.source is None:
        return None
    start, _ = subject.places()[support.source]
    text = subject.chunks[support.source].passage.text

    def attention_on(sentence: tuple[int, int]) -> float:
        span = subject.tokens.span_at((start + sentence[0], start + sentence[1]))
        return float(support.attention[indices(span)].sum())

    first, last = max(sentences(text), key=attention_on)
    return text[first:last]


def _loss(subject: Subject, answers: Sequence[str]) -> Step[tuple[float | None, float | None]]:
    """Give the log-probability of the user's answer, and its loss against the one chunk that makes it likeliest."""
    if not answers:
        return None, None
    wanted = set(words(answers[0]))
    # The answer need not stand in a chunk word for word, so the chunks with the most of its words are tried.
    shared = [len(wanted & set(words(chunk.passage.text))) for chunk in subject.chunks]
    candidates = sorted(range(len(shared)), key=lambda index: -shared[index])[:SHORT_CANDIDATES]
    long, *shorts = yield [some.scoring_prompt(answers[0]) for some in (subject, *map(subject.with_only, candidates))]
    return long.log_probs[0], max(short.log_probs[0] for short in shorts) - long.log_probs[0]
