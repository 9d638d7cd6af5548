"""Batches on a Dask cluster. Workers return rows and only the client writes, so no disk is shared."""

import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import torch

from attnshare.engine.placement import Placement
from attnshare.errors import AttnshareError, ModelUnavailable, first_line
from attnshare.sweep.worker import Result, Worker
from attnshare.tasks.task import Task, Unit

RETRIES = 2
_resident: dict[tuple[str, str, Placement], Worker] = {}  # in each worker process: its one model
_one_at_a_time = threading.Lock()  # a worker may have several threads, and a model serves one


@contextmanager
def connect(workers: int | None, scheduler: str | None) -> Iterator[Callable[..., Iterator[Result]]]:
    try:
        from distributed import Client, LocalCluster
    except ImportError:
        raise AttnshareError("Clusters need Dask. Install attnshare with its cluster extra: '.[cluster]'.") from None
    with ExitStack() as stack:
        address: Any = scheduler
        if workers:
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
    client: Any, local: bool, worker: Worker, task: Task, batches: Iterable[Sequence[Unit]], started: Callable[[], None]
) -> Iterator[Result]:
    from distributed import KilledWorker, as_completed

    model = (worker.checkpoint.name, worker.checkpoint.revision, worker.placement)
    waiting, running = iter(batches), as_completed(loop=client.loop)
    started()
    while True:
        # A short queue: finished work is stored promptly, and workers that join late still get some.
        room = max(4 * len(client.nthreads()), 16) - running.count()
        for batch in islice(waiting, max(room, 0)):
            running.add(client.submit(_measure, model, local, task, batch, retries=RETRIES, pure=False))
        if running.is_empty():
            return
        try:
            yield next(running).result()
        except KilledWorker:
            raise ModelUnavailable(
                f"Workers keep dying on {model[0]}, most likely for lack of memory. Finished work is kept."
            ) from None


def _measure(model: tuple[str, str, Placement], local: bool, task: Task, units: Sequence[Unit]) -> Result:
    from distributed import get_worker

    with _one_at_a_time:
        if model not in _resident:
            _resident.clear()
            name, revision, placement = model
            if local and placement.device in ("auto", "cuda") and torch.cuda.is_available():
                placement = replace(placement, device=f"cuda:{int(get_worker().name) % torch.cuda.device_count()}")
            _resident[model] = Worker.open(name, placement, revision)
        return _resident[model].measure(task, units)
