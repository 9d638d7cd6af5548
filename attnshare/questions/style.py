"""Style says how a question is asked, and writes its prompt. The default words are those of *Lost in the Middle*."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.question import Document, Question, passages, span_name
from attnshare.text import Characters, Literal, Part, Text, text_of
from attnshare.writing_systems import space_after

INSTRUCTION = (
    "Write a high-quality answer for the given question using only the provided search results "
    "(some of which might be irrelevant).\n\n"
)
TEMPLATE = INSTRUCTION + "{documents}\n\nQuestion: {question}\nAnswer:"
QUERY_AWARE = TEMPLATE.replace("{documents}", "Question: {question}\n\n{documents}")
CLOSED_BOOK = "Question: {question}\nAnswer:"
DOCUMENT = "Document [{index}](Title: {title}) {text}"
LEAD_IN = "The answer is:"  # for a reply that must start with the answer
BLANK_QUESTION = "N/A"  # a question that asks nothing
FIELD = re.compile(r"\{(documents|context|question|index|title|text)\}")  # any other brace is text
REPLY_TOKENS = 256
EVIDENCE = ("sentence", "document")
Template = str | tuple[tuple[str, str], ...]  # the user's turn, or the role and the words of each message


@dataclass(frozen=True)
class Style:
    """How questions are put to one model."""

    tokenizer: PromptTokenizer
    chat: bool  # whether prompts go through the model's chat template
    template: Template = TEMPLATE
    document_template: str = DOCUMENT
    separator: str = "\n"  # between two documents
    lead_in: str = ""  # these words open the model's reply
    max_new_tokens: int = REPLY_TOKENS
    stop: tuple[str, ...] | None = None  # the reply ends before any of these; see `stop_texts` for the default
    skips_blank_lines: bool = True  # under the published rule, a reply that starts with a line break is empty
    evidence: str | None = None  # one of EVIDENCE, if the answer's own words are to be found in the gold
    system: str = ""  # a message that goes before the template's
    scores_own_words: bool = True  # the published tasks score the answer as their files spell it

    @cached_property
    def stop_texts(self) -> tuple[str, ...]:
        """A reply ends with the model's turn. Without turns, it ends where a line opens as one of the prompt's does."""
        if self.stop is not None or self.chat:
            return self.stop or ()
        lines = f"{self.template}\n{self.document_template}".splitlines()
        openings = [FIELD.split(line)[0].strip()[:20] for line in lines]
        return tuple(f"\n{opening}" for opening in openings if len(opening) > 1)

    def write(self, question: Question) -> Text:
        """Write a question's prompt. It has a span for each document, and one named "question"."""
        if question.prompt:
            return question.prompt
        if self.system or not isinstance(self.template, str):
            return self._in_messages(question)
        parts = self._parts(self.template, question)
        has_lead_in = self.lead_in and not self.tokenizer.seq2seq  # an encoder-decoder starts its reply afresh
        lead_in = space_after(text_of(parts)) + self.lead_in if has_lead_in else ""
        before = self.tokenizer.chat.turn.before if self.chat else ""
        text = Text.of(parts, before, whole_is_literal=False)
        framed = self.tokenizer.framed([text_of(parts)], self.chat, lead_in)
        return replace(framed, spans=text.spans, literal=text.literal)

    def _in_messages(self, question: Question) -> Text:
        """Write a prompt of several messages, as `apply_chat_template` does."""
        if not self.chat:
            raise AttnshareError(
                f"A system message or a template of messages needs a chat template, and {self.tokenizer.name} runs "
                "without one. Put those words into a template of plain text."
            )
        template = (("user", self.template),) if isinstance(self.template, str) else self.template
        contents = [(role, Text.of(self._parts(words, question), whole_is_literal=False)) for role, words in template]
        if self.system:
            contents.insert(0, ("system", Text(self.system)))
        chat = self.tokenizer.chat
        text, placed = chat.conversation([{"role": role, "content": content.text} for role, content in contents])
        spans: dict[str, list[Characters]] = {}
        literal = []
        for (_, content), message in zip(contents, placed, strict=True):
            literal += [message.in_prompt(*place) for place in content.literal]
            for name, places in content.spans.items():
                spans.setdefault(name, []).extend(message.in_prompt(*place) for place in places)
        if self.lead_in:
            text += (space_after(text) if contents[-1][0] == "assistant" else chat.turn.gap) + self.lead_in
        return Text(text, spans, literal)

    def count(self, question: Question) -> int:
        """Count the tokens of a question's prompt."""
        return self.tokenizer.count(self.write(question))

    def _parts(self, template: str, question: Question) -> list[Part]:
        """Fill in a template. Without documents, a published template gives way to the closed-book one."""
        is_closed_book = not question.documents and template in (TEMPLATE, QUERY_AWARE)
        body: list[Part] = []
        first_place = 0
        for index, passage in enumerate(passages(question.documents), 1):
            body += [self.separator, *passage_parts(self.document_template, index, passage, first_place)]
            first_place += len(passage)
        asked: list[Part] = [(Literal(question.text_with_options), "question")]
        values = {"documents": body[1:], "context": body[1:], "question": asked}
        return _filled(CLOSED_BOOK if is_closed_book else template, values)


def words_of(template: Template) -> str:
    """Give all the words of a template as one text."""
    return template if isinstance(template, str) else "\n".join(words for _, words in template)


def passage_parts(template: str, index: int, passage: Sequence[Document], first_place: int = 0) -> list[Part]:
    """Write one passage. A whole document is one span with its header, and otherwise each sentence is a span."""
    first = passage[0]
    header: dict[str, list[Part]] = {"index": [str(index)], "title": [Literal(first.title)]}
    if not first.is_sentence:
        pieces = _filled(template, header | {"text": [Literal(first.text)]})
        return [(piece, span_name(first_place)) for piece in pieces if isinstance(piece, str)]
    text: list[Part] = []
    for place, sentence in enumerate(passage, first_place):
        text += [sentence.space_before or "", (Literal(sentence.text), span_name(place))]
    return _filled(template, {**header, "text": text[1:]})


def _filled(template: str, values: Mapping[str, Sequence[Part]]) -> list[Part]:
    parts: list[Part] = []
    for number, piece in enumerate(FIELD.split(template)):
        is_field = number % 2 == 1
        parts += values.get(piece, [f"{{{piece}}}"]) if is_field else [piece]
    return parts


def start_of(document: Document, place: int, text: Text) -> int:
    """Find where a document's own words start in a prompt, after any header of ours."""
    start, stop = text.spans[span_name(place)][0]
    found = text.text.rfind(document.text.strip(), start, stop)  # a chat template may trim or escape the words
    return start if found < 0 else found - (len(document.text) - len(document.text.lstrip()))
