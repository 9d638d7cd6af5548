"""`examine`: the one procedure around `ask`. `probe --data`, the position tasks and `inspect` all go through it.

A question is asked with its gold alone first, since every other version is scored in the words of that reply. Then it
is asked in its other conditions and with each fix. `judged` adds the verdicts and the diagnoses, and `checked` says
which sentences the documents support.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from attnshare.grounding.verdicts import Claims, Grounding, groundings
from attnshare.judging.diagnosis import diagnose
from attnshare.question import OwnWords, Question, passages
from attnshare.questions.ask import Answer, ask, score
from attnshare.questions.fixes import Fix
from attnshare.questions.style import Style
from attnshare.reading import Reading
from attnshare.results.task_designs import ORACLE
from attnshare.rounds import Step, together
from attnshare.share import Head


class Way(NamedTuple):
    """One way to ask a question. The question's labels have its `condition`."""

    question: Question
    style: Style
    fix: Fix | None = None

    @property
    def is_gold_alone(self) -> bool:
        return self.question.labels.get("condition") == ORACLE.name


class ShortPrompts(NamedTuple):
    """What the long prompts of one question are measured against."""

    gold_alone: Reading
    selection: Reading  # of the prompt in which the heads are chosen
    selection_question: Question


@dataclass(frozen=True)
class Outcome:
    way: Way
    answer: Answer
    short: ShortPrompts | None
    loss_reply: float | None  # the loss of the whole gold-alone reply
    correct: bool | None = None
    correct_short: bool | None = None
    diagnosis: str | None = None
    grounding: Grounding | None = None

    @property
    def loss(self) -> float | None:
        if self.short is None or self.answer.scored is None:
            return None
        return self.short.gold_alone.log_probs[0] - self.answer.scored.log_probs[0]


def examine(
    ways: Sequence[Way],
    short: tuple[Question, Question] | None,
    fix_heads: Sequence[Head],
    reply_heads: Sequence[Head],
    seed: Sequence[int],
) -> Step[list[Outcome]]:
    """Ask one question in each of these ways. With `reply_heads`, each reply is traced to its source.

    `short` is the question with its gold alone, and as its heads are chosen.
    """

    def asked(way: Way, own_words: OwnWords | None) -> Step[Answer]:
        question = replace(way.question, own_words=own_words)
        if way.fix:
            question = yield from way.fix.apply(question, way.style, fix_heads, seed)
        return (yield from ask(question, way.style, reply_heads))

    answers: dict[int, Answer] = {}
    own_words = lp_reply_short = None
    for place, way in enumerate(ways):
        if way.is_gold_alone and way.style.scores_own_words:
            answers[place] = yield from asked(way, None)
            own_words, lp_reply_short = answers[place].question.own_words, answers[place].lp_reply

    asking = {place: asked(way, own_words) for place, way in enumerate(ways) if place not in answers}
    shorts = [replace(version, own_words=own_words) for version in short or ()]
    scoring = {way.style: score(shorts, way.style) for way in ways}
    others, short_readings = yield from together([together([*asking.values()]), together([*scoring.values()])])
    answers |= zip(asking, others, strict=True)
    readings_by_style = dict(zip(scoring, short_readings, strict=True))

    outcomes = []
    for place, way in enumerate(ways):
        answer, readings = answers[place], readings_by_style[way.style]
        of_short = ShortPrompts(readings[0], readings[1], short[1]) if short else None
        loss_reply = None if lp_reply_short is None or answer.lp_reply is None else lp_reply_short - answer.lp_reply
        outcomes.append(Outcome(way, answer, of_short, loss_reply))
    return outcomes


def judged(
    by_question: Sequence[Sequence[Outcome]], verdicts: Callable[[Sequence[Answer]], list[bool]]
) -> list[list[Outcome]]:
    """Judge the replies to several questions at once, and diagnose those that were traced."""
    checkable = [one.answer for outcomes in by_question for one in outcomes if one.answer.question.answers]
    found = iter(verdicts(checkable) if checkable else ())
    return [
        _diagnosed([replace(one, correct=next(found)) if one.answer.question.answers else one for one in outcomes])
        for outcomes in by_question
    ]


def checked(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Check the sentences of each finished reply that was given documents."""
    claims = {place: _claims(one.answer) for place, one in enumerate(outcomes) if one.answer.replied.decoded}
    claims = {place: one for place, one in claims.items() if one.sentences and one.documents}
    found = dict(zip(claims, groundings(list(claims.values())), strict=True))
    return [replace(one, grounding=found.get(place)) for place, one in enumerate(outcomes)]


def _claims(answer: Answer) -> Claims:
    """A title is a part of its document, unless the prompt is written out already and so does not show it."""
    question = answer.question
    texts = []
    for first, *others in passages(one for one in question.documents if not one.is_hidden):
        title = f"{first.title}\n" if first.title and question.prompt is None else ""
        texts.append(title + " ".join(one.text for one in (first, *others)))
    return Claims(question.text_with_options, tuple(texts), tuple(words for _, words in answer.sentences))


def _diagnosed(outcomes: Sequence[Outcome]) -> list[Outcome]:
    alone = next((one for one in outcomes if one.way.is_gold_alone and one.answer.question.golds), None)
    result = []
    for one in outcomes:
        is_traced = one.answer.support is not None and one.correct is not None
        diagnosis = diagnose(_as_trial(one), _as_trial(alone) if alone else None) if is_traced else None
        result.append(replace(one, correct_short=alone.correct if alone else None, diagnosis=diagnosis))
    return result


def _as_trial(outcome: Outcome) -> dict[str, Any]:
    """Give the columns that a diagnosis goes by. It takes a trial, since stored ones are diagnosed again too."""
    answer = outcome.answer
    return {
        "correct": outcome.correct,
        "output": answer.reply,
        "finished": answer.is_finished,
        "question_text": answer.question.text,
        "reply_logged": answer.question.reply is not None,
        "golds": len(answer.question.golds),
        "source_is_gold": answer.source.is_gold if answer.source else None,
    }
