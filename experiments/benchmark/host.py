"""What a sweep asks of the host, and how it would drive a GPU. None of it needs one."""

import math
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.bias import CausalBias
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode
from transformers import AutoTokenizer, LlamaConfig

from attnshare.defaults import MODEL
from attnshare.engine.fast import FastPath
from attnshare.results.store import Store
from attnshare.sweep.batches import EVERYTHING
from attnshare.sweep.model_variant import ModelVariant
from attnshare.sweep.plan import Job, Plan
from attnshare.sweep.run import Sweep
from attnshare.tasks.needle.task import Needle
from experiments.benchmark.models import open_variant, random_model

WAITS = {Tensor.cpu, Tensor.item, Tensor.tolist, Tensor.nonzero, Tensor.__bool__, Tensor.__int__, Tensor.__float__}


def costless(layers: int = 1) -> ModelVariant:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=layers, max_position_embeddings=4096, **shape)
    return random_model(config, tokenizer)


def sweep(model_variant: ModelVariant, task: Needle, deadline: float = math.inf, audit: bool = False) -> int:
    """Run a task into a folder as `attnshare run` does, and return the number of trials stored."""
    with TemporaryDirectory() as out:
        units = EVERYTHING.select(task.units())
        plan = Plan(task, [Job(model_variant.name, task, units, units, model_variant)], Path(out))
        Sweep(audit=audit, keep_loaded=True, is_scratch=True).run(plan, deadline)
        return Store(Path(out)).count(model_variant.name)


def host() -> Iterator[str]:
    """Measure a trial's processor time in all threads.

    PyTorch gets one, since its idle threads spin and would count.
    """
    model_variant, threads = costless(), torch.get_num_threads()
    torch.set_num_threads(1)
    sweep(model_variant, Needle(trials=40))
    for lengths in ((512, 1024, 2048), (512,), (2048,)):
        task, ratios = Needle(lengths=lengths, total_trials=900), []
        prompts = [task.haystacks(model_variant.model.prompt_tokenizer, unit)[0].long(0) for unit in task.units()[::10]]
        texts = [model_variant.model.tokenizer.decode(prompt.ids) for prompt in prompts]
        for _ in range(5):
            start = time.process_time()
            for text in texts:
                model_variant.model.tokenizer(text)
            middle = time.process_time()
            sweep(model_variant, task)
            each = (time.process_time() - middle) / 900
            ratios.append(each / ((middle - start) / len(texts)))
        yield f"host time a trial, {lengths} tokens: {median(ratios):.1f} tokenizations ({1000 * each:.1f} ms)"
    torch.set_num_threads(threads)


class Counter(TorchFunctionMode):
    """Watches PyTorch's calls: the query-key pairs of attention, and whatever would wait for a device."""

    masked = unmasked = waits = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.waits += func in WAITS
        if func is scaled_dot_product_attention:
            queries, keys, _, mask = args
            rows, n = queries.shape[-2], keys.shape[-2]
            if mask is None or isinstance(mask, CausalBias):  # the flash kernel skips what lies above the diagonal
                self.unmasked += queries.shape[:-2].numel() * (rows * n - rows * rows // 2)
            else:
                self.masked += queries.shape[:-1].numel() * n
        return func(*args, **(kwargs or {}))


def gpu_plan() -> Iterator[str]:
    """Run the published protocol in the passes of an 80 GB GPU. The last layer skips most rows, so there are three."""
    model_variant, task = costless(layers=3), Needle(trials=50)
    assert isinstance(runner := model_variant.model.engine.runner, FastPath)
    runner.sizes = runner.sizes_for(free_bytes=75 * 10**9)
    with Counter() as counted:
        model_variant.measure(task, task.units())
    share = counted.masked / (counted.masked + counted.unmasked)
    yield f"with a GPU's passes: {share:.1%} of query-key pairs are masked; {counted.waits / 150:.2f} waits a trial"


def storing() -> Iterator[str]:
    """Time the table and the file that store every head's mass. Reading the heads costs nothing extra."""
    model_variant, task = open_variant(MODEL), Needle(lengths=(512,), needles=24, trials=48)
    model_variant.measure(task, Needle(lengths=(64,), trials=1).units())
    start = time.perf_counter()
    rows = task.measure(model_variant.model.prompt_tokenizer, task.units(), model_variant.read)
    trials, middle = task.table(rows, model_variant.name), time.perf_counter()
    with TemporaryDirectory() as out:
        (store := Store(Path(out))).attention.add(task.attention_table(rows, trials))
        store.attention.compact(model_variant.name)
        added, size = time.perf_counter() - middle, sum(path.stat().st_size for path in Path(out).glob("*/*"))
    heads = model_variant.model.engine.heads * len(model_variant.model.engine.layers)
    yield f"storing {heads} heads adds {added / (middle - start):.2%}, and {size / len(rows) / 1000:.1f} KB a trial"
