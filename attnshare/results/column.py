"""Column: the one declaration of a stored column. Its schema, heading, format, privacy and docs all come from it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

import pyarrow as pa

TEXT, WHOLE, REAL, FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()


class Holds(StrEnum):
    """Something that a folder may hold. Its record says which of these it does."""

    NEEDLES = "needles"
    GAPS = "gaps"
    POSITIONS = "positions"
    QUESTIONS = "questions"  # a user's own
    TRACED = "traced replies"
    SUPPORT = "checked sentences"
    LOGGED = "logged replies"
    RULER = "ruler"
    FIXES = "fixes"
    THOUGHTS = "thoughts"
    COMPRESSION = "compression"
    REJUDGED = "new verdicts"


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    meaning: str
    parts: tuple[Holds, ...] = ()  # the folders that store it. By default every one does
    heading: str = ""  # in a table, if that is not its name
    format: str = ""  # of its numbers, as Python's `format` takes it
    # What a column of texts holds. Under `keep_outputs = false`, ours stay, a digest is keyed, and the user's are
    # dropped.
    words: Literal["the user's", "ours", "a digest"] = "the user's"
    is_share: bool = False  # it is attention, from 0 to 1
    is_checked: bool = False  # the analysis reads it from anyone's table, so its values are checked
    is_label_elsewhere: bool = False  # in trials that hold none of its parts, a column of this name is a user's label

    @property
    def may_hold_users_text(self) -> bool:
        kind = self.type
        while pa.types.is_list(kind):
            kind = kind.value_type
        return kind == TEXT and self.words == "the user's"
