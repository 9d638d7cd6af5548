"""Look up what each task has declared about its conditions and its design."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from attnshare.results.conditions import Condition, Declaration, Role
from attnshare.results.folder import RunRecord
from attnshare.results.task_designs import DECLARATIONS


@dataclass(frozen=True)
class Declarations:
    by_task: Mapping[str, Declaration] = field(default_factory=DECLARATIONS.copy)

    @classmethod
    def of(cls, trials: pd.DataFrame, record: RunRecord | None) -> "Declarations":
        """Find a declaration for each task in one table: in its run's record, or else among attnshare's own tasks."""
        by_task = dict(DECLARATIONS)
        if record and "declaration" in record:
            by_task[record["experiment"]["task"]] = Declaration.from_record(record["declaration"])
        for task in set(trials["task"].dropna().unique()) - by_task.keys() if "task" in trials else ():
            borrowed = _most_alike(trials[trials["task"] == task])
            by_task[task] = replace(borrowed, axes=tuple(record["axes"])) if record and "axes" in record else borrowed
        return cls(by_task)

    def __or__(self, other: "Declarations") -> "Declarations":
        return Declarations({**self.by_task, **other.by_task})

    def condition(self, row: Mapping[str, Any]) -> Condition:
        """Return the condition of a trial, or of a table's row.

        One that its task lacks is sought in the other tasks.
        """
        for declaration in (self.by_task.get(row.get("task", ""), Declaration()), *self.by_task.values()):
            for condition in declaration.conditions:
                if condition.name == row["condition"]:
                    return condition
        return Condition(str(row["condition"]))

    def place(self, row: Mapping[str, Any]) -> int:
        """Give the place of a row's condition in its task's order. One that is not declared comes after the others."""
        names = [condition.name for condition in self.by_task.get(row.get("task", ""), Declaration()).conditions]
        return names.index(row["condition"]) if row["condition"] in names else len(names)

    def where(self, table: pd.DataFrame, test: Callable[[Condition], object]) -> pd.Series:
        """Flag the rows of a table whose condition passes a test."""
        flags = pd.Series(False, table.index)
        if "condition" not in table:
            return flags
        keys = [key for key in ("task", "condition") if key in table]
        for row in table[keys].drop_duplicates().dropna().to_dict("records"):
            if test(self.condition(row)):
                flags |= table[keys].eq(pd.Series(row)).all(axis=1)
        return flags

    def is_baseline(self, table: pd.DataFrame) -> pd.Series:
        return self.where(table, lambda condition: condition.is_baseline)

    def has_role(self, table: pd.DataFrame, role: Role) -> pd.Series:
        return self.where(table, lambda condition: condition.role == role)

    def headline(self, table: pd.DataFrame) -> pd.DataFrame:
        """Keep the rows of the condition that leads the findings, in a table of one design."""
        rows = table[[key for key in ("task", "condition") if key in table]].drop_duplicates().to_dict("records")
        leading = max(rows, key=lambda row: self.condition(row).headline)
        return table[table["condition"] == leading["condition"]]


def _most_alike(trials: pd.DataFrame) -> Declaration:
    """For a task that has no declaration, borrow that of the known task whose conditions and axes fit it best."""
    conditions = set(trials["condition"].dropna().unique()) if "condition" in trials else set()

    def likeness(declaration: Declaration) -> tuple[int, bool]:
        shared = len(conditions & {condition.name for condition in declaration.conditions})
        has_axes = declaration.axes[0] in trials and trials[declaration.axes[0]].notna().any()
        return (shared, bool(has_axes)) if shared and (has_axes or declaration.design == "length") else (0, False)

    return max(DECLARATIONS.values(), key=likeness)
