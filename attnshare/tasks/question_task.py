"""What the tasks that ask questions about documents have in common.

Each question is put to the model in three kinds of prompt:

- The gold documents alone. This is the short prompt, which gives `lp_short`.
- The gold among three other documents. The heads are chosen here.
- One for each condition, such as a position or a length, and one more for each fix. Each of these becomes a trial.
"""

import json
import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import PlainSerializer, PlainValidator, PrivateAttr

from attnshare.errors import AttnshareError
from attnshare.judging.thoughts import settled_outcome
from attnshare.judging.user_code import code_digest
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.question import Document, Question, spaced
from attnshare.questions.ask import Answer, scored_answer
from attnshare.questions.examine import Outcome, Way, examine, judged
from attnshare.questions.fixes import Fix, fixes_of, with_controls
from attnshare.questions.style import Style
from attnshare.results import privacy
from attnshare.results.column import Holds
from attnshare.results.columns import types_of
from attnshare.results.folder import fixed_variant
from attnshare.results.task_designs import CLOSED_BOOK, ORACLE
from attnshare.rounds import Step, together
from attnshare.share import REPLY_HEADS, TOP_K, Head, among_distractors
from attnshare.tasks.question_columns import reply_columns, share_columns
from attnshare.tasks.settings import Count
from attnshare.tasks.task import MASSES, OF_VARIANTS, Measure, Reader, Row, Task, Unit, haystack_number
from attnshare.tasks.thought_columns import thought_columns

log = logging.getLogger(__name__)
NOT_LETTERS = bytes(byte for byte in range(256) if not (chr(byte).isalpha() and byte < 128) and byte != 32)
Fixes = Annotated[
    tuple[Fix, ...],
    PlainValidator(lambda given: with_controls(fixes_of(given))),
    PlainSerializer(lambda fixes: [f"function {fix.name}" if fix.function else fix.name for fix in fixes]),
]
NEVER_FIXED = (ORACLE.name, CLOSED_BOOK.name, "masked")  # conditions
# Each purpose draws from a generator of its own, which is seeded by the run's seed, the question, and one of these.
HEAD_SELECTION, PADDING_ORDER, SHUFFLE, DEPTHS, FIX_DRAW = range(1, 6)


class UnitQuestion(NamedTuple):
    """The item of a unit."""

    question: Question
    haystack: int  # the number under which its trials are clustered and paired
    seed: int  # its own part in each seed
    others: Any = ()  # documents from elsewhere, or the pool that they will be drawn from


