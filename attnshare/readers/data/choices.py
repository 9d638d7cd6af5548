"""Read the options of multiple-choice rows, and which of them is right.

An answer may be an option's letter, its number or its text. One reading must serve all the rows of a file, since "1" or
"A" can be read in several ways.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import count, takewhile
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.question import Question
from attnshare.readers.cells import cell_text, is_blank, structured

# How columns of single options may be named: a stem, and then letters or numbers that start at 0 or at 1.
STEMS = (("choice", 0), ("choice", 1), ("option", 0), ("option", 1), ("", None))
# Each reading is named as the field by which a user chooses it.
LETTER, INDEX, NUMBER, TEXT = "answer_letter", "answer_index", "answer_number", "answer_text"
READINGS = {LETTER: "a letter", INDEX: "a number from 0", NUMBER: "a number from 1", TEXT: "an option's text"}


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


def labels_in_cell(cell: Any, column: str) -> list[str]:
    """Read the names that a cell gives its own options, as ARC's `label` does. A plain list gives none."""
    options = structured(cell, column)
    if not isinstance(options, dict):
        return []
    return [str(label).lower() for label in (options.get("label", ()) if "text" in options else options)]


def without_trailing_blanks(options: Sequence[Any]) -> list[Any]:
    """Drop the empty cells of a question that has fewer options than its file has columns."""
    kept = list(options)
    while kept and is_blank(kept[-1]):
        kept.pop()
    return kept


def checked_options(options: Sequence[Any]) -> tuple[str, ...]:
    if not 2 <= len(options) <= len(ascii_lowercase) or any(map(is_blank, options)):
        raise ValueError(
            "expected 2 to 26 choices, with none blank before the last, as choice0, choice1, ..., as A, B, ..., "
            "or as a list"
        )
    return tuple(map(cell_text, options))


def with_right_letters(questions: Sequence[Question], readings: Sequence[str]) -> list[Question]:
    """Turn the answer of each question that has choices into the right option's letter.

    `readings` are those that the file's layout allows. Those that fit every row must agree.
    """
    keyed = [question for question in questions if question.choices and question.answers]
    rights = {reading: [_right_option(question, reading) for question in keyed] for reading in readings}
    fitting = {reading: places for reading, places in rights.items() if None not in places}
    if not fitting:
        closest = min(rights, key=lambda reading: rights[reading].count(None))
        misfit = keyed[rights[closest].index(None)]
        allowed = ", or ".join(READINGS[reading] for reading in readings)
        raise AttnshareError(
            f"{misfit.where}: the answer is {misfit.answers[0][:60]!r}, which does not name one of its "
            f"{len(misfit.choices)} options as {READINGS[closest]}. Give every answer of the file in one way: "
            f"{allowed}."
        )
    (reading, places), *others = fitting.items()
    for other, other_places in others:
        for question, place, other_place in zip(keyed, places, other_places, strict=True):
            if place != other_place:
                raise AttnshareError(
                    f"{question.where}: the answer {question.answers[0][:60]!r} may be {READINGS[reading]} or "
                    f"{READINGS[other]}, and those are different options. Say which, with --field {reading}=COLUMN or "
                    f"--field {other}=COLUMN (in Python, fields=)."
                )
    letters = iter(ascii_uppercase[place or 0] for place in places)
    return [replace(one, answers=(next(letters),)) if one.choices and one.answers else one for one in questions]


def _right_option(question: Question, reading: str) -> int | None:
    """Find the option that a question's answer names under one reading. Return None if it names none."""
    answer, n_options = question.answers[0].strip(), len(question.choices)
    if reading == TEXT:
        names = [option.strip() for option in question.choices]
        if answer not in names:
            answer, names = answer.lower(), [name.lower() for name in names]
    elif reading == LETTER:
        answer, names = answer.lower().strip("().:"), list(ascii_lowercase[:n_options])
    else:
        first = 1 if reading == NUMBER else 0
        answer, names = re.sub(r"[.,]0+$", "", answer), [str(first + place) for place in range(n_options)]
    return names.index(answer) if answer in names else None
