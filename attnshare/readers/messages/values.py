"""Messages, the value that every form of log becomes, and the checks that the forms share.

A fault is raised as ValueError, and the caller adds the file and the line.
"""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from attnshare.readers.cells import as_json

ROLES = ("system", "developer", "user", "assistant", "tool")
# No form gives these to the model as text.
BOOKKEEPING = ("type", "id", "status", "cache_control", "prompt_cache_breakpoint", "annotations", "logprobs", "caller")
ESCAPED_CHARACTERS = re.compile(r"\\\\|(?:\\u(?!00[01]|0022|005[cC])[0-9a-fA-F]{4})+")


@dataclass(frozen=True)
class Part:
    """One thing that a message holds."""

    kind: Literal["text", "thought", "call", "result"]
    text: str  # the words; or a call's arguments, or a tool's result
    call_id: str | None = None
    tool: str | None = None
    goes_on: bool = False  # in a reply, it continues the part before it with nothing between


@dataclass(frozen=True)
class Turn:
    """One message or item of a log, in whichever form."""

    role: str
    parts: tuple[Part, ...]
    name: str | None = None


@dataclass(frozen=True)
class Messages:
    """A conversation as a chat template takes it, and the reply that was logged after it, without its thought."""

    prompt: list[dict[str, Any]] = field(default_factory=list)  # the first also holds the `tools` that were offered
    reply: str | None = None


def require_only(record: Mapping[str, Any], known: Collection[str], what: str) -> None:
    """Refuse a field that we do not read, if it could hold text."""
    for name, value in record.items():
        if name not in known and name not in BOOKKEEPING and value and not isinstance(value, bool | int | float):
            raise ValueError(f"{what} has the field {name}, which attnshare does not understand. Remove or rewrite it")


def refusal_of(part: Any) -> ValueError:
    kind = part.get("type") if isinstance(part, Mapping) else type(part).__name__
    return ValueError(f"a part of type {kind} is not understood. attnshare reads text, thoughts, tools and documents")


def text_in(record: Mapping[str, Any], key: str, *other_fields: str) -> str:
    """Read the text of a part. Its other fields must be among these."""
    what = f"a part of type {record.get('type')}"
    require_only(record, (key, *other_fields), what)
    if not isinstance(record.get(key), str):
        raise ValueError(f"{what} needs text under {key}")
    return str(record[key])


def json_text(value: Any) -> str:
    """Write a tool's arguments or result in one way, whether the log has an object or its JSON."""
    if not isinstance(value, str):
        return as_json(value, ensure_ascii=False)
    try:
        json.loads(value)
    except (ValueError, RecursionError):
        return value
    return unescaped(value)


def unescaped(text: str) -> str:
    r"""Turn JSON's escapes of letters, such as \u00eb, back into those letters."""
    return ESCAPED_CHARACTERS.sub(lambda run: run[0] if run[0] == "\\\\" else json.loads(f'"{run[0]}"'), text)
