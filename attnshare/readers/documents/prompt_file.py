"""Read a whole prompt that a user has saved: as plain text, or as chat messages in JSON."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.readers.files import read_text, suffix_of
from attnshare.readers.messages.reading import conversation_in, read_messages
from attnshare.readers.messages.values import Messages
from attnshare.readers.tables import JSON_LINES


def _is_json_file(path: Path) -> bool:
    return suffix_of(path) in (".json", *JSON_LINES) and path.is_file()


def request_in(path: Path) -> Mapping[str, Any] | None:
    """Return the request in a file, or None if it has none.

    Its messages may also stand alone, as a list or one a line.
    """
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

    for request in (
        content,
        {"messages": content},
        *(content if isinstance(content, list) and len(content) == 1 else ()),
    ):
        if isinstance(request, Mapping) and conversation_in(request):
            return request
    return None


def is_prompt_file(prompt: Any) -> bool:
    """Tell whether `inspect`'s prompt names a file. Text of several lines, and a list of messages, do not."""
    return isinstance(prompt, PathLike) or (isinstance(prompt, str) and "\n" not in prompt)


def read_prompt(prompt: Any) -> str | Messages:
    """Read `inspect`'s prompt: a file, text, a list of messages, or a request that holds them."""
    name = str(prompt) if is_prompt_file(prompt) else "The prompt"
    if is_prompt_file(prompt):
        prompt = request_in(Path(prompt)) or _plain_text(Path(prompt))
    if isinstance(prompt, str):
        return prompt
    try:
        return read_messages(prompt if isinstance(prompt, Mapping) else {"messages": prompt})
    except ValueError as error:
        raise AttnshareError(f"{name}: {error}.") from None


def _plain_text(path: Path) -> str:
    if _is_json_file(path):
        raise AttnshareError(
            f'{path} is not valid JSON with chat messages, as in [{{"role": "user", "content": "..."}}].'
        )
    return read_text(path).removesuffix("\n")  # an editor's last line break is no part of the prompt
