"""Variant: a named version of one model. It travels whole from the user's arguments down to the engine.

Each of its fields is one way to change the model. The field's declaration gives its check, its words in the variant's
name, its flag, its key in an experiment file, its place in a folder's record, and its replay.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from attnshare.cache_policy import CachePolicy
from attnshare.defaults import BASE
from attnshare.errors import AttnshareError
from attnshare.hook_list import Hook, listed_hooks
from attnshare.options import LoadOptions, as_recorded, is_gguf, model_name, thought_budget
from attnshare.share import Head, parse_heads

LONGEST_NAME = 200


@dataclass(frozen=True)
class Change:
    parse: Callable[[Any], Any]  # it checks a user's value, or a record's, and brings it into one form
    words: Callable[[Any], str] = str  # for the variant's name
    recorded: Callable[[Any], Any] | None = lambda value: value  # None if the record needs nothing of it
    flag: tuple[str, str] | None = None  # its placeholder and its help, if the commands take it as text
    is_beside: bool = False  # a user may list several, and each runs beside the unchanged model
    is_loading: bool = False  # it needs weights of its own


def _change(default: Any, *arguments: Any, **options: Any) -> Any:
    return field(default_factory=lambda: default, metadata={"change": Change(*arguments, **options)})


def _heads(given: Any) -> tuple[Head, ...]:
    is_one_number = isinstance(given, int | float)  # such as 3.1, which parse_heads explains
    return tuple(sorted(parse_heads([given] if is_one_number else given)))


def _chat_args(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise AttnshareError('chat_args gives the template\'s variables by name, as in {"reasoning_effort": "low"}.')
    return as_recorded(given)


def _assignments(values: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={json.dumps(value)}" for key, value in values.items())


@dataclass(frozen=True)
class Variant:
    name: str | None = None
    control: bool = False  # whether to add a variant that ablates as many other heads, at random
    checkpoint: str | None = _change(
        None,
        model_name,
        is_beside=True,
        is_loading=True,
        flag=("PATH,...", "Also run other versions of the model: Hub ids, folders or GGUF files."),
    )
    dtype: str | None = _change(None, lambda given: LoadOptions(dtype=given).dtype, recorded=None)
    config: Mapping[str, Any] = _change({}, as_recorded, _assignments)
    chat_args: Mapping[str, Any] = _change({}, _chat_args, _assignments)
    ablate: tuple[Head, ...] = _change(
        (),
        _heads,
        lambda heads: "ablate " + ",".join(f"{layer}.{head}" for layer, head in heads),
        recorded=lambda heads: list(map(list, heads)),
        flag=("L.H,...", "Silence these heads."),
    )
    hooks: Sequence[Hook] = _change((), listed_hooks, lambda _: "", recorded=bool)
    think: int | None = _change(None, thought_budget, "think {}".format)  # it is None in a run that sets no budget
    weights: str | None = _change(
        None,
        lambda given: LoadOptions(weights=str(given).strip().lower()).weights,
        is_beside=True,
        is_loading=True,
        flag=("NAME,...", "Also run with the weights quantized: int8, nf4."),
    )
    cache: CachePolicy | None = _change(
        None,
        CachePolicy.of,
        lambda policy: policy.name,
        recorded=lambda policy: policy.name,
        is_beside=True,
        flag=(
            "NAME,...",
            "Also run with the cache compressed: heads:F, snapkv:F, keydiff:F, streaming:F, fp8, q8_0, q4_0.",
        ),
    )

    @classmethod
    def of(cls, variant: Any = None, control: Any = False, **changes: Any) -> "Variant":
        """Check a user's values, and bring them into one form. A value of None changes nothing."""
        if variant is not None and not (isinstance(variant, str) and 0 < len(variant.strip()) <= LONGEST_NAME):
            raise AttnshareError(f"A variant's name is text of 1 to {LONGEST_NAME} characters; got {variant!r:.40}.")
        if not isinstance(control, bool):
            raise AttnshareError("control is true or false.")
        parsed = {key: CHANGES[key].parse(value) for key, value in changes.items() if value is not None}
        if control and not parsed.get("ablate"):
            raise AttnshareError("A control is for an ablation. Name the heads to ablate.")
        return cls(variant and variant.strip(), control, **parsed)

    @classmethod
    def of_record(cls, name: str, facts: Mapping[str, Any]) -> "Variant":
        return cls.of(name, **{key: facts.get(key) for key in RECORDED})

    def facts(self) -> dict[str, Any]:
        """Give what a folder's record keeps of this variant. A change that it does not make is None."""
        values = {key: (change.recorded, getattr(self, key)) for key, change in CHANGES.items()}
        return {key: recorded(value) if value else None for key, (recorded, value) in values.items() if recorded}

    def label(self, revision: str | None) -> str:
        """Return the variant's name, or else words for what it changes."""
        if self.name:
            return self.name
        words = [change.words(value) if (value := getattr(self, key)) else "" for key, change in CHANGES.items()]
        if revision and revision != "main":
            words.insert(1, revision)
        return " ".join(filter(None, words)) or BASE

    @property
    def compressed_by(self) -> str | None:
        """The words of its name for the way in which it is compressed, if it is."""
        words = [change.words(value) for key, change in BESIDE.items() if (value := getattr(self, key))]
        return next((word for word in reversed(words) if word in self.label(None)), None)

    @property
    def has_own_weights(self) -> bool:
        return any(getattr(self, key) for key, change in CHANGES.items() if change.is_loading)

    def loading(self, options: LoadOptions, model: str) -> tuple[str, LoadOptions]:
        """Say what to open for this variant of a model, and how."""
        options = replace(options, dtype=self.dtype or options.dtype, config=self.config)
        options = replace(options, weights=self.weights or options.weights)
        if self.checkpoint and is_gguf(self.checkpoint) and options.tokenizer is None:
            options = replace(options, tokenizer=model)  # a converted tokenizer may cut the same text otherwise
        return self.checkpoint or model, options

    def with_seed(self, seed: int) -> "Variant":
        """Let the variant's random choices follow a run's seed."""
        return replace(self, cache=replace(self.cache, seed=seed)) if self.cache else self

    def for_each_budget(self, think: Any) -> list["Variant"]:
        """Make a variant for each budget of a thought. A name that the user gave gets the budget added."""
        if think is None:
            return [self]
        given = think.replace(",", " ").split() if isinstance(think, str) else np.ravel(think).tolist()
        budgets = list(dict.fromkeys(map(thought_budget, given)))
        if not budgets:
            raise AttnshareError("think needs a number of tokens, or several, as in 0,512.")
        is_named_apart = self.name and len(budgets) > 1
        return [
            replace(self, think=budget, name=f"{self.name} think {budget}" if is_named_apart and budget else self.name)
            for budget in budgets
        ]

    def with_those_beside(self, listed: Mapping[str, Any]) -> list["Variant"]:
        """Follow this variant with one for each cache policy, quantization and checkpoint that a user lists."""
        variants = [self]
        for key, change in reversed(BESIDE.items()):  # those that share this variant's weights come first
            values = list(map(change.parse, _items(listed.get(key))))
            values += [value.control for value in values if isinstance(value, CachePolicy) and value.control]
            for value in dict.fromkeys(values):
                name = None if self.name in (None, BASE) else f"{self.name} {change.words(value)}"
                variants.append(replace(self, name=name, control=False, **{key: value}))
        return variants


def _items(given: Any) -> list[Any]:
    if isinstance(given, str) and not Path(given).exists():
        return [item for item in given.split(",") if item.strip()] or [given]
    return list(given) if isinstance(given, list | tuple) else [] if given is None else [given]


CHANGES: dict[str, Change] = {one.name: one.metadata["change"] for one in fields(Variant) if one.metadata}
BESIDE = {key: change for key, change in CHANGES.items() if change.is_beside}
RECORDED = [key for key, change in CHANGES.items() if change.recorded]
KEYS = ["variant", "control", *(key for key in CHANGES if key != "hooks")]  # of an experiment file
UNCHANGED = Variant()


def variants_of(think: Any = None, **given: Any) -> list[Variant]:
    """Make every variant that a user's arguments ask for."""
    shared = Variant.of(**{key: value for key, value in given.items() if key not in BESIDE})
    return [variant for budget in shared.for_each_budget(think) for variant in budget.with_those_beside(given)]
