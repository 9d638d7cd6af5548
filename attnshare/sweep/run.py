"""Run jobs: refuse what would mix two experiments, then measure whatever the folder still lacks."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from attnshare.errors import AttnshareError, ModelUnavailable
from attnshare.folder import BASE, read_record
from attnshare.prompt import Prompt, Reading
from attnshare.sweep import cluster
from attnshare.sweep.arm import Arm, Facts, Result, in_process
from attnshare.sweep.batches import Batches
from attnshare.sweep.plan import Job
from attnshare.sweep.store.record import Record, updated
from attnshare.sweep.store.store import Store
from attnshare.tasks.task import Task

log = logging.getLogger(__name__)
Progress = Callable[[str, int, int], None]  # the arm, and this run's tokens: finished, and in all
MOST_WORKERS, MOST_ROUNDS, REBUILT_UNITS = 256, 4, 24


@dataclass
class Outcome:
    stored: dict[str, int] = field(default_factory=dict)  # each arm's trials in the folder
    failures: dict[str, str] = field(default_factory=dict)  # of the arms that failed while others ran


@dataclass
class Sweep:
    task: Task
    out: Path
    workers: int | None = None
    scheduler: str | None = None
    progress: Progress = lambda *_: None
    deadline: float = math.inf  # by time.monotonic; no batch starts after it
    keep_loaded: bool = False
    scratch: bool = False  # nobody will resume it, so the weights need no checksum

    def run(self, jobs: Sequence[Job]) -> Outcome:
        if self.workers is not None and (self.scheduler or not 1 <= self.workers <= MOST_WORKERS):
            raise AttnshareError(f"Give either a number of workers from 1 to {MOST_WORKERS}, or a scheduler.")
        store, outcome = Store(self.out), Outcome(failures={job.name: job.failure for job in jobs if job.failure})
        ready = [(job, job.arm, self._checked(job, job.arm, store)) for job in jobs if job.arm]
        for failure in outcome.failures.values() if ready else ():
            log.warning(f"{failure} The other models still run.")
        remote = ready and (self.workers or self.scheduler)
        with cluster.connect(self.workers, self.scheduler) if remote else nullcontext(in_process) as execute:
            for number, (job, arm, facts) in enumerate(ready, 1):
                try:
                    outcome.stored[job.name] = self._run_job(job, arm, facts, store, execute)
                except ModelUnavailable as error:
                    outcome.failures[job.name] = str(error)
                    if len(outcome.failures) < len(jobs):
                        log.warning(f"{error} The other models still run.")
                finally:
                    if not self.keep_loaded and all(later.model is not arm.model for _, later, _ in ready[number:][:1]):
                        arm.model.unload()
        if len(outcome.failures) == len(jobs):
            raise ModelUnavailable("\n".join(dict.fromkeys(outcome.failures.values())))
        return outcome

    def _recorded(self, job: Job, arm: Arm, facts: Facts, record: Record | None) -> Record:
        return updated(self.out, record, self.task, job.task, (arm.model_name, arm.variant.name or BASE), facts)

    def _checked(self, job: Job, arm: Arm, store: Store) -> Facts:
        if (self.workers or self.scheduler) and not arm.model.can_be_reopened:
            raise AttnshareError("Workers load a model for themselves, so it must be a Hub id or a folder.")
        facts, asked = {} if self.scratch else arm.identity(), arm.model.placement.dtype
        # A remote cluster resolves the device for itself, and what "auto" means there is known with its first result.
        dtype = {"dtype": arm.model.dtype} if not self.scheduler else {} if asked == "auto" else {"dtype": asked}
        record = read_record(self.out)
        self._recorded(job, arm, facts | dtype, record)
        if record and job.name in record["models"] and "identity" not in record["models"][job.name]:
            _require_same_tokens(job, arm, store)
        return facts

    def _run_job(self, job: Job, arm: Arm, facts: Facts, store: Store, execute: Callable[..., Any]) -> int:
        """A file may be lost or damaged meanwhile, so what is missing is asked again at the end."""
        for attempt in range(MOST_ROUNDS):
            missing = store.missing(job.name, [unit.id for unit in job.units])
            if attempt and (not missing or time.monotonic() > self.deadline):
                return store.count(job.name)
            if missing:
                with closing(self._measured(job, arm, missing, store, execute)) as results:
                    self._store_all(job, arm, facts, store, results, missing)
            store.compact(job.name, job.task.table([], "").schema)
        raise AttnshareError(f"Files keep vanishing from {self.out}, or being damaged. Is something else changing it?")

    def _measured(self, job: Job, arm: Arm, missing: set[str], store: Store, execute: Callable[..., Any]) -> Any:
        units = [unit for unit in job.units if unit.id in missing]
        # Asked again for each batch: another process may be filling the same folder.
        batches = Batches(units, partial(store.missing, job.name), job.task.packed, self.deadline)
        return execute(arm, job.task, batches.take, partial(self.progress, job.name, 0, sum(u.tokens for u in units)))

    def _store_all(
        self, job: Job, arm: Arm, facts: Facts, store: Store, results: Iterator[Callable[[], Result]], missing: set[str]
    ) -> None:
        """In a thread of its own, so that the device goes on with the next batch."""
        tokens = {unit.id: unit.tokens for unit in job.units if unit.id in missing}
        total, finished, known = sum(tokens.values()), 0, None

        def write(finish: Callable[[], Result]) -> None:
            nonlocal finished, known
            result = finish()
            if result.facts != known:
                store.update_record(partial(self._recorded, job, arm, facts | (known := result.facts)))
            store.add(result.trials, result.attention)
            finished += sum(tokens[unit] for unit in result.trials["unit"].unique().to_pylist())
            self.progress(job.name, finished, total)

        writing: Future[None] | None = None
        with ThreadPoolExecutor(1) as writer:
            for finish in results:
                if writing:
                    writing.result()
                writing = writer.submit(write, finish)
        if writing:
            writing.result()


def _require_same_tokens(job: Job, arm: Arm, store: Store) -> None:
    """Format 1 recorded no identity, and tokenized some answers wrongly. A trial's id tells, without the weights."""
    missing = store.missing(job.name, [unit.id for unit in job.units])
    done = [unit for unit in job.units if unit.id not in missing]
    rows = job.task.measure(arm.model.prompt_tokenizer, done[:: len(done) // REBUILT_UNITS + 1], _blank_readings)
    if set(job.task.table(rows, arm.model_name)["trial"].to_pylist()) - store.trial_ids(job.name):
        cause = (
            "an earlier attnshare scored answers on other tokens than they have in context, or opened prompts wrongly"
            if any(row.get("retokenized") for row in rows)
            else "its tokenizer or chat template has changed, or the way that these prompts are built"
        )
        raise AttnshareError(
            f"{store.folder} holds trials of {job.name} whose tokens differ from today's: {cause}. "
            "Measure them again under a --variant name, or in another --out."
        )


def _blank_readings(prompts: Sequence[Prompt]) -> list[Reading]:
    masses = [dict.fromkeys(prompt.spans, np.zeros((1, 64))) for prompt in prompts]
    counts = [len(prompt.answers) for prompt in prompts]
    return [Reading((0.0,) * n, (False,) * n, mass, (0,), (), mass) for n, mass in zip(counts, masses, strict=True)]
