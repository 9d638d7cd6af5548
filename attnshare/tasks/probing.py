"""Which task `probe` runs: needle trials, or the one that the first row of the user's data is for."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from attnshare import defaults
from attnshare.errors import AttnshareError
from attnshare.readers.files import Record, records
from attnshare.readers.rows import FIELDS
from attnshare.tasks.examples.task import Examples
from attnshare.tasks.multiple_choice import MultipleChoice, has_choices
from attnshare.tasks.needle.task import Needle
from attnshare.tasks.position.key_value import KeyValue
from attnshare.tasks.settings import validate
from attnshare.tasks.task import Task


def _first_row(data: Any) -> Record:
    with suppress(AttnshareError):  # the task names the fault, when it reads the file
        if isinstance(data, str | Path) and (path := Path(data).expanduser()).is_file():
            return next((row for _, row in records(path, (*FIELDS, "input"))), {})
    return {}


def probe_task(data: Any, **settings: Any) -> Task:
    """A setting that is None takes the default of its task."""
    given, row = {key: value for key, value in settings.items() if value is not None}, _first_row(data)
    kind: type[Task]
    preset: dict[str, Any]
    if data is None:
        kind, preset, about = Needle, defaults.PROBE, "needle trials"
    elif isinstance(pairs := row.get("ordered_kv_records"), list):
        kind, preset, about = KeyValue, {"data": data, "sizes": len(pairs)}, "key-value rows"
    elif has_choices(row) and not row.keys() & {"documents", "context", "ctxs", "paragraphs", "prompt"}:
        gaps = [0, *np.ravel(given.pop("lengths", defaults.PROBE["lengths"])).tolist()]
        kind, preset, about = MultipleChoice, {"data": data, "gaps": gaps}, "multiple-choice rows"
    else:
        kind, preset, about = Examples, {"data": data}, "your own data"
    if foreign := [key for key in given if key not in kind.model_fields]:
        raise AttnshareError(f"{foreign[0]} does not apply to {about}.")
    return validate(kind, preset | given)
