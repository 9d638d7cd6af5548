"""Keep a row's other fields as columns of its trials, so that results can be grouped by them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from attnshare.question import Example
from attnshare.results.columns import COMMON, LABEL_PREFIX

LARGEST_EXACT = 2**53  # a larger whole number would be rounded in a column of floats


def with_typed_labels(examples: Sequence[Example], taken: Collection[str]) -> list[Example]:
    """Give each label one type in all the rows, and a prefix if a column of the trials already has its name."""
    types_seen: dict[str, set[type]] = {}
    for example in examples:
        for name, value in example.labels.items():
            is_too_large = isinstance(value, int) and abs(value) >= LARGEST_EXACT
            types_seen.setdefault(name, set()).add(str if is_too_large else type(value))
    types = {name: _common_type(seen) for name, seen in types_seen.items()}
    names = {}
    for name in types:
        is_taken = name in taken or name in COMMON or name.startswith("share")
        names[name] = LABEL_PREFIX + name if is_taken else name

    def typed(example: Example) -> Example:
        return replace(example, labels={names[name]: types[name](value) for name, value in example.labels.items()})

    return [typed(example) if example.labels else example for example in examples]


def _common_type(seen: set[type]) -> type:
    if len(seen) == 1:
        return next(iter(seen))
    return float if seen == {int, float} else str
