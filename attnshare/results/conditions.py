"""What a task declares about its conditions, so that the analysis can treat them rightly without knowing their names.

A declaration is stored in the record of each run. So a folder can be analysed where its task's code is absent.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

# The part that a condition plays in a table or a finding:
#   gold_alone    the short prompt itself, as a trial
#   no_context    the question with nothing to read
#   as_given      a user's row as it stands
#   calm, busy    two kinds of filler whose accuracy is compared at the same length
#   swept         the gold item moves through a list
#   retrieved     a retriever chooses the list
#   gap_control   the kind of gap with which the other kinds are compared
Role = Literal["", "gold_alone", "no_context", "as_given", "calm", "busy", "swept", "retrieved", "gap_control"]
# What a task's prompts vary in. This decides which tables and figures its trials get.
Design = Literal["length", "gap", "position"]


@dataclass(frozen=True)
class Condition:
    name: str  # its value in the `condition` column
    description: str = ""  # a sentence for the report
    label: str = ""  # its name in a table or a legend, if that differs
    phrase: str = ""  # its name in a sentence, if that differs
    is_baseline: bool = False  # it is something to compare with, so its trials are in no fit
    role: Role = ""
    headline: int = 0  # of the conditions that were run, the one with the highest number leads the findings
    cause: str = ""  # what it adds to the condition before it, as a cause of loss
    rivals: int = 0  # how many records it adds that a perfect reader could not tell from the needle
    colour: int | None = None  # its place in the colour cycle, which it keeps in every figure

    @property
    def in_table(self) -> str:
        return self.label or self.name

    @property
    def in_sentence(self) -> str:
        return self.phrase or self.in_table


@dataclass(frozen=True)
class Declaration:
    """All that the analysis knows about a task."""

    conditions: tuple[Condition, ...] = ()  # in the order in which they are shown
    axes: tuple[str, ...] = ()  # the columns that the task varies on purpose; each gets a table and a figure
    design: Design = "length"

    def to_record(self) -> dict[str, Any]:
        conditions = [
            {key: value for key, value in asdict(condition).items() if value != getattr(Condition(""), key)}
            for condition in self.conditions
        ]
        return {"conditions": conditions, "axes": list(self.axes), "design": self.design}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Declaration":
        known = {field.name for field in fields(Condition)}
        conditions = ({key: entry[key] for key in known & set(entry)} for entry in record["conditions"])
        return cls(tuple(Condition(**entry) for entry in conditions), tuple(record["axes"]), record["design"])
