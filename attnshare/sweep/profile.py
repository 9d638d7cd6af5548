"""A profile is the needle task under four conditions, with its time spent where it narrows the usable length."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from attnshare.errors import AttnshareError, ModelUnavailable
from attnshare.model.model import Model
from attnshare.results.folder import RunRecord, read_record
from attnshare.results.sources import stored_trials
from attnshare.results.store import Store
from attnshare.results.task_designs import KIND_NAMES, LITERAL
from attnshare.sweep.experiment import Entry, Experiment
from attnshare.sweep.plan import plan
from attnshare.sweep.profile_schedule import SHORTEST, Schedule, cost_of
from attnshare.sweep.run import Sweep
from attnshare.sweep.watcher import current_watcher
from attnshare.tasks.needle.task import Needle
from attnshare.tasks.settings import validate
from attnshare.tasks.task import Unit
from attnshare.variant import Variant

log = logging.getLogger(__name__)
PRESET = {"conditions": ["masked", "neutral", "lookalike", "conflict"], "needles": 4}
WITHOUT_WINDOW = 2**15  # the longest length for a model that has no window


def doubling_lengths(model: Model, longest: int | None, think: int = 0) -> list[int]:
    """List the lengths of a profile. They double from 256, and end at `longest` or at the model's window."""
    if longest is not None and longest < SHORTEST // 2:
        raise AttnshareError(
            f"A profile needs a length of {SHORTEST // 2} or more, to hold its records; got {longest}."
        )
    window = model.checkpoint.window
    last = min(filter(None, [longest, window and max(window - think, SHORTEST // 2)]), default=WITHOUT_WINDOW)
    return [*(SHORTEST * 2**step for step in range(32) if SHORTEST * 2**step < 0.9 * last), last]


class Profile:
    """One model's profile. Its time is counted over all runs on the folder, so the same command again adds nothing."""

    def __init__(
        self, model: Model, variant: Variant, longest: int | None, settings: Mapping[str, Any], out: Path
    ) -> None:
        self.model, self.out = model, out
        self.lengths = doubling_lengths(model, longest, variant.think or 0)
        self.task = validate(Needle, PRESET | dict(settings) | {"lengths": self.lengths[:1]})
        self.kinds = [kind for kind in KIND_NAMES if kind in self.task.kind]
        self.most_haystacks = math.ceil(self.task.trials / self.task.needles) if "trials" in settings else None
        entry = Entry(model.name, self.task, model.revision, replace(variant, config=model.options.config))
        self.plan = plan(Experiment(self.task, (entry,)), model.options, out, ready=model)
        (self.job,) = self.plan.jobs
        if self.job.model_variant is None:
            raise ModelUnavailable(self.job.failure)
        self.name, self.model = self.job.name, self.job.model_variant.model

        stored = (read_record(out) or {"models": {}})["models"].get(self.name, {})
        self.seconds_by_kind: dict[str, float] = stored.get("seconds_by_kind", {})
        self.seconds_a_token: float = stored.get("seconds_a_token", 0.0)
        self.counts: dict[str, Any] = stored.get("counts", {})

    @property
    def seconds(self) -> float:
        return sum(self.seconds_by_kind.values())

    def run(self, minutes: float, audit: bool) -> None:
        """The kinds take turns, and the one that has had the least time goes next."""
        watcher = current_watcher()
        watcher.folder = self.out
        sweep = Sweep(audit=audit, keep_loaded=True, watcher=replace(watcher, progress=lambda *_: None))
        if self.seconds:
            self._measure(sweep, [])  # this refuses a folder that holds another run
        _ = self.model.engine  # loading is not measuring
        open_kinds = list(self.kinds)
        while open_kinds and (self.seconds < 60 * minutes or not self.seconds):
            start = time.monotonic()
            kind = min(open_kinds, key=lambda kind: self.seconds_by_kind.get(kind, 0.0))
            seconds_left = 60 * minutes - self.seconds
            seconds_spent = sum(self.seconds_by_kind.get(open_kind, 0.0) for open_kind in open_kinds)
            seconds_of_kind = (seconds_left + seconds_spent) / len(open_kinds)
            units = self._schedule(kind, seconds_of_kind).next_units()
            if not units:
                open_kinds.remove(kind)
                continue
            if self.seconds and cost_of(units) * self.seconds_a_token / 2 > seconds_left:
                break
            try:
                self._measure(sweep, units)
                self._note_speed(sweep, units, time.monotonic() - start)
            finally:  # the time counts even if the run is interrupted
                self.seconds_by_kind[kind] = self.seconds_by_kind.get(kind, 0.0) + time.monotonic() - start
                if self.name in (read_record(self.out) or {"models": {}})["models"]:
                    Store(self.out).update_record(self._with_time)
            watcher.progress(self.name, round(min(self.seconds / minutes / 60, 0.99) * 1000), 1000)
        watcher.progress(self.name, 1000, 1000)
        for kind in self.kinds:
            if not self.seconds_by_kind.get(kind):
                log.warning(f"{self.name}: the time ran out before any {kind} needle. Raise --minutes to go on.")

    def _schedule(self, kind: str, seconds: float) -> Schedule:
        trials = stored_trials(self.out, [self.name]) if self.seconds else pd.DataFrame()
        if len(trials):
            trials = trials[trials.reindex(columns=["kind"])["kind"].fillna(LITERAL) == kind].assign(kind=kind)
        stored = Store(self.out).stored_units(self.name) if self.seconds else set()
        budget = seconds / self.seconds_a_token if self.seconds_a_token else 0.0
        return Schedule(self.task, kind, self.lengths, self.most_haystacks, stored, trials, budget)

    def _measure(self, sweep: Sweep, units: Sequence[Unit]) -> None:
        """Run some units as a job, under settings that cover all that this model has run."""
        lengths = {*self.counts.get("lengths", self.task.lengths), *(unit.length for unit in units)}
        n_trials = [self.counts.get("trials", 1), *((unit.index + 1) * self.task.needles for unit in units)]
        kinds = {*self.counts.get("kind", []), *(unit.item[0] for unit in units)}
        self.counts = {"lengths": tuple(sorted(lengths)), "trials": max(n_trials), "kind": tuple(sorted(kinds))}
        task = self.task.model_copy(update=self.counts)
        assert self.job.model_variant
        task.check(self.job.model_variant.tokenizer, units)
        # A resumed folder is checked on haystacks that every profile begins with.
        firsts = [task.unit(kind, min(self.lengths), 0, one) for kind in kinds for one in (None, *task.conditions)]
        job = replace(self.job, task=task, units=units, all_units=firsts)
        sweep.run(replace(self.plan, task=task, jobs=[job], is_open_ended=True), at_once=True)

    def _note_speed(self, sweep: Sweep, units: Sequence[Unit], seconds: float) -> None:
        """Update the estimate of the speed. An audit comes once at each length, so its time is no guide."""
        speed = max(seconds - sweep.take_auditing_seconds(), seconds / 10) / cost_of(units)
        self.seconds_a_token = (speed + self.seconds_a_token) / 2 if self.seconds_a_token else speed

    def _with_time(self, record: RunRecord | None) -> RunRecord:
        assert record
        times = {
            "seconds": self.seconds,
            "seconds_by_kind": self.seconds_by_kind,
            "seconds_a_token": self.seconds_a_token,
        }
        model_variant = record["models"][self.name] | times | {"asked_revision": self.model.revision}
        return record | {"models": record["models"] | {self.name: model_variant}}
