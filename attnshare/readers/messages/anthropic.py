"""Anthropic's form: content is a list of blocks, and a tool's result stands in a user's message."""

from collections.abc import Callable, Mapping
from typing import Any

from attnshare.readers.messages.values import Part, json_text, require_only, text_in

MESSAGE_FIELDS = ("model", "stop_reason", "stop_sequence", "usage")  # a response's, where it is logged whole


def part_of(block: Mapping[str, Any], text_of: Callable[[Any], str]) -> Part | None:
    """Read one block. `text_of` reads text or a list of its blocks. OpenAI's text parts have this shape too."""
    what = f"a block of type {block.get('type')}"
    match block:
        case {"type": "text", "text": _}:
            return Part("text", text_in(block, "text", "citations"), goes_on=True)
        case {"type": "thinking"}:
            return Part("thought", text_in(block, "thinking", "signature"))
        case {"type": "redacted_thinking"}:
            return Part("thought", "")
        case {"type": "tool_use", "name": str(tool), "input": arguments}:
            require_only(block, ("name", "input", "toolset_name"), what)
            return Part("call", json_text(arguments), block.get("id"), tool)
        case {"type": "tool_result"}:
            require_only(block, ("tool_use_id", "content", "toolset_name"), what)
            return Part("result", json_text(text_of(block.get("content"))), block.get("tool_use_id"))
        case {"type": "document", "source": {"type": "text" | "content"} as source}:
            require_only(block, ("source", "title", "context", "citations"), what)
            require_only(source, ("data", "content", "media_type"), what)
            words = text_of(source.get("data") or source.get("content"))
            return _document(block.get("title"), block.get("context"), words)
        case {"type": "document"}:
            raise ValueError("a document block holds a file or an address, and attnshare reads only its text")
        case {"type": "search_result", "content": content}:
            require_only(block, ("content", "title", "source", "citations"), what)
            return _document(block.get("title"), block.get("source"), text_of(content))
    return None


def _document(*lines: str | None) -> Part:
    return Part("text", "\n".join(filter(None, lines)))
