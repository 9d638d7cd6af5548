"""What a folder may hold under `keep_outputs = false`. A column of texts stays only if its declaration says so.

A plain hash would give a short answer away to anyone who tries each one. So every digest of the user's text is keyed,
and the key stays on the user's machine, outside the folder.
"""

import hmac
import re
import secrets
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from attnshare.errors import AttnshareError
from attnshare.output import cache_folder, replacing, writing
from attnshare.results.columns import COLUMNS

KEYED = "keyed:"  # the start of a setting that stands for a text
PLAIN_WORDINGS = ("published", "lead-in")
# These settings hold attnshare's own words, or the names of columns and functions. Any other text is keyed.
PLAIN_SETTINGS = {"task", "conditions", "filler", "evidence", "distractors", "judge", "fix", "fields", "keep_labels"}


# What a message quotes, as Python prints it. A quotation that was cut short runs to the end of the message.
QUOTED = re.compile(r"""(?<!\w)(['"])(?:\\.|(?!\1).)*(?:\1|\Z)""", re.DOTALL)


@contextmanager
def errors_without_quotes(is_private: bool) -> Iterator[None]:
    """Blank whatever an error quotes from a private run, since errors end up in the logs of a build."""
    try:
        yield
    except AttnshareError as error:
        if not is_private:
            raise
        raise type(error)(QUOTED.sub("(text not shown)", str(error))) from None


def key_file() -> Path:
    return cache_folder() / "key"


def secret_key() -> bytes:
    """Read this user's key, or make it if there is none yet."""
    path = key_file()
    with writing(path):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):  # several shards may start at once
                if not path.exists():
                    with replacing(path) as file:
                        Path(file.name).chmod(0o600)
                        file.write(secrets.token_hex(32).encode())
        return path.read_bytes().strip()


def _digest(key: bytes, value: object) -> str:
    return hmac.new(key, repr(value).encode(errors="replace"), "sha256").hexdigest()[:16]


def private_row(row: Mapping[str, Any], own: Collection[str], labels: Collection[str], key: bytes) -> dict[str, Any]:
    """Keep what may stay of a trial. `own` are the task's own columns, and `labels` are those that the user named."""
    kept = {}
    for name, value in row.items():
        column = COLUMNS.get(name) if name in own else None
        if column and column.words == "a digest" and value is not None and value not in PLAIN_WORDINGS:
            digest = _digest(key, value)
            kept[name] = int(digest[:12], 16) if name == "haystack" else digest
        elif name in labels or (column and not column.may_hold_users_text):
            kept[name] = value
    return kept


def _has_text(value: object) -> bool:
    return any(map(_has_text, value)) if isinstance(value, list) else isinstance(value, str | dict)


def private_values(values: Mapping[str, Any], key: bytes) -> dict[str, Any]:
    """Put a keyed digest in place of each value that holds text."""
    return {name: KEYED + _digest(key, value) if _has_text(value) else value for name, value in values.items()}


def private_settings(settings: Mapping[str, Any], defaults: Mapping[str, Any], key: bytes) -> dict[str, Any]:
    """Put a keyed digest in place of each setting that holds a text of the user's, or a digest of one."""

    own = {
        name: value for name, value in settings.items() if name not in PLAIN_SETTINGS and value != defaults.get(name)
    }
    keyed = dict(settings) | private_values(own, key)
    if "code" in settings:
        keyed["code"] = {name: _digest(key, digest) for name, digest in settings["code"].items()}
    return keyed
