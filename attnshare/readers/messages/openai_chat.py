"""OpenAI's chat form: a message has a role and content, and an assistant's may call tools."""

from collections.abc import Mapping
from typing import Any

from attnshare.readers.messages.values import Part, json_text, require_only, text_in

THOUGHT_FIELDS = ("reasoning_content", "reasoning")
MESSAGE_FIELDS = ("tool_calls", "tool_call_id", "function_call", "refusal", *THOUGHT_FIELDS)


def part_of(part: Mapping[str, Any]) -> Part | None:
    match part:
        case {"type": "refusal"}:
            return Part("text", text_in(part, "refusal"))
        case {"type": "reasoning", "text": _}:
            return Part("thought", text_in(part, "text"))
    return None


def parts_beside_content(message: Mapping[str, Any]) -> list[Part]:
    """Read a message's thought, its refusal and its calls."""
    parts = [Part("thought", str(message[name])) for name in THOUGHT_FIELDS if message.get(name)][:1]
    if message.get("refusal"):
        parts.append(Part("text", str(message["refusal"])))
    if message.get("function_call"):
        parts.append(_call({"function": message["function_call"]}))
    return parts + list(map(_call, message.get("tool_calls") or ()))


def result_of(message: Mapping[str, Any], words: str) -> Part:
    """Read a message whose role is `tool`, given its words."""
    return Part("result", json_text(words), message.get("tool_call_id"))


def _call(call: Any) -> Part:
    match call:
        case {"function": {"name": str(tool), "arguments": arguments} as function}:
            require_only(call, ("function",), "a tool call")
            require_only(function, ("name", "arguments"), "a tool call")
            return Part("call", json_text(arguments), call.get("id"), tool)
    raise ValueError("a tool call needs a function with its name and its arguments")
