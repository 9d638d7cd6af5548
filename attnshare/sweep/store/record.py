"""run.json: what made a folder's trials, and whether another run may add to them."""

import math
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.folder import FORMAT_VERSION, arm_name
from attnshare.sweep.experiment import default_settings, settings_of
from attnshare.tasks.task import Task

PACKAGES = ("attnshare", "torch", "transformers", "tokenizers", "numpy", "pyarrow")
CHANGES = ("checkpoint", "config", "ablate", "hooks")  # absent where a variant makes none
MAY_VARY = ("device", "engine_path")
Record = dict[str, Any]
installed = cache(version)


def updated(
    folder: Path, record: Record | None, task: Task, own: Task, arm: tuple[str, str], facts: Mapping[str, Any]
) -> Record:
    """The record with this arm's run in it, at its `own` counts. A difference that would mix two things is refused."""
    settings, name = settings_of(task), arm_name(*arm)
    counts = {
        key: value for key, value in (settings if own is task else settings_of(own)).items() if key in task.growing
    }
    record = record or {"format_version": FORMAT_VERSION, "experiment": settings, "packages": {}, "models": {}}
    stored, model = record["experiment"], record["models"].get(name, {})

    # A setting that is newer than the folder was at its default there.
    before = default_settings(type(task)) | stored | model.get("counts", {})
    changed = {k: v for k, v in settings.items() if k not in (*task.growing, *task.free) and v != before.get(k)}
    changed |= {key: value for key, value in counts.items() if model and not _extends(before.get(key), value)}
    if changed:
        raise AttnshareError(
            f"{folder} holds another run of {name if model else 'this kind'}: "
            f"{_differences(before, {'task': task.name} if 'task' in changed else changed)}. Only more trials, "
            "lengths or models can be added to a folder. Change it back, or choose another --out."
        )
    fixed = [key for key in facts if model and (key in CHANGES or (key in model and key not in MAY_VARY))]
    if changed := {key: facts[key] for key in fixed if facts[key] != model.get(key)}:
        named = {key: value for key, value in changed.items() if key != "identity"}
        cause = _differences(model, named) or "its config, tokenizer, chat template or weights have changed"
        raise AttnshareError(
            f"{folder} holds another run of {name}: {cause}. Give this one a name of its own with --variant, "
            "change it back, or choose another --out."
        )
    known = {key: _joined(model.get(key), value) if key in MAY_VARY else value for key, value in facts.items() if value}
    return record | {
        "format_version": FORMAT_VERSION,
        "experiment": settings,
        "axes": list(task.axes),
        "packages": {own: _joined(record["packages"].get(own), installed(own)) for own in PACKAGES},
        "models": record["models"] | {name: model | {"model": arm[0], "variant": arm[1]} | known | {"counts": counts}},
    }


def _differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    return "; ".join(f"{key} was {_brief(before.get(key))} and is now {_brief(value)}" for key, value in now.items())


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
