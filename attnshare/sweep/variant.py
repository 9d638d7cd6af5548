"""A variant is a named arm of one model: a checkpoint, a dtype, a config change, an ablation or a set of hooks."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from attnshare.errors import AttnshareError
from attnshare.folder import BASE
from attnshare.model.options import Placement, model_name
from attnshare.share import Head, parse_heads

KEYS = ("variant", "checkpoint", "dtype", "config", "ablate", "control")
LONGEST_NAME = 200


@dataclass(frozen=True)
class Variant:
    name: str | None = None
    checkpoint: str | None = None  # weights that stand in for the model's own
    dtype: str | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    ablate: tuple[Head, ...] = ()
    control: bool = False  # add an arm that ablates as many other heads, at random
    hooks: Sequence[tuple[str | Callable[[str], bool], Callable[..., Any]]] = ()

    @classmethod
    def of(
        cls, variant: Any = None, checkpoint: Any = None, ablate: Any = None, config: Any = None, **rest: Any
    ) -> "Variant":
        if variant is not None and not (isinstance(variant, str) and 0 < len(variant.strip()) <= LONGEST_NAME):
            raise AttnshareError(
                f"A variant's name is text of 1 to {LONGEST_NAME} characters; got {repr(variant)[:40]}."
            )
        if not isinstance(config or {}, Mapping) or not isinstance(rest.get("control", False), bool):
            raise AttnshareError("config is a table of the keys to change, and control is true or false.")
        heads = parse_heads([ablate] if isinstance(ablate, int | float) else () if ablate is None else ablate)
        if rest.get("control") and not heads:
            raise AttnshareError("A control is for an ablation. Name the heads to ablate.")
        Placement(dtype=rest.get("dtype") or "auto")
        return cls(
            variant and variant.strip(), checkpoint and model_name(checkpoint), ablate=tuple(sorted(heads)), **rest
        ).of_model(config or {})

    def of_model(self, changes: Mapping[str, Any]) -> "Variant":
        """With these config changes, as the record will hold them."""
        return replace(self, config=json.loads(json.dumps(dict(changes), default=str)))

    def label(self, revision: str | None) -> str:
        """Its name, or else what it changes."""
        words = [self.checkpoint, None if revision == "main" else revision, self.dtype]
        words += [f"{key}={json.dumps(value)}" for key, value in self.config.items()]
        words += ["ablate " + ",".join(f"{layer}.{head}" for layer, head in self.ablate)] * bool(self.ablate)
        return self.name or " ".join(filter(None, words)) or BASE


def config_changes(assignments: Sequence[str]) -> dict[str, Any]:
    """From KEY=VALUE, where a value is JSON or else a word."""
    changes = {}
    for key, equals, value in (text.partition("=") for text in assignments):
        if not equals:
            raise AttnshareError(f"A config change is KEY=VALUE, as in rope_theta=500000; got {key!r}.")
        try:
            changes[key.strip()] = json.loads(value)
        except ValueError:
            changes[key.strip()] = value.strip()
    return changes
