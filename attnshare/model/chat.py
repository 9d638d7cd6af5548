"""Render a model's chat template, so that a prompt is the same on any day and ends where the answer starts."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from attnshare.errors import AttnshareError, first_line
from attnshare.text import Characters

TEMPLATE_DATE = date(2025, 1, 1)  # what a template gets when it asks for today's date
TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
# A template is rendered with these in place of real text, to see what it puts around them.
USER, REPLY, CONTENT = "<<the user's turn>>", "<<the reply>>", "<<message {}>>"
# A template may write a message as it is, or as a JSON string.
ESCAPES: tuple[Callable[[str], str], ...] = (
    str,
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: json.dumps(text)[1:-1],
)


@dataclass(frozen=True)
class Turn:
    """The template's text around one question and its reply."""

    before: str  # what comes before the user's words
    after: str  # what comes between those and the reply
    gap: str  # the spaces with which the reply begins
    end: str  # what follows the reply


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


@dataclass
class Chat:
    name: str
    tokenizer: Any

    def _render(self, messages: Sequence[Mapping[str, Any]], **options: bool) -> str:
        return self._apply(list(map(_in_parts, messages)) if self._needs_parts else messages, **options)

    @cached_property
    def _needs_parts(self) -> bool:
        """Whether the template shows a message only if its content is a list of parts, as those for images may."""

        def shows(message: Mapping[str, Any]) -> bool:
            try:
                return USER in self._apply([message], add_generation_prompt=True)
            except AttnshareError:
                return False

        message = {"role": "user", "content": USER}
        return not shows(message) and shows(_in_parts(message))

    def _apply(self, messages: Sequence[Mapping[str, Any]], **options: bool) -> str:
        template = TODAY.sub(lambda call: repr(TEMPLATE_DATE.strftime(call[2])), self.tokenizer.get_chat_template())
        try:
            text = self.tokenizer.apply_chat_template(
                list(messages), chat_template=template, tokenize=False, enable_thinking=False, **options
            )
        except (TemplateError, ValueError, TypeError) as error:
            raise AttnshareError(
                f"The chat template of {self.name} refuses the messages: {first_line(error)}"
            ) from None
        return str(text)

    @cached_property
    def _around_question(self) -> list[str]:
        """The template's text before a lone question, and after it up to the end of the generation prompt."""
        pieces = self._render([{"role": "user", "content": USER}], add_generation_prompt=True).split(USER)
        if len(pieces) != 2:
            raise AttnshareError(f"The chat template of {self.name} rewrites the user's turn. Run it without one.")
        return pieces

    @cached_property
    def turn(self) -> Turn:
        before, after = self._around_question
        finished = self._render([{"role": "user", "content": USER}, {"role": "assistant", "content": REPLY}])
        before_reply, _, end = finished.partition(USER)[2].partition(REPLY)
        if after.rfind("<think>") > after.rfind("</think>"):  # close the thought, so that the answer is scored
            return Turn(before, after + "\n</think>\n\n", "", end)
        if not before_reply.startswith(after):
            return Turn(before, after, "", end)
        # A finished turn shows whatever stands between the generation prompt and the answer, such as an empty thought.
        after = max(before_reply.rstrip(" "), after, key=len)
        return Turn(before, after, before_reply[len(after) :], end)

    def conversation(self, messages: Sequence[Any]) -> tuple[str, list[PlacedMessage]]:
        """Render messages, and find each one's content in the text. A last message of the assistant's is continued."""
        messages = [_with_text_content(message, number) for number, message in enumerate(messages, 1)]
        is_continued = messages[-1]["role"] == "assistant"
        options = {"continue_final_message": True} if is_continued else {"add_generation_prompt": True}
        text = self._render(messages, **options)

        marked = [message | {"content": CONTENT.format(number)} for number, message in enumerate(messages)]
        pieces = re.split(CONTENT.format(r"(\d+)"), self._render(marked, **options))
        placed = [PlacedMessage(message["content"]) for message in messages]
        position = 0
        for template_words, number in zip(pieces[::2], map(int, pieces[1::2]), strict=False):
            if text.startswith(template_words, position):
                position += len(template_words)
            if found := _find(messages[number]["content"], text, position):
                placed[number] = found
                position = found.place[1]
        if not is_continued:
            text += self.turn.after.removeprefix(self._around_question[1])
        return text, placed


def _in_parts(message: Mapping[str, Any]) -> dict[str, Any]:
    return {**message, "content": [{"type": "text", "text": message["content"]}]}


def _find(content: str, text: str, position: int) -> PlacedMessage | None:
    """Find a message's content in the text, at `position` or as soon after it as can be."""
    first, last = len(content) - len(content.lstrip()), len(content.rstrip())
    found = []
    for kept in (range(len(content)), range(first, len(content)), range(last), range(first, last)):
        for escape in ESCAPES:
            start = text.find(escape(content[kept.start : kept.stop]), position)
            if start >= 0:
                found.append(PlacedMessage(content, kept, start, escape))
    return min(found, key=lambda placed: placed.start, default=None)


def _with_text_content(message: Any, number: int) -> dict[str, Any]:
    """Check a message, and join its content into one string if it is given as a list of text parts."""
    if not isinstance(message, Mapping):
        message = {}
    content = message.get("content")
    if isinstance(content, list) and all(isinstance(p, Mapping) and isinstance(p.get("text"), str) for p in content):
        content = "".join(part["text"] for part in content)
    if content is None and message.get("tool_calls"):
        content = ""
    if not isinstance(content, str) or not isinstance(message.get("role"), str):
        raise AttnshareError(f'Message {number} needs a role and text, as in {{"role": "user", "content": "Hello"}}.')
    return {**message, "content": content}
