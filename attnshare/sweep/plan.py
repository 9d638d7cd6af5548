"""From an experiment to jobs. No weights are loaded: all that can be checked without them is checked here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from attnshare.engine.arithmetic import Arithmetic
from attnshare.errors import AttnshareError, ModelUnavailable
from attnshare.folder import BASE, arm_name, read_record
from attnshare.model.description import attention_heads, skeleton
from attnshare.model.failures import explained
from attnshare.model.model import Model, open_model
from attnshare.model.options import Placement
from attnshare.sweep.arm import Arm
from attnshare.sweep.batches import EVERYTHING, Shard, in_shard
from attnshare.sweep.experiment import Entry, Experiment
from attnshare.tasks.task import Task, Unit

ROW_BYTES = 110  # of a trial, compressed


@dataclass(frozen=True)
class Job:
    """One arm's part of an experiment."""

    name: str
    task: Task  # with this model's own counts
    units: Sequence[Unit]
    arm: Arm | None
    failure: str | None = None

    def estimate(self) -> tuple[float, float] | None:
        """Floating-point operations, and bytes stored."""
        if self.arm is None:
            return None
        model = self.arm.model
        heads = attention_heads(model.checkpoint.config)
        with explained(model.name):
            shapes = model.checkpoint.loaded or skeleton(model.checkpoint, model.placement.trust_remote_code)
        arithmetic = Arithmetic.of(shapes, len({layer for layer, _ in heads}))
        # Two prompts at two rows, in half precision. Rivals are in the long prompt alone.
        masses = (6 if "rivals" in self.task.columns else 4) * 2 * len(heads) * self.task.attention
        flops = sum(arithmetic.flops(unit.tokens, unit.length) for unit in self.units)
        return flops, sum(unit.trials for unit in self.units) * (ROW_BYTES + masses)


def plan(
    experiment: Experiment,
    placement: Placement,
    out: Path | None,
    shard: Shard = EVERYTHING,
    ready: Model | None = None,
) -> list[Job]:
    """A model that cannot be had is noted, and any other fault is raised."""
    jobs: list[Job] = []
    units: dict[int, list[Unit]] = {}
    opened: dict[str, Model] = {}  # variants that differ only in their ablation or hooks share the weights
    for entry in experiment.entries:
        if id(entry.task) not in units:
            units[id(entry.task)] = entry.task.units()
        variant = entry.variant
        source, own = variant.checkpoint or entry.name, replace(placement, dtype=variant.dtype or placement.dtype)
        try:
            if (key := repr((source, entry.revision, own, variant.config))) not in opened:
                opened[key] = ready or open_model(source, own, revision=entry.revision, config=variant.config)
        except ModelUnavailable as error:
            name = arm_name(entry.name, variant.label(entry.revision))
            jobs.append(Job(name, entry.task, in_shard(units[id(entry.task)], shard), None, str(error)))
            continue
        model = opened[key]
        arms = Arm(model, entry.name, replace(variant, name=_label(entry, model, out))).with_control(entry.task.seed)
        runnable = in_shard(entry.task.check(model.prompt_tokenizer, units[id(entry.task)]), shard)
        jobs += [Job(arm.name, entry.task, runnable, arm) for arm in arms]
    names = [job.name for job in jobs]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise AttnshareError(f"{twice} is listed twice. Give one of them a variant's name.")
    return jobs


def _label(entry: Entry, model: Model, out: Path | None) -> str:
    """A revision that only pins the commit of a folder's own trials is no variant."""
    stored = (read_record(out) if out else None) or {"models": {}}
    pinned = stored["models"].get(arm_name(entry.name, BASE), {}).get("revision") == model.checkpoint.revision
    if arm_name(entry.name, label := entry.variant.label(entry.revision)) in stored["models"] or not pinned:
        return label
    return entry.variant.label(None)
