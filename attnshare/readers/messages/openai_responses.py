"""OpenAI's Responses form: a list of items, of which only some are messages."""

from collections.abc import Callable, Mapping
from typing import Any

from attnshare.readers.messages.values import Part, Turn, json_text, require_only, text_in

MESSAGE_FIELDS = ("phase",)


def part_of(part: Mapping[str, Any]) -> Part | None:
    return Part("text", text_in(part, "text")) if part.get("type") in ("input_text", "output_text") else None


def turn_of(item: Mapping[str, Any], text_of: Callable[[Any], str]) -> Turn | None:
    """Read an item that has no role. `text_of` reads text or a list of its parts."""
    what = f"an item of type {item.get('type')}"
    match item:
        case {"type": "function_call", "name": str(tool), "arguments": arguments}:
            require_only(item, ("name", "arguments", "call_id", "namespace"), what)
            return Turn("assistant", (Part("call", json_text(arguments), item.get("call_id"), tool),))
        case {"type": "function_call_output", "output": output}:
            require_only(item, ("output", "call_id", "name", "namespace"), what)
            return Turn("tool", (Part("result", json_text(text_of(output)), item.get("call_id")),))
        case {"type": "reasoning", "summary": list(summary)}:
            require_only(item, ("summary", "content", "encrypted_content"), what)
            return Turn(
                "assistant", tuple(Part("thought", text_in(part, "text")) for part in item.get("content") or summary)
            )
    return None
