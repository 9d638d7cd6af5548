"""The one exception that users catch, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class AttnshareError(ValueError):
    """Something the user can put right. The message names the cause and the remedy."""


class ModelUnavailable(AttnshareError):
    """This model cannot be loaded or read exactly. Other models of the same run may still work."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for a misspelt word."""
    choices = list(known)
    close = get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices)}."


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]
