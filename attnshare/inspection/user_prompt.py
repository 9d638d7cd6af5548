"""A user's own prompt, as it is, with each paragraph of it or of its messages as a chunk."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.model.chat import Characters
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.model.user_prompt import Content, own_text
from attnshare.questions.prompts import Asked
from attnshare.questions.wording import Passage
from attnshare.readers.chunks import Chunk, require_within_limits
from attnshare.readers.files import JSON_LINES, kind, read_text
from attnshare.writing_systems import sentences

PARAGRAPH, LINE = re.compile(r"\S(?:(?!\n\s*\n).)*(?<=\S)", re.DOTALL), re.compile(r"\S.*(?<=\S)")
QUESTION_MARK = re.compile(r"[?？؟]|^\W*(?:question|query|q)\s*:", re.IGNORECASE)


def messages_in(path: Path) -> list[Any] | None:
    """A JSON file's chat messages: a list, one a line, or a request that has them."""
    if kind(path) not in (".json", *JSON_LINES) or not path.is_file():
        return None
    text = read_text(path)
    try:
        value = (
            json.loads(text)
            if kind(path) == ".json"
            else [json.loads(line) for line in text.split("\n") if line.strip()]
        )
    except (ValueError, RecursionError):
        return None
    value = (
        value[0]
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict) and "messages" in value[0]
        else value
    )
    system = value.get("system") if isinstance(value, dict) else None
    value = value.get("messages") if isinstance(value, dict) else value
    if (
        isinstance(value, list)
        and value
        and all(isinstance(own, dict) and "role" in own and "text" not in own for own in value)
    ):
        return [{"role": "system", "content": system}] * bool(system) + value
    return None


def read_prompt(prompt: Any) -> Content:
    """A file, chat messages, or text of several lines."""
    if not isinstance(prompt, PathLike) and not (isinstance(prompt, str) and "\n" not in prompt):
        return prompt
    if (
        (messages := messages_in(Path(prompt))) is None
        and kind(Path(prompt)) in (".json", *JSON_LINES)
        and Path(prompt).is_file()
    ):
        raise AttnshareError(
            f'{prompt} is not valid JSON with chat messages, as in [{{"role": "user", "content": "..."}}].'
        )
    # An editor ends a file with a line break that is no part of the prompt.
    return messages or read_text(Path(prompt)).removesuffix("\n")


def asked_in(tokenizer: PromptTokenizer, content: Content, question: str | None) -> Asked:
    """The question is the given words where they last stand, or else the last paragraph that asks something."""
    if not isinstance(content, str) and question and not any(question in str(_content(own)) for own in content):
        content = [*content, {"role": "user", "content": question}]
    text = own_text(tokenizer, content, {})
    require_within_limits(1, len(text.text))
    roles = [None] if isinstance(content, str) else [message["role"] for message in content]
    regions = list(zip(roles, text.literal or [(0, len(text.text))], strict=True))
    for pattern in (PARAGRAPH, LINE, None):
        pieces = _pieces(text.text, regions, pattern)
        if len(pieces) > 2 or (len(pieces) == 2 and not any("\n" in text.text[a:b] for _, _, (a, b) in pieces)):
            break
    if question:
        start = max(text.text.rfind(question, *place) for _, place in regions)
        if start < 0:
            raise AttnshareError(
                "The question does not occur in the prompt, which is taken as it is. Add it, or drop --question."
            )
        asking = (start, start + len(question))
    elif last := [place for _, role, place in pieces if role != "assistant"][-3:]:
        asking = next((own for own in reversed(last) if QUESTION_MARK.search(text.text[slice(*own)])), last[-1])
        inside = [(asking[0] + a, asking[0] + b) for a, b in sentences(text.text[slice(*asking)])]
        asking = next((own for own in reversed(inside) if QUESTION_MARK.search(text.text[slice(*own)])), asking)
    else:
        raise AttnshareError("The prompt has no question.")

    # What follows the question in its own paragraph, or a last line such as "Answer:", is the cue and no chunk.
    chunks: list[Chunk] = []
    spans = {"question": [asking]}
    for id, role, (start, stop) in pieces:
        stop = asking[0] if start <= asking[0] < stop else stop
        words = text.text[start:stop].rstrip()
        cue = words.endswith((":", "：")) and len(words) < 40 and stop >= asking[0]
        if words and not cue and not asking[0] < start < asking[1]:
            spans[str(len(chunks))] = [(start, start + len(words))]
            chunks.append(Chunk(id, Passage("", words), {"id": id, "text": words} | ({"role": role} if role else {})))
    if not chunks:
        raise AttnshareError("The prompt has nothing but its question, so there is no source to find.")
    require_within_limits(len(chunks), 0)
    words = re.sub(r"^\W*(?:question|query|q)\s*:\s*", "", text.text[slice(*asking)], flags=re.IGNORECASE)
    return Asked(
        words or text.text[slice(*asking)], chunks, replace(text, spans=spans), not isinstance(content, str), own=True
    )


def _content(message: Any) -> Any:
    own = message.get("content") if isinstance(message, Mapping) else ""
    return "".join(str(part.get("text")) for part in own if isinstance(part, Mapping)) if isinstance(own, list) else own


def _pieces(
    text: str, regions: Sequence[tuple[str | None, Characters]], pattern: re.Pattern[str] | None
) -> list[tuple[str, str | None, Characters]]:
    pieces = []
    for number, (role, (start, stop)) in enumerate(regions, 1):
        own = text[start:stop]
        places = [match.span() for match in pattern.finditer(own)] if pattern else sentences(own)
        for part, (a, b) in enumerate(places, 1):
            id = f"paragraph {part}" if role is None else f"message {number}" + f".{part}" * (len(places) > 1)
            pieces.append((id, role, (start + a, start + b)))
    return pieces
