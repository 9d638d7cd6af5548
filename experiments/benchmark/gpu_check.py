"""`make gpu-check`: parity, speed and memory on this machine's device, as one JSON file. Nothing is downloaded.

The study's five architectures get random weights, and a small tokenizer that spends 13 tokens on a record. On a CPU
they are narrower and shallower, so those figures only show that the check runs.

python -m experiments.benchmark.gpu_check OUT.json
"""

import gc
import json
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
import transformers
from transformers import AutoConfig

from attnshare.engine.arithmetic import Arithmetic
from attnshare.engine.fast import FastPath
from attnshare.engine.kernel_check import tile_edges
from attnshare.model.devices import resolve
from attnshare.options import LoadOptions
from attnshare.prompt import Decoding, Prompt
from attnshare.sweep.experiment import read_experiment
from attnshare.sweep.model_variant import ModelVariant
from attnshare.tasks.needle.task import Needle
from experiments.benchmark.host import sweep
from experiments.benchmark.jobs import hybrid_model, questions_on_one_context
from experiments.benchmark.models import random_model
from experiments.benchmark.speed import published_method, seconds
from experiments.random_models import VOCAB, one_pass, sharpened, tiny_tokenizer

FIELDS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
)
STUDY = {
    "Qwen/Qwen2.5-0.5B-Instruct": ("qwen2", 896, 4864, 24, 14, 2, 151_936),
    "Qwen/Qwen2.5-1.5B-Instruct": ("qwen2", 1536, 8960, 28, 12, 2, 151_936),
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": ("llama", 2048, 8192, 24, 32, 32, 49_152),
    "allenai/OLMo-2-0425-1B-Instruct": ("olmo2", 2048, 8192, 16, 16, 16, 100_352),
    "meta-llama/Llama-3.2-3B": ("llama", 3072, 8192, 28, 24, 8, 128_256),
}
SLIDING = ("mistral", 1024, 2048, 2, 8, 2, VOCAB)
TOLERANCE = {"float32": 1e-4, "float16": 0.01, "bfloat16": 0.05}  # in attention; ten times that in nats
DEVICE = resolve(LoadOptions())[0]
ON_GPU = DEVICE != "cpu"
MOST_TILED_ROWS = 256 if ON_GPU else 96  # row counts on both sides of each multiple of 32 are tried, up to this
SECONDS = 10 if ON_GPU else 1  # for each timing


