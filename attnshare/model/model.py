"""Model, the object that every command opens."""

import gc
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from os import PathLike
from typing import Any, overload

import pandas as pd

from attnshare import defaults
from attnshare.cache_policy import HEADS
from attnshare.engine.engine import Engine, require_variant
from attnshare.errors import AttnshareError
from attnshare.hook_list import Hook
from attnshare.model import identity, inside, loading
from attnshare.model.attributing import as_frame, at_deciding_token, require_attributable, require_difference
from attnshare.model.decoding import REPLY_TOKENS, ReplyOptions, is_whole
from attnshare.model.devices import may_fall_back, resolve
from attnshare.model.retrieval_heads import cached_ranking, cached_scores
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.model.user_prompt import Content, user_prompt, with_context
from attnshare.options import LoadOptions, as_recorded, model_name, thought_budget
from attnshare.prompt import Prompt
from attnshare.readers.head_lists import read_head_list
from attnshare.reading import Reading
from attnshare.reply import Reply
from attnshare.share import REPLY_HEADS, Head
from attnshare.text import Text
from attnshare.variant import UNCHANGED, Variant

LIKELY_OPENING = 0.1  # a model that gives the mark of a thought this probability is one that thinks


class Model:
    """A Hub id, a folder or a loaded transformers model, ready to be read.

    Its weights load once, on first use, so whatever can be checked without them is checked first.
    """

    def __init__(
        self,
        model: Any = defaults.MODEL,
        *,
        tokenizer: Any = None,
        revision: str | None = None,
        device: str = "auto",
        dtype: str = "auto",
        device_map: str | None = None,
        trust_remote_code: bool = False,
        config: Mapping[str, Any] | None = None,
        weights: str | None = None,
    ) -> None:
        changes = as_recorded(config)
        options = LoadOptions(device, dtype, device_map, trust_remote_code, revision, tokenizer, changes, weights)
        if isinstance(model, str | PathLike):
            self.checkpoint = loading.open_checkpoint(model_name(model), options)
        elif options == LoadOptions(trust_remote_code=trust_remote_code, tokenizer=tokenizer):
            self.checkpoint = loading.checkpoint_of_loaded(model, options)
        else:
            raise AttnshareError(
                "A loaded model is used as it is. Drop revision, device, dtype, device_map, config and weights."
            )
        self.options = options
        self.revision = revision
        self.name: str = self.checkpoint.name
        self.tokenizer = self.checkpoint.tokenizer

    def prompt(
        self,
        text: Content,
        *,
        spans: Mapping[str, Any] | None = None,
        answers: str | Iterable[str] = (),
        masked: str | Iterable[str] = (),
        read_at: str = "query",
        changes_from: str | None = None,
        think: int = 0,
        chat_args: Mapping[str, Any] | None = None,
    ) -> Prompt:
        """Build a prompt from a string, which is taken as it is, or from chat messages, which get the model's template.

        A span is a substring that occurs once, a (start, stop) of characters, or a list of those. An answer is the
        exact text that follows. `masked` names spans to hide. `read_at` is "query", "answer" or a span's name.
        Hooks and eviction act from the span `changes_from` on, and by default from the last query token on.
        With `think`, the model first thinks for up to so many tokens. `chat_args` go to the template.
        """
        tokenizer = self.prompt_tokenizer.with_chat(thought_budget(think), chat_args)
        return user_prompt(tokenizer, text, spans or {}, _as_list(answers), _as_list(masked), read_at, changes_from)

    @overload
    def read(self, prompts: Prompt, **options: Any) -> Reading: ...
    @overload
    def read(self, prompts: Iterable[Prompt], **options: Any) -> list[Reading]: ...
    def read(  # type: ignore[misc]
        self,
        prompts: Any,
        *,
        hooks: Sequence[Hook] = (),
        ablate: Any = (),
        cache: str | None = None,
        per_token: bool = False,
    ) -> Reading | list[Reading]:
        """Measure each head's attention on each span, and each answer's log-probability. A list shares its prefixes.

        `hooks` are TransformerLens's (name, function) pairs. `ablate` lists (layer, head) pairs to silence.
        `cache` names a way to compress the cache, such as "snapkv:0.25". With `per_token`, a reading also has
        `attention`, as [layer, head, token].
        """
        listed = _listed_prompts(prompts, "read")
        if per_token:
            listed = [prompt.with_reads(per_token=True) for prompt in listed]
        readings = self._read(listed, self._variant(hooks=hooks, ablate=ablate, cache=cache))
        return readings[0] if isinstance(prompts, Prompt) else readings

    @overload
    def generate(self, prompts: Prompt, max_new_tokens: int = REPLY_TOKENS, **options: Any) -> Reply: ...

    @overload
    def generate(
        self, prompts: Iterable[Prompt], max_new_tokens: int = REPLY_TOKENS, **options: Any
    ) -> list[Reply]: ...

    def generate(  # type: ignore[misc]
        self,
        prompts: Any,
        max_new_tokens: int = REPLY_TOKENS,
        *,
        hooks: Sequence[Hook] = (),
        ablate: Any = (),
        cache: str | None = None,
        heads: Any = None,
        stop: str | Iterable[str] = (),
        per_token: bool = False,
        temperature: float = 0.0,
        seed: int | None = None,
    ) -> Reply | list[Reply]:
        """Let the model reply, and read every head's attention on each span at each step. A list shares its prefixes.

        The reply is greedy unless `temperature` is above 0, and it ends before any text in `stop`. Its shares are
        taken in `heads`, which are pairs or a file of them, and by default the retrieval heads. `hooks`, `ablate`,
        `cache` and `per_token` are those of `read`.
        """
        decoding = ReplyOptions(self.prompt_tokenizer, max_new_tokens, tuple(_as_list(stop or ())), temperature, seed)
        listed = [decoding.applied_to(prompt) for prompt in _listed_prompts(prompts, "generate")]
        variant = self._variant(hooks=hooks, ablate=ablate, cache=cache)
        if not listed:
            return []
        watched = chosen_heads(self, heads, REPLY_HEADS)
        listed = [prompt.with_reads(watched=watched, per_token=per_token) for prompt in listed]
        replies = list(map(decoding.reply, listed, self._read(listed, variant)))
        return replies[0] if isinstance(prompts, Prompt) else replies

    def attribute(self, prompts: Any, *, ablate: Any = ()) -> Any:
        """Split the first answer's logit, less the second's, among the parts of the model. A list shares its prefixes.

        Each prompt gives a table with the columns layer, component, head, span and logit. With one answer, the second
        is the likeliest other token.
        """
        listed, variant = _listed_prompts(prompts, "attribute"), self._variant(ablate=ablate)
        for prompt in listed:
            require_attributable(prompt)
        if not listed:
            return []
        with self.engine.keeping_prefill():
            written = self._after_thoughts(listed, variant)
            moved = [at_deciding_token(one, self.prompt_tokenizer.deciding(one.answers[0])) for one in written]
            found = self.engine.attribute(moved, variant)
        frames = [
            as_frame(parts, list(one.spans), self.engine.layers) for parts, one in zip(found, listed, strict=True)
        ]
        return frames[0] if isinstance(prompts, Prompt) else frames

    def lens(self, prompt: Prompt) -> pd.DataFrame:
        """Put each layer's output at the deciding token through the final norm and the unembedding.

        The table has the columns layer, answer, log_prob and rank. `answer` is an index, and `rank` counts from 1.
        With several answers, the deciding token is the first at which they are not all the same.
        """
        _listed_prompts([prompt], "lens")
        if not prompt.answers:
            raise AttnshareError("lens needs a prompt with an answer.")
        require_difference(prompt)
        with self.engine.keeping_prefill():
            (written,) = self._after_thoughts([prompt])
            return inside.lens(self.engine, written, self.prompt_tokenizer.deciding(prompt.answers[0]))

    def patch(self, prompt: Prompt, source: Prompt, piece: str, *, span: str | None = None) -> pd.DataFrame:
        """Copy one piece at a time from the run of `source` into that of `prompt`, and score its first answer.

        A piece is a head's output ("z"), a layer's ("resid"), or a key-value head's "keys" or "values" on `span`.
        The table has the columns layer, head, log_prob and recovered, which is 1 where the source's is reached.
        """
        _listed_prompts([prompt, source], "patch")
        inside.require_patchable(prompt, source, piece, span)
        with self.engine.keeping_prefill():
            prompt, source = self._after_thoughts([prompt, source])
            return inside.patch(self.engine, prompt, source, piece, span)

    def _variant(self, **changes: Any) -> Variant:
        variant = Variant.of(**changes)
        require_variant(self.name, self.checkpoint.config, variant)
        return variant

    def _read(self, prompts: Sequence[Prompt], variant: Variant) -> list[Reading]:
        prompts = list(map(with_context, prompts)) if variant.cache else prompts
        return self.engine.read(prompts, self.with_head_scores(variant)) if prompts else []

    def _after_thoughts(self, prompts: Sequence[Prompt], variant: Variant = UNCHANGED) -> list[Prompt]:
        """Write each prompt's thought into it, if it has a budget for one."""
        thinking = [prompt for prompt in prompts if prompt.decoding.thinking]
        readings = zip(thinking, self._read(thinking, variant), strict=True)
        written = {one: replace(read.thought.written, spans=one.spans) for one, read in readings if read.thought}
        return [written.get(prompt, prompt) for prompt in prompts]

    def with_head_scores(self, variant: Variant) -> Variant:
        """Give the cache policy `heads` this model's own scores."""
        if variant.cache is None or variant.cache.method != HEADS:
            return variant
        return replace(variant, cache=replace(variant.cache, head_scores=self.head_scores))

    @cached_property
    def head_scores(self) -> tuple[tuple[float, ...], ...]:
        """How much each head of each attention layer needs its cache. They are measured once, and kept on disk."""
        return cached_scores(self.prompt_tokenizer, self.identity()["identity"], lambda: self.engine)

    def retrieval_heads(self, k: int = REPLY_HEADS) -> list[Head]:
        """Return the k (layer, head) pairs that best find the passage which answers a question, best first.

        They are measured once for each model, on generated passages, and kept on disk.
        """
        if not is_whole(k) or k < 1:
            raise AttnshareError(f"k must be a whole number, 1 or more; got {k!r}.")
        return list(self._ranked_heads[:k])

    @cached_property
    def _ranked_heads(self) -> tuple[Head, ...]:
        return cached_ranking(self.prompt_tokenizer, self.identity()["identity"], lambda some: self.engine.read(some))

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    @cached_property
    def checking_tokenizer(self) -> PromptTokenizer:
        """The tokenizer for checks and estimates. It never loads the weights, so a prompt may be a little too long."""
        checkpoint = self.checkpoint
        return PromptTokenizer(self.name, self.tokenizer, checkpoint.window, checkpoint.config.is_encoder_decoder)

    @cached_property
    def prompt_tokenizer(self) -> PromptTokenizer:
        return self.checking_tokenizer.asking(cache(self._would_write))

    def _would_write(self, text: str, words: str) -> bool:
        """Tell whether the model is likely to go on from a text with these words, at once or on a new line."""
        tokens = self.checking_tokenizer.tokens(Text(text), [words, f"\n{words}"])
        (reading,) = self.engine.read([Prompt("A sample question", tokens.ids, answers=tokens.answers)])
        return sum(map(math.exp, reading.log_probs)) >= LIKELY_OPENING

    @cached_property
    def engine(self) -> Engine:
        return Engine(loading.load_weights(self.checkpoint, self.options), self.name)

    def unload(self) -> None:
        """Free the weights, to make room for another model. They load again if this one is used."""
        if vars(self).pop("engine", None):
            gc.collect()

    @property
    def dtype(self) -> str:
        """The name of the dtype that the model is loaded in, or is going to be. A quantizer may still change it."""
        model = self.engine.model if "engine" in vars(self) else self.checkpoint.loaded
        return resolve(self.options)[1] if model is None else str(model.dtype).removeprefix("torch.")

    @property
    def has_settled_dtype(self) -> bool:
        """Whether `dtype` is certain. By default on a GPU, it is so only once the weights are loaded."""
        return "engine" in vars(self) or self.checkpoint.loaded is not None or not may_fall_back(self.options)

    def identity(self) -> dict[str, Any]:
        """Gather what tells this model from any other. It is computed afresh, since a model in memory can change."""
        loaded = self.checkpoint.loaded
        if loaded is None:
            revision, settings = self.checkpoint.revision, self.checkpoint.settings
        else:
            revision, settings = identity.loaded_revision(loaded), identity.of_loaded(loaded)
        tokenizer = None if self.can_be_reopened else identity.of_tokenizer(self.tokenizer)
        return {
            "revision": revision,
            "identity": identity.digest(revision, settings, tokenizer),
            "config": self.options.config or None,
        }

    @property
    def can_be_reopened(self) -> bool:
        """Whether another process could open the same model from its name."""
        return self.checkpoint.loaded is None and isinstance(self.options.tokenizer, str | None)


