"""Peak memory of the engine, and time and memory of the commands. Each is measured in a process of its own."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from attnshare.defaults import BASE, MODEL
from attnshare.results.folder import ATTENTION, TRIALS, mass_column
from attnshare.share import READ_AT

RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def peak_bytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # getrusage would count the parent's memory too
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT


def in_own_process(work: Callable[..., str], *arguments: Any) -> str:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def _engine(name: str | None, length: int, width: int) -> str:
    import torch
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    from attnshare.model.model import Model
    from attnshare.sweep.model_variant import ModelVariant
    from attnshare.tasks.needle.task import Needle
    from experiments.benchmark.models import open_variant

    libraries = peak_bytes()
    if name:
        model_variant = open_variant(name)
    else:
        tokenizer = AutoTokenizer.from_pretrained(MODEL)
        shape = {"hidden_size": width, "intermediate_size": 3 * width, "num_hidden_layers": 4, "num_attention_heads": 4}
        config = LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=32768, num_key_value_heads=2, **shape)
        model_variant = ModelVariant(Model(LlamaForCausalLM(config), tokenizer=tokenizer), "small")
    task = Needle(lengths=(length,), trials=1)
    model_variant.measure(task, task.units())
    device = model_variant.model.engine.model.device.type
    used = torch.cuda.max_memory_reserved() if device == "cuda" else peak_bytes() - libraries
    return (
        f"{device} memory, {name or f'a random Llama of width {width}'}, {length:,} tokens: {used / 1e9:.2f} GB; "
        f"the bound is {model_variant.model.engine.memory.needed(length) / 1e9:.2f}"
    )


def memory() -> Iterator[str]:
    for name, length, width in ((None, 32000, 32), (None, 32000, 128), (MODEL, 8000, 0)):
        yield in_own_process(_engine, name, length, width)


def _simulated(n: int) -> pd.DataFrame:
    """Simulate n trials of five models. Each has a haystack to itself, which is the costliest case for the fits."""
    rng = np.random.default_rng(0)
    length = rng.choice([512, 1024, 2048], n)
    rivals = rng.poisson(length / 660)
    share = np.exp(-np.abs(1 + 0.4 * rivals + rng.normal(0, 0.7, n)))
    loss = -1.5 * np.log(share) + rng.normal(-1, 1.5, n)
    columns = {"length": length, "rivals": rivals, "share": share, "loss": loss, "correct": loss < 1}
    models = rng.choice([f"model-{i}" for i in range(5)], n)
    return pd.DataFrame({"model": models, "condition": "competing", "haystack": np.arange(n), **columns})


def _with_heads(trials: pd.DataFrame, folder: Path) -> None:
    """Write trials as a result folder, with random masses on 16 layers of 16 heads, as OLMo-2-1B has."""
    rng = np.random.default_rng(0)
    trials = trials.assign(trial=[f"{i:016x}" for i in range(len(trials))], unit="", variant=BASE, task="needle")
    for kind in (TRIALS, ATTENTION):
        (folder / kind).mkdir(parents=True)
    for model, rows in trials.groupby("model"):
        table = pa.Table.from_pandas(rows[["trial", "model", "variant", "unit"]], preserve_index=False)
        table = table.append_column("layers", pa.array([range(16)] * len(rows), pa.list_(pa.int16())))
        for column in product(("short", "long"), READ_AT, ("needle", "rivals")):
            mass = (rng.random(256 * len(rows), dtype=np.float32) ** 8).astype(np.float16)
            table = table.append_column(
                mass_column(*column), pa.ListArray.from_arrays(256 * np.arange(len(rows) + 1), mass)
            )
        pq.write_table(table, folder / ATTENTION / f"{model}.parquet", compression="zstd", use_dictionary=False)
        heads = list(rng.integers(16, size=(len(rows), 8, 2)).tolist())
        rows.assign(heads=heads, depth=rng.random(len(rows))).to_parquet(folder / TRIALS / f"{model}.parquet")


def _command(about: str, *arguments: object) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-m", "attnshare", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return f"{about}: {time.perf_counter() - start:.1f} s, {usage.ru_maxrss * RSS_UNIT / 1e9:.2f} GB"


def fit() -> Iterator[str]:
    with TemporaryDirectory() as scratch:
        for n in (126_473, 1_264_730):
            _simulated(n).to_parquet(path := Path(scratch) / "trials.parquet")
            yield in_own_process(_command, f"fit, {n:,} rows", "fit", path)
        _with_heads(_simulated(126_473), folder := Path(scratch) / "folder")
        yield in_own_process(_command, "fit --top-k 4,8,32, 126,473 rows", "fit", folder, "--top-k", "4,8,32")
        yield in_own_process(_command, "figures, 126,473 rows", "figures", folder, "--out", folder / "figures")
        yield f"  the largest file is {max(path.stat().st_size for path in folder.glob('figures/*')) / 1e6:.2f} MB"
        yield in_own_process(_command, "report, 126,473 rows", "report", folder, "--out", folder / "report.html")


def rows() -> Iterator[str]:
    """A dry run reads and checks every row of a user's data."""
    from attnshare.tasks.needle.wording import KEYS

    rng = np.random.default_rng(0)
    with TemporaryDirectory() as scratch:
        (file := Path(scratch) / "rows.toml").write_text(
            f"task = 'examples'\nmodels = ['{MODEL}']\ndata = 'rows.jsonl'"
        )
        for n in (10_000, 100_000):
            with (Path(scratch) / "rows.jsonl").open("w") as lines:
                for i in range(n):
                    texts = [
                        " ".join(KEYS[j] for j in words) + "."
                        for words in rng.integers(len(KEYS), size=(5, 40)).tolist()
                    ]
                    row = {"question": f"What is code {i}?", "answer": str(i), "documents": [*texts, f"It is {i}."]}
                    print(json.dumps(row), file=lines)
            yield in_own_process(_command, f"run --dry-run, {n:,} rows of 6 documents", "run", file, "--dry-run")
