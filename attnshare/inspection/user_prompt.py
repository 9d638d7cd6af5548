"""Inspect a user's own prompt as it is. Its question is found, and each other paragraph becomes a chunk."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.model.user_prompt import Content, user_text
from attnshare.question import Document, Question, span_name
from attnshare.readers.documents.chunks import require_within_limits
from attnshare.sentences import sentences
from attnshare.text import Characters

PARAGRAPH = re.compile(r"\S(?:(?!\n\s*\n).)*(?<=\S)", re.DOTALL)
LINE = re.compile(r"\S.*(?<=\S)")
QUESTION_LABEL = re.compile(r"^\W*(?:question|query|q)\s*:\s*", re.IGNORECASE)
QUESTION_MARK = re.compile(r"[?？؟]")
LONGEST_CUE = 40  # characters, in a last line such as "Answer:"
Region = tuple[str | None, Characters]  # a message's role and its place; plain text is one region without a role


class Piece(NamedTuple):
    id: str
    role: str | None
    place: Characters


def question_in(content: Content, tokenizer: PromptTokenizer, question: str | None) -> Question:
    """Mark a prompt's question and chunks. A given question that no chat message has is added as the last message."""
    is_chat = not isinstance(content, str)
    if is_chat and question and not any(question in _text_of(message) for message in content):
        content = [*content, {"role": "user", "content": question}]
    text = user_text(tokenizer, content, {})
    require_within_limits(1, len(text.text))
    regions: list[Region] = [(None, (0, len(text.text)))]
    if not isinstance(content, str):
        regions = [(message["role"], place) for message, place in zip(content, text.literal, strict=True)]

    pieces = _pieces(text.text, regions)
    asking = _find_words(text.text, regions, question) if question else _find_question(text.text, pieces)
    chunks: list[Document] = []
    spans = {"question": [asking]}
    for piece in pieces:
        if words := _chunk_text(text.text, piece.place, asking):
            spans[span_name(len(chunks))] = [(piece.place[0], piece.place[0] + len(words))]
            record = {"id": piece.id, "text": words} | ({"role": piece.role} if piece.role else {})
            chunks.append(Document(piece.id, "", words, record=record))
    if not chunks:
        raise AttnshareError("The prompt has nothing but its question, so there is no source to find.")
    require_within_limits(len(chunks), 0)

    asked = text.text[slice(*asking)]
    asked = QUESTION_LABEL.sub("", asked) or asked
    return Question(asked, tuple(chunks), prompt=replace(text, spans=spans))


def with_only(question: Question, kept: Sequence[int]) -> Question:
    """Return a question with some of its documents alone. From a prompt that is written out, the others are cut."""
    alone = question.with_documents(question.documents[place] for place in kept)
    if question.prompt is None:
        return alone
    spans = question.prompt.spans
    renamed = {span_name(number): spans[span_name(place)] for number, place in enumerate(kept)}
    text = replace(question.prompt, spans={**renamed, "question": spans["question"]})
    for place in reversed(range(len(question.documents))):
        if place not in kept:
            text = text.replaced(spans[span_name(place)][0], "")
    return replace(alone, prompt=text)


def _text_of(message: Any) -> str:
    content = message.get("content") if isinstance(message, Mapping) else ""
    if isinstance(content, list):
        return "".join(str(part.get("text")) for part in content if isinstance(part, Mapping))
    return str(content)


def _pieces(text: str, regions: Sequence[Region]) -> list[Piece]:
    """Cut the prompt into paragraphs. If that gives too few pieces, cut it into lines, or else into sentences."""
    for pattern in (PARAGRAPH, LINE):
        pieces = _cut(text, regions, lambda part, pattern=pattern: [match.span() for match in pattern.finditer(part)])
        are_single_lines = not any("\n" in text[slice(*piece.place)] for piece in pieces)
        if len(pieces) > 2 or (len(pieces) == 2 and are_single_lines):
            return pieces
    return _cut(text, regions, sentences)


def _cut(text: str, regions: Sequence[Region], split: Callable[..., list[Characters]]) -> list[Piece]:
    pieces = []
    for number, (role, (start, stop)) in enumerate(regions, 1):
        places = split(text[start:stop])
        for part, (first, last) in enumerate(places, 1):
            if role is None:
                name = f"paragraph {part}"
            else:
                name = f"message {number}.{part}" if len(places) > 1 else f"message {number}"
            pieces.append(Piece(name, role, (start + first, start + last)))
    return pieces


def _find_words(text: str, regions: Sequence[Region], question: str) -> Characters:
    """Find the place where the given question last stands."""
    start = max(text.rfind(question, *place) for _, place in regions)
    if start < 0:
        raise AttnshareError(
            "The question does not occur in the prompt, which is taken as it is. Add it, or drop --question."
        )
    return start, start + len(question)


def _find_question(text: str, pieces: Sequence[Piece]) -> Characters:
    """Find the last sentence that asks something, in the last three pieces. Without one, take the last piece."""

    def last_that_asks(places: Sequence[Characters], otherwise: Characters) -> Characters:
        for place in reversed(places):
            if QUESTION_MARK.search(text[slice(*place)]) or QUESTION_LABEL.match(text[slice(*place)]):
                return place
        return otherwise

    last_pieces = [piece.place for piece in pieces if piece.role != "assistant"][-3:]
    if not last_pieces:
        raise AttnshareError("The prompt has no question.")
    start, stop = last_that_asks(last_pieces, last_pieces[-1])
    return last_that_asks([(start + first, start + last) for first, last in sentences(text[start:stop])], (start, stop))


def _chunk_text(text: str, place: Characters, asking: Characters) -> str:
    """Return the words of a piece that count as a chunk. The question, and a cue such as "Answer:", do not."""
    start, stop = place
    if asking[0] < start < asking[1]:
        return ""
    if start <= asking[0] < stop:
        stop = asking[0]
    words = text[start:stop].rstrip()
    is_cue = words.endswith((":", "：")) and len(words) < LONGEST_CUE and stop >= asking[0]
    return "" if is_cue else words
