"""Key-value retrieval: the model must find one UUID's value in a JSON object of random UUIDs."""

from collections.abc import Sequence
from typing import Annotated, Self
from uuid import UUID

import numpy as np
from pydantic import BaseModel, Field, model_validator

from attnshare.errors import AttnshareError
from attnshare.question import Passage
from attnshare.readers.data.rows import Row
from attnshare.share import SELECTION_DISTRACTORS
from attnshare.tasks.position.task import ListQuestion, PositionTask
from attnshare.tasks.settings import Count, InputData, Several, validate
from attnshare.tasks.task import Unit, first, haystack_number
from attnshare.text import Part, joined

Pair = tuple[str, str]  # a key and its value
Word = Annotated[str, Field(min_length=1)]
GENERATED = 500  # questions, where `trials` is not given


class PublishedRow(BaseModel):
    """A row of the study's key-value files."""

    ordered_kv_records: list[tuple[Word, Word]]
    key: Word
    value: Word

    @model_validator(mode="after")
    def _asked_once(self) -> Self:
        if [pair for pair in self.ordered_kv_records if pair[0] == self.key] != [(self.key, self.value)]:
            raise ValueError("the asked key must stand once in ordered_kv_records, with the given value")
        return self


class KeyValue(PositionTask):
    name = "key_value"

    data: InputData | None = None
    sizes: Several[Annotated[Count, Field(le=30_000)]] = (75,)

    def units(self) -> list[Unit]:
        questions: Sequence[ListQuestion]
        if self.data is None:
            questions = [self._generate(index) for index in range(self.trials or GENERATED)]
        else:
            with self.data.unchanged():
                questions = first(self.data.read({}, self._read, _describe), self.trials, self.data)
        return [self.unit(index, question, characters_a_token=1.3) for index, question in enumerate(questions)]

    def _generate(self, index: int) -> ListQuestion:
        seed = haystack_number(self.seed, self.name, index)
        rng = np.random.default_rng(seed)

        def uuid() -> str:
            return str(UUID(bytes=rng.bytes(16), version=4))

        gold, *others = [(uuid(), uuid()) for _ in range(max(*self.sizes, SELECTION_DISTRACTORS + 1))]
        return ListQuestion(seed, gold[0], (gold[1],), gold, tuple(others), "generated")

    def _read(self, cells: Row) -> ListQuestion:
        row = validate(PublishedRow, cells.cells | {"ordered_kv_records": cells.value(("ordered_kv_records",), True)})
        if len(row.ordered_kv_records) < max(self.sizes):
            raise AttnshareError(f"it has {len(row.ordered_kv_records)} pairs, and sizes asks for {max(self.sizes)}")
        others = tuple(pair for pair in row.ordered_kv_records if pair[0] != row.key)
        return ListQuestion(haystack_number(row.key), row.key, (row.value,), (row.key, row.value), others, "given")

    def parts(self, question: ListQuestion, items: Sequence[tuple[Pair, str]], query_aware: bool) -> list[Part]:
        return [
            "Extract the value corresponding to the specified key in the JSON object below.\n\n",
            f'Key: "{question.text}"\n\n' if query_aware else "",
            "JSON data:\n{",
            *joined([(f'"{key}": "{value}"', span) for (key, value), span in items], ",\n "),
            '}\n\nKey: "',
            (question.text, "question"),
            '"\nCorresponding value:',
        ]

    def as_passage(self, item: Pair) -> Passage:
        return Passage("", '"{}": "{}"'.format(*item))

    def score(self, unit: Unit, reply: str) -> float:
        return float(unit.item.answers[0].lower() in reply.lower())


def _describe(question: ListQuestion) -> str:
    return f"key {question.text!r:.50}; value {question.answers[0]!r:.50}; {len(question.others)} other pairs"
