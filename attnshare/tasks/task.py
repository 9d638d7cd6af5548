"""Task: what every task offers to the rest of the package. It lists units of work, and measures them as rows."""

import hashlib
import json
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from attnshare.defaults import BASE
from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Ids, Prompt
from attnshare.reading import Attribution, Reading
from attnshare.results.column import Holds
from attnshare.results.columns import types_of
from attnshare.results.conditions import Condition, Declaration, Design
from attnshare.results.folder import fixed_variant
from attnshare.rounds import Step, run_to_end
from attnshare.share import Head
from attnshare.tasks.settings import Seed, Settings

Row = dict[str, Any]  # one trial
T = TypeVar("T")
OF_VARIANTS = (Holds.THOUGHTS, Holds.COMPRESSION)  # any task may hold these, under a variant that has them
MASSES = "_masses"  # the key under which a row brings every head's mass, to be stored apart


class Reader(Protocol):
    """What runs a task's prompts, and tells it about the model. Most tasks only yield their prompts."""

    def __call__(self, prompts: Sequence[Prompt]) -> list[Reading]: ...

    def retrieval_heads(self) -> tuple[Head, ...]:
        """Give the model's retrieval heads, the best first."""

    def attribute(self, prompts: Sequence[Prompt]) -> list[Attribution]:
        """Split the logit of each prompt's answer among the parts of the model."""

    def keeping_prefill(self) -> AbstractContextManager[None]:
        """While this is entered, a later call does not run the same prefixes again."""


Measure = Callable[[Reader], Step[list[Row]]]


@dataclass(frozen=True, slots=True)
class Unit:
    """One haystack or one question, with all of its trials. It is run and stored whole."""

    series: int  # units of one series cost about the same
    index: int
    trials: int
    tokens: int  # about how many the engine will run
    item: Any  # whatever the task needs to build the prompts
    per_group: int = 1  # so many neighbours fall into one shard; stored shards rest on it, so it never changes
    length: int = 0  # about how many tokens its prompts have

    @property
    def id(self) -> str:
        return f"{self.series:07}-{self.index:07}"


