"""run.json, the record of what made a folder's trials. It also decides whether another run may add to them."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.results.folder import FORMAT_VERSION, RunRecord, arm_name
from attnshare.tasks.task import Task

PACKAGES = ("attnshare", "torch", "transformers", "tokenizers", "numpy", "pyarrow")
CHANGES = ("checkpoint", "config", "ablate", "hooks")  # these are absent from an arm that makes no such change
MAY_VARY = ("device", "engine_path")  # from one run of a folder to the next


def with_arm(
    folder: Path, record: RunRecord | None, task: Task, arm_task: Task, names: tuple[str, str], facts: Mapping[str, Any]
) -> RunRecord:
    """Return the record with one arm's run in it. Refuse any difference that would mix two experiments or two models.

    `arm_task` is the task with this model's own counts, and `names` are the model's and the variant's.
    """
    name, settings = arm_name(*names), task.settings()
    counts = {key: value for key, value in arm_task.settings().items() if key in task.growing_settings}
    record = record or {"format_version": FORMAT_VERSION, "experiment": settings, "packages": {}, "models": {}}
    stored_arm = record["models"].get(name, {})
    _require_same_experiment(folder, record, task, name, counts)
    if stored_arm:
        _require_same_arm(folder, stored_arm, name, facts)

    arm = stored_arm | {"model": names[0], "variant": names[1]}
    for key, value in facts.items():
        if value:
            arm[key] = _joined(stored_arm.get(key), value) if key in MAY_VARY else value
    return record | {
        "format_version": FORMAT_VERSION,
        "experiment": settings,
        "axes": list(task.axes),
        "declaration": task.declaration().to_record(),
        "packages": {package: _joined(record["packages"].get(package), _installed(package)) for package in PACKAGES},
        "models": record["models"] | {name: arm | {"counts": counts}},
    }


def with_audit(arm: str, add_to: Callable[[Any], Any], record: RunRecord | None) -> RunRecord:
    """Return the record with more of one arm's audit in it. `add_to` combines the new tally with the stored one."""
    assert record
    audits = record.get("audit", {})
    return record | {"audit": audits | {arm: add_to(audits.get(arm))}}


def _require_same_experiment(folder: Path, record: RunRecord, task: Task, name: str, counts: Mapping[str, Any]) -> None:
    stored_arm = record["models"].get(name, {})
    # Each arm has its own counts. One that lacks a later count was run before it existed, whatever other arms have now.
    later_counts = set(task.growing_settings) & set(task.later_settings)
    shared = {key: value for key, value in record["experiment"].items() if key not in later_counts}
    before = task.settings_in(shared) | stored_arm.get("counts", {})
    may_differ = (*task.growing_settings, *task.harmless_settings)
    changed = {
        key: value for key, value in task.settings().items() if key not in may_differ and value != before.get(key)
    }
    if stored_arm:
        changed |= {key: value for key, value in counts.items() if not _extends(before.get(key), value)}
    if "task" in changed:
        changed = {"task": task.name}
    if changed:
        raise AttnshareError(
            f"{folder} holds another run of {name if stored_arm else 'this kind'}: {_differences(before, changed)}. "
            "Only more trials, lengths or models can be added to a folder. Change it back, or choose another --out."
        )


def _require_same_arm(folder: Path, stored: Mapping[str, Any], name: str, facts: Mapping[str, Any]) -> None:
    before = {**stored, "hooks": bool(stored.get("hooks")) or None}  # older records hold a digest of the hooks
    fixed = [key for key in facts if key in CHANGES or (key in stored and key not in MAY_VARY)]
    changed = {key: facts[key] for key in fixed if facts[key] != before.get(key)}
    if changed:
        changed.pop("identity", None)
        cause = _differences(before, changed) or "its config, tokenizer, chat template or weights have changed"
        raise AttnshareError(
            f"{folder} holds another run of {name}: {cause}. Give this one a name of its own with --variant, "
            "change it back, or choose another --out."
        )


@cache
def _installed(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:  # attnshare is run from its source, without being installed
        return "not installed"


def _differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    return "; ".join(f"{key} was {_shown(before.get(key))} and is now {_shown(value)}" for key, value in now.items())


def _joined(before: str | None, now: str) -> str:
    """Add a value to a list in words. A run may be resumed on another device or after an upgrade, and all are named."""
    return ", ".join(dict.fromkeys([*(before or now).split(", "), now]))


def _extends(old: Any, new: Any) -> bool:
    """Tell whether a count or a list has only grown. A count that is not set means every question."""
    if isinstance(old, list):
        return set(old) <= set(new)
    return bool((old or math.inf) <= (new or math.inf))


def _shown(value: object) -> str:
    text = "not set" if value is None else repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
