"""The engine against the published method, which pays for two ordinary passes a trial."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

import attnshare
from attnshare.analysis.statistics.fits import log_inverse
from attnshare.analysis.statistics.intervals import mean_of, regress
from attnshare.defaults import MODEL
from attnshare.engine import linear
from attnshare.engine.fast import FastPath
from attnshare.engine.traits import using_attention
from attnshare.prompt import Prompt, indices
from attnshare.question import Document, Question, span_name
from attnshare.questions.style import Style
from attnshare.sweep.audit import Auditor
from attnshare.sweep.model_variant import ModelVariant
from attnshare.tasks.needle.task import Needle
from attnshare.tasks.needle.wording import KEYS
from experiments.benchmark.models import open_variant

OLMO = "allenai/OLMo-2-0425-1B-Instruct"
DATA = Path(__file__).parents[2] / "data"
AUDIT_SECONDS = 300
HALF_WIDTH = {"mean loss": 0.1, "slope": 0.1}


@cache
def loaded(name: str) -> ModelVariant:
    model_variant = open_variant(name)
    task = Needle(lengths=(512,), trials=1)
    model_variant.measure(task, task.units())  # the first pass pays for fresh memory, and is not timed
    return model_variant


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def ratio(name: str, one: Callable[[], object], other: Callable[[], object], rounds: int = 3) -> str:
    """Time two pieces of work back to back, and say how many times as long the first takes."""
    ratios = [seconds(one) / seconds(other) for _ in range(rounds)]
    return f"{name}: {median(ratios):.2f} x ({min(ratios):.2f} to {max(ratios):.2f}, rounds {rounds})"


def published_method(model: Any, prompts: Sequence[Prompt]) -> None:
    """Run one sdpa pass for each prompt, with logits for the answer only. Reading no attention favours it."""
    with using_attention(model, "sdpa"):
        for prompt in prompts:
            ids = torch.tensor([prompt.ids + prompt.answers[0]], device=model.device)
            mask = torch.ones_like(ids)
            mask[0, indices(prompt.masked)] = 0
            logits = model(ids, attention_mask=mask, use_cache=False, logits_to_keep=len(prompt.answers[0]) + 1).logits
            logits.float().log_softmax(-1)


def race(model_variant: ModelVariant, rounds: int, **settings: Any) -> tuple[str, float]:
    """Each round times one trial of the baseline, whose cost is the same for all, and one batch of the engine."""
    task = Needle(trials=1000, **settings)
    units, times = task.units(), []
    for i in range(rounds):
        batch = units[i * units[0].per_group :][: units[0].per_group]
        haystack = task.haystacks(model_variant.model.prompt_tokenizer, batch[0])[0]
        baseline = seconds(
            partial(published_method, model_variant.model.engine.model, [haystack.short(0), haystack.long(0)])
        )
        times.append(
            (baseline, seconds(partial(model_variant.measure, task, batch)) / sum(unit.trials for unit in batch))
        )
    ratios = [baseline / ours for baseline, ours in times]
    baseline, ours = map(median, zip(*times, strict=True))
    return (
        f"{Path(model_variant.name).name}, {task.conditions[0]}, needles {task.needles}, {task.lengths[0]:,} "
        f"tokens: {median(ratios):.2f} x ({min(ratios):.2f} to {max(ratios):.2f}, rounds {rounds}; "
        f"{ours:.3g} s a trial against {baseline:.3g})"
    ), ours


def protocol() -> Iterator[str]:
    yield race(loaded(MODEL), 9, lengths=(2048,))[0]


def protocol_as_on_intel() -> Iterator[str]:
    """Time the protocol with the matrix product that Intel's processors get, which is also the baseline's."""
    with patch.object(linear, "ONE_DNN_ROWS", linear.DECODING_ROWS):
        yield f"{race(loaded(MODEL), 9, lengths=(2048,))[0]}, with MKL's product"


def needles() -> Iterator[str]:
    model_variant = loaded(MODEL)
    yield race(model_variant, 3, lengths=(2048,), needles=24)[0]
    yield race(model_variant, 1, lengths=(7400,), needles=48)[0]
    yield race(model_variant, 1, lengths=(4096,), conditions=("masked",))[0]


def audit() -> Iterator[str]:
    """Run trials of 256 tokens for five minutes, and give the part of that time which the audit took."""
    model_variant = replace(loaded(MODEL), auditor=Auditor())
    task = Needle(lengths=(256,), trials=100_000)
    in_turn = iter(sorted(task.units(), key=lambda unit: unit.index))
    start = time.perf_counter()
    trials = compared = 0
    while time.perf_counter() - start < AUDIT_SECONDS:
        result = model_variant.measure(task, list(islice(in_turn, 4)))
        assert result.audit
        trials += len(result.trials)
        compared += result.audit.compared
    assert model_variant.auditor
    added = model_variant.auditor.auditing_seconds / (
        time.perf_counter() - start - model_variant.auditor.auditing_seconds
    )
    yield f"the audit compared {compared} prompts of {trials} trials, and added {added:.1%} to the run"


def sharing() -> Iterator[str]:
    model_variant = loaded(MODEL)
    warm, one, five = (
        Needle(lengths=(length,), trials=1, doses=doses)
        for length, doses in ((64, (3,)), (2048, (3,)), (2048, (-3, 1, 2, 3, 6)))
    )
    model_variant.measure(warm, warm.units())
    times = [[seconds(partial(model_variant.measure, task, task.units())) for task in (one, five)] for _ in range(2)]
    yield f"five doses and their controls cost {median(b / a for a, b in times):.2f} x one (2,048 tokens, 1 needle)"

    rng = np.random.default_rng(0)
    gold, *others = (Document(None, str(rng.choice(KEYS)), " ".join(rng.choice(KEYS, 80))) for _ in range(20))
    prompts = []
    for position in (0, 4, 9, 14, 19):
        question = Question("which is it", (*others[:position], gold, *others[position:]))
        style = Style(model_variant.model.prompt_tokenizer, chat=True, lead_in="")
        tokens = style.tokenizer.tokens(style.write(question), ["this"])
        prompts.append(
            Prompt("a position", tokens.ids, {"needle": tokens.spans[span_name(position)]}, answers=tokens.answers)
        )
    apart = sum(seconds(partial(model_variant.model.engine.read, [prompt])) for prompt in prompts)
    together = seconds(partial(model_variant.model.engine.read, prompts))
    yield f"5 positions, 20 passages ({len(prompts[0].ids):,} tokens), shared against apart: {apart / together:.2f} x"


def chunks() -> Iterator[str]:
    """Time `inspect` on more and more chunks of eight words. Its time should grow about as they do."""
    model, rng = loaded(MODEL).model, np.random.default_rng(0)
    attnshare.inspect([{"text": "The river is wide."}] * 2, question="What is wide?", model=model)  # finds the heads
    for count in (80, 160, 320):
        documents = [{"text": " ".join(rng.choice(KEYS, 8))} for _ in range(count)]
        taken = seconds(partial(attnshare.inspect, documents, question="Which word follows river?", model=model))
        yield f"inspect, {count} chunks of 8 words: {taken:.1f} s"


def paper() -> Iterator[str]:
    """Time the trials of experiments/paper.toml, on the model that has the most of them."""
    for length in (512, 1024, 2048):
        yield race(loaded(OLMO), 1, lengths=(length,))[0]


def precision() -> Iterator[str]:
    """Work out how much time several needles save, given that trials of one haystack are correlated."""
    for count in (1, 24):
        trials = pd.read_parquet(DATA / f"needles-{count}" / "trials")
        line, each = race(loaded(MODEL), 1, lengths=(512,), needles=count)
        yield line
        loss, x = trials["loss"], log_inverse(trials["share"])
        for name, half_width in HALF_WIDTH.items():
            variances = []
            for clusters in (trials["haystack"], trials.index.to_series()):
                fitted = regress(loss.to_numpy(), x, pd.factorize(clusters)[0])
                assert fitted
                variances.append((fitted.slopes[0] if name == "slope" else mean_of(loss, clusters)).variance)
            needed = len(trials) * variances[0] * (1.96 / half_width) ** 2
            yield (
                f"  {name}: {len(trials)} trials count as {len(trials) * variances[1] / variances[0]:.0f}; "
                f"+-{half_width} takes {needed:.0f} trials, {needed * each / 60:.1f} minutes"
            )


def olmo() -> Iterator[str]:
    model_variant = loaded(OLMO)
    runner, model = model_variant.model.engine.runner, model_variant.model.engine.model
    assert isinstance(runner, FastPath)
    x, w = (torch.randn(n, 2048, device=model.device, dtype=model.dtype) for n in (2048, 8192))

    def product_rate() -> float:
        return 2 * 2048 * w.numel() / median(seconds(lambda: x @ w.T) for _ in range(7))

    rates, before = [product_rate()], runner.tokens_run
    line, each = race(model_variant, 1, lengths=(2048,), needles=24)
    yield line
    rates.append(product_rate())
    # A lower bound: the linear layers of all but the last block, with no attention and no logits.
    blocks = model.get_decoder().layers[:-1]
    flops = 2 * (runner.tokens_run - before) * sum(p.numel() for p in blocks.parameters() if p.ndim == 2)
    rate = flops / (24 * each)
    yield f"  {rate / 1e9:.0f} GFLOP/s, {rate / np.mean(rates):.0%} of a plain product ({np.mean(rates) / 1e9:.0f})"
