"""A row's other fields, kept as columns."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from attnshare.folder import LABEL_PREFIX
from attnshare.readers.rows import Example
from attnshare.tasks.task import COLUMNS

# Analysis goes by the columns that a table has, so a label must not pass for one of another task's.
MEANINGFUL = {
    *("size", "position", "gap", "recall", "source", "options", "choice", "needles", "needle_index", "rivals", "seed"),
    *("rival_style", "planted", "prefers", "intervention", "target", "dose", "distractors", "error", "masses", "hop"),
    *("l", "l_eff", "nd", "d_sim", "lp_rival", "expected_sha256", "most_decoded", "read_at", "n", "accuracy"),
}


def typed_labels(examples: Sequence[Example], taken: Collection[str]) -> list[Example]:
    """Each label gets one type in all the rows: that of its values if they agree, or else text."""
    types: dict[str, set[type]] = {}
    for example in examples:
        for name, value in example.labels.items():
            types.setdefault(name, set()).add(str if isinstance(value, int) and abs(value) >= 2**53 else type(value))
    common = {
        name: float if own == {int, float} else own.pop() if len(own) == 1 else str for name, own in types.items()
    }
    reserved = {*MEANINGFUL, *COLUMNS, *taken}
    names = {name: LABEL_PREFIX * (name in reserved or name.startswith(("share", "a_"))) + name for name in types}
    return [
        replace(example, labels={names[name]: common[name](value) for name, value in example.labels.items()})
        if example.labels
        else example
        for example in examples
    ]
