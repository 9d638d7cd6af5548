"""Multi-document question answering: one passage holds the answer, and only its position changes.

With `retrieved`, a retriever chooses and orders the passages instead, and it may miss the gold.
"""

import logging
from collections.abc import Sequence
from itertools import islice
from typing import Annotated, Self

import numpy as np
from pydantic import model_validator

from attnshare.errors import AttnshareError
from attnshare.judging.published_rule import contains, normalize
from attnshare.question import Example, Passage
from attnshare.questions.padding import Pool
from attnshare.questions.wording import QUERY_AWARE, TEMPLATE, Item, Wording
from attnshare.readers.data.source import answerable
from attnshare.share import SELECTION_DISTRACTORS
from attnshare.tasks.position.task import ListQuestion, Order, PositionTask
from attnshare.tasks.question_task import CLOSED_BOOK, haystack_numbers
from attnshare.tasks.settings import Count, Fields, InputData, Several, choice
from attnshare.tasks.task import Unit, first
from attnshare.text import Part

log = logging.getLogger(__name__)


def holds_answer(passage: Passage, answers: Sequence[str]) -> bool:
    """Tell whether a passage or its title contains an answer, by the published rule."""
    return contains(f"{passage.title} {passage.text}", answers)


def _bears_answer(row: Example, index: int) -> bool:
    """Tell whether one of a row's passages holds the answer. What the row says of it goes before its text."""
    if row.is_gold and row.is_gold[index]:
        return True
    stated = row.has_answer[index] if row.has_answer else None
    return holds_answer(row.documents[index], row.answers) if stated is None else stated


class MultiDocument(PositionTask):
    name = "multi_document"
    reply_is_one_line = True
    later_settings = PositionTask.later_settings | {"fields": {}}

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
        rows = answerable(row for of_file in self.data.examples(self.fields) for row in of_file)
        for row in rows:
            if row.whole:
                raise AttnshareError(f"{row.where} is a whole prompt, with no passages to move. Use task = 'examples'.")
        chosen = first(self._wanted(rows), self.trials, self.data)
        source = self.distractors
        if source == "auto":
            source = "given" if any(len(row.documents) > 1 for row in rows) else "bm25"
        pool = None if source == "given" else Pool(dict.fromkeys(passage for row in rows for passage in row.documents))
        units = []
        for index, (row, haystack) in enumerate(zip(chosen, haystack_numbers(chosen), strict=True)):
            if question := self._question(row, haystack, source, pool):
                units.append(self.unit(index, question, characters_a_token=4.0))
        return units

    def _wanted(self, rows: list[Example]) -> list[Example]:
        if self.only:
            listed = {normalize(line) for line in self.only.text().splitlines()} - {""}
            rows = [row for row in rows if normalize(row.question) in listed]
            if absent := len(listed - {normalize(row.question) for row in rows}):
                log.warning(f"{absent:,} of the {len(listed):,} questions in {self.only} are not in {self.data}.")
        scorable = [row for row in rows if any(map(normalize, row.answers))]
        if skipped := len(rows) - len(scorable):
            log.warning(f"{skipped} questions are left out: scoring strips their answers to nothing.")
        return scorable

    def _gold(self, row: Example) -> Passage | None:
        marked = [index for index, mark in enumerate(row.is_gold) if mark]
        if not marked:
            marked = [index for index in range(len(row.documents)) if _bears_answer(row, index)][:1]
        if len(marked) != 1 and not self.retrieved:
            raise AttnshareError(
                f"{row.where}: exactly one passage must have isgold true, and {len(marked)} do. "
                "task = 'examples' takes any number."
            )
        return row.documents[marked[0]] if marked else None

    def _question(self, row: Example, haystack: int, source: str, pool: Pool | None) -> ListQuestion | None:
        """Choose a row's distractors, from its own passages or from the pool. Return None if it must be left out."""
        gold, size = self._gold(row), max(self.sizes)
        if pool is None:
            ranked = list(row.documents)
            candidates = (passage for index, passage in enumerate(ranked) if not _bears_answer(row, index))
        else:
            ranked = list(pool.ordered(row.question, [self.seed, haystack, 2] if source == "random" else None))
            candidates = (passage for passage in ranked if passage != gold and not holds_answer(passage, row.answers))
        others = tuple(islice(candidates, max(size - 1, SELECTION_DISTRACTORS)))
        available = len(ranked) if self.retrieved else len(others) + 1
        if available < size and pool and len(ranked) >= 2 * size:  # the answer is something like "S"
            log.warning(f"{row.where} is left out: most passages contain its answer, so too few can be distractors.")
            return None
        if available < size:
            raise AttnshareError(f"{row.where}: there are {available} usable passages, and sizes asks for {size}.")
        if self.shuffle:
            source += ", shuffled"
        return ListQuestion(haystack, row.question, row.answers, gold, others, source, tuple(ranked[:size]))

    def others_at(self, question: ListQuestion, size: int) -> tuple[Passage, ...]:
        others = question.others[: size - 1]
        if not self.shuffle:
            return others
        return tuple(others[i] for i in np.random.default_rng([self.seed, question.haystack, 3]).permutation(size - 1))

    def orders(self, question: ListQuestion) -> list[Order]:
        orders = [Order(CLOSED_BOOK.name, (), None)]
        if not self.retrieved:
            return orders + super().orders(question)
        for size in self.sizes:
            items = question.ranked[:size]
            position = items.index(question.gold) if question.gold in items else None
            recall = position is not None or any(holds_answer(passage, question.answers) for passage in items)
            orders.append(Order("retrieved", items, position, recall))
        return orders

    def parts(self, question: ListQuestion, items: Sequence[tuple[Passage, str]], query_aware: bool) -> list[Part]:
        wording = Wording(QUERY_AWARE if query_aware else TEMPLATE)
        return wording.parts(question.text, [Item(passage, span) for passage, span in items])

    def as_passage(self, item: Passage) -> Passage:
        return item

    def new_item(self, text: str) -> Passage:
        return Passage("", text)

    def score(self, unit: Unit, reply: str) -> float:
        return float(contains(reply, unit.item.answers))
