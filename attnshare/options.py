"""The options for loading a model, as one value. This module does not import torch."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any

from attnshare.errors import AttnshareError, suggest

DTYPES = ("auto", "float32", "float16", "bfloat16")
QUANTIZED_WEIGHTS = ("int8", "nf4")
MOST_THOUGHT_TOKENS = 100_000
DEVICE_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")


@dataclass(frozen=True)
class LoadOptions:
    """The keyword arguments of `attnshare.Model`. Each public function gathers them here, and passes this value on."""

    device: str = "auto"
    dtype: str = "auto"
    device_map: str | None = None
    trust_remote_code: bool = False
    revision: str | None = None
    tokenizer: Any = None  # one that the user has loaded, or the name of the model that has it
    config: Mapping[str, Any] = field(default_factory=dict)  # changes to the model's config
    weights: str | None = None  # how they are quantized as they load

    def __post_init__(self) -> None:
        if self.weights not in (None, *QUANTIZED_WEIGHTS):
            raise AttnshareError(
                f"Unknown weights {self.weights!r:.40}. {suggest(str(self.weights), QUANTIZED_WEIGHTS)}"
            )
        if self.dtype not in DTYPES:
            raise AttnshareError(f"Unknown dtype {self.dtype!r}. {suggest(str(self.dtype), DTYPES)}")
        if self.device_map not in (None, *DEVICE_MAPS):
            raise AttnshareError(f"Unknown device map {self.device_map!r}. Choose from: {', '.join(DEVICE_MAPS)}.")


def as_recorded(config: Any) -> dict[str, Any]:
    """Bring changes to a config into the form in which run.json holds them, so that the two can be compared."""
    if not isinstance(config or {}, Mapping):
        raise AttnshareError("config is a table of the keys to change, as in {'rope_theta': 1e6}.")
    return dict(json.loads(json.dumps(dict(config or {}), default=str)))


def model_name(name: str | PathLike[str]) -> str:
    """Give a folder one spelling, so that it is one model in the results. A Hub id keeps its slash on any system."""
    text = str(name).strip()
    if not text:
        raise AttnshareError("The model's name is empty.")
    return str(Path(text) if Path(text).expanduser().exists() else PurePosixPath(text))


def is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf")


def thought_budget(think: Any) -> int:
    if isinstance(think, str) and think.strip().isdecimal():
        think = int(think)
    if isinstance(think, bool) or not isinstance(think, Integral) or not 0 <= int(think) <= MOST_THOUGHT_TOKENS:
        raise AttnshareError(f"think is a number of tokens from 0 to {MOST_THOUGHT_TOKENS:,}; got {think!r:.40}.")
    return int(think)
