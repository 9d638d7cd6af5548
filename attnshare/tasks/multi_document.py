"""Multi-document question answering: one passage holds the answer, and only its position changes.

With `retrieved`, a retriever chooses and orders the passages instead, and may miss.
"""

import logging
from collections.abc import Sequence
from itertools import islice
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from attnshare.errors import AttnshareError
from attnshare.files import column_name, read_text, records
from attnshare.tasks.encoding import Part
from attnshare.tasks.passages import Passage, Pool, normalize, qa_parts
from attnshare.tasks.position import CHOOSER_OTHERS, Case, PositionTask, Question
from attnshare.tasks.settings import Count, InputFile, Several, choice, validate
from attnshare.tasks.task import Unit, first, haystack_number

log = logging.getLogger(__name__)
Words = Annotated[str, Field(pattern=r"\S")]


class Context(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    title: str
    text: Words
    isgold: bool | None = None
    hasanswer: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _any_case(cls, values: Any) -> Any:
        return {column_name(k).replace("_", ""): v for k, v in values.items()} if isinstance(values, dict) else values

    @property
    def passage(self) -> Passage:
        return Passage(self.title, self.text)


class PublishedRow(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    question: Words
    answers: Annotated[list[Words], Field(min_length=1)]
    ctxs: Annotated[list[Context], Field(min_length=1)]

    @field_validator("answers", mode="before")
    @classmethod
    def _one_or_several(cls, answers: object) -> object:
        return [answers] if isinstance(answers, str) else answers

    def bears_answer(self, context: Context) -> bool:
        known = context.isgold or context.hasanswer
        return context.passage.contains(self.answers) if known is None else known


class MultiDocument(PositionTask):
    name = "multi_document"
    stop_at = "\n"

    data: InputFile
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
        rows = [(f"{self.data}, line {line}", row) for line, row in records(self.data, ("question",))]
        parsed = [(where, validate(PublishedRow, row, where)) for where, row in rows]
        chosen = first(self._wanted(parsed), self.trials, self.data)
        source = self.distractors
        if source == "auto":
            source = "given" if any(len(row.ctxs) > 1 for _, row in parsed) else "bm25"
        passages = dict.fromkeys(context.passage for _, row in parsed for context in row.ctxs)
        pool = None if source == "given" else Pool(passages)
        questions = [self._question(where, row, source, pool) for where, row in chosen]
        return [self.unit(i, question, characters_a_token=4.0) for i, question in enumerate(questions) if question]

    def _wanted(self, rows: list[tuple[str, PublishedRow]]) -> list[tuple[str, PublishedRow]]:
        if self.only:
            listed = {normalize(line) for line in read_text(self.only).splitlines()} - {""}
            rows = [(where, row) for where, row in rows if normalize(row.question) in listed]
            if absent := len(listed - {normalize(row.question) for _, row in rows}):
                log.warning(f"{absent:,} of the {len(listed):,} questions in {self.only} are not in {self.data}.")
        scorable = [(where, row) for where, row in rows if any(map(normalize, row.answers))]
        if skipped := len(rows) - len(scorable):
            log.warning(f"{skipped} questions are left out: scoring strips their answers to nothing.")
        return scorable

    def _question(self, where: str, row: PublishedRow, source: str, pool: Pool | None) -> Question | None:
        marked = [c for c in row.ctxs if c.isgold] or [c for c in row.ctxs if row.bears_answer(c)][:1]
        if len(marked) != 1 and not self.retrieved:
            raise AttnshareError(f"{where}: exactly one passage must have isgold true, and {len(marked)} do.")
        gold, haystack = marked[0].passage if marked else None, haystack_number(row.question)
        if pool is None:
            ranked = [context.passage for context in row.ctxs]
            candidates = iter([context.passage for context in row.ctxs if not row.bears_answer(context)])
        else:
            ranked = pool.ranked(row.question)
            if source == "random":
                order = np.random.default_rng([self.seed, haystack, 2]).permutation(len(ranked))
                ranked = [pool.passages[i] for i in order]
            candidates = (p for p in ranked if p != gold and not p.contains(row.answers))
        size = max(self.sizes)
        others = tuple(islice(candidates, max(size - 1, CHOOSER_OTHERS)))
        if (available := len(ranked) if self.retrieved else len(others) + 1) < size:
            if pool and len(ranked) >= 2 * size:  # an answer such as "S"
                log.warning(f"{where} is left out: most passages contain its answer, so too few can be distractors.")
                return None
            raise AttnshareError(f"{where}: there are {available} usable passages, and sizes asks for {size}.")
        source += ", shuffled" if self.shuffle else ""
        return Question(haystack, row.question, tuple(row.answers), gold, others, source, tuple(ranked[:size]))

    def others_at(self, question: Question, size: int) -> tuple[Passage, ...]:
        others = question.others[: size - 1]
        if not self.shuffle:
            return others
        return tuple(others[i] for i in np.random.default_rng([self.seed, question.haystack, 3]).permutation(size - 1))

    def cases(self, question: Question) -> list[Case]:
        closed_book = Case("closed_book", (), None)
        if not self.retrieved:
            return [closed_book, *super().cases(question)]
        cases = [closed_book]
        for size in self.sizes:
            items = question.ranked[:size]
            position = items.index(question.gold) if question.gold in items else None
            recall = position is not None or any(passage.contains(question.answers) for passage in items)
            cases.append(Case("retrieved", items, position, recall))
        return cases

    def parts(self, question: Question, items: Sequence[tuple[Passage, str]], query_aware: bool) -> list[Part]:
        return qa_parts(question.text, items, query_aware)

    def is_correct(self, question: Question, output: str) -> bool:
        return Passage("", output).contains(question.answers)
