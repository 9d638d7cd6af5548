"""Choose the task that `probe` runs: needle trials, or the task that the first row of the user's data is for."""

from typing import Any

import numpy as np

from attnshare import defaults
from attnshare.errors import AttnshareError
from attnshare.readers.data.layouts import checked_fields
from attnshare.readers.data.source import Data
from attnshare.tasks.examples.task import Examples
from attnshare.tasks.multiple_choice import MultipleChoice
from attnshare.tasks.needle.task import Needle
from attnshare.tasks.position.key_value import KeyValue
from attnshare.tasks.settings import validate
from attnshare.tasks.task import Task

IN_WORDS = {
    Needle: "needle trials",
    KeyValue: "key-value rows",
    MultipleChoice: "multiple-choice rows",
    Examples: "your own data",
}


def probe_task(data: Any, **settings: Any) -> Task:
    """Build the task from `probe`'s arguments. A setting that is None takes its task's default."""
    given = {key: value for key, value in settings.items() if value is not None}
    if data is None:
        kind, preset = Needle, dict(defaults.PROBE)
    else:
        kind, preset = _task_for(validate(Examples, {"data": data, "fields": given.get("fields", {})}).data, given)
    for key in given:
        if key not in kind.model_fields:
            raise AttnshareError(f"{key} does not apply to {IN_WORDS[kind]}.")
    return validate(kind, preset | given)


def _task_for(data: Data, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the class of the task for this data, and its preset. For multiple choice, `lengths` become gaps."""
    row = next(data.rows(checked_fields(given.get("fields", {}))), None)
    if row is None:
        return Examples, {"data": data}
    try:
        pairs = row.value(("ordered_kv_records",), is_list=True)
        has_options = len(row.options()[0]) > 1
    except ValueError as error:
        raise AttnshareError(f"{row.where}: {error}.") from None
    if isinstance(pairs, list):
        return KeyValue, {"data": data, "sizes": len(pairs)}
    if has_options and row.layout.kind == "documents" and not row.has_documents():
        lengths = given.pop("lengths", defaults.PROBE["lengths"])
        return MultipleChoice, {"data": data, "gaps": [0, *np.ravel(lengths).tolist()]}
    return Examples, {"data": data}
