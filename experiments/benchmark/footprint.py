"""Peak memory of the engine, and time and memory of `fit`. Each is measured in a process of its own."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from attnshare.defaults import MODEL

RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def _peak() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # getrusage would count the parent's memory too
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT


def _alone(work: Callable[..., str], *arguments: Any) -> str:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def _engine(name: str | None, length: int) -> str:
    import torch
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    from attnshare.engine.placement import Placement
    from attnshare.sweep.worker import Worker
    from attnshare.tasks.needle import Needle
    from experiments.benchmark.models import open_worker

    libraries = _peak()
    if name:
        worker = open_worker(name)
    else:
        tokenizer = AutoTokenizer.from_pretrained(MODEL)
        shape = {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 4, "num_attention_heads": 4}
        config = LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=32768, num_key_value_heads=2, **shape)
        worker = Worker.open(LlamaForCausalLM(config), Placement(), tokenizer=tokenizer)
    task = Needle(lengths=(length,), trials=1)
    worker.measure(task, task.units())
    device = worker.engine.model.device.type
    used = torch.cuda.max_memory_reserved() if device == "cuda" else _peak() - libraries
    return (
        f"{device} memory, {name or 'a small random model'}, {length:,} tokens: {used / 1e9:.2f} GB; "
        f"the bound is {worker.engine.memory.needed(length) / 1e9:.2f}"
    )


def memory() -> Iterator[str]:
    for name, length in ((None, 3200), (None, 32000), (MODEL, 8000)):
        yield _alone(_engine, name, length)


def _simulated(n: int) -> pd.DataFrame:
    """Five models, one needle a haystack: the most haystacks that n trials can have."""
    rng = np.random.default_rng(0)
    length = rng.choice([512, 1024, 2048], n)
    rivals = rng.poisson(length / 660)
    share = np.exp(-np.abs(1 + 0.4 * rivals + rng.normal(0, 0.7, n)))
    loss = -1.5 * np.log(share) + rng.normal(-1, 1.5, n)
    columns = {"length": length, "rivals": rivals, "share": share, "loss": loss, "correct": loss < 1}
    models = rng.choice([f"model-{i}" for i in range(5)], n)
    return pd.DataFrame({"model": models, "condition": "competing", "haystack": np.arange(n), **columns})


def _fit(path: Path, n: int) -> str:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "attnshare", "fit", str(path)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"fit, {n:,} rows: {time.perf_counter() - start:.1f} s, {usage.ru_maxrss * RSS_UNIT / 1e9:.2f} GB"


def fit() -> Iterator[str]:
    with TemporaryDirectory() as folder:
        for n in (126_473, 1_264_730):
            _simulated(n).to_parquet(path := Path(folder) / "trials.parquet")
            yield _alone(_fit, path, n)
