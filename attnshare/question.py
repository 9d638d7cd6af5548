"""One row of a user's data, once it is understood: a question with documents, or a whole prompt with its short one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

SLOT = "{filler}"  # where filler goes in a whole prompt
RULER_REPLY_TOKENS = {"niah": 128, "vt": 30, "cwe": 120, "fwe": 50, "qa": 32}  # by the kind of task


@dataclass(frozen=True, slots=True)
class Passage:
    title: str
    text: str


@dataclass(frozen=True, slots=True)
class Choices:
    options: tuple[str, ...]
    right: int  # counted from 0


@dataclass(frozen=True, slots=True)
class WholePrompt:
    prompt: Any  # text, or chat messages
    short: Any
    needles: list[Any]  # spans of `prompt`
    short_needles: list[Any] | None = None  # the same in `short`; by default they are found there by their words
    lead_in: str = ""  # the words that open the model's own turn

    @property
    def has_slots(self) -> bool:
        return SLOT in str(self.prompt)


@dataclass(frozen=True, slots=True)
class RulerTask:
    name: str  # such as niah_single_1
    length: int

    @property
    def kind(self) -> str:
        return self.name.split("_")[0]


@dataclass(frozen=True, slots=True)
class Example:
    where: str  # the file and the line, for messages
    question: str
    answers: tuple[str, ...]
    documents: tuple[Passage, ...] = ()
    is_gold: tuple[bool | None, ...] = ()  # for each document, if the row says
    has_answer: tuple[bool | None, ...] = ()  # for each document, if the row says
    hops: tuple[int, ...] = ()  # the gold documents in the order of reasoning, if the row says
    is_one_context: bool = False  # the row has one text, whose sentences play the part of documents
    answer_start: int | None = None  # where the answer stands in that text, if the row says
    choices: Choices | None = None
    whole: WholePrompt | None = None
    ruler: RulerTask | None = None
    labels: Mapping[str, Any] = field(default_factory=dict)  # the row's other fields
    shuffle: bool = False  # the order of its documents would give the gold away
    is_unanswerable: bool = False  # as its data set marks it
