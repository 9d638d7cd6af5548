"""A profile is the needle task under four paired conditions, at lengths that double for as long as the time allows."""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.folder import RunRecord, read_record
from attnshare.model.model import Model
from attnshare.sweep.experiment import Entry, Experiment
from attnshare.sweep.plan import Plan, plan
from attnshare.sweep.run import Sweep
from attnshare.sweep.store.store import Store
from attnshare.sweep.variant import Variant
from attnshare.sweep.watcher import current_watcher
from attnshare.tasks.needle.task import Needle
from attnshare.tasks.settings import validate

log = logging.getLogger(__name__)
PRESET = {"conditions": ["masked", "neutral", "lookalike", "conflict"], "needles": 4}
SHORTEST = 256
WITHOUT_WINDOW = 2**15  # the longest length for a model that has no window
GROWTH = 1.2  # of a token's cost, from one length to the next


def doubling_lengths(model: Model, longest: int | None) -> list[int]:
    """List the lengths of a profile. They double from 256, and end at `longest` or at the model's window."""
    if longest is not None and longest < SHORTEST // 2:
        raise AttnshareError(
            f"A profile needs a length of {SHORTEST // 2} or more, to hold its records; got {longest}."
        )
    last = min(filter(None, [longest, model.checkpoint.window]), default=WITHOUT_WINDOW)
    return [*(SHORTEST * 2**step for step in range(32) if SHORTEST * 2**step < 0.9 * last), last]


class Profile:
    """One model's profile. Its time is counted over all runs on the folder, so the same command again adds nothing."""

    def __init__(self, model: Model, longest: int | None, settings: Mapping[str, Any], out: Path) -> None:
        self.model, self.out = model, out
        self.settings = PRESET | dict(settings)
        self.lengths = doubling_lengths(model, longest)
        self.name = self._plan(self.lengths[:1]).jobs[0].name
        stored = (read_record(out) or {"models": {}})["models"].get(self.name, {})
        self.seconds: float = stored.get("seconds", 0.0)
        self.seconds_a_token: float = stored.get("seconds_a_token", 0.0)
        self.lengths_begun: list[int] = stored.get("counts", {}).get("lengths", [])

    def _plan(self, lengths: list[int]) -> Plan:
        task = validate(Needle, self.settings | {"lengths": lengths})
        entry = Entry(self.model.name, task, self.model.revision, Variant.of(config=self.model.options.config))
        return plan(Experiment(task, (entry,)), self.model.options, self.out, ready=self.model)

    def run(self, minutes: float, audit: bool) -> None:
        watcher = current_watcher()
        watcher.folder = self.out
        sweep = Sweep(audit=audit, keep_loaded=True, watcher=replace(watcher))
        for step, length in enumerate(self.lengths):
            step_plan = self._plan(sorted({*self.lengths_begun, *self.lengths[: step + 1]}))
            seconds_left = 60 * minutes - self.seconds
            # Even half of a length's trials say something.
            if self.seconds and GROWTH * self.seconds_a_token * self._tokens_missing(step_plan) / 2 > max(
                seconds_left, 0
            ):
                log.warning(f"{self.name}: the time ran out before {length:,} tokens. Raise --minutes to go on.")
                return
            self._run_step(sweep, step_plan, f"{self.name}, {length:,} tokens", seconds_left)

    def _tokens_missing(self, step_plan: Plan) -> int:
        (job,) = step_plan.jobs
        missing = Store(self.out).missing(job.name, [unit.id for unit in job.units])
        return sum(unit.tokens for unit in job.units if unit.id in missing)

    def _run_step(self, sweep: Sweep, step_plan: Plan, label: str, seconds_left: float) -> None:
        """Measure one more length, and add its time to the record, even if it is interrupted."""
        show_progress = current_watcher().progress
        tokens_done = 0

        def count(_: str, finished: int, total: int) -> None:
            nonlocal tokens_done
            tokens_done = finished
            show_progress(label, finished, total)

        sweep.watcher.progress = count
        _ = self.model.engine  # loading is not measuring
        start = time.monotonic()
        try:
            sweep.run(step_plan, deadline=start + seconds_left)
        finally:
            if tokens_done:
                seconds = time.monotonic() - start
                self.seconds += seconds
                self.seconds_a_token = seconds / tokens_done
                Store(self.out).update_record(self._with_time)

    def _with_time(self, record: RunRecord | None) -> RunRecord:
        assert record
        arm = record["models"][self.name] | {"seconds": round(self.seconds, 2), "seconds_a_token": self.seconds_a_token}
        return record | {"models": record["models"] | {self.name: arm}}
