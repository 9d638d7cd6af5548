"""A variant is a named version of one model: a checkpoint, a dtype, a config change, an ablation or a set of hooks."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from attnshare.engine.hook_list import Hook, listed_hooks
from attnshare.errors import AttnshareError
from attnshare.model.options import LoadOptions, as_recorded, model_name, thought_budget
from attnshare.results.folder import BASE
from attnshare.share import Head, parse_heads

KEYS = ("variant", "checkpoint", "dtype", "config", "ablate", "control", "think", "chat_args")  # in an experiment file
LONGEST_NAME = 200


@dataclass(frozen=True)
class Variant:
    name: str | None = None
    checkpoint: str | None = None  # weights that stand in for the model's own
    dtype: str | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    ablate: tuple[Head, ...] = ()
    control: bool = False  # whether to add a variant that ablates as many other heads, at random
    hooks: Sequence[Hook] = ()
    think: int | None = None  # the budget of a thought; it is None in a run that sets none
    chat_args: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        variant: Any = None,
        checkpoint: Any = None,
        dtype: Any = None,
        config: Any = None,
        ablate: Any = None,
        control: Any = False,
        hooks: Any = (),
        chat_args: Any = None,
    ) -> "Variant":
        """Check a user's values, and bring them into one form."""
        if variant is not None and not (isinstance(variant, str) and 0 < len(variant.strip()) <= LONGEST_NAME):
            raise AttnshareError(f"A variant's name is text of 1 to {LONGEST_NAME} characters; got {variant!r:.40}.")
        if not isinstance(control, bool):
            raise AttnshareError("control is true or false.")
        if isinstance(ablate, int | float):  # such as 3.1, which parse_heads explains
            ablate = [ablate]
        heads = () if ablate is None else tuple(sorted(parse_heads(ablate)))
        if control and not heads:
            raise AttnshareError("A control is for an ablation. Name the heads to ablate.")
        LoadOptions(dtype=dtype or "auto")  # this refuses an unknown dtype
        if not isinstance(chat_args or {}, Mapping):
            raise AttnshareError(
                'chat_args gives the template\'s variables by name, as in {"reasoning_effort": "low"}.'
            )
        chat_args = as_recorded(chat_args)
        name = variant and variant.strip()
        checkpoint = checkpoint and model_name(checkpoint)
        return cls(name, checkpoint, dtype, as_recorded(config), heads, control, listed_hooks(hooks), None, chat_args)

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

    def label(self, revision: str | None) -> str:
        """Return the variant's name, or else words for what it changes."""
        if self.name:
            return self.name
        words = [self.checkpoint, None if revision == "main" else revision, self.dtype]
        words += [f"{key}={json.dumps(value)}" for key, value in {**self.config, **self.chat_args}.items()]
        if self.ablate:
            words.append("ablate " + ",".join(f"{layer}.{head}" for layer, head in self.ablate))
        if self.think:
            words.append(f"think {self.think}")
        return " ".join(filter(None, words)) or BASE
