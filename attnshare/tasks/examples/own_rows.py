"""What the two tasks on a user's own rows have in common.

Each row is asked as given, with its gold alone, and padded.
"""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from attnshare.errors import AttnshareError, suggest
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.question import Question
from attnshare.questions.ask import Answer, scored_answer
from attnshare.questions.examine import Outcome, checked
from attnshare.questions.gold import with_gold
from attnshare.questions.padding import pool_of, with_padding_hidden
from attnshare.questions.style import REPLY_TOKENS, Style
from attnshare.readers.data.source import answerable
from attnshare.results.column import Holds
from attnshare.results.task_designs import CLOSED_BOOK, ORACLE
from attnshare.tasks.examples.labels import with_typed_labels
from attnshare.tasks.examples.settings import ExampleSettings
from attnshare.tasks.question_columns import document_columns, source_columns
from attnshare.tasks.question_task import (
    UnitQuestion,
    haystack_numbers,
    seed_of,
)
from attnshare.tasks.task import Row, Unit, first, haystack_number

log = logging.getLogger(__name__)
CHARACTERS_A_TOKEN = 4


class OwnRows(ExampleSettings):
    @abstractmethod
    def unit(self, index: int, item: UnitQuestion, has_gold: bool) -> Unit:
        """Make the unit of one row, or refuse a row that the settings do not fit."""

    @abstractmethod
    def unpadded(self, item: UnitQuestion, style: Style) -> tuple[list[Question], Question | None]:
        """List a row's first versions, which end with the row as given. Also give it with its gold alone."""

    @abstractmethod
    def padded(self, item: UnitQuestion, given: Question, style: Style, most_tokens: int) -> Question:
        """Bring a row as near to a number of tokens as it can come."""

    def contents(self, units: Sequence[Unit] = ()) -> set[Holds]:
        is_logged = units and units[0].item.question.reply is not None
        return super().contents(units) | ({Holds.LOGGED} if is_logged else set())

    def _read(self) -> tuple[list[Question], int]:
        """Read every row, and count those that are to run. The files of a folder take turns."""
        files = list(map(answerable, self.data.questions(self.fields, may_lack_answers=True)))
        every = [question for in_turn in zip_longest(*files) for question in in_turn if question]
        if len(files) > 1:
            every = [replace(question, id=number) for number, question in enumerate(every)]
        known = {name for question in every for name in question.labels}
        for name in self.keep_labels or ():
            if name not in known:
                raise AttnshareError(f"{self.data} has no label named {name!r} to keep. {suggest(name, known)}")
        n_to_run = sum(len(first(questions, self.trials, self.data)) for questions in files)
        return with_typed_labels(every, self.stored_columns()), n_to_run

    def units(self) -> list[Unit]:
        every, n_to_run = self._read()
        if odd := next((one for one in every if bool(one.whole) != bool(every[0].whole)), None):
            raise AttnshareError(f"{odd.where}: whole prompts and questions with documents are mixed. Run them apart.")
        if self.lengths and len(every) == 1 and not every[0].whole:
            raise AttnshareError(f"Padding comes from other rows' passages, and {self.data} has one row.")
        if self.lengths and not every[0].answers:
            raise AttnshareError(f"{self.data} has no answers, so padding could hold them unseen. Drop lengths.")
        pool = pool_of(every) if self.lengths else ()  # without lengths, a row's results depend on that row alone
        chosen = every[:n_to_run]
        self._require_fit_for_logs(chosen)
        rows = [
            UnitQuestion(question, haystack, seed_of(question), pool)
            for question, haystack in zip(chosen, haystack_numbers(chosen, every), strict=True)
        ]
        has_gold = [bool(question.whole or with_gold(question).golds) for question in chosen]
        if chosen[0].answers:
            _note_gold(chosen, has_gold)
        else:
            log.warning(
                f"{self.data} has no answers, so each reply is only traced and checked against its documents. "
                "If a column holds them, name it with --field answer=COLUMN."
            )
        return [self.unit(index, item, has_gold[index]) for index, item in enumerate(rows)]

    def _require_fit_for_logs(self, questions: Sequence[Question]) -> None:
        """Refuse whatever would put logged replies beside this model's own, as if one model had written them all."""
        unlogged = [question for question in questions if question.reply is None]
        if len(unlogged) == len(questions):
            return
        if unlogged:
            raise AttnshareError(f"{unlogged[0].where} has no logged reply, and other rows do. Run them apart.")
        if self.lengths or self.fix:
            raise AttnshareError(
                "lengths and fix get new replies from this model, which cannot be compared with logged ones. "
                "Run them without the logged replies."
            )

    def check(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Sequence[Unit]:
        if self.lengths and tokenizer.window and max(self.lengths) > tokenizer.window:
            raise AttnshareError(
                f"{tokenizer.name} has a {tokenizer.window:,}-token window; "
                f"length {max(self.lengths):,} does not fit. Lower it."
            )
        if tokenizer.think and units[0].item.question.reply is not None:
            raise AttnshareError("A logged reply was written without this model's thought, so think must be 0.")
        if any(unit.item.question.answers and not unit.item.question.ruler for unit in units):
            self.judge.prepare()
        return super().check(tokenizer, units)

    def reply_limit(self, question: Question) -> int:
        return self.max_new_tokens or REPLY_TOKENS

    def reply_tokens(self, tokenizer: PromptTokenizer, question: Question) -> int:
        return self.reply_limit(question) if question.reply is None else len(tokenizer.alone(question.reply)) + 2

    def first_prompt(self, tokenizer: PromptTokenizer) -> str:
        """Write the first question as the model will see it."""
        item = self.units()[0].item._replace(others=())
        versions = self.model_copy(update={"lengths": None}).in_each_condition(tokenizer, item)
        given = next(one for one in versions if one.labels["condition"] != CLOSED_BOOK.name)
        return tokenizer.decode(tokenizer.tokens(self.style(tokenizer, given).write(given)).ids, specials=True)

    def in_each_condition(self, tokenizer: PromptTokenizer, item: UnitQuestion) -> list[Question]:
        style = self.style(tokenizer, item.question)
        versions, alone = self.unpadded(item, style)
        given = versions[-1]
        if alone is None or not given.answers or given.reply is not None:
            return versions
        versions.append(alone.with_labels(condition=ORACLE.name))
        for length in self.lengths or ():
            padded = self.padded(item, given, style, self._room(given, style, length)).with_labels(length=length)
            for condition in self.conditions:
                version = with_padding_hidden(padded) if condition == "masked" else padded
                versions.append(version.with_labels(condition=condition))
        return versions

    def _room(self, given: Question, style: Style, length: int) -> int:
        """Give the tokens that a padded prompt may have. That is its length, unless the window leaves less."""
        tokenizer = style.tokenizer
        reserved = tokenizer.room_for_thought + max(
            style.max_new_tokens, len(tokenizer.alone(scored_answer(given))) + 1
        )
        if tokenizer.window and length > tokenizer.window - reserved:
            tokenizer.warn_once(f"At length {length:,} the padding is capped, to leave the reply room in the window.")
            return tokenizer.window - reserved
        return length

    def verdicts(self, answers: Sequence[Answer]) -> list[bool]:
        return self.judge.verdicts([(one.question, one.reply) for one in answers])

    def with_checks(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        """A whole prompt that marks its own needle has no documents in the usual sense, and a chat log has."""
        question = outcomes[0].answer.question
        has_documents = not question.whole or not (question.ruler or question.whole.needles)
        return checked(outcomes) if self.diagnose and self.check_sentences and has_documents else outcomes

    def finished_rows(self, outcomes: Sequence[Outcome], rows: list[Row]) -> list[Row]:
        return [row | self.own_columns(outcome, row) for outcome, row in zip(outcomes, rows, strict=True)]

    def own_columns(self, outcome: Outcome, row: Row) -> Row:
        answer, question = outcome.answer, outcome.answer.question
        columns: Row = document_columns(answer, row.get("heads"), self.keep_outputs) | {
            "question_text": question.text or None,
            "expected": " | ".join(question.answers) or None,
            "answers": list(question.answers) or None,
            "choices": list(question.choices) or None,
            "expected_sha256": f"{haystack_number(question.answers):012x}",
            "asked_sha256": _asked_digest(question),
            "most_decoded": self.reply_limit(question),
            "judge": self.judge.name,
            "source_traced": self.diagnose,
            "diagnosis": outcome.diagnosis,
            "reply_logged": True if question.reply is not None else None,
        }
        if own := question.own_words:
            columns["scored_sha256"] = f"{haystack_number(own.opening, own.answer):012x}"
        if own and outcome.loss_reply is not None:
            columns |= {"loss_reply": outcome.loss_reply, "opening": own.opening}
        if found := outcome.grounding:
            columns |= {"sentence_verdicts": found.verdicts, "sentence_risks": found.risks, "risk": found.risk}
            columns |= {"unsupported_sentences": found.n_unsupported, "sentence_passages": found.nearest}
            columns["documents_narrowed"] = found.is_narrowed
        if answer.support:
            columns |= source_columns(answer, self.keep_outputs, is_right=bool(outcome.correct))
        return columns


def _asked_digest(question: Question) -> str:
    """Digest what was asked, whatever its documents. A whole prompt that has no question of its own counts whole."""
    text = str(question.whole.prompt) if question.whole and not question.text else question.text
    return f"{haystack_number(text.split(), question.choices):012x}"


def _note_gold(questions: Sequence[Question], has_gold: Sequence[bool]) -> None:
    """Tell the user how many rows had their gold found by search, and how many have none."""
    n_searched = sum(
        found and not question.whole and question.answer_start is None and not question.marks_gold
        for question, found in zip(questions, has_gold, strict=True)
    )
    if n_searched:
        log.warning(
            f"{n_searched:,} of {len(questions):,} rows mark no gold, so the passages or sentences that support the "
            "answer serve."
        )
    if not all(has_gold):
        log.warning(
            f"{list(has_gold).count(False):,} of {len(questions):,} rows have no gold: none is marked, or no passage "
            "supports the answer. They run as given and closed-book, for accuracy alone."
        )
