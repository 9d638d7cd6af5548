"""An experiment is a task with its settings, and the models to run it on. It is usually read from a TOML file."""

import hashlib
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from attnshare.errors import AttnshareError, suggest
from attnshare.options import model_name
from attnshare.output import slug
from attnshare.readers.files import column_name, read_text
from attnshare.results.task_designs import NEEDLE
from attnshare.tasks import TASKS
from attnshare.tasks.settings import validate
from attnshare.tasks.task import Task
from attnshare.variant import BESIDE, Variant, variants_of
from attnshare.variant import KEYS as VARIANT_KEYS

FOR_EVERY_MODEL = ("think", "chat_args", *BESIDE)
OTHER_KEYS = ("task", "models", "filler_file", *FOR_EVERY_MODEL)
RESULTS = Path("results")  # default folders lie under this one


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
        """Narrow the experiment to one model, or to one variant. Either may be one that the file does not list."""
        entries = self.entries
        if model is not None:
            entries = tuple(entry for entry in entries if entry.name.lower() == model_name(model).lower())
            entries = entries or (Entry(model_name(model), self.task),)
        if revision and len({entry.name for entry in entries}) > 1:
            raise AttnshareError("A revision belongs to one model. Name it with --model.")
        if variant and variant != Variant():
            listed = [entry for entry in entries if variant == Variant(entry.variant.label(entry.revision))]
            for_each_model: dict[tuple[str, str | None], Entry] = {}
            for entry in entries:  # the file's budgets and variables for the template still hold
                budgets = list(dict.fromkeys(one.variant.think for one in entries if one.name == entry.name))
                changed = replace(variant, chat_args=entry.variant.chat_args)
                for one in changed.for_each_budget(None if budgets == [None] else [each or 0 for each in budgets]):
                    for_each_model.setdefault((entry.name, one.label(None)), replace(entry, variant=one))
            entries = tuple(listed or for_each_model.values())
        return Experiment(self.task, tuple(replace(entry, revision=revision or entry.revision) for entry in entries))


def probe_folder(entry: Entry, dtype: str) -> Path:
    """Name the default folder of a probe.

    The same flags find it again, and a named variant joins its model's folder.
    """
    task = entry.task
    ignored = {*task.harmless_settings, *({"kind"} - task.model_fields_set)}
    settings = {key: value for key, value in task.settings().items() if key not in ignored}
    loading = (None, "auto") if entry.variant.name else (entry.revision, dtype)
    digest = hashlib.sha256(repr((entry.name, *loading, settings)).encode()).hexdigest()
    return RESULTS / f"{slug(Path(entry.name).name)}-{digest[:6]}"


def read_experiment(path: Path) -> Experiment:
    try:
        values = _in_any_case(tomllib.loads(read_text(path)), str(path))
    except tomllib.TOMLDecodeError as error:
        raise AttnshareError(f"{path} is not valid TOML: {error}.") from None
    name = column_name(str(values.pop("task", NEEDLE)))
    if name not in TASKS:
        raise AttnshareError(f"{path}: unknown task {name!r}. {suggest(name, TASKS)}")
    models = values.pop("models", None)
    _require_known(values, [*TASKS[name].model_fields, *OTHER_KEYS], str(path))
    for_every_model: dict[str, Any] = {key: values.pop(key) for key in FOR_EVERY_MODEL if key in values}
    if models and not isinstance(models, list):
        models = [models]
    if {"think", "chat_args"} & set(for_every_model) or any(
        isinstance(model, dict) and model.get("think") for model in models or ()
    ):
        values.setdefault("chat_template", True)  # so that every budget is asked in the same way
    task = validate(TASKS[name], values, str(path), path.parent)
    if not models:
        raise AttnshareError(f'{path}: models is missing. Add a line such as models = ["gpt2"].')

    entries = [entry for model in models for entry in _entries(model, for_every_model, task, values, path)]
    if len({(entry.name, entry.variant.label(entry.revision)) for entry in entries}) < len(entries):
        raise AttnshareError(f"{path}: a model is listed twice. Give one of them a variant's name.")
    return Experiment(task, tuple(entries))


def _entries(
    model: Any, shared: Mapping[str, Any], task: Task, task_values: Mapping[str, Any], path: Path
) -> list[Entry]:
    """Read one item of `models`. It is a name, or a table with a name, a variant, and the model's own counts."""
    values = _in_any_case(model, f"{path}, models") if isinstance(model, dict) else {"name": model}
    _require_known(values, ["name", "revision", *VARIANT_KEYS, *task.growing_settings], f"{path}, models")
    name, revision = values.pop("name", None), values.pop("revision", None)
    if not isinstance(name, str) or not isinstance(revision, str | None):
        raise AttnshareError(f"{path}: each model needs a name in quotes, and so does a revision.")
    try:
        own = {key: values.pop(key) for key in VARIANT_KEYS if key in values}
        # One checkpoint in a model's own table stands in for the model, and does not run beside it.
        checkpoint = model_name(own.pop("checkpoint")) if isinstance(own.get("checkpoint"), str) else None
        variants = variants_of(**{**shared, **own})
        if checkpoint:
            variants = [replace(one, checkpoint=one.checkpoint or checkpoint) for one in variants]
    except AttnshareError as error:
        raise AttnshareError(f"{path}, {name}: {error}") from None
    if values:
        task = validate(type(task), {**task_values, **values}, f"{path}, {name}", path.parent)
    return [Entry(model_name(name), task, revision, variant) for variant in variants]


def _in_any_case(values: Mapping[str, Any], where: str) -> dict[str, Any]:
    named = {column_name(key): value for key, value in values.items()}
    if len(named) < len(values):
        raise AttnshareError(f"{where}: a key is given twice, in two spellings.")
    return named


def _require_known(values: Mapping[str, Any], known: list[str], where: str) -> None:
    for key in values:
        if key not in known:
            raise AttnshareError(f"{where}: unknown key {key!r}. {suggest(key, known)}")