class Task(Settings):
    """A kind of experiment. Its pydantic fields are the settings that an experiment file can give."""

    name: ClassVar[str]
    holds: ClassVar[tuple[Holds, ...]] = ()  # its trials have the columns that are declared for these
    columns: ClassVar[dict[str, pa.DataType]] = {}  # and these, which only this task knows
    identity: ClassVar[tuple[str, ...]]  # the columns that tell apart two trials with the same tokens
    known_conditions: ClassVar[tuple[Condition, ...]] = ()  # in the order in which they are shown
    axes: ClassVar[tuple[str, ...]] = ()  # the columns that it varies on purpose
    design: ClassVar[Design] = "length"
    decodes: ClassVar[bool] = False  # whether its trials have replies
    growing_settings: ClassVar[tuple[str, ...]] = ("trials",)  # raising one of these changes no unit
    harmless_settings: ClassVar[tuple[str, ...]] = ("attention",)  # these change no trial

    seed: Seed = 0
    attention: bool = True

    @abstractmethod
    def units(self) -> list[Unit]:
        """List the work. The list depends only on the settings and the data, and never on the model."""

    @abstractmethod
    def check(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Sequence[Unit]:
        """Refuse whatever would fail in mid-run, before any weights are loaded. Return the units to run."""

    def with_padding(self, unit: Unit) -> Unit:
        """Attach the passages that will pad this unit, so that a worker needs no file."""
        return unit

    @abstractmethod
    def prepare(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Measure:
        """Build the prompts, and return what makes the step that measures them. The model is busy meanwhile."""

    def measure(self, tokenizer: PromptTokenizer, units: Sequence[Unit], read: Reader) -> list[Row]:
        measure = self.prepare(tokenizer, list(map(self.with_padding, units)))
        return run_to_end(measure(read), read)

    @classmethod
    def declaration(cls) -> Declaration:
        return Declaration(cls.known_conditions, cls.axes, cls.design)

    def settings(self) -> dict[str, Any]:
        """Give the task's name and settings, as the record of a run holds them."""
        return {"task": self.name, **json.loads(self.model_dump_json())}

    @property
    def is_private(self) -> bool:
        """Whether no text of the user's may be stored or printed."""
        return not getattr(self, "keep_outputs", True)

    def concealed(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Give a user's values as this task's folder may hold them."""
        return dict(values)

    @classmethod
    def default_settings(cls) -> dict[str, Any]:
        """Give the default of each setting that has one, as the record of a run would hold it."""
        defaults = {key: field.default for key, field in cls.model_fields.items() if not field.is_required()}
        return dict(json.loads(json.dumps(defaults, default=str)))

    def contents(self, units: Sequence[Unit] = ()) -> set[Holds]:
        """Say what a folder of these units holds. That may depend on the settings and on the data."""
        return set(self.holds)

    def stored_columns(self) -> dict[str, pa.DataType]:
        return types_of(self.contents()) | self.columns

    def variants(self, of_model: str) -> list[str]:
        """Name the variants whose trials one variant of a model gives. There are several where fixes are tried."""
        return [of_model]

    def table(self, rows: Sequence[Row], model: str, variant: str = BASE) -> pa.Table:
        """Turn rows into the table that is stored. A column that the task does not declare takes its values' type."""
        types = self.stored_columns()
        named = []
        for row in rows:
            fix = row["fix"] if "fix" in types else None  # otherwise `fix` may be a user's own label
            names_of_row = {"task": self.name, "model": model, "variant": fixed_variant(variant, fix)}
            named.append(self._with_id(row | names_of_row))
        # A notebook shows only the first columns of a wide table, so the most telling ones lead.
        leading = ["model", "variant", "condition", *self.axes, "correct", "loss", "share", "share_answer"]
        names = dict.fromkeys([*leading, *types, *(name for row in named for name in row if name != MASSES)])
        types = types_of(OF_VARIANTS) | types
        return pa.table({name: pa.array([row.get(name) for row in named], types.get(name)) for name in names})

    def _with_id(self, row: Row) -> Row:
        parts = [row.get(name) for name in ("task", "model", "haystack", "condition", "ids_sha256", *self.identity)]
        if row["variant"] != BASE:
            parts.append(row["variant"])
        if row.get("reply_logged"):  # another log may have another reply to the same prompt
            parts.append(row.get("output"))
        return row | {"trial": _sha(repr(parts)), "has_attention": self.attention and MASSES in row}

    def attention_table(self, rows: Sequence[Row], trials: pa.Table) -> pa.Table | None:
        """Make the table of every head's mass. It has a row for each trial, and a column for each prompt and span."""
        masses = [row[MASSES] for row in rows if MASSES in row]
        if not self.attention or not masses:
            return None
        table = trials.select(["trial", "model", "variant", "unit"]).filter(trials["has_attention"])
        table = table.set_column(2, "variant", pa.repeat(trials["variant"][0], len(table)))  # that of the plain trials
        table = table.append_column("layers", pa.array([trial.layers for trial in masses], pa.list_(pa.int16())))
        for name in masses[0].columns:
            values = np.array([trial.columns[name] for trial in masses], dtype=np.float16).reshape(len(masses), -1)
            offsets = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
            table = table.append_column(name, pa.ListArray.from_arrays(offsets, values.ravel()))
        return table


def _sha(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@cache
def _decimals(bits: int) -> list[str]:
    """Spell every number of so many bits once, since looking one up is faster than spelling it."""
    return list(map(str, range(2**bits)))


def ids_digest(ids: Ids) -> str:
    """Digest a prompt's tokens as the published harness does, from their ids joined by commas."""
    decimals = _decimals(max(ids, default=0).bit_length())
    return _sha(",".join([decimals[token] for token in ids]))


def haystack_number(*parts: object) -> int:
    """Hash anything to a number of 48 bits. That gives no collisions in a sweep, and is exact in a spreadsheet."""
    return int(_sha(repr(parts))[:12], 16)


def first(items: Sequence[T], trials: int | None, source: object) -> Sequence[T]:
    """Take the first `trials` items of a source, or all of them. Refuse a source that has too few."""
    if not items:
        raise AttnshareError(f"{source} has no questions to run.")
    if trials is not None and trials > len(items):
        raise AttnshareError(f"trials is {trials:,}, and {source} has {len(items):,} to run. Lower trials.")
    return items[:trials]
