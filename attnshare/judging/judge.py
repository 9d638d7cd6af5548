"""Decide whether replies are right. One judge serves a user's rows, `inspect` and `attnshare judge`.

The rules decide what they can. The rest is left to the meaning model, or under `words` to the overlap of words.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import regex
from ftfy import fix_encoding

from attnshare.errors import AttnshareError, first_line, suggest
from attnshare.judging import meaning, replies, rules
from attnshare.judging.helper_models import MEANING
from attnshare.judging.meaning import Undecided
from attnshare.judging.published_rule import ruler_score
from attnshare.judging.said import said
from attnshare.question import Question
from attnshare.sentences import sentences

ENOUGH_WORDS = 2 / 3  # of an answer's, for a reply to be right by its words
MOST_SENTENCES, LONGEST_SENTENCE = 3, 400  # of a reply, that are compared with an answer; the second is in characters
OTHER_SCRIPT = regex.compile(r"[\p{L}--\p{Latin}]{2}|\p{Han}", regex.V1)  # the meaning model cannot read it
Case = tuple[Question, str]  # a question and a reply to it


@dataclass(frozen=True)
class Judge:
    """The judge that goes by the rules and by words alone. Its subclasses are the other judges."""

    name: str = "words"  # it is stored with each trial, so that trials of different judges are never pooled

    def __str__(self) -> str:
        return self.name

    def prepare(self) -> None:
        """Raise now, and not after long work, if this judge cannot give verdicts."""

    def verdicts(self, cases: Sequence[Case]) -> list[bool]:
        rulings = [ruling_on(question, reply) for question, reply in cases]
        undecided = list(dict.fromkeys(ruling for ruling in rulings if isinstance(ruling, Undecided)))
        decided = dict(zip(undecided, self._decide(undecided), strict=True))
        return [decided[ruling] if isinstance(ruling, Undecided) else ruling for ruling in rulings]

    def _decide(self, comparisons: Sequence[Undecided]) -> list[bool]:
        return list(map(_has_enough_words, comparisons))


@dataclass(frozen=True)
class MeaningJudge(Judge):
    name: str = "meaning"

    def prepare(self) -> None:
        MEANING.load()

    def _decide(self, comparisons: Sequence[Undecided]) -> list[bool]:
        return meaning.accepts(comparisons)


@dataclass(frozen=True)
class FunctionJudge(Judge):
    """A user's own function of the reply and the answers. It may also take the question."""

    function: Callable[..., object] = lambda reply, answers: False

    def verdicts(self, cases: Sequence[Case]) -> list[bool]:
        return [self._verdict(question, said(reply, question.answers).words) for question, reply in cases]

    def _verdict(self, question: Question, reply: str) -> bool:
        try:
            extra = {"question": question.text} if "question" in inspect.signature(self.function).parameters else {}
            verdict = self.function(reply, list(question.answers), **extra)
        except Exception as error:  # a user's code may fail in any way
            raise AttnshareError(f"The judge, {self.name}, failed on {reply[:60]!r}: {first_line(error)}") from error
        if not isinstance(verdict, bool | np.bool_ | int | float) or verdict not in (0, 1):
            raise AttnshareError(f"The judge, {self.name}, must return True or False; it returned {verdict!r:.40}.")
        return bool(verdict)


JUDGES = {judge.name: judge for judge in (MeaningJudge(), Judge())}
DEFAULT = "meaning"


def judge_of(given: object) -> Judge:
    """Turn a user's `judge=` into a Judge. It is a name, a function of the reply and the answers, or None."""
    if isinstance(given, Judge):
        return given
    if callable(given):
        judge = FunctionJudge(f"function {getattr(given, '__name__', type(given).__name__)}", given)
        judge.verdicts([(Question("", answers=("an answer",)), "a reply")])  # so a faulty one fails before long work
        return judge
    name = DEFAULT if given is None else str(given).strip().lower()
    if name not in JUDGES:
        raise AttnshareError(f"there is no judge named {given!r}. {suggest(name, JUDGES)}")
    return JUDGES[name]


def ruling_on(question: Question, reply: str) -> bool | Undecided:
    """Apply the rules. Where they cannot decide, give what is left to compare."""
    if question.ruler:
        return ruler_score(question, reply) == 1
    reply = replies.plain(reply, question.answers_in_words)
    if question.choices:
        return replies.picked_option(reply, question.choices) == question.right_option
    rulings = {answer: rules.ruling(question.text, answer, reply) for answer in map(fix_encoding, question.answers)}
    undecided = [answer for answer, ruling in rulings.items() if ruling is None]
    if any(rulings.values()) or not undecided:
        return any(rulings.values())
    answer = max(undecided, key=lambda answer: rules.coverage(question.text, answer, reply))
    closest = _closest_sentences(question.text, answer, reply)
    overlaps = rules.coverage(question.text, answer, reply), rules.coverage(question.text, closest, answer)
    if replies.is_negative(answer) != replies.is_negative(closest):  # then shared words are no sign of a shared meaning
        overlaps = 0, 0
    comparison = Undecided(question.text, answer, closest, *overlaps)
    return _has_enough_words(comparison) if OTHER_SCRIPT.search(answer) else comparison


def _closest_sentences(question: str, answer: str, reply: str) -> str:
    """Pick the few sentences of a reply that together have the most of an answer's words."""
    texts = [reply[start:stop][:LONGEST_SENTENCE] for start, stop in sentences(reply)]
    texts = [text for text in texts if not text.endswith(":")] or texts  # those only announce the answer
    texts = list(dict.fromkeys(texts)) or [""]
    stems = list(map(rules.stems, texts))
    wanted = rules.stems(answer) - rules.stems(question) or rules.stems(answer)
    chosen: set[int] = set()
    for _ in range(MOST_SENTENCES):
        best = max(range(len(texts)), key=lambda index: len(wanted & stems[index]))
        if chosen and not wanted & stems[best]:
            break
        chosen.add(best)
        wanted -= stems[best]
    return " ".join(texts[index] for index in sorted(chosen))


def _has_enough_words(comparison: Undecided) -> bool:
    return comparison.coverage >= ENOUGH_WORDS
