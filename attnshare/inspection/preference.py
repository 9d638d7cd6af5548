"""Find which of several chunks has the greatest value of a field. The values may be numbers, dates or versions."""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pandas as pd

LAST_ZERO = re.compile(r"\.\d*[1-9]0+$")


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _decimal_comma(text: str) -> float:
    return _number(text.replace(",", "."))


def _thousands(text: str) -> float:
    if not re.fullmatch(r"-?\d{1,3}(,\d{3})*(\.\d+)?", text):
        raise ValueError(text)
    return _number(text.replace(",", ""))


def _version(text: str) -> tuple[int, ...]:
    if re.fullmatch(r"\d{1,2}\.\d{1,2}\.\d{4}", text):
        raise ValueError(f"{text} is a date")
    return tuple(map(int, text.lower().removeprefix("v").split(".")))


def _date(text: str, dayfirst: bool) -> Any:
    if not re.search(r"(?<![\d.,])\d{4}(?![\d,])|\d+([/.-])\w+\1\d\d\b|\.\d{4}\b", text):
        raise ValueError(f"{text} has no year")
    with warnings.catch_warnings(action="ignore"):  # pandas warns where only the other order is a date
        return pd.to_datetime(text, dayfirst=dayfirst and not text[:4].isdigit(), utc=True)


def _numbered(texts: Sequence[str]) -> list[int]:
    """Take the numbers out of names that differ in one number alone, such as config-v9 and config-v10."""
    pieces = [re.split(r"(\d+)", text) for text in texts]
    if len({tuple(split[::2]) for split in pieces}) > 1:
        return []
    differing = [column for column in zip(*(split[1::2] for split in pieces), strict=True) if len(set(column)) > 1]
    return list(map(int, differing[0])) if len(differing) == 1 else []


PARSERS: list[Callable[[str], Any]] = [
    _number,  # this comes first, as the only parser of values that are numbers already
    _decimal_comma,
    _thousands,
    _version,
    partial(_date, dayfirst=False),
    partial(_date, dayfirst=True),
]


def _indices_of_max(keys: Sequence[Any]) -> tuple[int, ...]:
    return tuple(index for index, key in enumerate(keys) if key == max(keys))


def greatest(values: Sequence[object], field: str = "") -> list[int]:
    """Return the indices of a field's greatest value. Raise ValueError unless every parser that fits all agrees."""
    texts = [str(value).strip() for value in values]
    winners = set()
    if None in values:
        raise ValueError("one of them has no value")
    if re.search(r"version|release", field, re.IGNORECASE):
        with suppress(ValueError):
            return list(_indices_of_max(list(map(_version, texts))))
    # A JSON number that is written as 1.10 may well be a version.
    are_numbers = all(isinstance(value, int | float) for value in values) and not any(map(LAST_ZERO.search, texts))
    for parse in PARSERS[:1] if are_numbers else PARSERS:
        with suppress(ValueError, OverflowError):
            winners.add(_indices_of_max(list(map(parse, texts))))
    if not winners and (numbers := _numbered(texts)):
        winners.add(_indices_of_max(numbers))
    shown = " and ".join(map(repr, texts))
    if not winners:
        raise ValueError(f"{shown} are not all numbers, dates or versions")
    if len(winners) > 1:
        raise ValueError(f"{shown} can be ordered in two ways; write dates as 2024-02-01 and versions as v1.10")
    return list(winners.pop())
