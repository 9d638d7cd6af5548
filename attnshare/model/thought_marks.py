"""Find how a chat template switches thinking on and off, and the marks that open and close a thought.

Nothing here knows a model by name. A template is rendered in several ways, and the results are compared.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

THOUGHT, REPLY = "<<the thought>>", "<<the reply>>"
MARK = re.compile(r"<[^<>\n]+>|\[[^\[\]\n]+\]")
OPENING_MARK = re.compile(r"<[^<>/\s]*(?:think|thought|reason)[^<>\s]*>|\[(?:THINK|THOUGHT|REASON)\w*\]", re.IGNORECASE)
SWITCH_NAME = re.compile(r"\w*(?:think|reason)\w*\b")
# Templates take the thought of a finished turn in one of these forms.
TOOL_CALL = {"type": "function", "id": "a1b2c3d4e", "function": {"name": "search", "arguments": {}}}
FINISHED_TURNS: tuple[Mapping[str, Any], ...] = (
    {"content": REPLY, "reasoning_content": THOUGHT, "thinking": THOUGHT, "reasoning": THOUGHT},
    {"content": [{"type": "thinking", "thinking": THOUGHT}, {"type": "text", "text": REPLY}]},
)

# It renders a question and then these messages, with these variables. It gives None if the template refuses.
Render = Callable[[Sequence[Mapping[str, Any]], Mapping[str, Any]], str | None]


@dataclass(frozen=True)
class Switch:
    """The template's variables for each setting. Both are empty if it has no switch."""

    on: Mapping[str, Any]
    off: Mapping[str, Any]


@dataclass(frozen=True)
class Marks:
    opened: str  # all that stands between the user's words and the thought
    last_space: str  # the white space with which a thought ends
    closing: str  # all that stands between that and the reply

    @property
    def end(self) -> str:
        """The mark by which the model itself ends a thought."""
        found = MARK.search(self.closing)
        return found[0] if found else self.closing.strip()


def switch_of(template: str, render: Render) -> Switch:
    """Find the variables that are named for thinking, and that change the prompt."""
    on, off = {}, {}
    for name in dict.fromkeys(SWITCH_NAME.findall(template)):
        yes, no = _settings_of(name, template)
        by_default, with_yes, with_no = (render([], values) for values in ({}, {name: yes}, {name: no}))
        if None not in (with_yes, with_no) and with_yes != with_no:
            off[name] = no
            if by_default == with_no:
                on[name] = yes
    return Switch(on, off)


def _settings_of(name: str, template: str) -> tuple[object, object]:
    """Give the values that would turn a variable on and off. A level is a switch only if it can be "none"."""
    if name.endswith(("effort", "level")):
        can_be_none = re.search(rf"{name}.*['\"]none['\"]", template)
        return ("high", "none") if can_be_none else (None, None)
    return True, 0 if "budget" in name else False


def marks_of(template: str, vocabulary: Sequence[str], render: Render, switch: Switch) -> Marks | None:
    """Find the marks of a thought, or return None if the template shows none. `render` gives what follows the user."""
    cue = render([], switch.on) or ""
    for turn in FINISHED_TURNS:  # a finished turn may show a whole thought
        shown = render([{"role": "assistant", **turn}], switch.on) or ""
        opened, thought, rest = shown.partition(THOUGHT)
        closing, reply, _ = rest.partition(REPLY)
        if thought and reply and closing.strip() and not opened.endswith(("'", '"')):
            return Marks(cue if cue.startswith(opened) else opened, *_space_and_rest(closing))

    switched_off = render([], switch.off) or ""  # the switch may write an empty thought
    added = [mark for mark in MARK.finditer(switched_off) if mark.end() > len(commonprefix([cue, switched_off]))]
    if added and (len(added) > 1 or OPENING_MARK.search(cue)):
        before, closing = switched_off[: added[-1].start()], switched_off[added[-1].start() :]
        opened = cue if cue.startswith(before) else re.sub(r"\n+\Z", "\n", before)
        return Marks(opened, before[len(opened) :], closing)

    # Some templates show a thought only before a call of a tool.
    shown = render([{"role": "assistant", **FINISHED_TURNS[0], "tool_calls": [TOOL_CALL]}], switch.on) or ""
    opened, _, rest = shown.partition(THOUGHT)
    if opened.startswith(cue) and MARK.search(opened, len(cue)) and (ending := MARK.match(rest.lstrip())):
        return Marks(opened, _space_and_rest(rest)[0], ending[0])

    known = "\n".join([template, *vocabulary])  # or else the marks are a pair, of which the cue may have the first
    for opening in [*OPENING_MARK.findall(cue)[-1:], *OPENING_MARK.findall(known)]:
        for closing in _partners(opening):
            if closing in (known if opening in cue else template):
                return Marks(cue if opening in cue else f"{cue}{opening}\n", "\n", f"{closing}\n\n")
    return None


def _space_and_rest(text: str) -> tuple[str, str]:
    rest = text.lstrip()
    return text.removesuffix(rest), rest


def _partners(opening: str) -> list[str]:
    """List the marks that might close this one, as </think> closes <think>."""
    spellings = [f"{opening[0]}/{opening[1:]}", opening.replace("|", "|/", 1)]
    spellings += [re.sub("START|BEGIN", "END", opening), re.sub("start|begin", "end", opening)]
    return [spelling for spelling in spellings if spelling != opening]


def ends_in_open_thought(text: str) -> bool:
    marks = MARK.findall(text)
    if not marks or not text.rstrip().endswith(marks[-1]):
        return False
    return bool(OPENING_MARK.fullmatch(marks[-1])) and not re.search("/|end", marks[-1], re.IGNORECASE)
