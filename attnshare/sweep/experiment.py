"""An experiment: a task with its settings, and the models to run it on."""

import hashlib
import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from attnshare.errors import AttnshareError, suggest
from attnshare.files import column_name, read_text, slug
from attnshare.tasks import TASKS
from attnshare.tasks.settings import validate
from attnshare.tasks.task import Task

OTHER_KEYS = ("task", "models", "filler_file")


@dataclass(frozen=True)
class Entry:
    """One model, and the task with that model's own counts."""

    name: str
    task: Task
    revision: str | None = None


@dataclass(frozen=True)
class Experiment:
    task: Task
    entries: tuple[Entry, ...]

    def only(self, model: str | None, revision: str | None) -> "Experiment":
        """The same experiment for one model, its own or another."""
        if model is None and revision is None:
            return self
        if model is None and len(self.entries) > 1:
            raise AttnshareError("A revision belongs to one model. Name it with --model.")
        name = model_name(model) if model else self.entries[0].name
        entry = next((own for own in self.entries if own.name.lower() == name.lower()), Entry(name, self.task))
        return Experiment(self.task, (replace(entry, revision=revision or entry.revision),))


def model_name(name: str | Path) -> str:
    """One spelling for a folder, so that it is one model in the results."""
    if not str(name).strip():
        raise AttnshareError("The model's name is empty.")
    return str(Path(str(name).strip()))


def default_folder(path: Path) -> Path:
    return Path("results") / path.stem


def probe_folder(entry: Entry, dtype: str) -> Path:
    """The same flags find their folder again, and other flags get another."""
    digest = hashlib.sha256(repr((entry.name, entry.revision, dtype, settings_of(entry.task))).encode()).hexdigest()
    return Path("results") / f"{slug(Path(entry.name).name)}-{digest[:6]}"


def settings_of(task: Task) -> dict[str, Any]:
    return {"task": task.name, **json.loads(task.model_dump_json())}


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
        _require_known(own, ["name", "revision", *kind.growing], f"{path}, models")
        model, revision = own.pop("name", None), own.pop("revision", None)
        if not isinstance(model, str) or not isinstance(revision, str | None):
            raise AttnshareError(f"{path}: each model needs a name in quotes, and so does a revision.")
        own_task = validate(kind, values | own, f"{path}, {model}", path.parent) if own else task
        entries.append(Entry(model_name(model), own_task, revision))
    if len({entry.name for entry in entries}) < len(entries):
        raise AttnshareError(f"{path}: a model is listed twice. Two revisions need two result folders.")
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
