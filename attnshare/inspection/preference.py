"""Which of several chunks has the greatest value of a field: a number, a date or a version."""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pandas as pd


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
    """Names that differ in one number alone, such as config-v9 and config-v10."""
    pieces = [re.split(r"(\d+)", text) for text in texts]
    if len({tuple(own[::2]) for own in pieces}) > 1:
        return []
    differing = [column for column in zip(*(own[1::2] for own in pieces), strict=True) if len(set(column)) > 1]
    return list(map(int, differing[0])) if len(differing) == 1 else []


READINGS: list[Callable[[str], Any]] = [
    _number,  # first: the only reading of a value that is a number already
    _decimal_comma,
    _thousands,
    _version,
    partial(_date, dayfirst=False),
    partial(_date, dayfirst=True),
]


def greatest(values: Sequence[object]) -> list[int]:
    """The indices of the greatest value. Every reading that fits all the values must agree."""
    texts, winners = [str(value).strip() for value in values], set()
    if None in values:
        raise ValueError("one of them has no value")
    for read in READINGS[:1] if all(isinstance(value, int | float) for value in values) else READINGS:
        with suppress(ValueError, OverflowError):
            keys = list(map(read, texts))
            winners.add(tuple(i for i, key in enumerate(keys) if key == max(keys)))
    if not winners and (keys := _numbered(texts)):
        winners.add(tuple(i for i, key in enumerate(keys) if key == max(keys)))
    shown = " and ".join(map(repr, texts))
    if not winners:
        raise ValueError(f"{shown} are not all numbers, dates or versions")
    if len(winners) > 1:
        raise ValueError(f"{shown} can be ordered in two ways; write dates as 2024-02-01 and versions as v1.10")
    return list(winners.pop())
