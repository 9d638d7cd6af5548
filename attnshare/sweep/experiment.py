"""An experiment: a task with its settings, and the models to run it on."""

import hashlib
import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from attnshare.errors import AttnshareError, suggest
from attnshare.model.options import model_name
from attnshare.readers.files import column_name, read_text, slug
from attnshare.sweep import variant as variants
from attnshare.sweep.variant import Variant
from attnshare.tasks import TASKS
from attnshare.tasks.settings import validate
from attnshare.tasks.task import Task

OTHER_KEYS = ("task", "models", "filler_file")


@dataclass(frozen=True)
class Entry:
    """One variant of one model, and the task with that model's own counts."""

    name: str
    task: Task
    revision: str | None = None
    variant: Variant = Variant()


@dataclass(frozen=True)
class Experiment:
    task: Task
    entries: tuple[Entry, ...]

    def only(self, model: str | None, revision: str | None = None, variant: Variant | None = None) -> "Experiment":
        """The same experiment for one model, its own or another; or as one variant, of the file's or a new one."""
        entries = self.entries
        if model is not None:
            own = tuple(entry for entry in entries if entry.name.lower() == model_name(model).lower())
            entries = own or (Entry(model_name(model), self.task),)
        if revision and len({entry.name for entry in entries}) > 1:
            raise AttnshareError("A revision belongs to one model. Name it with --model.")
        if variant and variant != Variant():
            listed = [e for e in entries if variant == Variant(e.variant.label(e.revision))]
            first = {entry.name: replace(entry, variant=variant) for entry in reversed(entries)}
            entries = tuple(listed or reversed(first.values()))
        return Experiment(self.task, tuple(replace(entry, revision=revision or entry.revision) for entry in entries))


def default_folder(path: Path) -> Path:
    return Path("results") / path.stem


def probe_folder(entry: Entry, dtype: str) -> Path:
    """The same flags find their folder again, and other flags get another. A named variant joins its model's."""
    settings = {key: value for key, value in settings_of(entry.task).items() if key not in entry.task.free}
    loading = (None, "auto") if entry.variant.name else (entry.revision, dtype)
    digest = hashlib.sha256(repr((entry.name, *loading, settings)).encode()).hexdigest()
    return Path("results") / f"{slug(Path(entry.name).name)}-{digest[:6]}"


def settings_of(task: Task) -> dict[str, Any]:
    return {"task": task.name, **json.loads(task.model_dump_json())}


def default_settings(kind: type[Task]) -> dict[str, Any]:
    """As a record would hold them."""
    defaults = {key: field.default for key, field in kind.model_fields.items() if not field.is_required()}
    return dict(json.loads(json.dumps(defaults)))


def read_experiment(path: Path) -> Experiment:
    try:
        values = _any_case(tomllib.loads(read_text(path)), str(path))
    except tomllib.TOMLDecodeError as error:
        raise AttnshareError(f"{path} is not valid TOML: {error}.") from None
    name = column_name(str(values.pop("task", "needle")))
    if name not in TASKS:
        raise AttnshareError(f"{path}: unknown task {name!r}. {suggest(name, TASKS)}")
    kind, models = TASKS[name], values.pop("models", None)
    _require_known(values, [*kind.model_fields, *OTHER_KEYS], str(path))
    task = validate(kind, values, str(path), path.parent)
    if not models:
        raise AttnshareError(f'{path}: models is missing. Add a line such as models = ["gpt2"].')

    entries = []
    for model in models if isinstance(models, list) else [models]:
        own = _any_case(model, f"{path}, models") if isinstance(model, dict) else {"name": model}
        _require_known(own, ["name", "revision", *variants.KEYS, *kind.growing], f"{path}, models")
        model, revision = own.pop("name", None), own.pop("revision", None)
        if not isinstance(model, str) or not isinstance(revision, str | None):
            raise AttnshareError(f"{path}: each model needs a name in quotes, and so does a revision.")
        try:
            variant = Variant.of(**{key: own.pop(key) for key in variants.KEYS if key in own})
        except AttnshareError as error:
            raise AttnshareError(f"{path}, {model}: {error}") from None
        own_task = validate(kind, values | own, f"{path}, {model}", path.parent) if own else task
        entries.append(Entry(model_name(model), own_task, revision, variant))
    if len({(entry.name, entry.variant.label(entry.revision)) for entry in entries}) < len(entries):
        raise AttnshareError(f"{path}: a model is listed twice. Give one of them a variant's name.")
    return Experiment(task, tuple(entries))


def _any_case(values: Mapping[str, Any], where: str) -> dict[str, Any]:
    named = {column_name(key): value for key, value in values.items()}
    if len(named) < len(values):
        raise AttnshareError(f"{where}: a key is given twice, in two spellings.")
    return named


def _require_known(values: Mapping[str, Any], known: list[str], where: str) -> None:
    for key in values:
        if key not in known:
            raise AttnshareError(f"{where}: unknown key {key!r}. {suggest(key, known)}")
