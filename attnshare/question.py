"""Question and Document, the values in which a user's row travels from its file to the model.

A condition or a fix is a function from one Question to another. `questions.ask` puts the result to a model.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from string import ascii_uppercase
from typing import Any, Literal

from attnshare.prompt import Ids
from attnshare.text import Text

SLOT = "{filler}"  # where filler goes in a whole prompt
RULER_REPLY_TOKENS = {"niah": 128, "vt": 30, "cwe": 120, "fwe": 50, "qa": 32}  # by the kind of task
TITLE_CHARACTERS = 80  # so many of its opening characters name a document that has no title


@dataclass(frozen=True, slots=True)
class Document:
    """A text that an answer may come from: a whole passage, or one sentence of a row's only context."""

    id: int | str | None  # its place in the user's row from 0, or its name in `inspect`; None if it is from elsewhere
    title: str
    text: str
    role: Literal["gold", "distractor", "padding"] = "distractor"
    number: int = 0  # its place among the gold documents in the order of reasoning, or among the padding
    has_answer: bool | None = None  # whether it holds the answer, if its row says so
    space_before: str | None = None  # for a sentence, the white space before it; for a whole passage, None
    is_hidden: bool = False  # it keeps its place in the prompt, and nothing attends to it
    record: Mapping[str, Any] = field(default_factory=dict, compare=False)  # in `inspect`, every field as it was given

    @property
    def is_gold(self) -> bool:
        return self.role == "gold"

    @property
    def is_sentence(self) -> bool:
        return self.space_before is not None

    @property
    def name(self) -> str:
        """Its title, or else its opening words."""
        return self.title or self.text[:TITLE_CHARACTERS].strip()

    @property
    def anonymous_name(self) -> str:
        """A name that has none of the user's words, such as "item 3"."""
        if self.role != "distractor":
            return f"{self.role} {self.number}"
        return "another item" if self.id is None else f"item {self.id}"

    def from_elsewhere(self) -> "Document":
        """Return its words alone, for use in another row's prompt."""
        return Document(None, self.title, self.text)


@dataclass(frozen=True, slots=True)
class WholePrompt:
    """The cells of a row that brings its own prompt."""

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
class OwnWords:
    """How a model itself put the answer, when it had the gold alone. The losses score these words."""

    reply: Ids
    opening: str = ""  # the words before the answer
    answer: str = ""  # as the model wrote it, with the space before it; empty if the reply did not state it


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    documents: tuple[Document, ...] = ()  # in the order of the prompt
    answers: tuple[str, ...] = ()  # any one of them is right; with choices, it is the right option's letter
    choices: tuple[str, ...] = ()
    labels: Mapping[str, Any] = field(default_factory=dict)  # they become columns of its trial
    reply: str | None = None  # a logged one, which is judged and traced in place of the model's own
    id: int = 0  # its place in the user's file, from 0
    where: str = "The question"  # the file and the line, for messages

    # What its row says besides.
    marks_gold: bool = False  # the row has marks on its documents, so the gold is not searched for
    is_one_context: bool = False  # the row has one text, whose sentences play the part of documents
    answer_start: int | None = None  # where the answer stands in that text
    shuffle: bool = False  # the order of its documents would give the gold away
    is_unanswerable: bool = False
    whole: WholePrompt | None = None
    ruler: RulerTask | None = None

    # What changes the way that it is asked.
    prompt: Text | None = None  # a prompt that is written out already, with a span for each of the documents
    sharpening: float | None = None  # every attention score is multiplied by this, from the question on
    own_words: OwnWords | None = None

    @property
    def text_with_options(self) -> str:
        """The question as the model sees it. Any options follow it, each under its letter."""
        if not self.choices:
            return self.text
        options = [f"{letter}. {option}" for letter, option in zip(ascii_uppercase, self.choices, strict=False)]
        return "\n".join([self.text, *options, "Give the letter of the right option."])

    @property
    def right_option(self) -> int:
        """The place of the right option among the choices, from 0."""
        return ascii_uppercase.index(self.answers[0])

    @property
    def answers_in_words(self) -> tuple[str, ...]:
        """The words by which a document holds the answer. With choices, those are the right option's."""
        return (self.choices[self.right_option],) if self.choices and self.answers else self.answers

    @property
    def golds(self) -> list[Document]:
        return [document for document in self.documents if document.is_gold]

    def with_documents(self, documents: Iterable[Document]) -> "Question":
        return replace(self, documents=tuple(documents))

    def with_labels(self, **labels: Any) -> "Question":
        return replace(self, labels={**self.labels, **labels})


def span_name(place: int) -> str:
    """Name the span of the document that has this place in its question."""
    return f"document {place}"


def spaced(documents: Iterable[Document]) -> list[Document]:
    """Put a space before each sentence that has none, for sentences that are taken out of their context."""
    return [replace(one, space_before=" ") if one.space_before == "" else one for one in documents]


def passages(documents: Iterable[Document]) -> list[list[Document]]:
    """Group documents as the prompt shows them. Sentences that follow each other are one passage there."""
    groups: list[list[Document]] = []
    for document in documents:
        if groups and document.is_sentence and groups[-1][-1].is_sentence:
            groups[-1].append(document)
        else:
            groups.append([document])
    return groups
