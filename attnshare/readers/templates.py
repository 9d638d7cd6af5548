"""Read a user's own prompt template and system message, each given as text or as a file."""

import json
import re
from collections.abc import Mapping
from os import PathLike
from os.path import isfile
from pathlib import Path
from typing import Any

from attnshare.readers.files import read_text

JSON_START = re.compile(r'\s*(\[\s*\{\s*"|\{\s*"(messages|model|system)")')
FILE_NAME = re.compile(r"[^\s{}]+\.\w{1,6}")


def text_or_file(given: Any, folder: Path | None = None) -> Any:
    """Read the file that a value names. A lone word with a suffix must be a file, so that a slip is no prompt."""
    if not isinstance(given, str | PathLike):
        return given
    path = (folder or Path()) / given
    if isinstance(given, PathLike) or FILE_NAME.fullmatch(given) or isfile(path):  # noqa: PTH113 (Path raises on a long text)
        return read_text(path).removesuffix("\n")  # an editor's last line break is no part of the prompt
    return given


def template_of(given: Any, folder: Path | None = None) -> str | tuple[tuple[str, str], ...]:
    """Give a template as text, or as the role and the words of each message."""
    template = text_or_file(given, folder)
    is_json_file = template != given and str(given).lower().endswith(".json")
    if isinstance(template, str) and (is_json_file or JSON_START.match(template)):
        try:
            template = json.loads(template)
        except ValueError as error:
            raise ValueError(f"it is not valid JSON: {error}") from None
    if isinstance(template, Mapping) and "messages" in template:  # a whole request
        system = [{"role": "system", "content": template["system"]}] if template.get("system") else []
        template = [*system, *template["messages"]]
    if isinstance(template, str):
        return template
    if not isinstance(template, list | tuple):
        raise ValueError("must be text, a list of messages, or a file of either")
    return tuple(map(_message, template))


def _message(message: Any) -> tuple[str, str]:
    match message:
        case {"role": str(role), "content": str(words)} | [str(role), str(words)]:
            return role.lower(), words
    raise ValueError('each message needs a role and text, as in {"role": "user", "content": "{question}"}')
