"""A chat template's text around its messages: the same on any day, and ending where the answer starts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from attnshare.errors import AttnshareError, first_line

Characters = tuple[int, int]  # start, stop
TEMPLATE_DATE = date(2025, 1, 1)
TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
USER, REPLY, CONTENT = "<<the user's turn>>", "<<the reply>>", "<<message {}>>"


@dataclass(frozen=True)
class Turn:
    """The template's text around one question and its reply."""

    before: str  # the user's words
    after: str  # from there to the reply
    gap: str  # the spaces with which the reply begins
    end: str  # what follows the reply


@dataclass
class Chat:
    name: str
    tokenizer: Any

    def _render(self, messages: Sequence[Mapping[str, Any]], **options: bool) -> str:
        template = TODAY.sub(lambda call: repr(TEMPLATE_DATE.strftime(call[2])), self.tokenizer.get_chat_template())
        try:
            return str(
                self.tokenizer.apply_chat_template(
                    list(messages), chat_template=template, tokenize=False, enable_thinking=False, **options
                )
            )
        except (TemplateError, ValueError, TypeError) as error:
            raise AttnshareError(
                f"The chat template of {self.name} refuses the messages: {first_line(error)}"
            ) from None

    @cached_property
    def _asked(self) -> str:
        return self._render([{"role": "user", "content": USER}], add_generation_prompt=True)

    @cached_property
    def turn(self) -> Turn:
        if self._asked.count(USER) != 1:
            raise AttnshareError(f"The chat template of {self.name} rewrites the user's turn. Run it without one.")
        before, after = self._asked.split(USER)
        finished = self._render([{"role": "user", "content": USER}, {"role": "assistant", "content": REPLY}])
        answered, _, end = finished.partition(USER)[2].partition(REPLY)
        if after.rfind("<think>") > after.rfind("</think>"):
            return Turn(before, after + "\n</think>\n\n", "", end)
        # A finished turn shows whatever stands between the generation prompt and the answer, such as an empty thought.
        if not answered.startswith(after):
            return Turn(before, after, "", end)
        after = max(answered.rstrip(" "), after, key=len)
        return Turn(before, after, answered[len(after) :], end)

    def conversation(self, messages: Sequence[Any]) -> tuple[str, list[Characters]]:
        """The prompt's text, and where each message's content lies in it. A last assistant message is continued."""
        messages = [_as_text(message, number) for number, message in enumerate(messages, 1)]
        continued = messages[-1]["role"] == "assistant"
        options = {"continue_final_message": True} if continued else {"add_generation_prompt": True}
        text = self._render(messages, **options)
        marked = self._render([m | {"content": CONTENT.format(i)} for i, m in enumerate(messages)], **options)
        places, position = [(0, 0)] * len(messages), 0
        pieces = re.split(CONTENT.format(r"(\d+)"), marked)
        for frame, number in zip(pieces[::2], map(int, pieces[1::2]), strict=False):
            position += len(frame) if text.startswith(frame, position) else 0
            # Templates trim, and some cut a thought out of an earlier turn.
            for content in (messages[number]["content"], messages[number]["content"].strip()):
                if (start := text.find(content, position)) >= 0:
                    places[number] = (start, position := start + len(content))
                    break
        return text + ("" if continued else self.turn.after.removeprefix(self._asked.split(USER)[1])), places


def _as_text(message: Any, number: int) -> dict[str, Any]:
    content = message.get("content") if isinstance(message, Mapping) else None
    if isinstance(content, list) and all(isinstance(p, Mapping) and isinstance(p.get("text"), str) for p in content):
        content = "".join(part["text"] for part in content)
    if content is None and isinstance(message, Mapping) and message.get("tool_calls"):
        content = ""
    if not isinstance(content, str) or not isinstance(message.get("role"), str):
        raise AttnshareError(f'Message {number} needs a role and text, as in {{"role": "user", "content": "Hello"}}.')
    return {**message, "content": content}
