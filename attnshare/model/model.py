"""Model, the object that every command opens."""

import gc
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from os import PathLike
from typing import Any, overload

from attnshare import defaults
from attnshare.engine.engine import Engine
from attnshare.engine.hook_list import Hook, listed_hooks
from attnshare.errors import AttnshareError
from attnshare.model import identity, loading
from attnshare.model.attributing import as_frame, at_deciding_token, require_attributable
from attnshare.model.decoding import REPLY_TOKENS, Decoding, is_whole
from attnshare.model.devices import may_fall_back, resolve
from attnshare.model.options import LoadOptions, as_recorded, model_name, thought_budget
from attnshare.model.retrieval_heads import cached_ranking
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.model.user_prompt import Content, user_prompt
from attnshare.prompt import Prompt, Reading, Reply
from attnshare.readers.head_lists import read_head_list
from attnshare.share import REPLY_HEADS, Head, parse_heads
from attnshare.text import Text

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
    ) -> None:
        options = LoadOptions(device, dtype, device_map, trust_remote_code, revision, tokenizer, as_recorded(config))
        if isinstance(model, str | PathLike):
            self.checkpoint = loading.open_checkpoint(model_name(model), options)
        elif options == LoadOptions(trust_remote_code=trust_remote_code, tokenizer=tokenizer):
            self.checkpoint = loading.checkpoint_of_loaded(model, options)
        else:
            raise AttnshareError(
                "A loaded model is used as it is. Drop revision, device, dtype, device_map and config."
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
        think: int = 0,
        chat_args: Mapping[str, Any] | None = None,
    ) -> Prompt:
        """Build a prompt from a string, which is taken as it is, or from chat messages, which get the model's template.

        A span is a substring that occurs once, a (start, stop) of characters, or a list of those. An answer is the
        exact text that follows. `masked` names spans to hide. `read_at` is "query", "answer" or a span's name.
        With `think`, the model first thinks for up to so many tokens. `chat_args` go to the template.
        """
        tokenizer = self.prompt_tokenizer.with_chat(thought_budget(think), chat_args)
        return user_prompt(tokenizer, text, spans or {}, _as_list(answers), _as_list(masked), read_at)

    @overload
    def read(
        self, prompts: Prompt, *, hooks: Sequence[Hook] = (), ablate: Any = (), per_token: bool = False
    ) -> Reading: ...

    @overload
    def read(
        self, prompts: Iterable[Prompt], *, hooks: Sequence[Hook] = (), ablate: Any = (), per_token: bool = False
    ) -> list[Reading]: ...

    def read(
        self, prompts: Any, *, hooks: Sequence[Hook] = (), ablate: Any = (), per_token: bool = False
    ) -> Reading | list[Reading]:
        """Measure each head's attention on each span, and each answer's log-probability. A list shares its prefixes.

        `hooks` are TransformerLens's (name, function) pairs. `ablate` lists (layer, head) pairs to silence.
        With `per_token`, a reading also has `attention`, as [layer, head, token].
        """
        listed = _listed_prompts(prompts, "read")
        hooks, ablate = listed_hooks(hooks), parse_heads(ablate)
        if per_token:
            listed = [replace(prompt, per_token=True) for prompt in listed]
        readings = self.engine.read(listed, hooks, ablate) if listed else []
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
        heads: Any = None,
        stop: str | Iterable[str] = (),
        per_token: bool = False,
        temperature: float = 0.0,
        seed: int | None = None,
    ) -> Reply | list[Reply]:
        """Let the model reply, and read every head's attention on each span at each step. A list shares its prefixes.

        The reply is greedy unless `temperature` is above 0, and it ends before any text in `stop`. Its shares are
        taken in `heads`, which are pairs or a file of them, and by default the retrieval heads. `hooks`, `ablate` and
        `per_token` are those of `read`.
        """
        decoding = Decoding(self.prompt_tokenizer, max_new_tokens, tuple(_as_list(stop or ())), temperature, seed)
        listed = [decoding.applied_to(prompt) for prompt in _listed_prompts(prompts, "generate")]
        hooks, ablate = listed_hooks(hooks), parse_heads(ablate)
        if not listed:
            return []
        watched = chosen_heads(self, heads, REPLY_HEADS)
        listed = [replace(prompt, watched=watched, per_token=per_token) for prompt in listed]
        replies = list(map(decoding.reply, listed, self.engine.read(listed, hooks, ablate)))
        return replies[0] if isinstance(prompts, Prompt) else replies

    def attribute(self, prompts: Any, *, ablate: Any = ()) -> Any:
        """Split the first answer's logit, less the second's, among the parts of the model. A list shares its prefixes.

        Each prompt gives a table with the columns layer, component, head, span and logit. With one answer, the second
        is the likeliest other token.
        """
        listed, ablate = _listed_prompts(prompts, "attribute"), parse_heads(ablate)
        for prompt in listed:
            require_attributable(prompt)
        if not listed:
            return []
        with self.engine.keeping_prefill():
            thinking = [prompt for prompt in listed if prompt.thinking]
            thoughts = dict(zip(thinking, self.engine.read(thinking, (), ablate) if thinking else (), strict=True))
            moved = []
            for prompt in listed:
                thought = thoughts[prompt].thought if prompt.thinking else None
                written = replace(thought.written, spans=prompt.spans) if thought else prompt
                moved.append(at_deciding_token(written, self.prompt_tokenizer.deciding(prompt.answers[0])))
            found = self.engine.attribute(moved, ablate)
        frames = [
            as_frame(parts, list(one.spans), self.engine.layers) for parts, one in zip(found, listed, strict=True)
        ]
        return frames[0] if isinstance(prompts, Prompt) else frames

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
        return self.checkpoint.loaded is None and self.options.tokenizer is None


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