def model_of(shape: tuple[Any, ...], dtype: str = "auto", **changes: Any) -> ModelVariant:
    kind, *sizes = shape
    settings = dict(zip(FIELDS, sizes, strict=True))
    if not ON_GPU:
        group = min(settings["num_attention_heads"] // settings["num_key_value_heads"], 2)
        settings = dict(zip(FIELDS, (64, 128, 2, 4, 4 // group, VOCAB), strict=True))
    config = AutoConfig.for_model(
        kind, max_position_embeddings=40_000, eos_token_id=2, pad_token_id=0, **settings | changes
    )
    return random_model(config, tiny_tokenizer(), dtype)


def parity(shape: tuple[Any, ...], dtype: str, length: int, **changes: Any) -> dict[str, Any]:
    """Compare a model of two layers, run in the passes of a GPU, with eager passes in float32 over its weights."""
    changes |= {"num_hidden_layers": 2, "vocab_size": VOCAB}
    model, exact = (model_of(shape, precision, **changes).model for precision in (dtype, "float32"))
    exact.checkpoint.loaded.load_state_dict(sharpened(model.checkpoint.loaded).state_dict())
    exact.checkpoint.loaded.set_attn_implementation("eager")
    if not ON_GPU and isinstance(model.engine.runner, FastPath):
        model.engine.runner.sizes = model.engine.runner.sizes_for(free_bytes=2**36)
    ids = tuple(np.random.default_rng(0).integers(3, VOCAB, 2 * length).tolist())
    # Two long prompts, one that leaves the first half way, and a short one.
    texts = (ids[:length], ids[:9] + ids[length + 30 :], ids[: length // 2] + ids[-length // 2 :], ids[:61])
    prompts = [
        Prompt(
            "p",
            text,
            {"a": (range(len(text) - 50, len(text) - 9),)},
            answers=((4, 5),),
            decoding=Decoding(most_tokens=6),
        )
        for text in texts
    ]
    readings = model.read(prompts)
    for rows in tile_edges(MOST_TILED_ROWS):
        group = _prompts_with_a_masked_block(ids, rows)
        prompts += group
        readings += model.read(group)
    attention = nats = decoding = 0.0
    for prompt, reading in zip(prompts, readings, strict=True):
        log_probs, mass = one_pass(exact.checkpoint.loaded, prompt, (4, 5))
        attention = max(attention, float(np.abs(mass["a"] - reading.mass["a"]).max()))
        nats = max(nats, float(abs(log_probs[0, 4] + log_probs[1, 5] - reading.log_probs[0])))
        if prompt.decoding.most_tokens:
            along = one_pass(exact.checkpoint.loaded, prompt, reading.decoded)[0]
            # Each decoded token must be the best one, or as good as the best.
            decoding = max(decoding, float((along.max(-1) - along[range(len(along)), reading.decoded]).max()))
    passed = model.engine.path == "fast" and max(attention, nats / 10, decoding / 10) <= TOLERANCE[dtype]
    return {"passed": passed, "path": model.engine.path, "attention": attention, "nats": nats, "decoding": decoding}


def _prompts_with_a_masked_block(ids: tuple[int, ...], rows: int) -> list[Prompt]:
    """Build two prompts that share a prefix, and whose pass holds exactly this many tokens under one mask."""
    prefix = ids[:8]
    rest = rows - len(prefix) - 2  # each prompt also runs the first token of its answer
    endings = (ids[8 : 8 + rest // 2], ids[-(rest - rest // 2) :])
    return [Prompt("p", prefix + ending, {"a": (range(2, 12),)}, answers=((4, 5),)) for ending in endings]


def drafts(dtype: str) -> dict[str, Any]:
    """Decode with a guess that is right but for one token. Each token must still be the best, or as good as that."""
    model = model_of(SLIDING, dtype, sliding_window=None).model
    sharpened(model.checkpoint.loaded).set_attn_implementation("eager")
    prompt = replace(questions_on_one_context(300, 1)[0], answers=(), decoding=Decoding(48))
    guess = model.read(prompt).decoded
    guessing = prompt.with_decoding(likely_reply=(*guess[:20], 3, *guess[21:]))
    decoded = model.read(guessing).decoded
    along = one_pass(model.checkpoint.loaded, prompt, decoded)[0]
    error = float((along.max(-1) - along[range(len(along)), decoded]).max())
    gain = seconds(partial(model.read, prompt)) / seconds(partial(model.read, guessing))
    return {"passed": error <= 10 * TOLERANCE[dtype], "decoding": error, "times_without_the_guess": gain}


def hybrid(dtype: str) -> dict[str, Any]:
    """Compare questions that share a hybrid's prefill with eager passes, and time them against ordinary ones."""
    model = hybrid_model(1024 if ON_GPU else 64, 4, dtype)
    model.checkpoint.loaded.set_attn_implementation("eager")
    prompts = questions_on_one_context(2048 if ON_GPU else 200, 24 if ON_GPU else 4)
    attention = nats = 0.0
    for prompt, reading in zip(prompts[:4], model.read(prompts), strict=False):
        log_probs, mass = one_pass(model.checkpoint.loaded, prompt, (4, 5))
        attention = max(attention, float(np.abs(mass["a"] - reading.mass["a"]).max()))
        nats = max(nats, float(abs(log_probs[0, 4] + log_probs[1, 5] - reading.log_probs[0])))
    gain = seconds(partial(published_method, model.engine.model, prompts)) / seconds(partial(model.read, prompts))
    passed = max(attention, nats / 10) <= TOLERANCE[dtype]
    return {"passed": passed, "attention": attention, "nats": nats, "times_the_baseline": gain}


def product_rate() -> float:
    n, dtype = 8192 if ON_GPU else 1024, getattr(torch, resolve(LoadOptions())[1])
    x, w = (torch.randn(n, n, device=DEVICE, dtype=dtype) for _ in range(2))
    return 2 * n**3 / median(seconds(lambda: x @ w.T) for _ in range(9))


def speed(shape: tuple[Any, ...], rate: float) -> dict[str, Any]:
    """Time whole sweeps, with the building of their prompts and the storing of their trials."""
    model_variant, found = model_of(shape), {}
    engine, tokenizer = model_variant.model.engine, model_variant.model.prompt_tokenizer
    assert isinstance(engine.runner, FastPath), engine.reason
    arithmetic = Arithmetic.of(engine.model, len(engine.layers))
    sweep(model_variant, Needle(trials=40 if ON_GPU else 1))  # kernels load, and memory is taken
    one = Needle(trials=8 if ON_GPU else 1)
    haystacks = [one.haystacks(tokenizer, unit)[0] for unit in one.units()]
    prompts = [prompt for haystack in haystacks for prompt in (haystack.short(0), haystack.long(0))]
    baseline = min(seconds(partial(published_method, engine.model, prompts)) for _ in range(2)) / len(haystacks)
    length = sum(len(prompt.ids) ** 2 for prompt in prompts) // sum(len(prompt.ids) for prompt in prompts)
    for needles in (1, 24):
        start, before = time.monotonic(), engine.runner.tokens_run
        trials = sweep(
            model_variant, Needle(trials=3000 * needles, needles=needles, seed=1), start + SECONDS / (1 + (needles > 1))
        )
        taken = time.monotonic() - start
        found[f"needles_{needles}"] = {
            "trials": trials,
            "seconds_a_trial": taken / trials,
            "times_the_baseline": baseline * trials / taken,
            "fraction_of_matrix_rate": arithmetic.flops(engine.runner.tokens_run - before, length) / taken / rate,
        }
    return found | {"pass_tokens": engine.runner.sizes.pass_tokens}


def memory() -> dict[str, Any]:
    model_variant, task = (
        model_of(STUDY["Qwen/Qwen2.5-1.5B-Instruct"]),
        Needle(lengths=(32_768 if ON_GPU else 4096,), trials=1),
    )
    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
    taken = seconds(partial(model_variant.measure, task, task.units()))
    return {
        "tokens": task.lengths[0],
        "seconds": taken,
        "peak_bytes": torch.cuda.max_memory_allocated() if DEVICE == "cuda" else None,
    }


def attempted(name: str, check: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """One failure must not cost the user the other figures."""
    try:
        found = check()
    except Exception:
        found = {"passed": False, "error": traceback.format_exc(limit=-4)}
    gc.collect()
    torch.cuda.empty_cache()
    print(name, json.dumps(found), file=sys.stderr, flush=True)
    return found


def main(out: str) -> None:
    start, rate = time.monotonic(), product_rate()
    shapes = dict(list(STUDY.items())[:: 1 if ON_GPU else 3])
    checks = {
        f"{name}, {dtype}": partial(parity, shape, dtype, 1100 if ON_GPU else 400)
        for name, shape in shapes.items()
        for dtype in TOLERANCE
    }
    window = {"length": 4096, "sliding_window": 1024} if ON_GPU else {"length": 600, "sliding_window": 150}
    checks |= {f"sliding window, {dtype}": partial(parity, SLIDING, dtype, **window) for dtype in TOLERANCE}
    checks |= {f"{check.__name__}, {dtype}": partial(check, dtype) for check in (drafts, hybrid) for dtype in TOLERANCE}
    report: dict[str, Any] = {
        "device": torch.cuda.get_device_name() if DEVICE == "cuda" else DEVICE,
        "full_size": ON_GPU,
        "dtype": resolve(LoadOptions())[1],
        "packages": {"torch": torch.__version__, "transformers": transformers.__version__},
        "matrix_flops": rate,
        "parity": {name: attempted(name, check) for name, check in checks.items()},
        "speed": {name: attempted(name, partial(speed, shape, rate)) for name, shape in STUDY.items()},
        "memory": attempted("memory", memory),
    }
    failed = [
        check
        for check in (*report["parity"].values(), *report["speed"].values(), report["memory"])
        if check.get("passed") is False
    ]
    entries = read_experiment(Path(__file__).parents[1] / "paper.toml").entries
    each = [report["speed"][entry.name].get("needles_1", {}).get("seconds_a_trial") for entry in entries]
    counts = [sum(unit.trials for unit in entry.task.units()) for entry in entries]
    report["paper_minutes"] = float(np.dot(each, counts)) / 60 if all(each) else None
    report |= {"passed": not failed, "seconds": time.monotonic() - start}
    Path(out).parent.mkdir(parents=True, exist_ok=True)
    Path(out).write_text(json.dumps(report, indent=2) + "\n")
    size = "" if ON_GPU else " with these small models"
    minutes = report["paper_minutes"] or np.nan
    print(f"{len(failed)} checks failed. paper.toml would take {minutes:.0f} minutes{size}. See {out}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main(*sys.argv[1:])
