"""`Model.generate`, which reads every head, against transformers' own `generate`."""

from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch

from attnshare.defaults import MODEL
from attnshare.engine.fast import FastPath
from attnshare.engine.traits import using_attention
from attnshare.model.model import Model
from attnshare.prompt import Prompt
from attnshare.tasks.needle.wording import KEYS
from experiments.benchmark.footprint import in_own_process, peak_bytes
from experiments.benchmark.models import open_variant
from experiments.benchmark.speed import seconds

PROMPT_TOKENS, REPLY_TOKENS, QUESTIONS, SPANS = 2048, 64, 16, 10
HEADS = [(layer, 0) for layer in range(14, 30)]  # which heads are watched does not change the time


def never_ending_model() -> Model:
    """Open the model with no token that ends a reply, so that ours are as long as transformers' are made to be."""
    model = open_variant(MODEL).model
    assert isinstance(model.engine.runner, FastPath)
    model.engine.runner.end_of_text = model.prompt_tokenizer.end_of_turn = frozenset()
    model.read(model.prompt("The first pass pays for fresh memory, and is not timed. " * 20))
    return model


def _questions(model: Model, n_tokens: int) -> list[Prompt]:
    """Ask for the rest of a list of words, in several ways."""
    tokenizer = model.prompt_tokenizer
    context = tokenizer.alone(" ".join(np.random.default_rng(0).choice(KEYS, n_tokens)))[: n_tokens - 12]
    step = len(context) // SPANS
    spans = {f"part {number}": (range(number * step, (number + 1) * step),) for number in range(SPANS)}
    endings = [tokenizer.alone(" " + " ".join(KEYS[start : start + 12]))[:12] for start in range(QUESTIONS)]
    return [Prompt("a question", context + ending, spans) for ending in endings]


def ours(model: Model, prompts: list[Prompt]) -> None:
    replies = model.generate(prompts, REPLY_TOKENS, heads=HEADS)
    assert all(len(reply.ids) == REPLY_TOKENS for reply in replies), "a shorter reply would flatter the engine"


def theirs(model: Model, prompt: Prompt, attention: str, **options: Any) -> None:
    ids = torch.tensor([prompt.ids], device=model.engine.model.device)
    options |= {"do_sample": False, "min_new_tokens": REPLY_TOKENS, "max_new_tokens": REPLY_TOKENS}
    with using_attention(model.engine.model, attention):
        model.engine.model.generate(ids, attention_mask=torch.ones_like(ids), **options)


def _footprint(is_ours: bool, n_tokens: int) -> str:
    libraries = peak_bytes()
    model = never_ending_model()
    prompt = _questions(model, n_tokens)[0]
    if is_ours:
        taken = seconds(partial(ours, model, [prompt]))
    else:
        taken = seconds(partial(theirs, model, prompt, "eager", output_attentions=True, return_dict_in_generate=True))
    peak = torch.cuda.max_memory_reserved() if torch.cuda.is_available() else peak_bytes() - libraries
    name = "attnshare" if is_ours else "output_attentions=True"
    return f"generate, {n_tokens:,} tokens, {name}: {taken:.1f} s, {peak / 1e9:.2f} GB with the weights"


def generation() -> Iterator[str]:
    model = never_ending_model()
    prompts = _questions(model, PROMPT_TOKENS)
    one, many = [], []
    for _ in range(3):
        baseline = seconds(partial(theirs, model, prompts[0], "sdpa"))
        one.append(baseline / seconds(partial(ours, model, prompts[:1])))
        many.append(QUESTIONS * baseline / seconds(partial(ours, model, prompts)))
    for name, ratios in (("one prompt", one), (f"{QUESTIONS} questions on one context", many)):
        yield f"generate, {name}: {median(ratios):.2f} x sdpa ({min(ratios):.2f} to {max(ratios):.2f}, rounds 3)"
    for is_ours, n_tokens in ((False, PROMPT_TOKENS), (True, PROMPT_TOKENS), (True, 2 * PROMPT_TOKENS)):
        yield in_own_process(_footprint, is_ours, n_tokens)
