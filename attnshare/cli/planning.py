"""Print what `run --dry-run` has estimated."""

import math
from collections.abc import Sequence

from attnshare.cli.terminal import say, say_table, warn
from attnshare.sweep.estimates import Needs, Speed, estimate
from attnshare.sweep.plan import Job

HEADINGS = ("model", "trials", "tokens", "arithmetic", "hours", "memory", "stored size")


def say_plan(jobs: Sequence[Job], speed: Speed) -> None:
    estimates = [estimate(job, speed) for job in jobs]
    rows = [_row(job.name, [job], found) for job, found in zip(jobs, estimates, strict=True)]
    known = [found for job, found in zip(jobs, estimates, strict=True) if job.model_variant]
    if len(jobs) > 1:
        flops, seconds, stored, memory = zip(*known or [Needs()], strict=True)
        name = "total" if len(known) == len(jobs) else f"total, with the needs of {len(known)}"
        rows.append(_row(name, jobs, Needs(sum(flops), sum(seconds), sum(stored), max(memory))))
    say_table("Planned work. All but the trials are estimates", HEADINGS, rows)
    say(f"The hours are for one device, at {speed.basis}. Name yours with --tflops or --gpu-check.")
    if any(job.task.decodes or (job.model_variant and job.model_variant.variant.think) for job in jobs):
        say("Decoding is slower than its arithmetic, so with replies or thoughts the hours are a lower bound.")
    for failure in dict.fromkeys(job.failure for job in jobs if job.failure):
        warn(f"Note: {failure}")


def _row(name: str, jobs: Sequence[Job], found: Needs) -> list[str]:
    units = [unit for job in jobs for unit in job.units]
    counts = [f"{sum(unit.trials for unit in units):,}", f"{sum(unit.tokens for unit in units):,}"]
    hours = found.seconds / 3600
    in_words = "unknown" if math.isnan(hours) else f"{hours:,.0f}" if hours >= 10 else f"{max(hours, 0.01):.2f}"
    sizes = [_with_unit(found.memory_bytes, "B"), _with_unit(found.stored_bytes, "B")]
    return [name, *counts, _with_unit(found.flops, "FLOP"), in_words, *sizes]


def _with_unit(value: float, unit: str) -> str:
    """Write a number with a metric prefix, as in 3.2 GB."""
    if math.isnan(value):
        return "unknown"
    for prefix in ("", "k", "M", "G", "T", "P"):
        if value < 999.5:
            return f"{value:.3g} {prefix}{unit}"
        value /= 1000
    return f"{value:.3g} E{unit}"
