"""What the tasks that ask questions about documents have in common.

Each question has three kinds of prompt:

- The gold documents alone. This is the short prompt, which gives `lp_short`.
- The gold among three other documents. The heads are chosen here.
- One for each case, such as a position or a length. It is decoded and scored, and becomes a row.
"""

import logging
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Annotated, Any, ClassVar

import pyarrow as pa
from pydantic import PlainSerializer, PlainValidator

from attnshare.errors import AttnshareError
from attnshare.judging.diagnosis import diagnose
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Reading
from attnshare.question import Example
from attnshare.questions.fixes import Fix, fixes_of, with_controls
from attnshare.questions.rounds import run_to_end, together
from attnshare.results import migrations as format_1
from attnshare.results.conditions import Condition
from attnshare.results.folder import fixed_variant
from attnshare.share import among_distractors
from attnshare.tasks.asking import Asking, Case, Outcome, QuestionTexts
from attnshare.tasks.contrast import contrast
from attnshare.tasks.question_columns import document_shares, gold_is_first, source_columns, without_gold, word_shares
from attnshare.tasks.settings import Count
from attnshare.tasks.task import FLAG, REAL, TEXT, WHOLE, Measure, Reader, Row, Task, Unit, haystack_number, ids_digest

log = logging.getLogger(__name__)
NOT_LETTERS = bytes(byte for byte in range(256) if not (chr(byte).isalpha() and byte < 128) and byte != 32)
ORACLE = Condition("oracle", "The gold documents alone. This is the short prompt.", is_baseline=True, role="gold_alone")
CLOSED_BOOK = Condition(
    "closed_book", "The question with no documents.", label="closed-book", is_baseline=True, role="no_context"
)


Fixes = Annotated[
    tuple[Fix, ...],
    PlainValidator(lambda given: with_controls(fixes_of(given))),
    PlainSerializer(lambda fixes: [f"function {fix.name}" if fix.function else fix.name for fix in fixes]),
]
FIX_COLUMNS = {"fix": TEXT, "tokens_run": WHOLE, "kept": pa.list_(WHOLE)}
FIX_DRAW = 5  # the purpose in the seed of a fix that draws at random


class QuestionTask(Task):
    columns = {
        "question": WHOLE,
        **dict.fromkeys(["empty", "gold_first", "gold_first_short"], FLAG),
        "share_distractors": REAL,
        "output": TEXT,
    }
    harmless_settings: ClassVar[tuple[str, ...]] = ("attention", "skip_long")
    later_settings: ClassVar[dict[str, Any]] = {"fix": ()}

    trials: Count | None = None
    chat_template: bool | None = None
    keep_outputs: bool = True
    skip_long: bool = False
    fix: Fixes = ()

    @property
    def traces(self) -> bool:
        """Whether each reply's source is sought."""
        return False

    def stored_columns(self) -> dict[str, pa.DataType]:
        return super().stored_columns() | (FIX_COLUMNS if self.fix else {})

    def variants(self, of_model: str) -> list[str]:
        return [of_model, *(fixed_variant(of_model, fix.name) for fix in self.fix)]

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
        if tokenizer.seq2seq and any(fix.sharpens_by for fix in self.fix):
            raise AttnshareError(f"{tokenizer.name} is an encoder-decoder, whose attention cannot be sharpened.")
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
        reply_tokens, answer = question.reply_rule.most_tokens, question.answer or ""
        for text in sorted(texts, key=lambda text: -len(text.text)):
            if surely_fits(tokenizer, text.text + answer, reply_tokens):
                return None
            needed = tokenizer.count(text) + max(reply_tokens, len(tokenizer.alone(answer)) + 1)
            if needed > tokenizer.window:
                where = getattr(unit.item, "where", None) or f"Question {unit.index}"
                return f"{where} needs {needed:,} tokens, and {tokenizer.name} has a {tokenizer.window:,}-token window."
            if needed < 0.95 * tokenizer.window:
                return None  # the other prompts have less text
        return None

    def prepare(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Measure:
        askings = [
            Asking(
                self.texts(tokenizer, unit),
                unit.index,
                self.traces,
                self.fix,
                [self.seed, unit.item.haystack, FIX_DRAW],
            )
            for unit in units
        ]

        def measure(read: Reader) -> list[Row]:
            has_later_rounds = self.traces or self.fix
            heads = read.retrieval_heads() if has_later_rounds else ()
            with read.keeping_prefill() if has_later_rounds else nullcontext():
                results = run_to_end(together([asking.run(heads) for asking in askings]), read)
            rows = []
            for unit, asking, (shorts, outcomes) in zip(units, askings, results, strict=True):
                rows += self._rows(unit, asking.texts, shorts, outcomes)
            return rows

        return measure

    def _rows(
        self, unit: Unit, texts: QuestionTexts, shorts: Mapping[str, Sequence[Reading]], outcomes: Sequence[Outcome]
    ) -> list[Row]:
        rows = [self._row(unit, texts, outcome, shorts.get(outcome.case.wording, ())) for outcome in outcomes]
        correct_alone = next((row["correct"] for row in rows if row["condition"] == ORACLE.name), None)
        for row in rows:
            row["correct_short"] = correct_alone
            if self.traces and row["correct"] is not None:
                row["diagnosis"] = diagnose(row["correct"], correct_alone, row.get("source_is_gold"))
        return [row for row, outcome in zip(rows, outcomes, strict=True) if outcome.case.is_stored]

    def _row(self, unit: Unit, texts: QuestionTexts, outcome: Outcome, shorts: Sequence[Reading]) -> Row:
        questioner, case, scored = texts.questioner, outcome.case, outcome.scored
        reply = questioner.reply(outcome.replied, texts.reply_rule)
        row = {
            **case.columns,
            "unit": unit.id,
            "haystack": unit.item.haystack,
            "question": unit.index,
            "condition": case.condition,
            "n_tokens": len(outcome.replying.ids),
            "ids_sha256": ids_digest(outcome.replying.ids),
            "chat_template": questioner.chat,
            "correct": None,
            "empty": not reply.strip(),
            "output": reply,
        }
        if scored and outcome.scoring and texts.answer:
            row["lp_long"] = scored.log_probs[0]
            row["correct"] = self.score(unit, reply) == 1
            answer_ids = outcome.scoring.answers[0]
            row |= format_1.answer_mark(
                questioner.tokenizer, answer_ids, texts.answer, questioner.chat, questioner.chat
            )
        shares: dict[str, float] = {}
        if scored and shorts:
            gold_alone, selection = shorts
            row |= contrast(gold_alone, scored, selection) | word_shares(gold_alone, scored)
            if "share" in row:
                shares = document_shares(scored, row["heads"])
                row["share_distractors"] = sum(without_gold(shares).values())
                row["gold_first"] = gold_is_first(shares)
                row["gold_first_short"] = gold_is_first(document_shares(selection, row["heads"]))
        if outcome.trace:
            row |= source_columns(outcome, reply, self.keep_outputs, is_right=bool(row["correct"]))
        if self.fix:
            row["fix"] = outcome.fix and outcome.fix.name
            row["tokens_run"] = outcome.tokens_before + row["n_tokens"]
        if outcome.fix:
            row["kept"] = [-1 if isinstance(one, str) else one for one in outcome.kept]
        row |= self.more_columns(unit, case, shares, row)
        if not self.keep_outputs:
            row["output"] = None
        return row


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
