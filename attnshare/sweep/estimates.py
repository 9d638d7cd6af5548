"""Estimate the hours, the memory and the disk that a job needs, with no weights loaded."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

from attnshare.engine.arithmetic import Arithmetic
from attnshare.engine.memory import Memory, token_bytes_by_config
from attnshare.errors import AttnshareError
from attnshare.model.loading import skeleton
from attnshare.readers.files import read_text
from attnshare.results.column import Holds
from attnshare.sweep.plan import Job

ROW_BYTES = 110  # of one stored trial, compressed
A100_TFLOPS = 312  # NVIDIA's stated rate for dense products in half precision
PART_OF_STATED = 0.4  # this is an assumption: no sweep has been timed against a stated rate
HOST_SECONDS = 0.007  # for a trial, which no device can shorten; docs/performance.md has the measurement


@dataclass(frozen=True)
class Speed:
    flops: float  # the operations that a sweep gets done in a second
    basis: str  # where that figure comes from, in words

    @classmethod
    def of(cls, tflops: float | None, gpu_check: Path | None) -> "Speed":
        if tflops is not None and (gpu_check or not 0 < tflops < math.inf):
            raise AttnshareError("Give a rate above 0 with --tflops, or a file with --gpu-check, and not both.")
        if gpu_check:
            return cls._measured(gpu_check)
        device = f"{tflops:g} TFLOP/s" if tflops else f"an A100's stated {A100_TFLOPS} TFLOP/s"
        return cls(1e12 * (tflops or A100_TFLOPS) * PART_OF_STATED, f"{PART_OF_STATED:.0%} of {device}")

    @classmethod
    def _measured(cls, path: Path) -> "Speed":
        try:
            report = json.loads(read_text(path))
            timed = [found["needles_1"] for found in report["speed"].values() if "needles_1" in found]
            # On a CPU the check runs toy models, whose part of the matrix rate says nothing about real ones.
            part = median(one["fraction_of_matrix_rate"] for one in timed) if report["full_size"] else PART_OF_STATED
            return cls(part * report["matrix_flops"], f"{part:.0%} of the matrix rate measured on {report['device']}")
        except (ValueError, KeyError, TypeError, AttributeError):
            raise AttnshareError(f"{path} is not a file with timings from `make gpu-check`.") from None


class Needs(NamedTuple):
    flops: float = math.nan
    seconds: float = math.nan
    stored_bytes: float = math.nan
    memory_bytes: float = math.nan


def estimate(job: Job, speed: Speed) -> Needs:
    """Estimate a job's needs. Unless a dtype is named, its memory is that of half precision, as on a GPU."""
    if job.model_variant is None:
        return Needs()
    model = job.model_variant.model
    heads, shapes = model.checkpoint.attention_heads(), skeleton(model.checkpoint, model.options)
    n_layers, n_trials = len({layer for layer, _ in heads}), sum(unit.trials for unit in job.units)
    arithmetic = Arithmetic.of(shapes, n_layers)
    thought_tokens = 4 * (
        job.model_variant.variant.think or 0
    )  # the short and the long prompt each write one, and read it again
    flops = sum(arithmetic.flops(unit.tokens + unit.trials * thought_tokens, unit.length) for unit in job.units)

    trial_bytes = ROW_BYTES
    if job.task.attention:
        # The needle is stored for two prompts at two rows, and rivals for the long prompt. A mass has two bytes.
        trial_bytes += (6 if Holds.NEEDLES in job.task.holds else 4) * 2 * len(heads)

    item_bytes = 4 if model.options.dtype == "float32" else 2
    token_bytes = token_bytes_by_config(shapes, n_layers, len(heads) // n_layers) * item_bytes // shapes.dtype.itemsize
    memory = Memory(item_bytes * sum(parameter.numel() for parameter in shapes.parameters()), token_bytes)
    longest = max((unit.length for unit in job.units), default=0) + (job.model_variant.variant.think or 0)
    return Needs(
        flops, max(flops / speed.flops, n_trials * HOST_SECONDS), n_trials * trial_bytes, memory.needed(longest)
    )
