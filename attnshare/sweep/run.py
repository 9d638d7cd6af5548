"""Run the jobs of a plan. First refuse whatever would mix two experiments, then measure what the folder still lacks."""

import logging
import math
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

from attnshare.defaults import BASE
from attnshare.errors import AttnshareError, ModelUnavailable
from attnshare.results.folder import RunRecord, full_name, read_record
from attnshare.results.record import RecordEntry, with_audit, with_variant
from attnshare.results.status import ShardStatus, reporting
from attnshare.results.store import Store
from attnshare.sweep import cluster, resume
from attnshare.sweep.audit import Auditor, AuditSummary
from attnshare.sweep.batches import Batches
from attnshare.sweep.model_variant import Facts, Measured, ModelVariant, Result, in_process
from attnshare.sweep.plan import Job, Plan
from attnshare.sweep.watcher import Watcher, current_watcher
from attnshare.tasks.task import Unit

log = logging.getLogger(__name__)
MOST_WORKERS = 256
MOST_ROUNDS = 4  # of measuring what is missing, in case files vanish meanwhile
SAME_NATS = 1e-4  # two log-probabilities that are closer than this differ by rounding alone
Execute = Callable[..., Measured]  # `in_process`, or its counterpart on a cluster


@dataclass
class Sweep:
    """Runs plans with one set of options. A profile runs several plans in turn, and shares their audit."""

    workers: int | None = None
    scheduler: str | None = None
    audit: bool = True
    keep_loaded: bool = False  # the Model is the user's, so its weights stay in memory
    is_scratch: bool = False  # nobody will resume the folder, so the weights need no checksum
    watcher: Watcher = field(default_factory=current_watcher)
    _auditors: dict[str, Auditor] = field(default_factory=dict)
    _auditing_seconds: float = 0.0
    _verified: set[str] = field(default_factory=set)  # variants whose stored trials are known to be their own

    def run(self, plan: Plan, deadline: float = math.inf, at_once: bool = False) -> dict[str, str]:
        """Run every job, and return why each variant that failed did so.

        No batch starts after `deadline`, by time.monotonic. With `at_once`, a job's units are one batch, so that
        they share all the work that they can.
        """
        if self.workers is not None and (self.scheduler or not 1 <= self.workers <= MOST_WORKERS):
            raise AttnshareError(f"Give either a number of workers from 1 to {MOST_WORKERS}, or a scheduler.")
        store = Store(plan.out)
        self.watcher.folder = plan.out
        self.watcher.stored = dict.fromkeys(job.name for job in plan.jobs)
        failures = {job.name: job.failure for job in plan.jobs if job.failure}
        runs = [self._checked(plan, job, job.model_variant, store) for job in plan.jobs if job.model_variant]
        if runs:
            for failure in failures.values():
                log.warning(f"{failure} The other models still run.")

        is_remote = runs and (self.workers or self.scheduler)
        with cluster.connect(self.workers, self.scheduler) if is_remote else nullcontext(in_process) as execute:
            groups = _sharing_work(runs)
            for group, following in zip(groups, [*groups[1:], None], strict=False):
                model = group[0].model_variant.model
                try:
                    self._run_jobs(group, execute, deadline, at_once)
                except ModelUnavailable as error:
                    failures |= {run.job.name: str(error) for run in group}
                    if len(failures) < len(plan.jobs):
                        log.warning(f"{error} The other models still run.")
                finally:
                    is_users = self.keep_loaded and not group[0].model_variant.variant.has_own_weights
                    if not is_users and (following is None or following[0].model_variant.model is not model):
                        model.unload()
        if len(failures) == len(plan.jobs):
            raise ModelUnavailable("\n".join(dict.fromkeys(failures.values())))
        for run in runs:
            run.note_if_same_as_base()
        return failures

    def take_auditing_seconds(self) -> float:
        """Return the time that audits have taken since the last call."""
        total = sum(auditor.auditing_seconds for auditor in self._auditors.values())
        seconds, self._auditing_seconds = total - self._auditing_seconds, total
        return seconds

    def _checked(self, plan: Plan, job: Job, model_variant: ModelVariant, store: Store) -> "JobRun":
        """Make every check of one job that needs no weights."""
        if (self.workers or self.scheduler) and not model_variant.model.can_be_reopened:
            raise AttnshareError("Workers load a model for themselves, so it must be a Hub id or a folder.")
        if self.audit:
            model_variant = replace(model_variant, auditor=self._auditors.setdefault(job.name, Auditor()))
        run = JobRun(
            plan, job, model_variant, {} if self.is_scratch else model_variant.identity(job.task), store, self.watcher
        )
        record = read_record(plan.out)
        run.recorded(self._expected_dtype(model_variant), record)
        if record and job.name in record["models"] and job.name not in self._verified:
            units = resume.units_to_rebuild(run.stored_units())
            resume.require_same_tokens(
                model_variant, job.task, units, store.rows(job.name, [unit.id for unit in units]), plan.out
            )
        return run

    def _expected_dtype(self, model_variant: ModelVariant) -> Facts:
        """Give the dtype where it is known before loading. Otherwise it is checked with the first result."""
        asked = model_variant.model.options.dtype
        if (
            model_variant.model.checkpoint.quantization or model_variant.variant.weights
        ):  # a quantizer may change it: AWQ turns bfloat16 into float16
            return {}
        if self.scheduler:  # a remote cluster resolves "auto" for its own devices
            return {} if asked == "auto" else {"dtype": asked}
        return {"dtype": model_variant.model.dtype} if model_variant.model.has_settled_dtype else {}

    def _run_jobs(self, runs: Sequence["JobRun"], execute: Execute, deadline: float, at_once: bool) -> None:
        _recheck([run for run in runs if run.job.name not in self._verified], execute)
        self._verified.update(run.job.name for run in runs)
        _complete(runs, execute, deadline, at_once)
        self.watcher.stored |= {run.job.name: run.store.count(run.job.name) for run in runs}


