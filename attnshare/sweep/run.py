"""Run an experiment: check all that can be checked, then measure whatever the folder still lacks."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from attnshare.engine.placement import Placement
from attnshare.errors import AttnshareError, ModelUnavailable
from attnshare.folder import read_record
from attnshare.sweep import cluster
from attnshare.sweep.batches import EVERYTHING, Shard, batches
from attnshare.sweep.experiment import Entry, Experiment
from attnshare.sweep.record import updated
from attnshare.sweep.store import Store
from attnshare.sweep.worker import Result, Worker, in_process
from attnshare.tasks.task import Task, Unit

log = logging.getLogger(__name__)
Progress = Callable[[str, int, int], None]  # the model, and this run's tokens: finished, and in all
MOST_WORKERS = 256


@dataclass(frozen=True)
class Job:
    """One model's part of an experiment."""

    entry: Entry
    batches: list[list[Unit]]
    worker: Worker | None
    failure: str | None = None

    @property
    def units(self) -> list[Unit]:
        return [unit for batch in self.batches for unit in batch]


def plan(
    experiment: Experiment, placement: Placement, shard: Shard = EVERYTHING, ready: Worker | None = None
) -> list[Job]:
    """No weights are loaded. A model that cannot be had is noted, and any other fault is raised."""
    jobs, units = [], {}
    for entry in experiment.entries:
        if id(entry.task) not in units:
            units[id(entry.task)] = entry.task.units()
        own = batches(units[id(entry.task)], shard)
        try:
            worker = ready or Worker.open(entry.name, placement, entry.revision)
        except ModelUnavailable as error:
            jobs.append(Job(entry, own, None, str(error)))
        else:
            entry.task.check(worker.encoder, units[id(entry.task)])
            jobs.append(Job(entry, own, worker))
    return jobs


def run(
    task: Task,
    jobs: Sequence[Job],
    out: Path,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = lambda *_: None,
) -> dict[str, str]:
    """Returns the reason for each model that failed while others ran."""
    if workers is not None and (scheduler or not 1 <= workers <= MOST_WORKERS):
        raise AttnshareError(f"Give either a number of workers from 1 to {MOST_WORKERS}, or a scheduler.")
    store, failures = Store(out), {job.entry.name: job.failure for job in jobs if job.failure}
    for job in jobs:
        if job.worker:
            # What "auto" means on a remote cluster is known with its first result.
            dtype = {} if scheduler and job.worker.placement.dtype == "auto" else {"dtype": job.worker.dtype}
            updated(out, read_record(out), task, job.entry, {"revision": job.worker.checkpoint.revision, **dtype})
    if len(failures) < len(jobs):
        for failure in failures.values():
            log.warning(f"{failure} The other models still run.")
        with cluster.connect(workers, scheduler) if workers or scheduler else nullcontext(in_process) as execute:
            for job in jobs:
                try:
                    _run_job(task, job, store, execute, progress)
                except ModelUnavailable as error:
                    failures[job.entry.name] = str(error)
                    if len(failures) < len(jobs):
                        log.warning(f"{error} The other models still run.")
    if len(failures) == len(jobs):
        raise ModelUnavailable("\n".join(failures.values()))
    return failures


def _run_job(task: Task, job: Job, store: Store, execute: Callable[..., Iterator[Result]], progress: Progress) -> None:
    if job.worker is None:
        return
    name = job.entry.name
    stored = set(store.done(name))
    missing = {unit.id: unit.tokens for unit in job.units if unit.id not in stored}
    total, finished = sum(missing.values()), 0

    def pending() -> Iterator[list[Unit]]:
        for batch in job.batches:
            # Asked again for each batch: another process may be filling the same folder.
            if any(unit.id in missing for unit in batch):
                done = store.done(name)
                if units := [unit for unit in batch if unit.id not in done]:
                    yield units

    known = None
    for facts, table in execute(job.worker, job.entry.task, pending(), partial(progress, name, 0, total)):
        if facts != known:
            store.update_record(partial(updated, store.folder, task=task, entry=job.entry, facts=facts))
            known = facts
        store.add(table)
        finished += sum(missing.get(unit, 0) for unit in table["unit"].unique().to_pylist())
        progress(name, finished, total)
    store.compact(name)
