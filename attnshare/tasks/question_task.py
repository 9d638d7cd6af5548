"""What the tasks that ask questions about documents have in common.

Each question has three kinds of prompt:

- The gold documents alone. This is the short prompt, which gives `lp_short`.
- The gold among three other documents. The heads are chosen here.
- One for each case, such as a position or a length. It is decoded and scored, and becomes a row.
"""

import logging
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

from attnshare import format_1
from attnshare.conditions import Condition
from attnshare.errors import AttnshareError
from attnshare.model.text import Text
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Prompt, Read, Reading
from attnshare.questions.prompts import Questioner, ReplyRule, document_spans
from attnshare.questions.wording import GOLD
from attnshare.readers.data.example import Example
from attnshare.share import among_distractors
from attnshare.tasks.contrast import contrast
from attnshare.tasks.settings import Count
from attnshare.tasks.task import FLAG, REAL, TEXT, WHOLE, Measure, Row, Task, Unit, haystack_number, ids_digest

log = logging.getLogger(__name__)
NOT_LETTERS = bytes(byte for byte in range(256) if not (chr(byte).isalpha() and byte < 128) and byte != 32)
ORACLE = Condition("oracle", "The gold documents alone. This is the short prompt.", is_baseline=True, role="gold_alone")
CLOSED_BOOK = Condition(
    "closed_book", "The question with no documents.", label="closed-book", is_baseline=True, role="no_context"
)


@dataclass(frozen=True)
class Case:
    """One way of asking a question, which gives one trial."""

    condition: str
    text: Text
    columns: Mapping[str, Any] = field(default_factory=dict)  # they are added to the trial's row
    masks_padding: bool = False
    wording: str = ""  # cases that are worded alike share their short prompts
    is_stored: bool = True
    titles: Mapping[str, str] = field(default_factory=dict)  # what to call each document, by its span


class ShortTexts(NamedTuple):
    gold_alone: Text
    head_selection: Text


@dataclass(frozen=True)
class QuestionTexts:
    """Every prompt of one question, while it is still text."""

    questioner: Questioner
    answer: str  # the one whose log-probability is taken
    reply_rule: ReplyRule
    cases: Sequence[Case]
    shorts: Mapping[str, ShortTexts] = field(default_factory=dict)  # by wording; a question without gold has none

    def prompts(self, case: Case, name: str) -> tuple[Prompt, Prompt]:
        """Make a case's two prompts: the one that scores the answer, and the one that decodes a reply."""
        scoring = self.questioner.scoring_prompt(case.text, [self.answer], name, case.masks_padding)
        replying = self.questioner.reply_prompt(case.text, self.reply_rule, name, case.masks_padding)
        if length := case.columns.get("length"):
            return replace(scoring, nominal_length=length), replace(replying, nominal_length=length)
        return scoring, replying


@dataclass(frozen=True)
class _Trial:
    """A case with its prompts, ready to be measured."""

    case: Case
    scoring: Prompt
    replying: Prompt
    shorts: Sequence[Prompt]  # those of ShortTexts, or none

    @property
    def prompts(self) -> list[Prompt]:
        return [self.scoring, self.replying, *self.shorts]