@dataclass
class JobRun:
    """One job on its way into a folder."""

    plan: Plan
    job: Job
    model_variant: ModelVariant
    identity: Facts
    store: Store
    watcher: Watcher
    status: ShardStatus = field(init=False)
    _facts_recorded: Facts | None = None

    def start_status(self) -> ShardStatus:
        lacking = self.store.missing(self.job.name, [unit.id for unit in self.job.units])
        left = [unit for unit in self.job.units if unit.id in lacking]
        planned = sum(unit.trials for unit in self.job.units)
        done = planned - sum(unit.trials for unit in left)
        shard, tokens = self.plan.shard, sum(unit.tokens for unit in left)
        self.status = ShardStatus(self.job.name, shard.index, shard.count, planned, done, tokens, time.time())
        return self.status

    def recorded(self, facts: Facts, record: RunRecord | None) -> RunRecord:
        """Return the record with this variant in it. Raise an error if the folder holds another run of it."""
        plan, task = self.plan, self.plan.task
        entry = RecordEntry(
            self.model_variant.model_name,
            self.model_variant.variant_name,
            task.settings(),
            task.default_settings(),
            counts={key: value for key, value in self.job.task.settings().items() if key in task.growing_settings},
            harmless=task.harmless_settings,
            declaration=task.declaration(),
            holds=self.job.task.contents(self.job.all_units) | self.model_variant.contents,
            planned={} if plan.is_open_ended else {job.name: len(job.all_units) for job in plan.jobs},
        )
        return with_variant(plan.out, record, entry, self.identity | facts)

    def stored_units(self) -> list[Unit]:
        stored = self.store.stored_units(self.job.name)
        return [unit for unit in self.job.all_units if unit.id in stored]

    def require_same_results(self, units: Sequence[Unit], result: Result) -> None:
        self.recorded(result.facts, read_record(self.plan.out))
        stored = self.store.rows(self.job.name, [unit.id for unit in units])
        resume.require_same_results(
            self.model_variant, self.job.task, stored, result.trials, result.facts["dtype"], self.plan.out
        )

    def store_result(self, result: Result) -> None:
        if result.facts != self._facts_recorded:
            self.store.update_record(partial(self.recorded, result.facts))
            self._facts_recorded = result.facts
        if result.audit and result.audit != AuditSummary():
            self.store.update_record(partial(with_audit, self.job.name, result.audit.added_to))
            for n_tokens in sorted(set(result.audit.unchecked)):
                log.warning(
                    f"{self.job.name}: prompts of {n_tokens:,} tokens are unchecked. The audit's ordinary pass does "
                    "not fit in memory at that length."
                )
        self.store.add(result.trials, result.attention)

    def note_if_same_as_base(self) -> None:
        """Say so if a variant changed nothing. Its name would otherwise pass for a finding of no effect."""
        base = full_name(self.model_variant.model_name, BASE)
        if base == self.job.name or self.model_variant.variant.cache:
            return
        keys = resume.trial_columns(self.job.task)
        tables = [self.store.columns(name, [*keys, "lp_long"]) for name in (base, self.job.name)]
        if tables[0] is None or tables[1] is None:
            return
        pairs = tables[0].to_pandas().merge(tables[1].to_pandas(), on=keys)
        if len(pairs) and ((pairs["lp_long_x"] - pairs["lp_long_y"]).abs() < SAME_NATS).all():
            log.warning(
                f"All {len(pairs):,} trials of {self.job.name} equal those of the model itself, so this variant "
                "changes nothing that they measure."
            )


