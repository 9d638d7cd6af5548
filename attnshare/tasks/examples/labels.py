"""Keep a row's other fields as columns of its trials, so that results can be grouped by them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from attnshare.question import Question
from attnshare.results.columns import LABEL_PREFIX, is_taken

LARGEST_EXACT = 2**53  # a larger whole number would be rounded in a column of floats


def with_typed_labels(questions: Sequence[Question], columns: Collection[str]) -> list[Question]:
    """Give each label one type in all the rows, and a prefix if its name is taken."""
    values: dict[str, list[Any]] = {}
    for question in questions:
        for name, value in question.labels.items():
            values.setdefault(name, []).append(value)
    types = {name: _common_type(of_label) for name, of_label in values.items()}
    names = {name: LABEL_PREFIX + name if is_taken(name, columns) else name for name in types}

    def typed(question: Question) -> Question:
        return replace(question, labels={names[name]: types[name](value) for name, value in question.labels.items()})

    return [typed(question) if question.labels else question for question in questions]


def _common_type(values: Sequence[Any]) -> type:
    kinds = {float if isinstance(value, float) else type(value) for value in values}
    decimals = [value for value in values if isinstance(value, float) and value % 1]
    are_versions = len(set(decimals)) < len(set(map(str, decimals)))  # as numbers, 1.1 and 1.10 would be one
    if are_versions or any(isinstance(value, int) and abs(value) >= LARGEST_EXACT for value in values):
        return str
    if len(kinds) == 1:
        return kinds.pop()
    return float if kinds == {int, float} else str
