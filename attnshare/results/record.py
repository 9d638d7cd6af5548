"""run.json, the record of what made a folder's trials. It also decides whether another run may add to them."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import attnshare
from attnshare.errors import AttnshareError
from attnshare.results import migrations
from attnshare.results.column import Holds
from attnshare.results.conditions import Declaration
from attnshare.results.folder import FORMAT_VERSION, RunRecord, full_name
from attnshare.results.privacy import KEYED, key_file
from attnshare.variant import RECORDED

PACKAGES = ("attnshare", "torch", "transformers", "tokenizers", "numpy", "pyarrow")
MAY_VARY = ("device", "engine_path")  # from one run of a folder to the next


@dataclass(frozen=True)
class RecordEntry:
    """What one variant's run asks to have in a record. A variant is one variant of one model."""

    model: str
    variant: str
    settings: dict[str, Any]  # of the experiment
    defaults: dict[str, Any]  # a stored experiment that lacks a setting ran under its default
    counts: dict[str, Any]  # this variant's own values of the settings that may grow
    harmless: tuple[str, ...]  # the settings that change no trial
    declaration: Declaration
    holds: Collection[Holds]
    planned: Mapping[str, int]  # how many units each variant of the experiment has, in all shards together

    @property
    def name(self) -> str:
        return full_name(self.model, self.variant)


def with_variant(folder: Path, record: RunRecord | None, entry: RecordEntry, facts: Mapping[str, Any]) -> RunRecord:
    """Return the record with one variant's run in it.

    Refuse any difference that would mix two experiments or models.
    """
    record = record or {"format_version": FORMAT_VERSION, "experiment": entry.settings, "packages": {}, "models": {}}
    if record.get("rejudged"):
        raise AttnshareError(f"{folder} is a rejudged copy, and nothing can be added to it. Resume the first folder.")
    if cause := migrations.why_not_resumable(record):
        raise AttnshareError(
            f"{folder} was made by an earlier attnshare, and {cause}. It still opens, but nothing can be added to it. "
            "Start a new folder with --out."
        )
    stored_variant = record["models"].get(entry.name, {})
    _require_same_experiment(folder, record, entry)
    if stored_variant:
        _require_same_variant(folder, stored_variant, entry.name, facts)

    model_variant = stored_variant | {"model": entry.model, "variant": entry.variant}
    for key, value in facts.items():
        if value:
            model_variant[key] = _joined(stored_variant.get(key), value) if key in MAY_VARY else value
    planned_before = {name: units for name, units in record.get("planned", {}).items() if name in record["models"]}
    return record | {
        "format_version": FORMAT_VERSION,
        "experiment": entry.settings,
        "holds": sorted({*record.get("holds", ()), *entry.holds}),
        "axes": list(entry.declaration.axes),
        "declaration": entry.declaration.to_record(),
        "packages": {package: _joined(record["packages"].get(package), _installed(package)) for package in PACKAGES},
        "models": record["models"] | {entry.name: model_variant | {"counts": entry.counts}},
        "planned": planned_before | dict(entry.planned),
    }


def with_audit(model_variant: str, add_to: Callable[[Any], Any], record: RunRecord | None) -> RunRecord:
    """Return the record with more of one variant's audit in it.

    `add_to` combines the new summary with the stored one.
    """
    assert record
    audits = record.get("audit", {})
    return record | {"audit": audits | {model_variant: add_to(audits.get(model_variant))}}


def _require_same_experiment(folder: Path, record: RunRecord, entry: RecordEntry) -> None:
    stored_variant = record["models"].get(entry.name, {})
    before = entry.defaults | record["experiment"] | stored_variant.get("counts", {})
    may_differ = (*entry.counts, *entry.harmless)
    changed = {
        key: value for key, value in entry.settings.items() if key not in may_differ and value != before.get(key)
    }
    if stored_variant:
        changed |= {key: value for key, value in entry.counts.items() if not _extends(before.get(key), value)}
    if not changed:
        return
    if "task" in changed:
        changed = {"task": changed["task"]}
    code = changed.pop("code", {})
    cause = _differences(before, changed)
    if not cause:
        edited = [name for name in code if code[name] != before.get("code", {}).get(name)]
        cause = f"a function of yours was edited. The {' and the '.join(edited)} has changed"
    if str(before.get("data")).startswith(KEYED) and list(changed) == ["data"]:
        cause = f"either the data has changed, or the folder was begun under another key than {key_file()}"
    raise AttnshareError(
        f"{folder} holds another run of {entry.name if stored_variant else 'this kind'}: {cause}. "
        "Only more trials, lengths or models can be added to a folder. Change it back, or choose another --out."
    )


def _require_same_variant(folder: Path, stored: Mapping[str, Any], name: str, facts: Mapping[str, Any]) -> None:
    fixed = [key for key in facts if key in RECORDED or (key in stored and key not in MAY_VARY)]
    changed = {key: facts[key] for key in fixed if facts[key] != stored.get(key)}
    if not changed:
        return
    way_back = f"pass --dtype {stored['dtype']}" if list(changed) == ["dtype"] else "change it back"
    changed.pop("identity", None)
    cause = _differences(stored, changed) or "its config, tokenizer, chat template or weights have changed"
    raise AttnshareError(
        f"{folder} holds another run of {name}: {cause}. Give this one a name of its own with --variant, "
        f"{way_back}, or choose another --out."
    )


@cache
def _installed(package: str) -> str:
    return attnshare.__version__ if package == "attnshare" else version(package)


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