def _sharing_work(runs: Sequence[JobRun]) -> list[list[JobRun]]:
    """Gather the jobs that can share each batch's prefill."""
    groups: list[list[JobRun]] = []
    for run in runs:
        last = groups[-1][0] if groups else None
        if last and last.job.task is run.job.task and last.model_variant.shares_work_with(run.model_variant):
            groups[-1].append(run)
        else:
            groups.append([run])
    return groups


def _recheck(runs: Sequence[JobRun], execute: Execute) -> None:
    """Measure a few stored units again, and refuse the run if they differ. Jobs with the same ones share that work."""
    chosen = {run.job.name: resume.units_to_recheck(run.model_variant, run.stored_units()) for run in runs}
    by_units: dict[tuple[str, ...], list[JobRun]] = {}
    for run in runs:
        if units := chosen[run.job.name]:
            by_units.setdefault(tuple(unit.id for unit in units), []).append(run)
    for alike in by_units.values():
        _recheck_units(alike, chosen[alike[0].job.name], execute)


def _recheck_units(runs: Sequence[JobRun], units: Sequence[Unit], execute: Execute) -> None:
    task = runs[0].job.task
    batches = iter([list(map(task.with_padding, units))])
    variants = [replace(run.model_variant, auditor=None) for run in runs]
    results = [finish() for finish in execute(variants, task, lambda _: next(batches, []), lambda: None)]
    for run, result in zip(runs, results, strict=True):
        run.require_same_results(units, result)


def _complete(runs: Sequence[JobRun], execute: Execute, deadline: float, at_once: bool) -> None:
    """Measure and store what some jobs lack. A file may be lost meanwhile, so that is asked again at the end."""
    job, store = runs[0].job, runs[0].store

    def missing(ids: Collection[str], of: Sequence[JobRun] = runs) -> set[str]:
        return set().union(*(store.missing(run.job.name, ids) for run in of))

    every_id = [unit.id for unit in job.units]
    for attempt in range(MOST_ROUNDS):
        unfinished = [run for run in runs if missing(every_id, [run])]
        if attempt and (not unfinished or time.monotonic() > deadline):
            return
        if unfinished:
            lacking = missing(every_id)
            units = [unit for unit in job.units if unit.id in lacking]
            batches = Batches(units, missing, job.task.with_padding, deadline, at_once)
            on_start = partial(
                runs[0].watcher.progress, job.name, 0, len(unfinished) * sum(one.tokens for one in units)
            )
            statuses = [run.start_status() for run in unfinished]
            variants = [run.model_variant for run in unfinished]
            with (
                reporting(store.folder, [] if runs[0].plan.is_open_ended else statuses),
                closing(execute(variants, job.task, batches.take, on_start)) as results,
            ):
                _store_all(job.name, unfinished, results, units)
        for run in runs:
            store.compact(run.job.name, job.task.table([], "").schema)
    raise AttnshareError(f"Files keep vanishing from {store.folder}, or being damaged. Is something else changing it?")


def _store_all(name: str, runs: Sequence[JobRun], results: Measured, units: Sequence[Unit]) -> None:
    """Store each result in a thread of its own, so that the device goes on with the next batch."""
    by_name = {run.job.name: run for run in runs}
    by_id = {unit.id: unit for unit in units}
    total = len(runs) * sum(unit.tokens for unit in units)
    finished = 0

    def store(finish: Callable[[], Result]) -> None:
        nonlocal finished
        result = finish()
        run, stored = by_name[result.name], [by_id[unit] for unit in result.trials["unit"].unique().to_pylist()]
        new = run.store.missing(result.name, [unit.id for unit in stored]) if len(runs) > 1 else by_id
        run.store_result(result)
        counted = [unit for unit in stored if unit.id in new]  # a variant that is further along has some already
        run.status.add(sum(unit.trials for unit in counted), sum(unit.tokens for unit in counted))
        finished += sum(unit.tokens for unit in stored)
        runs[0].watcher.progress(name, finished, total)

    storing: Future[None] | None = None
    with ThreadPoolExecutor(1) as writer:
        for finish in results:
            if storing:
                storing.result()
            storing = writer.submit(store, finish)
    if storing:
        storing.result()
