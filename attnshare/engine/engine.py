"""The engine: checks a model once, then turns Prompts into Readings on the path that suits it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from attnshare.engine import memory, selfcheck, traits
from attnshare.engine.branch import Branch, branches_of, reading
from attnshare.engine.fast import FastPath, Sizes
from attnshare.engine.hooks import Hook, Hooks
from attnshare.engine.plain import PlainPath
from attnshare.engine.seq2seq import Seq2SeqPath
from attnshare.errors import AttnshareError, ModelUnavailable, first_line
from attnshare.prompt import Prompt, Reading

log = logging.getLogger(__name__)


class Engine:
    def __init__(self, model: Any, name: str = "the model", hooks: Sequence[Hook] = ()) -> None:
        self.model, self.name, self.window = model, name, traits.window(model.config)
        self.runner: FastPath | PlainPath | Seq2SeqPath
        self.distance: selfcheck.Distance | None = None
        self.warned = False
        try:
            if model.config.is_encoder_decoder:
                self._prepare_seq2seq(hooks)
            else:
                self._prepare_decoder(hooks)
        except AttnshareError:
            raise
        except Exception as error:  # unknown model code may fail in any way
            raise ModelUnavailable(
                f"{name} ({type(model).__name__}) cannot be measured: its self-check failed ({first_line(error)})."
            ) from error

    def _prepare_decoder(self, hooks: Sequence[Hook]) -> None:
        shape = selfcheck.anatomy(self.model, self.name)
        self.layers, self.heads = shape.layers, shape.heads
        points = Hooks(self.layers, hooks)
        self.runner, self.reason, self.distance = selfcheck.choose(self.model, shape)
        self.runner.hooks = points
        self.whole = PlainPath(self.model, shape.layers, shape.sinks, points)
        self.memory = self._memory_by_config()
        if isinstance(self.runner, FastPath):
            self.path = "fast"
            self.runner.sizes = Sizes.of(self.model, self.runner.token_bytes)
            self.memory = replace(self.memory, token_bytes=self.runner.token_bytes, pair_bytes=0)
        else:
            self.path = "plain"
            if self.runner.feed != "whole":
                self.memory = replace(self.memory, pair_bytes=0)

    def _prepare_seq2seq(self, hooks: Sequence[Hook]) -> None:
        if hooks:
            raise AttnshareError(f"{self.name} is an encoder-decoder, and those take no hooks.")
        self.runner = Seq2SeqPath(self.model)
        self.path, self.reason = "encoder-decoder", "the share is read from the model's own cross-attention"
        (branch,) = branches_of(Prompt("the self-check", (1, 2, 3), {"all": (range(3),)}))
        self.runner.run([branch])
        assert branch.mass is not None
        self.layers, self.heads = tuple(range(len(branch.mass))), branch.mass.shape[1]
        self.memory = self._memory_by_config()

    def _memory_by_config(self) -> memory.Memory:
        weights = sum(parameter.nbytes for parameter in self.model.parameters())
        token_bytes = memory.token_bytes_by_config(self.model, len(self.layers), self.heads)
        return memory.Memory(weights, token_bytes, pair_bytes=3 * 4 * self.heads)

    def describe(self, length: int | None = None) -> dict[str, Any]:
        """`length` is the one whose memory is wanted; by default the window."""
        length = length or self.window or 8192
        return {
            "model": self.name,
            "architecture": type(self.model).__name__,
            "device": str(traits.input_device(self.model)),
            "dtype": str(self.model.dtype).removeprefix("torch."),
            "path": self.path,
            "reason": self.reason,
            "attention_error": self.distance and self.distance.attention,
            "log_prob_error": self.distance and self.distance.log_prob,
            "attention_layers": len(self.layers),
            "heads": self.heads,
            "window": self.window,
            "length": length,
            "weight_bytes": self.memory.weights,
            "memory_bytes": self.memory.needed(length),
        }

    def read(self, prompts: Sequence[Prompt]) -> list[Reading]:
        for prompt in prompts:
            prompt.require_fit(self.name, self.window)
        if not self.warned and any(prompt.hidden for prompt in prompts) and traits.mixes_outside_attention(self.model):
            self.warned = True
            log.warning(
                f"{self.name} has layers other than attention. Masked tokens are hidden from its attention; "
                "its other layers still step over them, as they do over padding."
            )
        by_prompt = {prompt: branches_of(prompt) for prompt in prompts}
        self._run([branch for branches in by_prompt.values() for branch in branches])
        readings = {prompt: reading(branches, self.layers) for prompt, branches in by_prompt.items()}
        return [readings[prompt] for prompt in prompts]

    def _run(self, branches: Sequence[Branch]) -> None:
        switch = traits.rope_switch(self.model.config) or 0
        # Decoding across longrope's switch rotates every earlier key anew, so no cache serves.
        crossing = [b for b in branches if b.decodes and len(b.prompt.ids) <= switch < b.prompt.n_tokens]
        try:
            if crossing:
                self.whole.run(crossing)
            self.runner.run([branch for branch in branches if branch not in crossing])
            return
        except torch.OutOfMemoryError:
            pass  # leave the handler first: the traceback holds the tensors that filled the memory
        failed = max(branch.prompt.n_tokens for branch in branches)
        fits = self.memory.longest(memory.free_bytes(self.model), failed)
        remedy = f"About {fits:,} tokens would fit: lower the lengths" if fits else "No length fits beside the weights"
        raise ModelUnavailable(
            f"{self.name} ran out of GPU memory at {failed:,} tokens. {remedy}, use a half-precision --dtype, or "
            "spread the model with --device-map auto. Finished work is kept."
        )
