"""Render a model's chat template, so that a prompt is the same on any day and ends where the answer starts.

For a model that is to think, the prompt holds an empty thought. The engine writes the thought into it.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from os.path import commonprefix
from typing import Any

from jinja2 import TemplateError

from attnshare.errors import AttnshareError, first_line
from attnshare.model.messages import (
    Message,
    PlacedMessage,
    argument_texts,
    find,
    in_parts,
    with_calls_in_words,
    with_parsed_arguments,
    with_text_content,
    with_tools_in_words,
)
from attnshare.model.thought_marks import MARK, REPLY, Marks, Switch, ends_in_open_thought, marks_of, switch_of

TEMPLATE_DATE = date(2025, 1, 1)  # what a template gets when it asks for today's date
TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
# A template is rendered with these in place of real text, to see what it puts around them.
USER, CONTENT = "<<the user's turn>>", "<<message {}>>"
QUESTION = {"role": "user", "content": USER}
SAMPLE_QUESTION = "A train leaves at 9:40 and arrives at 13:05. How many minutes does the journey take?"

# It tells whether the model is likely to go on from the first text with the second.
WouldWrite = Callable[[str, str], bool]


@dataclass(frozen=True)
class Turn:
    """The template's text around one question and its reply."""

    before: str  # what comes before the user's words
    after: str  # what comes between those and the reply
    gap: str  # the spaces with which the reply begins


