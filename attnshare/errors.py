"""The one exception that users catch, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class AttnshareError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy."""


class ModelUnavailable(AttnshareError):
    """This model cannot be loaded, or cannot be read exactly. Other models of the same run may still work."""


class SomeModelsFailed(AttnshareError):
    """A run has ended in which some models failed. The trials of the others are stored."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Write the sentence that offers the nearest known word, or else lists all the known words."""
    choices = list(known)
    close = get_close_matches(word.lower(), choices, n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(choices)}."


def first_line(error: BaseException) -> str:
    """Shorten a library's error to one line, so that our own message can quote it."""
    lines = [line.strip() for line in str(error).strip().splitlines()]
    if not lines:
        return type(error).__name__
    if lines[0].endswith(":"):  # the line only announces the cause, which follows it
        return " ".join(lines[:2])[:300]
    return lines[0][:300]
