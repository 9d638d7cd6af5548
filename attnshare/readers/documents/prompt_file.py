"""Read a whole prompt that a user has saved: as plain text, or as chat messages in JSON."""

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.readers.files import read_text, suffix_of
from attnshare.readers.tables import JSON_LINES


def _is_json_file(path: Path) -> bool:
    return suffix_of(path) in (".json", *JSON_LINES) and path.is_file()


def messages_in(path: Path) -> list[Any] | None:
    """Return the chat messages in a file, or None if it has none. They may be a list, one a line, or in a request."""
    if not _is_json_file(path):
        return None
    text = read_text(path)
    try:
        if suffix_of(path) == ".json":
            content = json.loads(text)
        else:
            content = [json.loads(line) for line in text.split("\n") if line.strip()]
    except (ValueError, RecursionError):
        return None

    match content:
        case [{"messages": list(messages)} as request] | ({"messages": list(messages)} as request):
            system = [{"role": "system", "content": request["system"]}] if request.get("system") else []
        case list(messages):
            system = []
        case _:
            return None
    if messages and all(isinstance(item, dict) and "role" in item and "text" not in item for item in messages):
        return system + messages
    return None


def is_prompt_file(prompt: Any) -> bool:
    """Tell whether `inspect`'s prompt names a file. Text of several lines, and a list of messages, do not."""
    return isinstance(prompt, PathLike) or (isinstance(prompt, str) and "\n" not in prompt)


def read_prompt(path: Path) -> str | list[Any]:
    if messages := messages_in(path):
        return messages
    if _is_json_file(path):
        raise AttnshareError(
            f'{path} is not valid JSON with chat messages, as in [{{"role": "user", "content": "..."}}].'
        )
    return read_text(path).removesuffix("\n")  # an editor's last line break is no part of the prompt


def without_last_reply(messages: Sequence[Any]) -> tuple[list[Any], str | None]:
    """Take the assistant's reply off the end of a log, if it has one."""
    match messages:
        case [*earlier, {"role": "assistant", "content": str(reply)}] if earlier:
            return earlier, reply
        case [*earlier, {"role": "assistant", "content": list(parts)}] if earlier:
            return earlier, "\n\n".join(part.get("text", "") for part in parts if isinstance(part, dict)).strip()
    return list(messages), None
