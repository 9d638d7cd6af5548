"""Bring a user's chat messages into one form, and find each one's content in a rendered prompt."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.text import Characters

Message = dict[str, Any]
PART_SEPARATOR = "\n\n"  # between the text parts of one message
# A template may write a message as it is, or as a JSON string.
ESCAPES: tuple[Callable[[str], str], ...] = (
    str,
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: json.dumps(text)[1:-1],
)


@dataclass(frozen=True)
class PlacedMessage:
    """Where one message's content stands in the rendered prompt. The template may have trimmed or escaped it."""

    content: str  # as the user gave it
    kept: range = range(0)  # the characters of it that the prompt has
    start: int = 0  # where the first of those is in the prompt
    escape: Callable[[str], str] = str

    def in_prompt(self, start: int, stop: int) -> Characters:
        """Translate characters of the content into characters of the prompt. The result is empty if they were cut."""
        return self._position(start), self._position(stop)

    @property
    def place(self) -> Characters:
        return self.in_prompt(0, len(self.content))

    def _position(self, character: int) -> int:
        return self.start + len(self.escape(self.content[self.kept.start : min(character, self.kept.stop)]))


def in_parts(message: Mapping[str, Any]) -> dict[str, Any]:
    return {**message, "content": [{"type": "text", "text": message["content"]}]}


def find(content: str, text: str, position: int) -> PlacedMessage | None:
    """Find a message's content in the text, at `position` or as soon after it as can be."""
    first, last = len(content) - len(content.lstrip()), len(content.rstrip())
    found = []
    for kept in (range(len(content)), range(first, len(content)), range(last), range(first, last)):
        for escape in ESCAPES:
            start = text.find(escape(content[kept.start : kept.stop]), position)
            if start >= 0:
                found.append(PlacedMessage(content, kept, start, escape))
    return min(found, key=lambda placed: placed.start, default=None)


def with_text_content(message: Any, number: int) -> dict[str, Any]:
    """Check a message, and join its content into one string if it is given as a list of text parts."""
    if not isinstance(message, Mapping):
        message = {}
    content = message.get("content")
    if isinstance(content, list) and all(map(_is_text_part, content)):
        content = PART_SEPARATOR.join(part["text"] for part in content)
    if content is None and message.get("tool_calls"):
        content = ""
    if not isinstance(content, str) or not isinstance(message.get("role"), str):
        raise AttnshareError(f'Message {number} needs a role and text, as in {{"role": "user", "content": "Hello"}}.')
    return {**message, "content": content}


def _is_text_part(part: Any) -> bool:
    return isinstance(part, Mapping) and part.get("type", "text") == "text" and isinstance(part.get("text"), str)


def with_tools_in_words(messages: list[Message]) -> list[Message]:
    """Write the tools that were offered into the system message, for a template that knows nothing of tools."""
    first = dict(messages[0])
    words = f"You may call these tools:\n{json.dumps(first.pop('tools'), ensure_ascii=False)}"
    if first["role"] == "system":
        return [first | {"content": first["content"] + PART_SEPARATOR + words}, *messages[1:]]
    return [{"role": "system", "content": words}, first, *messages[1:]]


def with_calls_in_words(message: Message) -> Message:
    """Write a message's calls into its content, for such a template."""
    calls = [json.dumps(call.get("function", call), ensure_ascii=False) for call in message.get("tool_calls") or ()]
    plain = {name: value for name, value in message.items() if name != "tool_calls"}
    return plain | {"content": "\n".join(filter(None, [message["content"], *calls]))}


def argument_texts(message: Message) -> list[str]:
    """List the arguments of a message's tool calls that are given as JSON text, as OpenAI's logs have them."""
    calls = [call.get("function", call) for call in message.get("tool_calls") or () if isinstance(call, Mapping)]
    return [call["arguments"] for call in calls if isinstance(call.get("arguments"), str)]


def with_parsed_arguments(message: Message) -> Message:
    """Turn those arguments into objects, for a template that writes the JSON itself."""

    def parsed(call: Any) -> Any:
        if "function" in call:
            return {**call, "function": parsed(call["function"])}
        try:
            return {**call, "arguments": json.loads(call["arguments"])}
        except (KeyError, TypeError, ValueError):
            return call

    return {**message, "tool_calls": list(map(parsed, message["tool_calls"]))} if argument_texts(message) else message
