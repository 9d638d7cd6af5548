"""Take a prompt that is written out already, such as a chat log. Its question is found, and the rest is its chunks."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from attnshare.errors import AttnshareError
from attnshare.model.messages import PlacedMessage, with_text_content
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.model.user_prompt import Content, user_text
from attnshare.question import Document, Question, span_name
from attnshare.sentences import sentences
from attnshare.text import Characters, Text

PARAGRAPH = re.compile(r"\S(?:(?!\n\s*\n).)*(?<=\S)", re.DOTALL)
LINE = re.compile(r"\S.*(?<=\S)")
QUESTION_LABEL = re.compile(r"^\W*(?:question|query|q)\s*:\s*", re.IGNORECASE)
QUESTION_MARK = re.compile(r"[?？؟]")
LONGEST_CUE = 40  # characters, in a last line such as "Answer:"
JSON_ESCAPE = re.compile(r"\\(.)")
JSON_ITEM = re.compile(r""""(?:[^"\\]|\\.)*"|[\[\]{}]""")  # a string or a bracket
Region = tuple[str | None, PlacedMessage]  # a message with its role; plain text is one region without a role


class Segment(NamedTuple):
    id: str
    role: str | None
    place: Characters
    message: int


def question_in(content: Content, tokenizer: PromptTokenizer, question: str | None) -> Question:
    """Mark a prompt's question and chunks. A given question that no chat message has is added as the last message."""
    text, regions = _regions(content, tokenizer, question)
    pieces = _pieces(regions)
    asking = _find_words(regions, question) if question else _find_question(text.text, pieces)

    chunks: list[Document] = []
    spans = {"question": [asking]}
    for piece in pieces:
        if words := _chunk_text(text.text, piece.place, asking):
            spans[span_name(len(chunks))] = [(piece.place[0], piece.place[0] + len(words))]
            record = {"id": piece.id, "text": words} | ({"role": piece.role} if piece.role else {})
            chunks.append(Document(piece.id, "", _as_words(words, piece.role), record=record))
    return Question(_asked(text.text, asking), tuple(chunks), prompt=replace(text, spans=spans))


def asked_in(messages: Sequence[Mapping[str, Any]]) -> str:
    """Find a log's question as `question_in` does, without any model."""
    text = ""
    regions: list[Region] = []
    for message in messages:
        regions.append((message["role"], PlacedMessage(message["content"], range(len(message["content"])), len(text))))
        text += message["content"]
    return _asked(text, _find_question(text, _pieces(regions)))


def _asked(text: str, place: Characters) -> str:
    return QUESTION_LABEL.sub("", text[slice(*place)]) or text[slice(*place)]


def _as_words(chunk: str, role: str | None) -> str:
    """Put spaces for the escaped line breaks of a tool's JSON, so that the word after one is whole. Nothing moves."""
    return JSON_ESCAPE.sub(lambda escape: "  " if escape[1] in "nrt" else escape[0], chunk) if role == "tool" else chunk


def _regions(content: Content, tokenizer: PromptTokenizer, question: str | None) -> tuple[Text, list[Region]]:
    if isinstance(content, str) or not isinstance(content, Sequence) or not content:
        text = user_text(tokenizer, content, {})  # this refuses whatever is not text
        return text, [(None, PlacedMessage(text.text, range(len(text.text))))]
    messages = [with_text_content(message, number) for number, message in enumerate(content, 1)]
    if question and not any(question in message["content"] for message in messages):
        messages.append({"role": "user", "content": question})
    tokenizer.uses_chat(True)
    words, placed = tokenizer.chat.conversation(messages)
    regions: list[Region] = [(message["role"], one) for message, one in zip(messages, placed, strict=True)]
    return Text(words, literal=[one.place for one in placed]), regions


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


def _pieces(regions: Sequence[Region]) -> list[Segment]:
    """Cut the prompt into paragraphs. If that gives too few pieces, cut it into lines, or else into sentences."""
    are_paragraphs_lines = not any(re.search(r"\S *\n *\S", message.content) for _, message in regions)
    for pattern in (PARAGRAPH, LINE):
        pieces = _cut(regions, lambda part, pattern=pattern: [match.span() for match in pattern.finditer(part)])
        if len(pieces) > 2 or (len(pieces) == 2 and (pattern is LINE or are_paragraphs_lines)):
            return pieces
    return _cut(regions, sentences)


def _cut(regions: Sequence[Region], split: Callable[..., list[Characters]]) -> list[Segment]:
    pieces = []
    for number, (role, message) in enumerate(regions, 1):
        in_content = (_hits(message.content) if role else []) or split(message.content)
        places = [place for place in (message.in_prompt(*one) for one in in_content) if place[0] < place[1]]
        for part, place in enumerate(places, 1):
            if role is None:
                name = f"paragraph {part}"
            else:
                name = f"message {number}.{part}" if len(places) > 1 else f"message {number}"
            pieces.append(Segment(name, role, place, number))
    return pieces


def _hits(content: str) -> list[Characters]:
    """Find the items of the longest list in a tool's JSON result. Any other text has none."""
    try:
        json.loads(content)
    except (ValueError, RecursionError):
        return []
    lists = [items for items in _lists_in(content) if len(items) > 1]
    return max(lists, key=lambda items: items[-1][1] - items[0][0], default=[])


def _lists_in(valid_json: str) -> Iterator[list[Characters]]:
    """Yield, for each list, the places of its strings, lists and objects."""
    unclosed: list[tuple[int, list[Characters]]] = [(0, [])]
    for match in JSON_ITEM.finditer(valid_json):
        start = match.start()
        if match[0] in ("[", "{"):
            unclosed.append((start, []))
            continue
        if match[0] in ("]", "}"):
            start, items = unclosed.pop()
            if match[0] == "]":
                yield items
        unclosed[-1][1].append((start, match.end()))


def _find_words(regions: Sequence[Region], question: str) -> Characters:
    """Find the place where the given question last stands, in a user's message if any has it."""
    holding = [(role == "user", message) for role, message in reversed(regions) if question in message.content]
    if not holding:
        raise AttnshareError(
            "The question does not occur in the prompt, which is taken as it is. Add it, or drop --question."
        )
    _, message = max(holding, key=lambda pair: pair[0])
    start = message.content.rindex(question)
    return message.in_prompt(start, start + len(question))


def _find_question(text: str, pieces: Sequence[Segment]) -> Characters:
    """Find the last sentence that asks something, in the user's last three pieces. Otherwise take the last piece."""

    def last_that_asks(places: Sequence[Characters], otherwise: Characters) -> Characters:
        for place in reversed(places):
            if QUESTION_MARK.search(text[slice(*place)]) or QUESTION_LABEL.match(text[slice(*place)]):
                return place
        return otherwise

    asking = [piece for piece in pieces if piece.role == "user"] or [one for one in pieces if one.role != "assistant"]
    last_pieces = [piece.place for piece in asking if piece.message == asking[-1].message][-3:]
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
