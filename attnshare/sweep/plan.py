"""Turn an experiment into jobs. No weights are loaded here, and all that can be checked without them is checked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from attnshare.defaults import BASE
from attnshare.errors import AttnshareError, ModelUnavailable
from attnshare.model.model import Model, open_model
from attnshare.options import LoadOptions
from attnshare.results.folder import full_name, read_record
from attnshare.sweep.batches import EVERYTHING, Shard
from attnshare.sweep.experiment import Entry, Experiment
from attnshare.sweep.model_variant import ModelVariant
from attnshare.tasks.task import Task, Unit
from attnshare.variant import Variant


@dataclass(frozen=True)
class Job:
    """One variant's part of an experiment."""

    name: str
    task: Task  # with this model's own counts
    units: Sequence[Unit]  # those of this shard
    all_units: Sequence[Unit]  # those of every shard
    model_variant: ModelVariant | None = None
    failure: str | None = None  # why the model cannot be had, if there is no variant

    @property
    def full_names(self) -> list[str]:
        """The names under which the job's trials are stored: its own, and one for each fix."""
        if self.model_variant is None:
            return [self.name]
        return [
            full_name(self.model_variant.model_name, variant)
            for variant in self.task.variants(self.model_variant.variant_name)
        ]


@dataclass(frozen=True)
class Plan:
    task: Task
    jobs: Sequence[Job]
    out: Path
    shard: Shard = EVERYTHING
    is_open_ended: bool = False  # a profile decides as it goes what to run, so nothing can be missing from it

    @property
    def full_names(self) -> list[str]:
        return [name for job in self.jobs for name in job.full_names]


def plan(
    experiment: Experiment, options: LoadOptions, out: Path, shard: Shard = EVERYTHING, ready: Model | None = None
) -> Plan:
    """Open each model, unless `ready` is given. A model that cannot be had is noted, and any other fault is raised."""
    jobs: list[Job] = []
    units_by_task: dict[int, list[Unit]] = {}
    opened: dict[str, Model] = {}  # variants that differ only in their ablation or their hooks share their weights
    for entry in experiment.entries:
        if id(entry.task) not in units_by_task:
            units_by_task[id(entry.task)] = entry.task.units()
        units = units_by_task[id(entry.task)]
        try:
            model = _open(entry, options, opened, ready)
        except ModelUnavailable as error:
            name = full_name(entry.name, _as_stored(entry).label(entry.revision))
            jobs.append(Job(name, entry.task, shard.select(units), units, failure=str(error)))
            continue
        variant = replace(entry.variant, name=_variant_name(entry, model, out))
        model_variants = ModelVariant(model, entry.name, variant.with_seed(entry.task.seed)).with_control(
            entry.task.seed
        )
        runnable = entry.task.check(model.checking_tokenizer.with_chat(variant.think, variant.chat_args), units)
        jobs += [
            Job(model_variant.name, entry.task, shard.select(runnable), runnable, model_variant)
            for model_variant in model_variants
        ]
    names = [name for job in jobs for name in job.full_names]
    for name in names:
        if names.count(name) > 1:
            raise AttnshareError(f"{name} is listed twice. Give one of them a variant's name.")
    return Plan(experiment.task, jobs, out, shard)


def _open(entry: Entry, options: LoadOptions, opened: dict[str, Model], ready: Model | None) -> Model:
    variant = entry.variant
    if ready and not variant.has_own_weights:
        return ready
    if ready and ready.checkpoint.loaded is not None:
        if variant.weights:
            raise AttnshareError("A loaded model is used as it is. To quantize its weights, give its name or folder.")
        options = replace(options, dtype=ready.dtype, tokenizer=ready.tokenizer)
    elif ready:
        options = ready.options
    # In `probe`, a revision is the model's own, and not that of a checkpoint which runs beside it.
    revision = None if ready and variant.checkpoint else entry.revision
    source, options = variant.loading(replace(options, revision=revision), entry.name)
    key = repr((source, options))
    if key not in opened:
        opened[key] = open_model(source, options)
    return opened[key]


def _as_stored(entry: Entry) -> Variant:
    return replace(entry.variant, chat_args=entry.task.concealed(entry.variant.chat_args))


def _variant_name(entry: Entry, model: Model, out: Path) -> str:
    """Name an entry's variant. A revision that only pins the commit of the folder's own trials is no variant."""
    model_variants = (read_record(out) or {"models": {}})["models"]
    variant = _as_stored(entry)
    name = variant.label(entry.revision)
    pins_base = model_variants.get(full_name(entry.name, BASE), {}).get("revision") == model.checkpoint.revision
    if pins_base and full_name(entry.name, name) not in model_variants:
        return variant.label(None)
    return name
