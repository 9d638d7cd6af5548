"""Multi-document question answering: one passage holds the answer, and only its position changes.

With `retrieved`, a retriever chooses and orders the passages instead, and may miss.
"""

import logging
from collections.abc import Sequence
from itertools import islice
from typing import Annotated, Self

import numpy as np
from pydantic import model_validator

from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import Part
from attnshare.questions.wording import QUERY_AWARE, TEMPLATE, Passage, Pool, document, normalize, qa_parts
from attnshare.readers.files import read_text
from attnshare.readers.rows import Example, InputData, haystacks
from attnshare.tasks.position.task import Order, PositionTask, Question
from attnshare.tasks.question_task import SELECTION_OTHERS
from attnshare.tasks.settings import Count, InputFile, Several, choice
from attnshare.tasks.task import Unit, first

log = logging.getLogger(__name__)


def _bears_answer(row: Example, i: int) -> bool:
    known = bool(row.marks and row.marks[i]) or (row.bearing[i] if row.bearing else None)
    return row.documents[i].contains(row.answers) if known is None else known


class MultiDocument(PositionTask):
    name = "multi_document"
    stop_at = "\n"

    data: InputData
    sizes: Several[Count] = (10,)
    distractors: Annotated[str, choice("auto", "given", "bm25", "random")] = "auto"
    shuffle: bool = False
    only: InputFile | None = None  # the questions to keep, one a line
    retrieved: bool = False

    @model_validator(mode="after")
    def _retriever_decides(self) -> Self:
        swept = self.positions or self.shuffle or self.distractors == "random" or self.conditions != ("standard",)
        if self.retrieved and swept:
            raise ValueError("with retrieved, the ranking decides: drop positions, shuffle, conditions and 'random'")
        return self

    def units(self) -> list[Unit]:
        rows = [row for own in self.data.examples() for row in own]
        if whole := next((row for row in rows if row.whole), None):
            raise AttnshareError(f"{whole.where} is a whole prompt, with no passages to move. Use task = 'examples'.")
        chosen = first(self._wanted(rows), self.trials, self.data)
        source = self.distractors
        if source == "auto":
            source = "given" if any(len(row.documents) > 1 for row in rows) else "bm25"
        pool = None if source == "given" else Pool(dict.fromkeys(passage for row in rows for passage in row.documents))
        questions = [self._question(*own, source, pool) for own in zip(chosen, haystacks(chosen), strict=True)]
        return [self.unit(i, question, characters_a_token=4.0) for i, question in enumerate(questions) if question]

    def _wanted(self, rows: list[Example]) -> list[Example]:
        if self.only:
            listed = {normalize(line) for line in read_text(self.only).splitlines()} - {""}
            rows = [row for row in rows if normalize(row.question) in listed]
            if absent := len(listed - {normalize(row.question) for row in rows}):
                log.warning(f"{absent:,} of the {len(listed):,} questions in {self.only} are not in {self.data}.")
        scorable = [row for row in rows if any(map(normalize, row.answers))]
        if skipped := len(rows) - len(scorable):
            log.warning(f"{skipped} questions are left out: scoring strips their answers to nothing.")
        return scorable

    def _question(self, row: Example, haystack: int, source: str, pool: Pool | None) -> Question | None:
        where, numbers = row.where, range(len(row.documents))
        marked = [i for i, mark in enumerate(row.marks) if mark] or [i for i in numbers if _bears_answer(row, i)][:1]
        if len(marked) != 1 and not self.retrieved:
            raise AttnshareError(
                f"{where}: exactly one passage must have isgold true, and {len(marked)} do. "
                "task = 'examples' takes any number."
            )
        gold, size = row.documents[marked[0]] if marked else None, max(self.sizes)
        if pool is None:
            ranked = list(row.documents)
            candidates = (row.documents[i] for i in numbers if not _bears_answer(row, i))
        else:
            ranked = list(pool.ordered(row.question, [self.seed, haystack, 2] if source == "random" else None))
            candidates = (p for p in ranked if p != gold and not p.contains(row.answers))
        others = tuple(islice(candidates, max(size - 1, SELECTION_OTHERS)))
        if (available := len(ranked) if self.retrieved else len(others) + 1) < size:
            if pool and len(ranked) >= 2 * size:  # an answer such as "S"
                log.warning(f"{where} is left out: most passages contain its answer, so too few can be distractors.")
                return None
            raise AttnshareError(f"{where}: there are {available} usable passages, and sizes asks for {size}.")
        source += ", shuffled" if self.shuffle else ""
        return Question(haystack, row.question, row.answers, gold, others, source, tuple(ranked[:size]))

    def others_at(self, question: Question, size: int) -> tuple[Passage, ...]:
        others = question.others[: size - 1]
        if not self.shuffle:
            return others
        return tuple(others[i] for i in np.random.default_rng([self.seed, question.haystack, 3]).permutation(size - 1))

    def orders(self, question: Question) -> list[Order]:
        closed_book = Order("closed_book", (), None)
        if not self.retrieved:
            return [closed_book, *super().orders(question)]
        orders = [closed_book]
        for size in self.sizes:
            items = question.ranked[:size]
            position = items.index(question.gold) if question.gold in items else None
            recall = position is not None or any(passage.contains(question.answers) for passage in items)
            orders.append(Order("retrieved", items, position, recall))
        return orders

    def parts(self, question: Question, items: Sequence[tuple[Passage, str]], query_aware: bool) -> list[Part]:
        documents = [document(index, passage, span) for index, (passage, span) in enumerate(items, 1)]
        return qa_parts(question.text, documents, QUERY_AWARE if query_aware else TEMPLATE)

    def score(self, unit: Unit, output: str) -> float:
        return float(Passage("", output).contains(unit.item.answers))