class QuestionTask(Task):
    columns = {
        "question": WHOLE,
        **dict.fromkeys(["empty", "gold_first", "gold_first_short"], FLAG),
        "share_distractors": REAL,
        "output": TEXT,
    }
    harmless_settings: ClassVar[tuple[str, ...]] = ("attention", "skip_long")

    trials: Count | None = None
    chat_template: bool | None = None
    keep_outputs: bool = True
    skip_long: bool = False

    @abstractmethod
    def texts(self, tokenizer: PromptTokenizer, unit: Unit) -> QuestionTexts:
        """Write every prompt of one question."""

    @abstractmethod
    def score(self, unit: Unit, reply: str) -> float:
        """Score a reply from 0 to 1. Only 1 counts as correct."""

    def more_columns(self, unit: Unit, case: Case, shares: Mapping[str, float], row: Row) -> Row:
        """Add the task's own columns to a row. `shares` has the top heads' share of each document, by its span."""
        return {}

    def unpadded_texts(self, tokenizer: PromptTokenizer, unit: Unit) -> QuestionTexts:
        """Write enough of a question's prompts to tell whether it fits the model's window."""
        return self.texts(tokenizer, unit)

    def head_selection(self, haystack: int, golds: Sequence[Any], distractors: Sequence[Any]) -> list[Any]:
        """Lay out the documents of the prompt in which a question's heads are chosen."""
        return among_distractors(golds, distractors, seed=[self.seed, haystack, 1])

    def check(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Sequence[Unit]:
        tokenizer.uses_chat(self.chat_template)
        faults = {unit.id: fault for unit in units if (fault := self.why_too_long(tokenizer, unit))}
        if not faults:
            return units
        message = next(iter(faults.values()))
        if self.skip_long and len(faults) < len(units):
            log.warning(f"{len(faults):,} of {len(units):,} questions are skipped as too long. {message}")
            return [unit for unit in units if unit.id not in faults]
        if len(faults) > 1:
            message += f" So do {len(faults) - 1:,} more."
        if len(faults) < len(units):
            message += " Pass --skip-long (skip_long = true) to leave such rows out"
        else:
            message += " Shorten them"
        raise AttnshareError(f"{message}, or choose a model with a longer window.")

    def why_too_long(self, tokenizer: PromptTokenizer, unit: Unit) -> str | None:
        """Return a sentence if a question does not fit the model's window, and otherwise None."""
        if tokenizer.window is None:
            return None
        question = self.unpadded_texts(tokenizer, unit)
        texts = [case.text for case in question.cases] + [text for pair in question.shorts.values() for text in pair]
        reply_tokens = question.reply_rule.most_tokens
        for text in sorted(texts, key=lambda text: -len(text.text)):
            if surely_fits(tokenizer, text.text + question.answer, reply_tokens):
                return None
            needed = tokenizer.count(text) + max(reply_tokens, len(tokenizer.alone(question.answer)) + 1)
            if needed > tokenizer.window:
                where = getattr(unit.item, "where", None) or f"Question {unit.index}"
                return f"{where} needs {needed:,} tokens, and {tokenizer.name} has a {tokenizer.window:,}-token window."
            if needed < 0.95 * tokenizer.window:
                return None  # the other prompts have less text
        return None

    def prepare(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Measure:
        questions = [self.texts(tokenizer, unit) for unit in units]
        by_unit = [_trials(question, unit.index) for question, unit in zip(questions, units, strict=True)]

        def measure(read: Read) -> list[Row]:
            readings = iter(read([prompt for trials in by_unit for trial in trials for prompt in trial.prompts]))
            stored = []
            for unit, question, trials in zip(units, questions, by_unit, strict=True):
                rows = [self._row(unit, question, trial, [next(readings) for _ in trial.prompts]) for trial in trials]
                correct_short = next((row["correct"] for row in rows if row["condition"] == ORACLE.name), None)
                for trial, row in zip(trials, rows, strict=True):
                    if trial.case.is_stored:
                        stored.append(row | {"correct_short": correct_short})
            return stored

        return measure

    def _row(self, unit: Unit, question: QuestionTexts, trial: _Trial, readings: Sequence[Reading]) -> Row:
        scored, replied, *shorts = readings
        questioner = question.questioner
        reply = questioner.reply(replied, question.reply_rule)
        row = {
            **trial.case.columns,
            "unit": unit.id,
            "haystack": unit.item.haystack,
            "question": unit.index,
            "condition": trial.case.condition,
            "n_tokens": len(trial.replying.ids),
            "ids_sha256": ids_digest(trial.replying.ids),
            "chat_template": questioner.chat,
            "lp_long": scored.log_probs[0],
            "correct": self.score(unit, reply) == 1,
            "empty": not reply.strip(),
            "output": reply,
            **format_1.answer_mark(
                questioner.tokenizer, trial.scoring.answers[0], question.answer, questioner.chat, questioner.chat
            ),
        }
        if shorts:
            row |= contrast(shorts[0], scored, selection=shorts[1])
        shares: dict[str, float] = {}
        if "share" in row:
            shares = _document_shares(scored, row["heads"])
            others = without_gold(shares).values()
            others_in_short = without_gold(_document_shares(shorts[1], row["heads"])).values()
            row["share_distractors"] = sum(others)
            row["gold_first"] = row["share"] > max(others, default=0)
            row["gold_first_short"] = row["share_short"] > max(others_in_short, default=0)
        row |= self.more_columns(unit, trial.case, shares, row)
        if not self.keep_outputs:
            row["output"] = None
        return row


def _trials(question: QuestionTexts, index: int) -> list[_Trial]:
    name = f"the short prompt of question {index}"
    shorts = {
        wording: [question.questioner.scoring_prompt(text, [question.answer], name) for text in texts]
        for wording, texts in question.shorts.items()
    }
    return [
        _Trial(case, *question.prompts(case, f"question {index} ({case.condition})"), shorts.get(case.wording, ()))
        for case in question.cases
    ]


def _document_shares(reading: Reading, heads: Sequence[Sequence[int]]) -> dict[str, float]:
    pairs = [(layer, head) for layer, head in heads]
    return {span: reading.share(span, pairs) for span in document_spans(reading.mass)}


def without_gold(shares: Mapping[str, float]) -> dict[str, float]:
    return {span: share for span, share in shares.items() if not span.startswith(GOLD)}


def surely_fits(tokenizer: PromptTokenizer, text: str, reply_tokens: int) -> bool:
    """Tell from a text's bytes alone that it fits the window, which saves tokenizing most rows.

    A token has at least one byte. In running text, a real vocabulary needs less than one token for two letters.
    """
    raw = text.encode(errors="replace")
    most_tokens: float = len(raw)
    if raw.count(b" ") > len(raw) / 12 and tokenizer.vocabulary > 20_000:
        most_tokens -= len(raw.translate(None, NOT_LETTERS)) / 2
    return most_tokens + reply_tokens + 8 <= (tokenizer.window or 0)


def haystack_numbers(examples: Iterable[Example]) -> Iterator[int]:
    """Yield a number for each question. A question that is asked again about other documents gets another number."""
    first_asked: dict[str, Example] = {}
    for example in examples:
        if example.whole:
            yield haystack_number(example.whole.prompt)
        elif first_asked.setdefault(example.question, example).documents == example.documents:
            yield haystack_number(example.question)
        else:
            yield haystack_number(example.question, [(passage.title, passage.text) for passage in example.documents])
