"""What some trials hold, such as fixes, thoughts or RULER's scores. The analysis asks this, and never their columns.

A folder's record says what it holds. A table that has no record gets one as it is read. Since several sources may be
merged, each row is then marked with what its own source holds.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from attnshare.results.column import Holds
from attnshare.results.column_types import given, has
from attnshare.results.declarations import Declarations
from attnshare.results.folder import RunRecord
from attnshare.results.task_designs import NEEDLE

# In a table without a record, a value in one of these columns shows what its row holds. No label can have these names.
SIGNS = {
    Holds.QUESTIONS: "golds",
    Holds.TRACED: "source_traced",
    Holds.SUPPORT: "sentence_verdicts",
    Holds.LOGGED: "reply_logged",
    Holds.RULER: "score",
    Holds.FIXES: "tokens_run",
    Holds.THOUGHTS: "thought_tokens",
    Holds.COMPRESSION: "compressed_by",
}
OF_DESIGN = {"gap": Holds.GAPS, "position": Holds.POSITIONS}


def _mark(part: Holds) -> str:
    return f"holds {part}"  # no label has a space in its name


def with_contents(trials: pd.DataFrame, declared: Declarations, record: RunRecord | None) -> pd.DataFrame:
    """Mark each trial of one source with what it holds."""
    tasks = trials["task"] if "task" in trials else pd.Series(NEEDLE, trials.index)
    flags = {Holds.NEEDLES: tasks == NEEDLE}
    for design, part in OF_DESIGN.items():
        flags[part] = tasks.isin([task for task, one in declared.by_task.items() if one.design == design])
    if record and "holds" in record:
        flags |= {part: pd.Series(part in record["holds"], trials.index) for part in SIGNS}
    else:
        flags |= {part: given(trials, column) for part, column in SIGNS.items()}
    return trials.assign(**{_mark(part): np.where(held, 1.0, np.nan) for part, held in flags.items() if held.any()})


def without_contents(trials: pd.DataFrame) -> pd.DataFrame:
    return trials.drop(columns=list(map(_mark, Holds)), errors="ignore")


def holding(trials: pd.DataFrame, *parts: Holds) -> pd.Series:
    """Flag the trials that hold any of these parts."""
    return given(trials, *map(_mark, parts))


def holds(trials: pd.DataFrame, part: Holds) -> bool:
    return has(trials, _mark(part))


def trial_holds(trial: Mapping[str, Any], part: Holds) -> bool:
    """Tell what one trial holds, where it is read without its record."""
    return trial.get(SIGNS[part]) is not None
