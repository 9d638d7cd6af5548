"""Turn an experiment into jobs. No weights are loaded here, and all that can be checked without them is checked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from attnshare.errors import AttnshareError, ModelUnavailable
from attnshare.model.model import Model, open_model
from attnshare.model.options import LoadOptions
from attnshare.results.folder import BASE, arm_name, read_record
from attnshare.sweep.arm import Arm
from attnshare.sweep.batches import EVERYTHING, Shard
from attnshare.sweep.experiment import Entry, Experiment
from attnshare.sweep.variant import Variant
from attnshare.tasks.task import Task, Unit


@dataclass(frozen=True)
class Job:
    """One arm's part of an experiment."""

    name: str
    task: Task  # with this model's own counts
    units: Sequence[Unit]  # those of this shard
    all_units: Sequence[Unit]  # those of every shard
    arm: Arm | None = None
    failure: str | None = None  # why the model cannot be had, if there is no arm

    @property
    def arm_names(self) -> list[str]:
        """The names under which the job's trials are stored: its own, and one for each fix."""
        if self.arm is None:
            return [self.name]
        return [arm_name(self.arm.model_name, variant) for variant in self.task.variants(self.arm.variant_name)]


@dataclass(frozen=True)
class Plan:
    task: Task
    jobs: Sequence[Job]
    out: Path
    is_open_ended: bool = False  # a profile decides as it goes what to run, so nothing can be missing from it

    @property
    def arm_names(self) -> list[str]:
        return [name for job in self.jobs for name in job.arm_names]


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
            model = ready or _open(entry, options, opened)
        except ModelUnavailable as error:
            name = arm_name(entry.name, _as_stored(entry).label(entry.revision))
            jobs.append(Job(name, entry.task, shard.select(units), units, failure=str(error)))
            continue
        variant = replace(entry.variant, name=_variant_name(entry, model, out))
        arms = Arm(model, entry.name, variant).with_control(entry.task.seed)
        runnable = entry.task.check(model.checking_tokenizer.with_chat(variant.think, variant.chat_args), units)
        jobs += [Job(arm.name, entry.task, shard.select(runnable), runnable, arm) for arm in arms]
    names = [name for job in jobs for name in job.arm_names]
    for name in names:
        if names.count(name) > 1:
            raise AttnshareError(f"{name} is listed twice. Give one of them a variant's name.")
    return Plan(experiment.task, jobs, out)


def _open(entry: Entry, options: LoadOptions, opened: dict[str, Model]) -> Model:
    variant = entry.variant
    source = variant.checkpoint or entry.name
    options = replace(options, dtype=variant.dtype or options.dtype, revision=entry.revision, config=variant.config)
    key = repr((source, options))
    if key not in opened:
        opened[key] = open_model(source, options)
    return opened[key]


def _as_stored(entry: Entry) -> Variant:
    return replace(entry.variant, chat_args=entry.task.concealed(entry.variant.chat_args))


def _variant_name(entry: Entry, model: Model, out: Path) -> str:
    """Name an entry's variant. A revision that only pins the commit of the folder's own trials is no variant."""
    arms = (read_record(out) or {"models": {}})["models"]
    variant = _as_stored(entry)
    name = variant.label(entry.revision)
    pins_base = arms.get(arm_name(entry.name, BASE), {}).get("revision") == model.checkpoint.revision
    if pins_base and arm_name(entry.name, name) not in arms:
        return variant.label(None)
    return name