@dataclass
class Chat:
    name: str
    tokenizer: Any
    thinks: bool = False
    args: Mapping[str, Any] = field(default_factory=dict)  # the user's variables for the template
    would_write: WouldWrite = lambda prompt, words: True  # without the weights, the longer prompt is assumed

    @cached_property
    def _template(self) -> str:
        return TODAY.sub(lambda call: repr(TEMPLATE_DATE.strftime(call[2])), self.tokenizer.get_chat_template())

    def _apply(self, messages: Sequence[Mapping[str, Any]], values: Mapping[str, Any]) -> str:
        try:
            text = self.tokenizer.apply_chat_template(
                list(messages),
                chat_template=self._template,
                tokenize=False,
                **{"tools": messages[0].get("tools"), **values},
            )
        except (TemplateError, ValueError, TypeError) as error:
            raise AttnshareError(
                f"The chat template of {self.name} refuses the messages: {first_line(error)}"
            ) from None
        return str(text)

    def _shows(self, words: str, messages: Sequence[Mapping[str, Any]]) -> bool:
        try:
            return words in self._apply(messages, {"add_generation_prompt": True})
        except AttnshareError:
            return False

    @cached_property
    def _needs_parts(self) -> bool:
        """Whether the template shows a message only if its content is a list of parts, as those for images may."""
        return not self._shows(USER, [QUESTION]) and self._shows(USER, [in_parts(QUESTION)])

    def _shaped(self, messages: Sequence[Mapping[str, Any]]) -> Sequence[Mapping[str, Any]]:
        return list(map(in_parts, messages)) if self._needs_parts else messages

    def _render(self, messages: Sequence[Mapping[str, Any]], **options: bool) -> str:
        setting = self._switch.on if self.thinks else self._switch.off
        return self._apply(self._shaped(messages), {**setting, **self.args, **options})

    def _with_question(self, later: Sequence[Mapping[str, Any]], values: Mapping[str, Any]) -> str | None:
        try:
            return self._apply([*self._shaped([QUESTION]), *later], {**values, "add_generation_prompt": not later})
        except AttnshareError:
            return None

    @cached_property
    def _switch(self) -> Switch:
        return switch_of(self._template, self._with_question)

    @cached_property
    def marks(self) -> Marks | None:
        def after_question(later: Sequence[Mapping[str, Any]], values: Mapping[str, Any]) -> str:
            return (self._with_question(later, values) or "").partition(USER)[2]

        added = [token.content for token in self.tokenizer.added_tokens_decoder.values()]
        return marks_of(self._template, added, after_question, self._switch)

    @cached_property
    def _around_question(self) -> list[str]:
        """The template's text before a lone question, and after it up to the end of the generation prompt."""
        for name in self.args:
            if not re.search(rf"\b{re.escape(name)}\b", self._template):
                raise AttnshareError(f"The chat template of {self.name} has no variable named {name!r}.")
        pieces = self._render([QUESTION], add_generation_prompt=True).split(USER)
        if len(pieces) != 2:
            raise AttnshareError(f"The chat template of {self.name} rewrites the user's turn. Run it without one.")
        return pieces

    @property
    def cue(self) -> str:
        """The template's own text after the user's words, up to the end of its generation prompt."""
        return self._around_question[1]

    @cached_property
    def around_reply(self) -> tuple[str, str]:
        """The template's text in a finished turn: between the user's words and the reply, and after the reply."""
        finished = self._render([QUESTION, {"role": "assistant", "content": REPLY}])
        before_reply, _, end = finished.partition(USER)[2].partition(REPLY)
        return before_reply, end

    @cached_property
    def turn(self) -> Turn:
        before, cue = self._around_question
        marks = self.marks
        if self.thinks:
            if marks is None:
                raise AttnshareError(f"The chat template of {self.name} shows no thought, so think must be 0.")
            return Turn(before, marks.opened + marks.closing, "")
        if marks is None and ends_in_open_thought(cue):
            raise AttnshareError(
                f"The chat template of {self.name} opens a thought, and shows no way to close it. Run it without one."
            )

        before_reply = self.around_reply[0]
        shown = before_reply.removeprefix(cue) if before_reply.startswith(cue) else ""  # such as an empty thought
        if marks and self._would_think(marks):
            if not MARK.search(shown):
                return Turn(before, marks.opened + marks.last_space + marks.closing, "")
        elif MARK.search(shown) and not self._goes_on_with(shown):
            shown = ""
        after = cue + shown.rstrip(" ")
        if marks and after.endswith(marks.end) and marks.closing.strip() != marks.end:  # a mark opens the reply too
            return Turn(before, after + marks.closing.removeprefix(marks.end), "")
        return Turn(before, after, shown.removeprefix(shown.rstrip(" ")))

    def _would_think(self, marks: Marks) -> bool:
        """Tell whether the generation prompt opens a thought, or else whether the model opens one by itself."""
        if self.cue.rstrip() == marks.opened.rstrip():
            return True
        return marks.opened.startswith(self.cue.rstrip()) and self._goes_on_with(marks.opened[len(self.cue) :])

    def _goes_on_with(self, words: str) -> bool:
        """Ask the model whether it follows the generation prompt with these words. A template cannot tell that."""
        return self.would_write(SAMPLE_QUESTION.join(self._around_question), words.strip())

    def conversation(self, given: Sequence[Any]) -> tuple[str, list[PlacedMessage]]:
        """Render messages, and find each one's content in the text. A last message of the assistant's is continued."""
        messages = self._understood([with_text_content(message, number) for number, message in enumerate(given, 1)])
        if messages[-1]["role"] != "assistant":
            text, placed = self._placed(messages, add_generation_prompt=True)
            return self._up_to_reply(text), placed

        words = messages[-1]["content"]
        if self.marks and len(messages) > 1 and (opening := self._opening_in(words, self.marks)):
            return self._with_own_thought(messages[:-1], words, opening)
        if not self.thinks:
            return self._placed(messages, continue_final_message=True)
        text, placed = self.conversation(messages[:-1])
        return text + words, [*placed, PlacedMessage(words, range(len(words)), len(text))]

    @staticmethod
    def _opening_in(words: str, marks: Marks) -> str:
        """Return the mark with which these words open a thought, if they do."""
        opened = marks.opened.rstrip()
        return next((words[:n] for n in range(min(len(words), len(opened)), 2, -1) if opened.endswith(words[:n])), "")

    def _with_own_thought(
        self, earlier: Sequence[Message], words: str, opening: str
    ) -> tuple[str, list[PlacedMessage]]:
        """Continue a thought that the user has begun. Its mark is the template's, so it is no part of their words."""
        thinking = Chat(self.name, self.tokenizer, True, self.args, self.would_write)
        assert self.marks
        text, placed = thinking.conversation(earlier)
        text = text.removesuffix(self.marks.closing)
        if words != opening:
            text = text.rstrip() + words.removeprefix(opening)
        return text + (self.marks.closing if self.thinks else ""), [*placed, PlacedMessage(words, start=len(text))]

    def _understood(self, messages: list[Message]) -> list[Message]:
        """Put the roles and the tool calls into the form that this template knows."""
        developer = self._shaped([{"role": "developer", "content": REPLY}, QUESTION])
        if any(message["role"] == "developer" for message in messages) and not self._shows(REPLY, developer):
            messages = [{**one, "role": "system"} if one["role"] == "developer" else one for one in messages]
        if messages[0].get("tools") and not re.search(r"\btools\b", self._template):
            messages = with_tools_in_words(messages)
        arguments = [text for message in messages for text in argument_texts(message)]
        shaped = self._shaped(messages)
        if all(self._shows(text, shaped) and not self._shows(f"{{{text}}}", shaped) for text in arguments):
            return messages
        messages = list(map(with_parsed_arguments, messages))
        return messages if "tool_calls" in self._template else list(map(with_calls_in_words, messages))

    def _placed(self, messages: Sequence[Message], **options: bool) -> tuple[str, list[PlacedMessage]]:
        text = self._render(messages, **options)
        marked = [message | {"content": CONTENT.format(number)} for number, message in enumerate(messages)]
        pieces = re.split(CONTENT.format(r"(\d+)"), self._render(marked, **options))
        for number, message in enumerate(messages):
            if message["content"] and message["role"] != "assistant" and str(number) not in pieces[1::2]:
                raise AttnshareError(
                    f"The chat template of {self.name} leaves out message {number + 1}, whose role is "
                    f"{message['role']!r}. Put its words into another message."
                )
        placed = [PlacedMessage(message["content"]) for message in messages]
        position = 0
        for template_words, number in zip(pieces[::2], map(int, pieces[1::2]), strict=False):
            if text.startswith(template_words, position):
                position += len(template_words)
            if found := find(messages[number]["content"], text, position):
                placed[number] = found
                position = found.place[1]
        return text, placed

    def _up_to_reply(self, text: str) -> str:
        """Add what stands between the generation prompt and the reply. A message may have set the switch itself."""
        without_cue = self._render([QUESTION]).partition(USER)[2]
        cue = self.cue
        n_shared = len(commonprefix([without_cue, cue]))  # these characters end the user's turn
        if text.endswith(cue[n_shared:]):
            return text.removesuffix(cue[n_shared:]) + self.turn.after[n_shared:]
        if self.thinks:
            raise AttnshareError(f"After these messages, the chat template of {self.name} lets no thought begin.")
        thinking_cue = (self._with_question([], self._switch.on) or "").partition(USER)[2][n_shared:]
        if self.marks and thinking_cue and text.endswith(thinking_cue):
            empty_thought = self.marks.opened + self.marks.last_space + self.marks.closing
            return text.removesuffix(thinking_cue) + empty_thought[n_shared:]
        return text
