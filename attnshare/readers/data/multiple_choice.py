"""Read multiple-choice rows that have no documents, such as MMLU's."""

from attnshare.output import brief
from attnshare.question import Example
from attnshare.readers.data.rows import Row
from attnshare.readers.data.source import Data, Fields


def read_multiple_choice(data: Data, fields: Fields | None = None) -> list[Example]:
    with data.unchanged():
        return data.read(fields or {}, _understand, _describe)


def _understand(row: Row) -> Example:
    row.require({"question": row.question().strip()}, '{"question": "Which?", "choices": ["a", "b"], "answer": "B"}')
    return Example(row.where, row.question(), (), choices=row.choices())


def _describe(example: Example) -> str:
    assert example.choices
    right = example.choices.options[example.choices.right]
    return (
        f"question {brief(example.question, 70)!r}; {len(example.choices.options)} choices; right {brief(right, 40)!r}"
    )
