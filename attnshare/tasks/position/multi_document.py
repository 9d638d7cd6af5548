"""Multi-document question answering: one passage holds the answer, and only its position changes.

With `retrieved`, a retriever chooses and orders the passages instead, and it may miss the gold.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Annotated, Self

import numpy as np
from pydantic import model_validator

from attnshare.errors import AttnshareError
from attnshare.judging.published_rule import contains, normalize
from attnshare.judging.said import said
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.question import Document, Question
from attnshare.questions.ask import Answer
from attnshare.questions.pool import Pool
from attnshare.questions.style import QUERY_AWARE, TEMPLATE, Style
from attnshare.readers.data.source import answerable
from attnshare.results.task_designs import CLOSED_BOOK
from attnshare.share import SELECTION_DISTRACTORS
from attnshare.tasks.position.task import PositionTask, listed
from attnshare.tasks.question_task import PADDING_ORDER, SHUFFLE, UnitQuestion, haystack_numbers, seed_of
from attnshare.tasks.settings import Count, Fields, InputData, Several, choice
from attnshare.tasks.task import Unit, first

log = logging.getLogger(__name__)


def holds_answer(passage: Document, answers: Sequence[str]) -> bool:
    """Tell whether a passage or its title contains an answer, by the published rule."""
    return contains(f"{passage.title} {passage.text}", answers)


def _bears_answer(passage: Document, answers: Sequence[str]) -> bool:
    """Tell whether one of a row's own passages holds the answer. What the row says of it goes before its text."""
    if passage.is_gold:
        return True
    return holds_answer(passage, answers) if passage.has_answer is None else passage.has_answer


class MultiDocument(PositionTask):
    name = "multi_document"

    data: InputData
    sizes: Several[Count] = (10,)
    distractors: Annotated[str, choice("auto", "given", "bm25", "random")] = "auto"
    shuffle: bool = False
    only: InputData | None = None  # a file of the questions to keep, one a line
    retrieved: bool = False
    fields: Fields = {}

    @model_validator(mode="after")
    def _retriever_decides(self) -> Self:
        sets_order = self.positions or self.shuffle or self.distractors == "random" or self.conditions != ("standard",)
        if self.retrieved and sets_order:
            raise ValueError("with retrieved, the ranking decides: drop positions, shuffle, conditions and 'random'")
        return self

    def units(self) -> list[Unit]:
        rows = answerable(row for of_file in self.data.questions(self.fields) for row in of_file)
        rows = [replace(row, answers=row.answers_in_words, choices=()) for row in rows]
        for row in rows:
            if row.whole:
                raise AttnshareError(f"{row.where} is a whole prompt, with no passages to move. Use task = 'examples'.")
        chosen = first(self._wanted(rows), self.trials, self.data)
        source = self.distractors
        if source == "auto":
            source = "given" if any(len(row.documents) > 1 for row in rows) else "bm25"
        passages = (passage.from_elsewhere() for row in rows for passage in row.documents)
        pool = None if source == "given" else Pool(dict.fromkeys(passages))
        units = []
        for index, (row, haystack) in enumerate(zip(chosen, haystack_numbers(chosen, rows), strict=True)):
            if item := self._posed(row, haystack, source, pool):
                units.append(self.unit(index, item, characters_a_token=4.0))
        return units

    def _wanted(self, rows: list[Question]) -> list[Question]:
        if self.only:
            listed = {normalize(line) for line in self.only.text().splitlines()} - {""}
            rows = [row for row in rows if normalize(row.text) in listed]
            if absent := len(listed - {normalize(row.text) for row in rows}):
                log.warning(f"{absent:,} of the {len(listed):,} questions in {self.only} are not in {self.data}.")
        scorable = [row for row in rows if any(map(normalize, row.answers))]
        if skipped := len(rows) - len(scorable):
            log.warning(f"{skipped} questions are left out: scoring strips their answers to nothing.")
        return scorable

    def _gold(self, row: Question) -> Document | None:
        marked = row.golds or [passage for passage in row.documents if _bears_answer(passage, row.answers)][:1]
        if len(marked) != 1 and not self.retrieved:
            raise AttnshareError(
                f"{row.where}: exactly one passage must have isgold true, and {len(marked)} do. "
                "task = 'examples' takes any number."
            )
        return replace(marked[0], role="gold") if marked else None

    def _posed(self, row: Question, haystack: int, source: str, pool: Pool | None) -> UnitQuestion | None:
        """Choose a row's distractors, from its own passages or from the pool. Return None if it must be left out.

        `others` is a retriever's list, with or without the gold.
        """
        gold, size, seed = self._gold(row), max(self.sizes), seed_of(row)
        if pool is None:
            ranked = list(row.documents)
            candidates = (passage for passage in ranked if not _bears_answer(passage, row.answers))
        else:
            ranked = list(pool.ordered(row.text, [self.seed, seed, PADDING_ORDER] if source == "random" else None))
            candidates = (one for one in ranked if not _is_copy(one, gold) and not holds_answer(one, row.answers))
        others = tuple(islice(candidates, max(size - 1, SELECTION_DISTRACTORS)))
        available = len(ranked) if self.retrieved else len(others) + 1
        if available < size and pool and len(ranked) >= 2 * size:  # the answer is something like "S"
            log.warning(f"{row.where} is left out: most passages contain its answer, so too few can be distractors.")
            return None
        if available < size:
            raise AttnshareError(f"{row.where}: there are {available} usable passages, and sizes asks for {size}.")

        retrieved = [replace(passage, role="distractor") for passage in ranked[:size]]
        copies = [place for place, passage in enumerate(retrieved) if _is_copy(passage, gold)]
        if gold and copies:
            retrieved[copies[0]] = gold
        labels = {"source": f"{source}, shuffled" if self.shuffle else source}
        question = replace(row, documents=(gold, *others) if gold else others, labels=labels)
        return UnitQuestion(question, haystack, seed, tuple(retrieved))

    def others_at(self, item: UnitQuestion, size: int) -> Sequence[Document]:
        others = super().others_at(item, size)
        if not self.shuffle:
            return others
        return [others[i] for i in np.random.default_rng([self.seed, item.seed, SHUFFLE]).permutation(size - 1)]

    def lists(self, item: UnitQuestion) -> list[Question]:
        question = item.question
        versions = [listed(question, CLOSED_BOOK.name, [])]
        if not self.retrieved:
            return versions + super().lists(item)
        for size in self.sizes:
            passages = item.others[:size]
            recall = any(passage.is_gold or holds_answer(passage, question.answers) for passage in passages)
            versions.append(listed(question, "retrieved", passages).with_labels(recall=recall))
        return versions

    def style(self, tokenizer: PromptTokenizer, question: Question) -> Style:
        return Style(
            tokenizer,
            tokenizer.uses_chat(self.chat_template),
            template=QUERY_AWARE if question.labels["condition"] == "query_aware" else TEMPLATE,
            scores_own_words=False,
            max_new_tokens=self.max_new_tokens,
            stop=("\n",),
            skips_blank_lines=False,
        )

    def verdicts(self, answers: Sequence[Answer]) -> list[bool]:
        return [contains(said(answer.reply).without_thought, answer.question.answers) for answer in answers]


def _is_copy(passage: Document, gold: Document | None) -> bool:
    return gold is not None and (passage.title, passage.text) == (gold.title, gold.text)
