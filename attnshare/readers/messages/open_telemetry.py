"""OpenTelemetry's form for generative AI: a message has a role and `parts`."""

from collections.abc import Mapping
from typing import Any

from attnshare.readers.messages.values import Part, json_text, require_only, text_in

MESSAGE_FIELDS = ("parts", "finish_reason")


def part_of(part: Mapping[str, Any]) -> Part | None:
    what = f"a part of type {part.get('type')}"
    match part:
        case {"type": "text", "content": _}:
            return Part("text", text_in(part, "content"))
        case {"type": "reasoning", "content": _}:
            return Part("thought", text_in(part, "content"))
        case {"type": "tool_call", "name": str(tool)}:
            require_only(part, ("name", "arguments"), what)
            return Part("call", json_text(part.get("arguments") or {}), part.get("id"), tool)
        case {"type": "tool_call_response", "response": response}:
            require_only(part, ("response",), what)
            return Part("result", json_text(response), part.get("id"))
    return None
