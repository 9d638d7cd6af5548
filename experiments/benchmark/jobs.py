"""Whole jobs: questions on a hybrid model, a probe of real questions with its judge, and attribution."""

import gzip
import json
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from transformers import AutoConfig

import attnshare
from attnshare.defaults import MODEL
from attnshare.judging.judge import JUDGES, Case, Judge
from attnshare.model.model import Model
from attnshare.prompt import Prompt
from attnshare.tasks.needle.task import Needle
from experiments.benchmark.models import open_variant, random_model
from experiments.benchmark.speed import published_method, ratio, seconds
from experiments.random_models import VOCAB, tiny_tokenizer

RAGTRUTH, N_LOGS = Path("inputs/ragtruth.jsonl.gz"), 8
REAL_QUESTIONS, N_QUESTIONS = Path("inputs/real-text.jsonl"), 12


def hybrid_model(width: int, n_layers: int, dtype: str = "auto") -> Model:
    """Build a random Qwen3.5, in which every fourth layer has attention."""
    config = AutoConfig.for_model(
        "qwen3_5_text",
        vocab_size=VOCAB,
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=n_layers,
        layer_types=["linear_attention", "linear_attention", "linear_attention", "full_attention"] * (n_layers // 4),
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=width // 4,
        linear_num_key_heads=4,
        linear_num_value_heads=4,
        linear_key_head_dim=width // 4,
        linear_value_head_dim=width // 4,
    )
    return random_model(config, tiny_tokenizer(), dtype).model


def questions_on_one_context(n_tokens: int, n_questions: int) -> list[Prompt]:
    rng = np.random.default_rng(0)
    context = tuple(rng.integers(3, VOCAB, n_tokens).tolist())
    endings = rng.integers(3, VOCAB, (n_questions, 16)).tolist()
    return [Prompt("p", context + tuple(ending), {"a": (range(9, 30),)}, answers=((4, 5),)) for ending in endings]


def hybrid() -> Iterator[str]:
    model, prompts = hybrid_model(256, 8), questions_on_one_context(2048, 24)
    model.read(prompts[:2])
    baseline = partial(published_method, model.engine.model, prompts)
    yield ratio("24 questions on 2,048 tokens, on a random Qwen3.5", baseline, partial(model.read, prompts))


def whole_job() -> Iterator[str]:
    if not REAL_QUESTIONS.exists():
        yield f"the whole job: skipped, as there is no {REAL_QUESTIONS}. data/README.md says how to make it"
        return
    model, judging, verdicts = open_variant(MODEL).model, [], Judge.verdicts

    def timed(judge: Judge, cases: Sequence[Case]) -> Any:
        start = time.perf_counter()
        found = verdicts(judge, cases)
        judging.append((len(cases), time.perf_counter() - start))
        return found

    model.retrieval_heads()
    loading = seconds(JUDGES["meaning"].prepare)
    with patch.object(Judge, "verdicts", timed):
        taken = seconds(partial(attnshare.probe, model, data=REAL_QUESTIONS, trials=N_QUESTIONS))
    n_replies, judged = np.sum(judging, axis=0)
    yield f"probe --data on {N_QUESTIONS} real questions: {60 * N_QUESTIONS / taken:.1f} questions a minute"
    yield (
        f"the judge: {n_replies / judged:.0f} replies a second, and {loading:.1f} s to load, "
        f"which together add {(judged + loading) / (taken - judged):.1%}"
    )


def sentence_check() -> Iterator[str]:
    if not RAGTRUTH.exists():
        yield f"the check of sentences: skipped, as there is no {RAGTRUTH}"
        return
    with gzip.open(RAGTRUTH) as file:
        by_source = {row["source_id"]: row for row in map(json.loads, file) if row["kind"] == "qa"}
    rows = [{key: row[key] for key in ("question", "documents", "reply")} for row in by_source.values()][:N_LOGS]
    probe = partial(attnshare.probe, open_variant(MODEL).model, fields={"reply": "reply"}, audit=False)
    probe(data=rows[:1])
    name = f"the time of {N_LOGS} logged replies with their sentences checked, against without"
    yield ratio(name, partial(probe, data=rows), partial(probe, data=rows, check_sentences=False), rounds=1)


def attribution() -> Iterator[str]:
    model, task = open_variant(MODEL).model, Needle(lengths=(2048,), needles=24, trials=24)
    (haystack,) = task.haystacks(model.prompt_tokenizer, task.units()[0])
    prompts = [haystack.long(index) for index in range(task.needles)]
    prompts = [Prompt("p", one.ids, {"needle": one.spans["needle"]}, answers=one.answers[:1]) for one in prompts]
    model.attribute(prompts[0])
    name = "the time of attribution, against a plain read of 24 needles in 2,048 tokens"
    yield ratio(name, partial(model.attribute, prompts), partial(model.read, prompts))
