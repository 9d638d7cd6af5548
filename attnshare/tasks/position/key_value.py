"""Key-value retrieval: the model must find one UUID's value in a JSON object of random UUIDs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Self
from uuid import UUID

import numpy as np
from pydantic import BaseModel, Field, model_validator

from attnshare.errors import AttnshareError
from attnshare.judging.said import said
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.question import Document, Question
from attnshare.questions.ask import Answer
from attnshare.questions.style import Style
from attnshare.readers.data.rows import Row
from attnshare.share import SELECTION_DISTRACTORS
from attnshare.tasks.position.task import PositionTask
from attnshare.tasks.question_task import UnitQuestion
from attnshare.tasks.settings import Count, InputData, Several, validate
from attnshare.tasks.task import Unit, first, haystack_number

INSTRUCTION = "Extract the value corresponding to the specified key in the JSON object below.\n\n"
KEY = 'Key: "{question}"\n'
TEMPLATE = INSTRUCTION + "JSON data:\n{{documents}}\n\n" + KEY + "Corresponding value:"
QUERY_AWARE = TEMPLATE.replace(INSTRUCTION, f"{INSTRUCTION}{KEY}\n")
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
        if self.data is None:
            seeds = [haystack_number(self.seed, self.name, index) for index in range(self.trials or GENERATED)]
            questions: Sequence[Question] = [self._generate(index, seed) for index, seed in enumerate(seeds)]
        else:
            with self.data.unchanged():
                questions = first(self.data.read({}, self._read), self.trials, self.data)
            seeds = [haystack_number(question.text) for question in questions]
        return [
            self.unit(index, UnitQuestion(question, seed, seed), characters_a_token=1.7)
            for index, (question, seed) in enumerate(zip(questions, seeds, strict=True))
        ]

    def _generate(self, index: int, seed: int) -> Question:
        rng = np.random.default_rng(seed)

        def uuid() -> str:
            return str(UUID(bytes=rng.bytes(16), version=4))

        pairs = [(uuid(), uuid()) for _ in range(max(*self.sizes, SELECTION_DISTRACTORS + 1))]
        return replace(_question(pairs[0], pairs, "generated"), id=index, where=f"Question {index}")

    def _read(self, cells: Row) -> Question:
        row = validate(PublishedRow, cells.cells | {"ordered_kv_records": cells.value(("ordered_kv_records",), True)})
        if len(row.ordered_kv_records) < max(self.sizes):
            raise AttnshareError(f"it has {len(row.ordered_kv_records)} pairs, and sizes asks for {max(self.sizes)}")
        question = _question((row.key, row.value), row.ordered_kv_records, "given")
        return replace(question, id=cells.number, where=cells.where)

    def style(self, tokenizer: PromptTokenizer, question: Question) -> Style:
        return Style(
            tokenizer,
            tokenizer.uses_chat(self.chat_template),
            template=QUERY_AWARE if question.labels["condition"] == "query_aware" else TEMPLATE,
            document_template="{text}",
            separator=",\n ",
            scores_own_words=False,
            max_new_tokens=self.max_new_tokens,
            stop=(),
        )

    def verdicts(self, answers: Sequence[Answer]) -> list[bool]:
        return [answer.question.answers[0].lower() in said(answer.reply).without_thought.lower() for answer in answers]


def _question(asked: Pair, pairs: Sequence[Pair], source: str) -> Question:
    items = [
        Document(place, "", f'"{key}": "{value}"', "gold" if key == asked[0] else "distractor")
        for place, (key, value) in enumerate(pairs)
    ]
    return Question(asked[0], tuple(items), (asked[1],), labels={"source": source})
