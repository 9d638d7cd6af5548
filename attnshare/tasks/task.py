"""What a task offers to the rest: its units of work, and the rows that measuring them gives."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, TypeVar

import numpy as np
import pyarrow as pa

from attnshare.errors import AttnshareError
from attnshare.folder import BASE
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Ids, Read
from attnshare.tasks.settings import Seed, Settings

Row = dict[str, Any]
Measure = Callable[[Read], list[Row]]
T = TypeVar("T")
TEXT, WHOLE, REAL, FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
COLUMNS = {
    **dict.fromkeys(["task", "trial", "model", "unit", "condition", "ids_sha256"], TEXT),
    **dict.fromkeys(["haystack", "n_tokens", "top_k"], WHOLE),
    **dict.fromkeys(["lp_short", "lp_long", "loss", "share", "share_short", "share_sink"], REAL),
    "correct": FLAG,
    "chat_template": FLAG,
    "heads": pa.list_(pa.list_(WHOLE)),
    "variant": TEXT,
    "share_answer": REAL,
    **dict.fromkeys(["correct_short", "retokenized", "has_attention"], FLAG),
}
ARM, OUTCOMES = ("model", "variant", "condition"), ("correct", "loss", "share", "share_answer")
MASSES = "masses"  # the key under which a row brings every head's mass


@dataclass(frozen=True, slots=True)
class Unit:
    """One haystack or question. Once packed, it carries all that it needs, so a worker reads no file."""

    series: int  # units of one series cost about the same
    index: int
    trials: int
    tokens: int  # about how many the engine will run
    item: Any
    per_group: int = 1  # neighbours that fall into one shard. Stored shards rest on it, so it never changes
    length: int = 0  # about how many tokens its prompts have

    @property
    def id(self) -> str:
        return f"{self.series:07}-{self.index:07}"


class Task(Settings):
    name: ClassVar[str]
    columns: ClassVar[dict[str, pa.DataType]]
    identity: ClassVar[tuple[str, ...]]  # columns that, with the model and the tokens, tell trials apart
    axes: ClassVar[tuple[str, ...]] = ()  # the columns that it varies on purpose; analysis tabulates each
    growing: ClassVar[tuple[str, ...]] = ("trials",)  # settings that may be raised without changing any unit
    free: ClassVar[tuple[str, ...]] = ("attention",)  # settings that change no trial

    seed: Seed = 0
    attention: bool = True

    @abstractmethod
    def units(self) -> list[Unit]: ...

    @abstractmethod
    def check(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Sequence[Unit]:
        """Refuse, before any weights are loaded, what would fail in mid-run. Returns the units to run."""

    def packed(self, unit: Unit) -> Unit:
        """With whatever was too costly to give every unit in advance."""
        return unit

    @abstractmethod
    def prepare(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Measure:
        """Build the prompts. This runs while the model is busy with the batch before."""

    def measure(self, tokenizer: PromptTokenizer, units: Sequence[Unit], read: Read) -> list[Row]:
        return self.prepare(tokenizer, list(map(self.packed, units)))(read)

    def table(self, rows: Sequence[Row], model: str, variant: str = BASE) -> pa.Table:
        """A column that the task does not declare takes the type of its values."""
        named = []
        for row in rows:
            row = {**row, "task": self.name, "model": model, "variant": variant}
            key = [row.get(c) for c in ("task", "model", "haystack", "condition", "ids_sha256", *self.identity)]
            key += [variant] * (variant != BASE) + ["retokenized"] * bool(row.get("retokenized"))
            named.append({**row, "trial": _sha(repr(key)), "has_attention": self.attention and MASSES in row})
        types = COLUMNS | self.columns  # a notebook shows a wide table by its first columns
        names = dict.fromkeys(
            [*ARM, *self.axes, *OUTCOMES, *types, *(name for row in named for name in row if name != MASSES)]
        )
        return pa.table({name: pa.array([row.get(name) for row in named], types.get(name)) for name in names})

    def attention_table(self, rows: Sequence[Row], trials: pa.Table) -> pa.Table | None:
        """One row a trial, and one column of [layer × head] for each prompt, row and span."""
        masses = [row[MASSES] for row in rows if MASSES in row]
        if not self.attention or not masses:
            return None
        table = trials.filter(trials["has_attention"]).select(["trial", "model", "variant", "unit"])
        table = table.append_column("layers", pa.array([own.layers for own in masses], pa.list_(pa.int16())))
        for name in masses[0].columns:
            values = np.stack([own.columns[name].ravel() for own in masses]).astype(np.float16)
            offsets = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
            table = table.append_column(name, pa.ListArray.from_arrays(offsets, values.ravel()))
        return table


def _sha(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


_decimal = cache(str)


def ids_digest(ids: Ids) -> str:
    return _sha(",".join(map(_decimal, ids)))


def haystack_number(*parts: object) -> int:
    """48 bits: no collisions in a sweep, and exact in a spreadsheet or in JSON."""
    return int(_sha(repr(parts))[:12], 16)


def first(items: Sequence[T], trials: int | None, source: object) -> Sequence[T]:
    if not items:
        raise AttnshareError(f"{source} has no questions to run.")
    if trials is not None and trials > len(items):
        raise AttnshareError(f"trials is {trials:,}, and {source} has {len(items):,} to run. Lower trials.")
    return items[:trials]
