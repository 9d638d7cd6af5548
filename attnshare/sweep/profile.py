"""A profile is the needle task under four paired conditions, at lengths that double for as long as the time allows."""

import logging
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.folder import read_record
from attnshare.model.model import Model
from attnshare.sweep.experiment import Entry, Experiment
from attnshare.sweep.plan import Job, plan
from attnshare.sweep.run import Progress, Sweep
from attnshare.sweep.store.record import Record
from attnshare.sweep.store.store import Store
from attnshare.sweep.variant import Variant
from attnshare.tasks.needle.task import Needle
from attnshare.tasks.settings import validate

log = logging.getLogger(__name__)
PRESET = {"conditions": ["masked", "neutral", "lookalike", "conflict"], "needles": 4}
SHORTEST, WITHOUT_WINDOW = 256, 2**15
GROWTH = 1.2  # of a token's cost, from one length to the next


def ladder(model: Model, longest: int | None) -> list[int]:
    top = min(filter(None, [longest, model.checkpoint.window]), default=WITHOUT_WINDOW)
    if longest is not None and longest < SHORTEST // 2:
        raise AttnshareError(
            f"A profile needs a length of {SHORTEST // 2} or more, to hold its records; got {longest}."
        )
    doubling = [SHORTEST << i for i in range(32) if SHORTEST << i < 0.9 * top]
    return [*doubling, top]


class Profile:
    """The time is a model's total in this folder, so the same command adds nothing, and a larger budget goes on."""

    def __init__(self, model: Model, longest: int | None, settings: Mapping[str, Any], out: Path) -> None:
        self.model, self.settings, self.out, self.lengths = model, PRESET | dict(settings), out, ladder(model, longest)
        self.name = self._jobs(self.lengths[:1])[0].name
        self.stored = (read_record(out) or {"models": {}})["models"].get(self.name, {})

    def _jobs(self, lengths: list[int]) -> list[Job]:
        task = validate(Needle, self.settings | {"lengths": lengths})
        entry = Entry(self.model.name, task, self.model.revision, Variant.of(config=self.model.changes))
        return plan(Experiment(task, (entry,)), self.model.placement, self.out, ready=self.model)

    def run(self, minutes: float, progress: Progress) -> None:
        spent, rate = self.stored.get("seconds", 0.0), self.stored.get("seconds_a_token", 0.0)
        begun = self.stored.get("counts", {}).get("lengths", [])
        for step in range(len(self.lengths)):
            (job,) = jobs = self._jobs(sorted({*begun, *self.lengths[: step + 1]}))
            missing = (
                Store(self.out).missing(job.name, [unit.id for unit in job.units]) if self.stored or step else None
            )
            tokens = sum(unit.tokens for unit in job.units if missing is None or unit.id in missing)
            left = 60 * minutes - spent
            if tokens and spent and GROWTH * rate * tokens / 2 > left:  # half of a length's trials still say something
                log.warning(
                    f"{job.name}: the time ran out before {self.lengths[step]:,} tokens. Raise --minutes to go on."
                )
                return
            if tokens:
                _ = self.model.engine  # loading is not measuring
            start, done = time.monotonic(), [0]

            def counting(name: str, finished: int, total: int, step: int = step, done: list[int] = done) -> None:
                done[0] = finished
                progress(f"{name}, {self.lengths[step]:,} tokens", finished, total)

            try:
                Sweep(job.task, self.out, progress=counting, deadline=start + left, keep_loaded=True).run(jobs)
            finally:
                if done[0]:
                    spent, rate = spent + time.monotonic() - start, (time.monotonic() - start) / done[0]
                    Store(self.out).update_record(partial(self._with_time, spent, rate))

    def _with_time(self, spent: float, rate: float, record: Record | None) -> Record:
        assert record
        own = record["models"][self.name] | {"seconds": round(spent, 2), "seconds_a_token": rate}
        return record | {"models": record["models"] | {self.name: own}}