def _as_list(texts: str | Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def _listed_prompts(prompts: Any, method: str) -> list[Prompt]:
    listed: list[Any] = [prompts] if isinstance(prompts, Prompt | str) else list(prompts)
    if not all(isinstance(prompt, Prompt) for prompt in listed):
        raise AttnshareError(f"{method} takes what Model.prompt returns, or a list of those.")
    return listed


def chosen_heads(model: Model, heads: Any, k: int) -> tuple[Head, ...]:
    """Take all the pairs that a user lists, or else the first k of their file or table, or of the retrieval heads."""
    if heads is None:
        return tuple(model.retrieval_heads(k))
    listed = read_head_list(heads).of_model(model.name, model.checkpoint.attention_heads())
    return listed[:k] if is_ranking(heads) else listed


def is_ranking(heads: Any) -> bool:
    """Tell whether a user's heads are a file or a table, of which only the first few count."""
    return isinstance(heads, str | PathLike | Mapping) or hasattr(heads, "columns")


def open_model(model: Any, options: LoadOptions) -> Model:
    """Open whatever a user gives where a model is wanted. A Model is returned as it is."""
    if not isinstance(model, Model):
        return Model(model, **vars(options))
    if options != LoadOptions():
        raise AttnshareError("A Model is used as it was opened. Give the loading options to attnshare.Model.")
    return model
