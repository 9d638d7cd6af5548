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
from attnshare.question import Question
from attnshare.questions.examine import Outcome, Way, checked, examine, judged
from attnshare.questions.fixes import Fix
from attnshare.questions.gold import with_gold
from attnshare.questions.relevance import relevance
from attnshare.questions.style import Style
from attnshare.questions.written import with_only
from attnshare.results.task_designs import ORACLE
from attnshare.rounds import Step, together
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
            self._examine(question),
            relevance(question, self.style, self.question_heads),
            find_conflicts(question, self.plain_tokenizer),
        ]
        outcomes, shares, conflicts = yield from together(steps)
        (given,) = checked(outcomes[:1])
        answer = given.answer
        assert answer.support
        source_ids = [str(one.id) if one else None for one in answer.sentence_sources]
        fixed = next((_fixed(outcome) for outcome in outcomes if outcome.way.fix), None)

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
            loss=given.loss,
            correct=given.correct,
            diagnosis=given.diagnosis,
            source=str(answer.source.id) if answer.source else None,
            sentence=answer.source_sentence,
            _answer=answer,
            _conflicts=conflicts,
            fixed=fixed,
            thought=thought.text if thought else None,
            sentences=[(text, source) for (text, _), source in zip(answer.sentences, source_ids, strict=True)],
            _grounding=given.grounding,
        )

    def _examine(self, question: Question) -> Step[list[Outcome]]:
        """Ask a question as given, and then with its gold alone and with the fix, as `probe` would."""
        question = with_gold(question) if question.answers else question
        ways, short = [Way(question, self.style)], None
        if question.answers:
            golds = [place for place, chunk in enumerate(question.documents) if chunk.is_gold]
            coverages = [coverage("", question.answers_in_words[0], chunk.text) for chunk in question.documents]
            alone = with_only(question, golds or [int(np.argmax(coverages))]).with_labels(condition=ORACLE.name)
            short = alone, alone
            if question.reply is None:  # the writer of a logged reply cannot be asked again
                ways.append(Way(alone, self.style))
        if self.fix:
            ways.append(Way(replace(question, reply=None), self.style, self.fix))
        outcomes = yield from examine(ways, short, self.question_heads, self.reply_heads, seed=[0])
        return judged([outcomes], lambda answers: self.judge.verdicts([(one.question, one.reply) for one in answers]))[
            0
        ]


def _fixed(outcome: Outcome) -> Fixed:
    answer, fix = outcome.answer, outcome.way.fix
    assert answer.support and fix
    ids = [str(one.id or f"new {place}") for place, one in enumerate(answer.question.documents, 1)]
    source = None if answer.support.source is None else ids[answer.support.source]
    return Fixed(fix.name, answer.reply.strip(), source, ids, outcome.correct)
