"""Read the options of a multiple-choice row, and which of them is right."""

import re
from collections.abc import Collection, Sequence
from itertools import count, takewhile
from string import ascii_lowercase
from typing import Any

from attnshare.question import Choices
from attnshare.readers.cells import cell_text, is_blank, structured

# How columns of single options may be named: a stem, and then letters or numbers that start at 0 or at 1.
STEMS = (("choice", 0), ("choice", 1), ("option", 0), ("option", 1), ("", None))


def option_columns(columns: Collection[str]) -> list[str]:
    """Find the run of columns that each hold one option, such as choicea, choiceb or a, b. Names are squashed."""
    for stem, first_number in STEMS:
        numbers = () if first_number is None else map(str, count(first_number))
        for marks in (numbers, ascii_lowercase):
            if run := list(takewhile(columns.__contains__, (stem + mark for mark in marks))):
                return run
    return []


def options_in_cell(cell: Any, column: str) -> list[Any]:
    """Read options from one cell: a list, a record with a list of `text`, or a record from letters to options."""
    options = structured(cell, column)
    if isinstance(options, dict):
        options = options.get("text", list(options.values()))
    return options if isinstance(options, list) else []


def without_trailing_blanks(options: Sequence[Any]) -> list[Any]:
    """Drop the empty cells of a question that has fewer options than its file has columns."""
    kept = list(options)
    while kept and is_blank(kept[-1]):
        kept.pop()
    return kept


def choices_of(options: Sequence[Any], answer: str, columns_count_from_1: bool = False) -> Choices:
    """Check the options, and find the right one. The answer is its letter, its number from 0, or its text."""
    if not 2 <= len(options) <= len(ascii_lowercase) or any(map(is_blank, options)):
        raise ValueError(
            "expected 2 to 26 choices, with none blank before the last, as choice0, choice1, ..., as A, B, ..., "
            "or as a list"
        )
    texts = tuple(map(cell_text, options))
    mark = re.sub(r"[.,]0+$", "", answer.strip().lower())
    letters = list(ascii_lowercase[: len(texts)])
    numbers = [] if columns_count_from_1 else [str(number) for number in range(len(texts))]
    by_text = [text.strip().lower() for text in texts]
    for given, marks in ((mark.strip("().:"), letters), (mark, numbers), (answer.strip().lower(), by_text)):
        if given in marks:
            return Choices(texts, marks.index(given))
    raise ValueError(
        f"the answer is {answer[:60]!r}. Give a letter from A to {letters[-1].upper()}, an option's text, "
        f"or a number from 0 to {len(texts) - 1} with the choices counted from 0"
    )