class QuestionTask(Task):
    decodes = True
    harmless_settings: ClassVar[tuple[str, ...]] = ("attention", "skip_long")

    trials: Count | None = None
    chat_template: bool | None = None
    keep_outputs: bool = True
    skip_long: bool = False
    fix: Fixes = ()
    _key: bytes = PrivateAttr(b"")  # for the digests of a run that keeps no text; a worker must use the client's
    _code: dict[str, str] = PrivateAttr({})  # the digest of each of the user's functions, as it was at the start

    def model_post_init(self, context: Any) -> None:
        self._code = {name: code_digest(function) for name, function in self.functions().items()}
        if not self.keep_outputs:
            self._key = privacy.secret_key()
            if data := getattr(self, "data", None):
                data.shows_first_row = False

    @abstractmethod
    def style(self, tokenizer: PromptTokenizer, question: Question) -> Style:
        """Say how a question is asked in its condition."""

    @abstractmethod
    def in_each_condition(self, tokenizer: PromptTokenizer, item: UnitQuestion) -> list[Question]:
        """List the versions of a question that become trials. The labels of each have its `condition`."""

    @abstractmethod
    def short_versions(self, tokenizer: PromptTokenizer, item: UnitQuestion) -> tuple[Question, Question] | None:
        """Give a question with its gold alone, and as its heads are chosen. Return None if it has no gold."""

    @abstractmethod
    def verdicts(self, answers: Sequence[Answer]) -> list[bool]:
        """Tell whether each reply is right."""

    def functions(self) -> dict[str, Callable[..., Any]]:
        """Give the user's own functions, each under the words that name it in a message."""
        return {f"fix {fix.name}": fix.function for fix in self.fix if fix.function}

    @property
    def traces(self) -> bool:
        """Whether each reply's source is sought."""
        return False

    def with_checks(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        """Add whatever else the task finds out about one question's replies."""
        return outcomes

    def finished_rows(self, outcomes: Sequence[Outcome], rows: list[Row]) -> list[Row]:
        """Add the task's own columns to the judged rows of one question, and return those that are to be stored."""
        return rows

    def kept_labels(self) -> Sequence[str]:
        """Name the labels that are stored even where no text is."""
        return ()

    def settings(self) -> dict[str, Any]:
        settings = super().settings() | ({"code": self._code} if self._code else {})
        return privacy.private_settings(settings, self.default_settings(), self._key) if self._key else settings

    def concealed(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return privacy.private_values(values, self._key) if self._key else dict(values)

    def contents(self, units: Sequence[Unit] = ()) -> set[Holds]:
        return super().contents(units) | ({Holds.FIXES} if self.fix else set())

    def variants(self, of_model: str) -> list[str]:
        return [of_model, *(fixed_variant(of_model, fix.name) for fix in self.fix)]

    def among_distractors(self, item: UnitQuestion, question: Question, distractors: Sequence[Document]) -> Question:
        """Lay a question out as the prompt in which its heads are chosen."""
        seed = [self.seed, item.seed, HEAD_SELECTION]
        return question.with_documents(spaced(among_distractors(question.golds, distractors, seed)))

    def check(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Sequence[Unit]:
        tokenizer.uses_chat(self.chat_template)
        for fix in self.fix:
            fix.prepare()
        if tokenizer.seq2seq and any(fix.sharpens_by for fix in self.fix):
            raise AttnshareError(f"{tokenizer.name} is an encoder-decoder, whose attention cannot be sharpened.")
        faults = {unit.id: fault for unit in units if (fault := self.why_too_long(tokenizer, unit.item))}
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

    def why_too_long(self, tokenizer: PromptTokenizer, item: UnitQuestion) -> str | None:
        """Return a sentence if a question does not fit the model's window, and otherwise None."""
        versions = [*self.in_each_condition(tokenizer, item), *(self.short_versions(tokenizer, item) or ())]
        return self.why_versions_too_long(tokenizer, versions)

    def why_versions_too_long(self, tokenizer: PromptTokenizer, versions: Sequence[Question]) -> str | None:
        if tokenizer.window is None:
            return None
        question = versions[0]
        reply_tokens = self.style(tokenizer, question).max_new_tokens
        answer = scored_answer(question) if question.answers else ""
        texts = [self.style(tokenizer, version).write(version) for version in versions]
        for text in sorted(texts, key=lambda text: -len(text.text)):
            if surely_fits(tokenizer, text.text + answer, reply_tokens):
                return None
            needed = (
                tokenizer.count(text) + tokenizer.room_for_thought + max(reply_tokens, len(tokenizer.alone(answer)) + 1)
            )
            if needed > tokenizer.window:
                window = f"{tokenizer.name} has a {tokenizer.window:,}-token window"
                with_thought = f" with a thought of {tokenizer.think:,}" if tokenizer.think else ""
                return f"{question.where} needs {needed:,} tokens{with_thought}, and {window}."
            if needed < 0.95 * tokenizer.window:
                return None  # the other prompts have less text
        return None

    def prepare(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Measure:
        versions = [self.in_each_condition(tokenizer, unit.item) for unit in units]
        shorts = [self.short_versions(tokenizer, unit.item) for unit in units]

        def measure(read: Reader) -> Step[list[Row]]:
            heads = read.retrieval_heads() if self.traces or self.fix else ()
            steps = [self._examine(tokenizer, *each, heads) for each in zip(units, versions, shorts, strict=True)]
            has_later_rounds = heads or tokenizer.think or self.style(tokenizer, versions[0][0]).scores_own_words
            with read.keeping_prefill() if has_later_rounds else nullcontext():
                by_unit = yield from together(steps)
            return self._rows(units, list(map(self.with_checks, judged(by_unit, self.verdicts))))

        return measure

    def _examine(
        self,
        tokenizer: PromptTokenizer,
        unit: Unit,
        versions: Sequence[Question],
        short: tuple[Question, Question] | None,
        heads: Sequence[Head],
    ) -> Step[list[Outcome]]:
        """Ask one question in each condition, and then with each fix."""
        plain = [Way(version, self.style(tokenizer, version)) for version in versions]
        fixable = [way for way in plain if way.question.labels["condition"] not in NEVER_FIXED]
        ways = [*plain, *(way._replace(fix=fix) for fix in self.fix for way in fixable)]
        reply_heads = heads[:REPLY_HEADS] if self.traces else ()
        return examine(ways, short, heads[:TOP_K], reply_heads, [self.seed, unit.item.seed, FIX_DRAW])

    def _row(self, unit: Unit, outcome: Outcome) -> Row:
        (version, style, fix), answer = outcome.way, outcome.answer
        row = {**version.labels, "unit": unit.id, "haystack": unit.item.haystack, "question": version.id}
        row |= reply_columns(answer) | {"chat_template": style.chat}
        row |= {"correct": outcome.correct, "correct_short": outcome.correct_short}
        if outcome.short:
            row |= share_columns(answer, outcome.short)
        row |= thought_columns(answer.scored or answer.replied, row.get("heads"))
        if self.fix:
            row |= _fix_columns(fix, version, answer, style)
        return row | settled_outcome(row)

    def _rows(self, units: Sequence[Unit], by_unit: Sequence[Sequence[Outcome]]) -> list[Row]:
        skipped = {"trials", *self.harmless_settings}
        settings = json.dumps({key: value for key, value in self.settings().items() if key not in skipped})
        finished = []
        for unit, outcomes in zip(units, by_unit, strict=True):
            finished += self.finished_rows(
                outcomes, [self._row(unit, one) | {"settings": settings} for one in outcomes]
            )
        if self.keep_outputs:
            return finished
        types, labels = self.stored_columns() | types_of(OF_VARIANTS), (*self.kept_labels(), MASSES)
        return [privacy.private_row(row, types, labels, self._key) for row in finished]


def _fix_columns(fix: Fix | None, plain: Question, answer: Answer, style: Style) -> Mapping[str, Any]:
    tokens_run = len(answer.tokens.ids)
    if fix is None:
        return {"fix": None, "tokens_run": tokens_run}
    if fix.needs_pass:
        tokens_run += style.count(plain)
    kept = [-1 if document.id is None else document.id for document in answer.question.documents]
    return {"fix": fix.name, "tokens_run": tokens_run, "kept": kept}


def surely_fits(tokenizer: PromptTokenizer, text: str, reply_tokens: int) -> bool:
    """Tell from a text's bytes alone that it fits the window, which saves tokenizing most rows.

    A token has at least one byte. In running text, a real vocabulary needs less than one token for two letters.
    """
    raw = text.encode(errors="replace")
    most_tokens: float = len(raw)
    if raw.count(b" ") > len(raw) / 12 and tokenizer.vocabulary > 20_000:
        most_tokens -= len(raw.translate(None, NOT_LETTERS)) / 2
    return most_tokens + tokenizer.room_for_thought + reply_tokens + 8 <= (tokenizer.window or 0)


def haystack_numbers(questions: Sequence[Question], asked: Sequence[Question]) -> list[int]:
    """Number each of these questions by its text, so that two runs pair whatever documents they have.

    Where the rows in `asked` put one text about different documents, those are different questions.
    """

    def documents_of(question: Question) -> tuple[tuple[str, str], ...]:
        return tuple((document.title, document.text) for document in question.documents)

    versions: dict[str, set[object]] = {}
    for question in asked:
        versions.setdefault(question.text, set()).add(documents_of(question))
    return [
        haystack_number(question.text, list(documents_of(question)))
        if len(versions[question.text]) > 1 and not question.whole
        else seed_of(question)
        for question in questions
    ]


def seed_of(question: Question) -> int:
    """Give the number from which a question's random choices are drawn. It depends on that question alone."""
    return haystack_number(question.whole.prompt if question.whole else question.text)
