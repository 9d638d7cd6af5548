"""Say what became of the answer in a thought."""

from collections.abc import Mapping
from typing import Any


def settled_outcome(row: Mapping[str, Any]) -> dict[str, str | None]:
    """Give a trial's `thought_outcome` under its verdict. A trial without a thought gets no such column."""
    outcome = row.get("thought_outcome")
    if not isinstance(outcome, str):
        return {}
    if row["correct"] is None:
        return {"thought_outcome": None}
    is_lost = outcome != "never_found" and not row["correct"]
    return {"thought_outcome": "found_then_lost" if is_lost else outcome.removesuffix("_then_lost")}
