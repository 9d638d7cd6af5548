"""Batches on a Dask cluster. Workers return rows and only the client writes, so no disk is shared."""

import logging
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from attnshare.errors import AttnshareError, ModelUnavailable, first_line
from attnshare.model.model import Model, open_model
from attnshare.model.options import Placement
from attnshare.sweep.arm import Arm, Result, Work
from attnshare.sweep.variant import Variant
from attnshare.tasks.task import Task, Unit

RETRIES, UNGUARDED = 2, 87
_resident: dict[str, Model] = {}  # in each worker process: its one model
_one_at_a_time = threading.Lock()  # a worker may have several threads, and a model serves one


@dataclass(frozen=True)
class Recipe:
    """How a worker opens an arm."""

    source: str
    revision: str
    placement: Placement
    config: dict[str, Any]
    model_name: str
    variant: Variant


def _require_guard() -> None:
    """A worker process imports the user's script. If that calls us again, the worker says so and leaves."""
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        os._exit(UNGUARDED)
    script = getattr(sys.modules["__main__"], "__file__", "")
    if script.endswith(".py") and not script.endswith("__main__.py"):
        trial = multiprocessing.get_context("spawn").Process()
        trial.start()
        trial.join()
        if trial.exitcode == UNGUARDED:
            raise AttnshareError(f'Each worker imports {script}. Put its work under `if __name__ == "__main__":`.')


@contextmanager
def connect(workers: int | None, scheduler: str | None) -> Iterator[Callable[..., Iterator[Callable[[], Result]]]]:
    try:
        from distributed import Client, LocalCluster
    except ImportError:
        raise AttnshareError("Clusters need Dask. Install attnshare with its cluster extra: '.[cluster]'.") from None
    with ExitStack() as stack:
        address: Any = scheduler
        if workers:
            _require_guard()
            threads = str(max((os.cpu_count() or 1) // workers, 1))
            local = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                memory_limit=0,  # Dask would take the weights for a leak, and pause the worker
                silence_logs=logging.ERROR,
                env={"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, "HF_HUB_DISABLE_PROGRESS_BARS": "1"},
            )
            address = stack.enter_context(local)
        try:
            client = stack.enter_context(Client(address, timeout=15, set_as_default=False))
        except (OSError, ValueError) as error:
            raise AttnshareError(f"Cannot reach a Dask scheduler at {scheduler}: {first_line(error)}") from None
        yield partial(_on_cluster, client, bool(workers))


def _on_cluster(
    client: Any, local: bool, arm: Arm, task: Task, work: Work, started: Callable[[], None]
) -> Iterator[Callable[[], Result]]:
    from distributed import KilledWorker, as_completed

    model = arm.model
    recipe = Recipe(model.name, model.checkpoint.revision, model.placement, model.changes, arm.model_name, arm.variant)
    running, tokens = as_completed(loop=client.loop), 0  # a batch's size is known with the first result
    started()
    while True:
        # A short queue: finished work is stored promptly, and workers that join late still get some.
        while running.count() < max(3 * len(client.nthreads()), 8) and (batch := work(tokens)):
            running.add(client.submit(_measure, recipe, local, task, batch, retries=RETRIES, pure=False))
        if running.is_empty():
            return
        try:
            result, tokens = next(running).result()
        except KilledWorker:
            raise ModelUnavailable(
                f"Workers keep dying on {arm.name}, most likely for lack of memory. Finished work is kept."
            ) from None
        yield partial(replace, result)


def _measure(recipe: Recipe, local: bool, task: Task, units: Sequence[Unit]) -> tuple[Result, int]:
    from distributed import get_worker

    with _one_at_a_time:
        if (key := repr((recipe.source, recipe.revision, recipe.placement, recipe.config))) not in _resident:
            _resident.clear()
            placement = recipe.placement
            if local and placement.device in ("auto", "cuda") and torch.cuda.is_available():
                placement = replace(placement, device=f"cuda:{int(get_worker().name) % torch.cuda.device_count()}")
            _resident[key] = open_model(recipe.source, placement, revision=recipe.revision, config=recipe.config)
        arm = Arm(_resident[key], recipe.model_name, recipe.variant)
        result = arm.measure(task, units)
        return replace(result, facts=arm.identity() | result.facts), arm.model.engine.batch_tokens
