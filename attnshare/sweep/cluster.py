"""Measure batches on a Dask cluster. Workers return their rows and only the client writes, so no disk is shared."""

import logging
import multiprocessing
import os
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from attnshare.errors import AttnshareError, ModelUnavailable, first_line
from attnshare.model.model import Model, open_model
from attnshare.options import LoadOptions
from attnshare.sweep.audit import Auditor
from attnshare.sweep.model_variant import Measured, ModelVariant, NextBatch, Result, measured_together
from attnshare.tasks.task import Task, Unit
from attnshare.variant import Variant

RETRIES = 2
UNGUARDED = 87  # the exit status of a process that finds its script starting a cluster again
# Each worker process keeps one model loaded, and the auditors of the variants that it is working on.
_resident_model: dict[str, Model] = {}
_resident_auditor: dict[str, list[Auditor]] = {}
_one_at_a_time = threading.Lock()  # a worker may have several threads, and a model serves only one


@dataclass(frozen=True)
class RemoteVariants:
    """All that a worker needs to open some variants of one model for itself."""

    source: str
    options: LoadOptions
    model_name: str
    variants: Sequence[Variant]
    audit_id: str | None  # it is new for each run, so that a worker audits each run from its start
    threads: int | None  # for each worker, if the workers are on this machine and share its cores and its GPUs


def _require_main_guard() -> None:
    """Refuse a script without a main guard. Each worker imports the script, and would start a cluster of its own."""
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        os._exit(UNGUARDED)
    script = getattr(sys.modules["__main__"], "__file__", "")
    if script.endswith(".py") and not script.endswith("__main__.py"):
        process = multiprocessing.get_context("spawn").Process()
        process.start()
        process.join()
        if process.exitcode == UNGUARDED:
            raise AttnshareError(f'Each worker imports {script}. Put its work under `if __name__ == "__main__":`.')


@contextmanager
def connect(workers: int | None, scheduler: str | None) -> Iterator[Callable[..., Measured]]:
    """Start local workers or join a scheduler, and yield a function that serves as `in_process` does."""
    try:
        from dask.system import CPU_COUNT  # it heeds this process's affinity and its container's limit
        from distributed import Client
    except ImportError:
        raise AttnshareError("Clusters need Dask. Install attnshare with its cluster extra: '.[cluster]'.") from None
    with ExitStack() as stack:
        address = stack.enter_context(_local_cluster(workers)) if workers else scheduler
        try:
            client = stack.enter_context(Client(address, timeout=15, set_as_default=False))
        except (OSError, ValueError) as error:
            raise AttnshareError(f"Cannot reach a Dask scheduler at {scheduler}: {first_line(error)}") from None
        yield partial(_on_cluster, client, max(CPU_COUNT // workers, 1) if workers else None)


def _local_cluster(workers: int) -> Any:
    from distributed import LocalCluster

    _require_main_guard()
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        memory_limit=0,  # Dask would take the weights for a leak, and pause the worker
        silence_logs=logging.ERROR,
        env={"HF_HUB_DISABLE_PROGRESS_BARS": "1"},
    )


def _on_cluster(
    client: Any,
    threads: int | None,
    model_variants: Sequence[ModelVariant],
    task: Task,
    next_batch: NextBatch,
    on_start: Callable[[], None],
) -> Measured:
    from distributed import KilledWorker, as_completed

    model_variant = model_variants[0]
    options = replace(model_variant.model.options, revision=model_variant.model.checkpoint.revision)
    audit_id = uuid.uuid4().hex if model_variant.auditor else None
    remote = RemoteVariants(
        model_variant.model.name,
        options,
        model_variant.model_name,
        [one.variant for one in model_variants],
        audit_id,
        threads,
    )
    running = as_completed(loop=client.loop)
    batch_tokens = 0  # the size that suits the workers is known with their first result
    on_start()
    while True:
        # The queue is short, so that finished work is stored promptly and workers that join late still get some.
        while running.count() < max(3 * len(client.nthreads()), 8) and (batch := next_batch(batch_tokens)):
            running.add(client.submit(_measure_on_worker, remote, task, batch, retries=RETRIES, pure=False))
        if running.is_empty():
            return
        try:
            result, batch_tokens = next(running).result()
        except KilledWorker:
            raise ModelUnavailable(
                f"Workers keep dying on {model_variant.name}, most likely for lack of memory. Finished work is kept."
            ) from None
        if isinstance(result, AttnshareError):
            raise result
        yield from (partial(replace, one) for one in result)


def _measure_on_worker(
    remote: RemoteVariants, task: Task, units: Sequence[Unit]
) -> tuple[list[Result] | AttnshareError, int]:
    """Measure one batch. Our own errors are returned, since Dask would retry them, and a failed audit must stand."""
    with _one_at_a_time:
        if remote.threads:  # the environment cannot set this: a worker may import torch before Dask applies it
            torch.set_num_threads(remote.threads)
        try:
            model, changes = _model_on_worker(remote), zip(remote.variants, _auditors_on_worker(remote), strict=True)
            model_variants = [ModelVariant(model, remote.model_name, variant, auditor) for variant, auditor in changes]
            _ = model.engine  # loading must not count as time spent measuring
            start = time.monotonic()
            results = [
                finish()
                for finish in measured_together(model_variants, task, task.prepare(model_variants[0].tokenizer, units))
            ]
        except AttnshareError as error:
            _resident_auditor.clear()
            return error, 0
        batch_tokens = model_variants[0].batch_tokens(task, units, time.monotonic() - start)
        pairs = zip(model_variants, results, strict=True)
        return [
            replace(result, facts=model_variant.identity(task) | result.facts) for model_variant, result in pairs
        ], batch_tokens


def _model_on_worker(remote: RemoteVariants) -> Model:
    from distributed import get_worker

    key = repr((remote.source, remote.options))
    if key not in _resident_model:
        _resident_model.clear()
        options = remote.options
        if remote.threads and options.device in ("auto", "cuda") and torch.cuda.is_available():
            options = replace(options, device=f"cuda:{int(get_worker().name) % torch.cuda.device_count()}")
        _resident_model[key] = open_model(remote.source, options)
    return _resident_model[key]


def _auditors_on_worker(remote: RemoteVariants) -> Sequence[Auditor | None]:
    if remote.audit_id is None:
        return [None] * len(remote.variants)
    if remote.audit_id not in _resident_auditor:
        _resident_auditor.clear()
        _resident_auditor[remote.audit_id] = [Auditor() for _ in remote.variants]
    return _resident_auditor[remote.audit_id]
