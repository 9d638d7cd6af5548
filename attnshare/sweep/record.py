"""run.json: what made a folder's trials, and whether another run may add to them."""

import math
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.folder import FORMAT_VERSION
from attnshare.sweep.experiment import Entry, settings_of
from attnshare.tasks.task import Task

PACKAGES = ("attnshare", "torch", "transformers", "tokenizers", "numpy", "pyarrow")
Record = dict[str, Any]


def updated(folder: Path, record: Record | None, task: Task, entry: Entry, facts: Mapping[str, str]) -> Record:
    """The record with this model's run in it. A difference that would mix two experiments is refused."""
    settings = settings_of(task)
    counts = {key: value for key, value in settings_of(entry.task).items() if key in task.growing}
    record = record or {"format_version": FORMAT_VERSION, "experiment": settings, "packages": {}, "models": {}}
    stored, model = record["experiment"], record["models"].get(entry.name, {})

    # A setting that is newer than the folder was at its default there.
    defaults = {key: field.default for key, field in type(task).model_fields.items()}
    before = {key: stored.get(key, defaults.get(key)) for key in settings} | model | model.get("counts", {})
    fixed = {key: value for key, value in settings.items() if key not in task.growing}
    fixed |= {key: facts[key] for key in ("revision", "dtype") if key in facts and key in model}
    changed = {key: value for key, value in fixed.items() if value != before[key]}
    changed |= {key: value for key, value in counts.items() if model and not _extends(before[key], value)}
    if changed:
        keys = ["task"] if "task" in changed else changed
        differences = "; ".join(f"{key} was {_brief(before[key])} and is now {_brief(changed[key])}" for key in keys)
        raise AttnshareError(
            f"{folder} holds another run of {entry.name if model else 'this kind'}: {differences}. Only more trials, "
            "lengths or models can be added to a folder. Change it back, or choose another --out."
        )
    own = {key: _joined(model.get(key), value) for key, value in facts.items()}
    return record | {
        "experiment": settings,
        "packages": {name: _joined(record["packages"].get(name), version(name)) for name in PACKAGES},
        "models": record["models"] | {entry.name: model | own | {"counts": counts}},
    }


def _joined(before: str | None, now: str) -> str:
    """A run may be resumed on another device, or after an upgrade. The record names them all."""
    return ", ".join(dict.fromkeys([*(before or now).split(", "), now]))


def _extends(old: Any, new: Any) -> bool:
    if isinstance(old, list):
        return set(old) <= set(new)
    return bool((old or math.inf) <= (new or math.inf))  # no count means every question


def _brief(value: object) -> str:
    text = "not set" if value is None else repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
