"""The words of a prompt that asks a question about documents. The defaults are those of *Lost in the Middle*."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from attnshare.question import Choices, Example, Passage
from attnshare.text import Part, joined, text_of

INSTRUCTION = (
    "Write a high-quality answer for the given question using only the provided search results "
    "(some of which might be irrelevant).\n\n"
)
TEMPLATE = INSTRUCTION + "{documents}\n\nQuestion: {question}\nAnswer:"
QUERY_AWARE = TEMPLATE.replace("{documents}", "Question: {question}\n\n{documents}")
CLOSED_BOOK = "Question: {question}\nAnswer:"
DOCUMENT = "Document [{index}](Title: {title}) {text}"
LEAD_IN = "The answer is:"  # small models restate the question unless the reply is begun for them
BLANK_QUESTION = "N/A"  # a question that asks nothing
FIELD = re.compile(r"\{(documents|context|question|index|title|text)\}")  # any other brace is text

# The span of a document is named by one of these and a number. The question's span is named "question".
GOLD, OTHER, PADDING = "gold ", "item ", "padding "
ANSWER_WORDS = "answer words"  # the span of the answer's own words in the gold


@dataclass(frozen=True, slots=True)
class Item:
    """A stretch of a prompt that has a span of its own: a whole document, or one sentence of a row's only context."""

    passage: Passage
    span: str
    space_before: str | None = None  # for a sentence, the white space before it; for a whole document, None

    @property
    def is_gold(self) -> bool:
        return self.span.startswith(GOLD)

    @property
    def is_sentence(self) -> bool:
        return self.space_before is not None


@dataclass(frozen=True)
class Wording:
    template: str = TEMPLATE
    document_template: str = DOCUMENT

    def parts(self, question: str, items: Sequence[Item]) -> list[Part]:
        """Write the whole prompt. Without documents, a published template gives way to the closed-book one."""
        if not items and self.template in (TEMPLATE, QUERY_AWARE):
            return _filled(CLOSED_BOOK, {"question": [question]})
        body: list[Part] = []
        for index, document in enumerate(by_document(items), 1):
            body += ["\n", *self.document(index, document)]
        return _filled(
            self.template, {"documents": body[1:], "context": body[1:], "question": [(question, "question")]}
        )

    def document(self, index: int, items: Sequence[Item]) -> list[Part]:
        """Write one document. A whole document is one span with its header, and otherwise each sentence is a span."""
        first = items[0]
        header = {"index": [str(index)], "title": [first.passage.title]}
        if not first.is_sentence:
            return [(text_of(_filled(self.document_template, header | {"text": [first.passage.text]})), first.span)]
        text: list[Part] = []
        for item in items:
            text += [item.space_before or "", (item.passage.text, item.span)]
        return _filled(self.document_template, {**header, "text": text[1:]})


def _filled(template: str, values: Mapping[str, Sequence[Part]]) -> list[Part]:
    parts: list[Part] = []
    for number, piece in enumerate(FIELD.split(template)):
        is_field = number % 2 == 1
        parts += values.get(piece, [f"{{{piece}}}"]) if is_field else [piece]
    return parts


def by_document(items: Iterable[Item]) -> list[list[Item]]:
    """Group items into documents. Sentences that follow each other belong to one."""
    documents: list[list[Item]] = []
    for item in items:
        if documents and item.is_sentence and documents[-1][-1].is_sentence:
            documents[-1].append(item)
        else:
            documents.append([item])
    return documents


def as_items(passages: Iterable[Passage]) -> list[Item]:
    """Make an item of each passage, where none is known to be the gold."""
    return [Item(passage, f"{OTHER}{index}") for index, passage in enumerate(passages)]


def with_options(question: str, choices: Choices | None) -> str:
    """Add a multiple-choice question's options to it, each under its letter."""
    if choices is None:
        return question
    options = [f"{letter}. {option}" for letter, option in zip(ascii_uppercase, choices.options, strict=False)]
    return text_of(joined([question, *options, "Give the letter of the right option."], "\n"))


def right_answers(example: Example) -> tuple[str, ...]:
    """Give the answers that a reply should have. For a question with choices, that is the right option's letter."""
    return (ascii_uppercase[example.choices.right],) if example.choices else example.answers
