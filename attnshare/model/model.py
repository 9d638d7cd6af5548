"""Model: what every command opens."""

import gc
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from os import PathLike
from typing import Any, overload

from attnshare import defaults
from attnshare.engine.engine import Engine
from attnshare.engine.hooks import Hook
from attnshare.errors import AttnshareError
from attnshare.model import identity, loading
from attnshare.model.options import Placement, model_name
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.model.user_prompt import Content, own_prompt
from attnshare.prompt import Prompt, Reading
from attnshare.share import parse_heads


class Model:
    """A Hub id, a folder or a loaded transformers model, ready to be read.

    Its weights load once, on first use, so whatever can be checked without them comes first.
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
        self.placement, self.changes = (
            Placement(device, dtype, device_map, trust_remote_code),
            json.loads(json.dumps(dict(config or {}), default=str)),
        )
        self.revision, self._own_tokenizer = revision, tokenizer is not None
        if isinstance(model, str | PathLike):
            own = loading.open_checkpoint(model_name(model), revision, self.placement, tokenizer)
            self.checkpoint = loading.reconfigured(own, config) if config else own
        elif revision or config or self.placement != Placement(trust_remote_code=trust_remote_code):
            raise AttnshareError(
                "A loaded model is used as it is. Drop revision, device, dtype, device_map and config."
            )
        else:
            self.checkpoint = loading.adopt(model, tokenizer, self.placement)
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
    ) -> Prompt:
        """A string, taken as it is, or chat messages, which go through the model's template.

        A span is a substring that occurs once, a (start, stop) of characters, or a list of those. An answer is the
        exact text that follows. `masked` names spans to hide. `read_at` is "query", "answer" or a span's name.
        """
        answers, masked = ([own] if isinstance(own, str) else list(own) for own in (answers, masked))
        return own_prompt(self.prompt_tokenizer, text, spans or {}, answers, masked, read_at)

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
        """Each head's attention on each span, and each answer's log-probability. A list shares its prefixes.

        `hooks` are TransformerLens's (name, function) pairs. `ablate` lists (layer, head) pairs to silence.
        With `per_token`, a reading also has `attention`: [layer, head, token].
        """
        listed: list[Any] = [prompts] if isinstance(prompts, Prompt | str) else list(prompts)
        if not all(isinstance(prompt, Prompt) for prompt in listed):
            raise AttnshareError("read takes what Model.prompt returns, or a list of those.")
        listed = [replace(prompt, per_token=True) for prompt in listed] if per_token else listed
        readings = self.engine.read(listed, hooks, parse_heads(ablate)) if listed else []
        return readings[0] if isinstance(prompts, Prompt) else readings

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    @cached_property
    def prompt_tokenizer(self) -> PromptTokenizer:
        own = self.checkpoint
        return PromptTokenizer(own.name, own.tokenizer, own.window, own.config.is_encoder_decoder)

    @cached_property
    def engine(self) -> Engine:
        return Engine(loading.load_weights(self.checkpoint, self.placement), self.name)

    def unload(self) -> None:
        """The next model needs the memory."""
        if vars(self).pop("engine", None):
            gc.collect()

    @property
    def dtype(self) -> str:
        model = self.checkpoint.loaded
        return loading.resolve(self.placement)[1] if model is None else str(model.dtype).removeprefix("torch.")

    def identity(self) -> dict[str, Any]:
        """Taken afresh each time, since a model in memory may have been changed."""
        own = self.checkpoint
        revision = own.revision if own.loaded is None else identity.loaded_revision(own.loaded)
        rest = own.settings if own.loaded is None else identity.of_loaded(own.loaded)
        tokenizer = identity.of_tokenizer(own.tokenizer) if self._own_tokenizer or own.loaded is not None else None
        return {
            "revision": revision,
            "identity": identity.digest(revision, rest, tokenizer),
            "config": self.changes or None,
        }

    @property
    def can_be_reopened(self) -> bool:
        return self.checkpoint.loaded is None and not self._own_tokenizer


def open_model(model: Any, placement: Placement, **options: Any) -> Model:
    """Whatever is given where a model is wanted."""
    if not isinstance(model, Model):
        return Model(model, **asdict(placement), **options)
    if any(value is not None and value != {} for value in options.values()) or placement != Placement():
        raise AttnshareError("A Model is used as it was opened. Give the loading options to attnshare.Model.")
    return model
