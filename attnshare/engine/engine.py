"""The engine: checks a model once, then turns Prompts into Readings on the path that suits it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from attnshare.engine import memory, selfcheck, traits
from attnshare.engine.arithmetic import Arithmetic
from attnshare.engine.branch import Branch, branches_of, reading
from attnshare.engine.fast import FastPath
from attnshare.engine.hooks import Hook, Hooks
from attnshare.engine.plain import PlainPath
from attnshare.engine.seq2seq import Seq2SeqPath
from attnshare.errors import AttnshareError, ModelUnavailable, first_line
from attnshare.prompt import Prompt, Reading
from attnshare.share import Head

log = logging.getLogger(__name__)
LESS_MEMORY = "use a half-precision --dtype, or spread the model with --device-map auto"


class Engine:
    def __init__(self, model: Any, name: str = "the model") -> None:
        self.model, self.name, self.window = model, name, traits.window(model.config)
        self.runner: FastPath | PlainPath | Seq2SeqPath
        self.distance: selfcheck.Distance | None = None
        self.warned = False
        try:
            if model.config.is_encoder_decoder:
                self._prepare_seq2seq()
            else:
                self._prepare_decoder()
        except AttnshareError:
            raise
        except Exception as error:  # unknown model code may fail in any way
            if memory.ran_out(error):
                raise ModelUnavailable(f"{name} ran out of GPU memory at once. {LESS_MEMORY.capitalize()}.") from None
            raise ModelUnavailable(
                f"{name} ({type(model).__name__}) cannot be measured: its self-check failed ({first_line(error)})."
            ) from error

    def _prepare_decoder(self) -> None:
        shape = selfcheck.anatomy(self.model, self.name)
        self.layers, self.heads = shape.layers, shape.heads
        self.runner, self.reason, self.distance = selfcheck.choose(self.model, shape)
        self.whole = PlainPath(self.model, shape.layers, shape.sinks, shape.takes_positions)
        self.memory = self._memory_by_config()
        if isinstance(self.runner, FastPath):
            self.path = "fast"
            self.runner.fit_to_device()
            self.memory = replace(self.memory, token_bytes=self.runner.token_bytes, pair_bytes=0)
        else:
            self.path = "plain"
            log.warning(f"{self.name} takes the plain path, which shares no work and is slower: {self.reason}.")
            if self.runner.feed != "whole":
                self.memory = replace(self.memory, pair_bytes=0)

    def _prepare_seq2seq(self) -> None:
        self.runner = Seq2SeqPath(self.model)
        self.path, self.reason = "encoder-decoder", "the share is read from the model's own cross-attention"
        (branch,) = branches_of(Prompt("the self-check", (1, 2, 3), {"all": (range(3),)}))
        self.runner.run([branch])
        assert branch.mass is not None
        self.layers, self.heads = tuple(range(branch.mass.shape[1])), branch.mass.shape[-1]
        self.memory = self._memory_by_config()

    def _memory_by_config(self) -> memory.Memory:
        weights = sum(parameter.nbytes for parameter in self.model.parameters())
        token_bytes = memory.token_bytes_by_config(self.model, len(self.layers), self.heads)
        return memory.Memory(weights, token_bytes, pair_bytes=3 * 4 * self.heads)

    @property
    def batch_tokens(self) -> int:
        """A few seconds' work."""
        if traits.input_device(self.model).type != "cpu" and isinstance(self.runner, FastPath):
            return 4 * self.runner.sizes.pass_tokens
        return min(max(10**12 // Arithmetic.of(self.model, len(self.layers)).token, 4096), 2**17)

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

    def read(self, prompts: Sequence[Prompt], hooks: Sequence[Hook] = (), ablate: Sequence[Head] = ()) -> list[Reading]:
        for prompt in prompts:
            prompt.require_fit(self.name, self.window)
        if (hooks or ablate) and self.path == "encoder-decoder":
            raise AttnshareError(f"{self.name} is an encoder-decoder, and those take no hooks or ablations.")
        if absent := [f"{layer}.{head}" for layer, head in ablate if layer not in self.layers or head >= self.heads]:
            raise AttnshareError(f"{self.name} has no head {absent[0]}. Layers and heads count from 0.")
        if not self.warned and any(prompt.masked for prompt in prompts) and traits.mixes_outside_attention(self.model):
            self.warned = True
            log.warning(
                f"{self.name} has layers other than attention. Masked tokens are hidden from its attention; "
                "its other layers still step over them, as they do over padding."
            )
        points = Hooks(self.layers, hooks, ablate)
        distinct: dict[Prompt, int] = {}
        numbers = [distinct.setdefault(prompt, len(distinct)) for prompt in prompts]
        while True:
            by_prompt = [branches_of(prompt, points) for prompt in distinct]
            if self._run([branch for branches in by_prompt for branch in branches]):
                readings = [reading(branches, self.layers) for branches in by_prompt]
                return [readings[number] for number in numbers]
            self._shrink(max(prompt.n_tokens for prompt in prompts))

    def _run(self, branches: Sequence[Branch]) -> bool:
        """False if the memory ran out. The caller acts on that, since the traceback holds what filled it."""
        switch = traits.rope_switch(self.model.config) or 0
        # Decoding across longrope's switch rotates every earlier key anew, so no cache serves.
        crossing = [b for b in branches if b.decodes and len(b.prompt.ids) <= switch < b.prompt.n_tokens]
        try:
            if crossing:
                self.whole.run(crossing)
            self.runner.run([branch for branch in branches if branch not in crossing])
        except RuntimeError as error:
            if memory.ran_out(error):
                return False
            raise
        return True

    def _shrink(self, failed: int) -> None:
        free = sum(memory.free_bytes(self.model))
        if isinstance(self.runner, FastPath) and (smaller := self.runner.sizes.halved()):
            self.runner.sizes = smaller
            return
        fits = self.memory.longest(free, failed)
        remedy = f"About {fits:,} tokens would fit: lower the lengths" if fits else "No length fits beside the weights"
        raise ModelUnavailable(
            f"{self.name} ran out of GPU memory at {failed:,} tokens. {remedy}, {LESS_MEMORY}. Finished work is kept."
        )
