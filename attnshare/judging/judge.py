"""Decide whether a reply is right, and which passages hold the answer. One judge serves a user's rows and `inspect`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

import numpy as np

from attnshare.errors import AttnshareError, first_line, suggest
from attnshare.judging import matching
from attnshare.question import Question

YES_OR_NO = ("yes", "no")
# The ways in which a reply names an option by its letter, the surest first. "A" and "I" are also English words.
NAMED_LETTER = (
    re.compile(r"\A\W*([A-Za-z])(?:[):\]*]|\.(?!\w)|\s*\Z)"),
    re.compile(
        r"(?i:answer|option|choice|letter)(?: is| would be)?[\s:*(\"']+(?![AI] (?!is\b|because\b)[a-z])([A-Z])\b"
    ),
    re.compile(r"\(([A-Z])\)"),
)
BARE_LETTER = re.compile(r"(?<![\w'’-])(?![AI] (?!is\b)[a-z])([A-Z])(?![\w'’-]|\.\w)")


@dataclass(frozen=True)
class Judge:
    """The default judge, which goes by whole words and whole numbers. Its subclasses are the other rules."""

    name: str = "words"  # it is stored with each trial, so that trials of different rules are never pooled

    def __str__(self) -> str:
        return self.name

    def accepts(self, question: Question, reply: str) -> bool:
        """Tell whether a reply is right. A question with choices is judged by the option that the reply picks."""
        if question.choices:
            return picked_option(reply, question.choices) == question.right_option
        first_word = matching.terms(reply)[:1]
        for answer in question.answers:
            if _is_yes_or_no(answer):
                if first_word == matching.terms(answer):
                    return True
            elif matching.states(reply, [answer]):
                return True
        return False

    def finds(self, passage: str, answers: Sequence[str]) -> bool:
        """Tell whether a passage holds an answer. A yes or a no never stands in a passage."""
        return matching.states(passage, [answer for answer in answers if not _is_yes_or_no(answer)])

    def places(self, passage: str, answer: str) -> list[tuple[int, int]]:
        """Find the (start, stop) of each place where a passage holds an answer."""
        return [] if _is_yes_or_no(answer) else matching.places(passage, answer)


@dataclass(frozen=True)
class FunctionJudge(Judge):
    """A user's own function of the reply and the answers. Passages are still searched by whole words."""

    function: Callable[[str, list[str]], object] = lambda reply, answers: False

    def accepts(self, question: Question, reply: str) -> bool:
        try:
            verdict = self.function(reply, list(question.answers))
        except Exception as error:  # a user's code may fail in any way
            raise AttnshareError(f"The judge, {self.name}, failed on {reply[:60]!r}: {first_line(error)}") from error
        if not isinstance(verdict, bool | np.bool_ | int | float) or verdict not in (0, 1):
            raise AttnshareError(f"The judge, {self.name}, must return True or False; it returned {verdict!r:.40}.")
        return bool(verdict)


BY_WORDS = Judge()


def judge_of(given: object) -> Judge:
    """Turn a user's `judge=` into a Judge. It is the name of a rule, or a function of the reply and the answers."""
    if isinstance(given, Judge):
        return given
    if callable(given):
        judge = FunctionJudge(f"function {getattr(given, '__name__', type(given).__name__)}", given)
        judge.accepts(Question("", answers=("an answer",)), "a reply")  # so a faulty one fails before any long work
        return judge
    rules = {judge.name: judge for judge in (BY_WORDS,)}
    if str(given).strip().lower() not in rules:
        raise AttnshareError(f"there is no judge named {given!r}. {suggest(str(given), rules)}")
    return rules[str(given).strip().lower()]


def _is_yes_or_no(answer: str) -> bool:
    return answer.strip(" .").lower() in YES_OR_NO


def picked_option(reply: str, options: Sequence[str]) -> int | None:
    """Find which option a reply picks, by its letter or else by its text. Return None if it picks none, or several."""
    letters = ascii_uppercase[: len(options)]
    for pattern in NAMED_LETTER:
        match = pattern.search(reply)
        if match and match[1].upper() in letters:
            return letters.index(match[1].upper())

    stated = [index for index, option in enumerate(options) if BY_WORDS.accepts(Question("", answers=(option,)), reply)]
    # Of "York" and "New York", a reply that says "New York" picks the second alone.
    longest = [i for i in stated if not any(i != j and matching.states(options[j], [options[i]]) for j in stated)]
    picked = longest or [letters.index(letter) for letter in set(BARE_LETTER.findall(reply)) if letter in letters]
    return picked[0] if len(picked) == 1 else None
