"""The engine checks a model once, and then turns Prompts into Readings on the path that suits the model."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from attnshare.engine import memory, traits
from attnshare.engine.anatomy import anatomy_of, random_ids
from attnshare.engine.arithmetic import Arithmetic
from attnshare.engine.attribution import Attributor
from attnshare.engine.branch import Branch, branches_of, reading_of
from attnshare.engine.eviction import Evictions, require_compressible
from attnshare.engine.fast import FastPath
from attnshare.engine.hook_points import STREAM
from attnshare.engine.hooks import Hooks
from attnshare.engine.longrope import run_across_switch
from attnshare.engine.plain import CPU_SCORES, PlainPath
from attnshare.engine.selfcheck import Distance, SelfCheck
from attnshare.engine.seq2seq import Seq2SeqPath
from attnshare.engine.stream import has_one_stream
from attnshare.engine.thoughts import Thoughts
from attnshare.engine.widening import widest_precision
from attnshare.errors import AttnshareError, ModelUnavailable, first_line
from attnshare.prompt import Prompt
from attnshare.reading import Attribution, Reading
from attnshare.variant import UNCHANGED, Variant

log = logging.getLogger(__name__)
LESS_MEMORY = "use a half-precision --dtype, or spread the model with --device-map auto"


class Engine:
    def __init__(self, model: Any, name: str = "the model") -> None:
        self.model, self.name = model, name
        self.window = traits.window(model.config)
        self.runner: FastPath | PlainPath | Seq2SeqPath
        self.distance: Distance | None = None
        self._warned_of_masking = False
        self._n_keepers = 0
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
        anatomy = anatomy_of(self.model, self.name)
        self.layers, self.heads = anatomy.layers, anatomy.heads
        self.whole = PlainPath(self.model, anatomy.layers, anatomy.heads, anatomy.sinks, anatomy.takes_positions)
        choice = SelfCheck(self.whole).choose_path()
        self.runner, self.reason, self.distance = choice.path, choice.reason, choice.distance
        self.memory = self._quadratic_memory()
        if isinstance(self.runner, FastPath):
            self.path = "fast"
            self.memory = replace(self.memory, token_bytes=self.runner.token_bytes, pair_bytes=0)
        else:
            self.path = "plain"
            cost = "shares only its prefill" if self.runner.shares else "shares no work"
            log.warning(f"{self.name} takes the plain path, which {cost} and is slower: {self.reason}.")
            if self.runner.feed != "whole":
                self.memory = replace(self.memory, pair_bytes=0)

    def _prepare_seq2seq(self) -> None:
        self.runner = Seq2SeqPath(self.model)
        self.path = "encoder-decoder"
        self.reason = "the share is read from the model's own cross-attention"
        (branch,) = branches_of(Prompt("the self-check", (1, 2, 3), {"all": (range(3),)}))
        self.runner.run([branch])
        assert branch.mass is not None
        _, n_layers, _, self.heads = branch.mass.shape
        self.layers = tuple(range(n_layers))
        self.memory = self._quadratic_memory()

    def _quadratic_memory(self) -> memory.Memory:
        """Estimate the memory of a path that holds a whole attention matrix."""
        weights = sum(parameter.nbytes for parameter in self.model.parameters())
        token_bytes = memory.token_bytes_by_config(self.model, len(self.layers), self.heads)
        return memory.Memory(weights, token_bytes, pair_bytes=memory.SCORE_BYTES * self.heads)

    @property
    def dtype(self) -> str:
        return str(self.model.dtype).removeprefix("torch.")

    @property
    def noise_dtype(self) -> str:
        """The dtype whose rounding explains how far two exact computations on this model lie apart."""
        return str(traits.noise_dtype(self.model)).removeprefix("torch.")

    @property
    def n_layers(self) -> int:
        """The number of layers of every kind. Only those in `layers` have attention that can be read."""
        return max(0 if self.path == "encoder-decoder" else traits.n_layers(self.model.config), len(self.layers))

    def batch_tokens(self, decodes: bool) -> int:
        """Give the number of tokens that is a few seconds' work on this device.

        A step of decoding reads all the weights, however few replies it serves. So work that decodes takes as many
        prompts as can wait in memory.
        """
        if traits.input_device(self.model).type != "cpu" and isinstance(self.runner, FastPath):
            return 4 * self.runner.sizes.pass_tokens
        per_token = Arithmetic.of(self.model, len(self.layers)).per_token
        tokens = min(max(10**12 // per_token, 4096), 2**17)
        if decodes and isinstance(self.runner, FastPath):
            return max(tokens, min(self.runner.sizes.waiting_bytes // max(self.runner.token_bytes, 1), 2**15))
        return tokens

    def describe(self, length: int | None = None) -> dict[str, Any]:
        """Gather what `check` reports. The memory is for `length` tokens, which by default fill the window."""
        length = length or self.window or 8192
        return {
            "model": self.name,
            "architecture": type(self.model).__name__,
            "device": str(traits.input_device(self.model)),
            "dtype": self.dtype,
            "path": self.path,
            "reason": self.reason,
            "attention_error": self.distance and self.distance.attention,
            "log_prob_error": self.distance and self.distance.log_prob,
            "attention_layers": len(self.layers),
            "layers": self.n_layers,
            "heads": self.heads,
            "window": self.window,
            "length": length,
            "weight_bytes": self.memory.weights,
            "memory_bytes": self.memory.needed(length),
        }

    def read(self, prompts: Sequence[Prompt], variant: Variant = UNCHANGED) -> list[Reading]:
        """Run prompts together under a variant, and return their Readings."""
        self._require_possible(prompts, variant)
        read = partial(self._read, variant=variant)
        if not variant.cache and not any(prompt.decoding.thinking for prompt in prompts):
            return read(prompts)
        with self.keeping_prefill():
            prompts = self.compressed(prompts, variant)
            thoughts = self._thoughts.of(prompts, (id(variant.hooks), variant.ablate), read)
            pairs = zip(prompts, thoughts, strict=True)
            readings = read([thought.written if thought else prompt for prompt, thought in pairs])
        return [replace(reading, thought=thought) for reading, thought in zip(readings, thoughts, strict=True)]

    def compressed(self, prompts: Sequence[Prompt], variant: Variant) -> list[Prompt]:
        """Put a variant's cache policy on those prompts that have a context, and that have no policy yet."""
        policy, result = variant.cache, list(prompts)
        changes = [prompt.changes for prompt in prompts]
        places = [place for place, one in enumerate(changes) if one.context_end is not None and not one.eviction]
        if policy is None or not places:
            return result
        if policy.is_rounding:
            for place in places:
                result[place] = prompts[place].with_changes(rounding=policy.method)
            return result
        with self.keeping_prefill():
            evictions = self._evictions.of([prompts[place] for place in places], policy, self.read)
        for place, eviction in zip(places, evictions, strict=True):
            result[place] = prompts[place].with_changes(eviction=eviction)
        return result

    @cached_property
    def _evictions(self) -> Evictions:
        return Evictions(self.model.config, self.layers)

    @cached_property
    def _thoughts(self) -> Thoughts:
        return Thoughts(any_head=(self.layers[0], 0))

    @cached_property
    def _has_one_stream(self) -> bool:
        return has_one_stream(self.model)

    def _read(self, prompts: Sequence[Prompt], variant: Variant) -> list[Reading]:
        with_hooks = Hooks(self.layers, variant, self.n_layers)
        without_hooks = Hooks(self.layers, replace(variant, hooks=()), self.n_layers)
        requests = [(one, without_hooks if one.changes.skips_variant_hooks else with_hooks) for one in prompts]
        distinct: dict[tuple[Prompt, Hooks], int] = {}
        numbers = [distinct.setdefault(request, len(distinct)) for request in requests]
        on_stream = {
            kind.format(layer) for one, hooks in distinct for kind, layer in hooks.points_for(one) if kind in STREAM
        }
        if on_stream and not self._has_one_stream:
            raise AttnshareError(f"{self.name} has no {min(on_stream)}: its layers do not pass one residual stream on.")
        while True:
            by_prompt = [branches_of(*request) for request in distinct]
            if memory.fits(self._run, [branch for branches in by_prompt for branch in branches]):
                readings = [reading_of(branches, self.layers) for branches in by_prompt]
                return [readings[number] for number in numbers]
            self._shrink_passes(max(prompt.n_tokens for prompt, _ in distinct))

    def attribute(self, prompts: Sequence[Prompt], variant: Variant = UNCHANGED) -> list[Attribution]:
        """Split the logit of each prompt's answer, which is one token, among the parts of the model."""
        if not isinstance(self.runner, FastPath):
            raise AttnshareError(f"Attribution needs the fast path, which {self.name} cannot take: {self.reason}.")
        if variant.hooks:
            raise AttnshareError("Attribution takes no hooks, since they could change what the parts add up to.")
        self._require_possible(prompts, variant)
        return self._attribute(self._attributor, self.compressed(prompts, variant), Hooks(self.layers, variant))

    def _attribute(self, attributor: Attributor, prompts: Sequence[Prompt], hooks: Hooks) -> list[Attribution]:
        assert isinstance(self.runner, FastPath)
        self.runner.attributor = attributor
        try:
            with attributor.watching():
                while True:
                    branches = [branches_of(prompt.with_reads(is_attributed=True), hooks)[0] for prompt in prompts]
                    if memory.fits(self._run, branches):
                        return [branch.attribution for branch in branches if branch.attribution]
                    self._shrink_passes(max(prompt.n_tokens for prompt in prompts))
        finally:
            self.runner.attributor = None

    @cached_property
    def _attributor(self) -> Attributor:
        """The model's attributor. Whether its parts add up is decided here, once."""
        assert isinstance(self.runner, FastPath)
        samples = [random_ids(self.model, n_tokens) for n_tokens in (6, 11, 17, 24)]
        prompts = [Prompt("the self-check", ids[1:], answers=(ids[:1],)) for ids in samples]
        own_runner, self.runner = self.runner, FastPath(self.model, self.layers, self.heads)  # with a cache of its own
        try:
            with widest_precision(self.model) as dtype:
                checking = Attributor(self.model, self.name, len(self.layers), checked_in=dtype)
                try:
                    self._attribute(checking, prompts, Hooks(self.layers))
                except (RuntimeError, TypeError, IndexError) as error:
                    raise checking.refusal(f"its layers have another shape ({first_line(error)})") from error
        finally:
            self.runner = own_runner
        return Attributor(self.model, self.name, len(self.layers))

    @contextmanager
    def keeping_prefill(self) -> Iterator[None]:
        """While this is entered, a later `read` does not think again, nor prefill again as far as memory allows."""
        self._add_keepers(1)
        try:
            yield
        finally:
            self._add_keepers(-1)

    def _add_keepers(self, n: int) -> None:
        """Count them, since steps that run together may leave in any order."""
        self._n_keepers += n
        keeps = self._n_keepers > 0
        if not keeps:
            self._thoughts.forget()
            vars(self).pop("_evictions", None)
        if isinstance(self.runner, FastPath):
            self.runner.keeps_prefill = keeps
            self.runner.prefills = self.runner.prefills if keeps else {}

    def _require_possible(self, prompts: Sequence[Prompt], variant: Variant) -> None:
        require_variant(self.name, self.model.config, variant)
        for prompt in prompts:
            prompt.require_fit(self.name, self.window)
        for layer, head in [*variant.ablate, *(head for prompt in prompts for head in prompt.reads.watched)]:
            if layer not in self.layers or head >= self.heads:
                raise AttnshareError(f"{self.name} has no head {layer}.{head}. Layers and heads count from 0.")
        if not self._warned_of_masking and any(prompt.masked for prompt in prompts):
            self._warned_of_masking = True
            if traits.mixes_outside_attention(self.model):
                log.warning(
                    f"{self.name} has layers other than attention. Masked tokens are hidden from its attention; "
                    "its other layers still step over them, as they do over padding."
                )

    def _run(self, branches: Sequence[Branch]) -> None:
        self._run_on(self.runner, branches)

    def _run_on(self, path: FastPath | PlainPath | Seq2SeqPath, branches: Sequence[Branch]) -> None:
        if switch := traits.rope_switch(self.model.config):
            run_across_switch(branches, switch, path.run, self.whole.run)
        else:
            path.run(branches)

    def _shrink_passes(self, failed_length: int) -> None:
        free = sum(memory.free_bytes(self.model))
        if isinstance(self.runner, FastPath) and (smaller := self.runner.sizes.halved()):
            self.runner.sizes = smaller
            return
        if isinstance(self.runner, PlainPath) and self.runner.most_scores > CPU_SCORES:
            self.runner.most_scores //= 2
            return
        fits = self.memory.longest(free, failed_length)
        remedy = f"About {fits:,} tokens would fit: lower the lengths" if fits else "No length fits beside the weights"
        raise ModelUnavailable(
            f"{self.name} ran out of GPU memory at {failed_length:,} tokens. {remedy}, {LESS_MEMORY}. "
            "Finished work is kept."
        )

    @property
    def is_ordinary(self) -> bool:
        """Whether every prompt already takes one ordinary transformers pass, so that an audit could add nothing."""
        return isinstance(self.runner, Seq2SeqPath) or self.runner is self.whole

    @cached_property
    def _reference(self) -> PlainPath:
        """The path that audits the chosen one: transformers' eager attention, in chunks where that is exact."""
        if isinstance(self.runner, PlainPath) and self.runner.always_eager:
            return self.whole
        path = SelfCheck(self.whole).cached_path("it is the reference", always_eager=True).path
        assert isinstance(path, PlainPath)
        return path

    def read_ordinarily(self, prompt: Prompt, variant: Variant = UNCHANGED) -> Reading | None:
        """Measure a prompt with transformers' own eager attention. Return None if that does not fit in memory."""
        whole_bytes = memory.SCORE_BYTES * self.heads * prompt.n_tokens**2
        # A model on the plain path is already fed in pieces, so one whole pass is the more telling check of it.
        path = self.whole if self.path == "plain" and whole_bytes < memory.WORKING_BYTES else self._reference
        if path.feed_for(prompt.n_tokens) != "chunks" and whole_bytes > min(memory.free_bytes(self.model)):
            return None
        branches = branches_of(prompt, Hooks(self.layers, replace(variant, hooks=())))
        if not memory.fits(partial(self._run_on, path), branches):
            return None
        return reading_of(branches, self.layers)


def require_variant(name: str, config: Any, variant: Variant) -> None:
    """Refuse a variant that a model cannot take, as far as its config tells."""
    if (variant.hooks or variant.ablate) and config.is_encoder_decoder:
        raise AttnshareError(f"{name} is an encoder-decoder, and those take no hooks or ablations.")
    if variant.cache:
        require_compressible(name, config, variant.cache)
