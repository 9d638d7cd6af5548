"""What a task offers to the rest: its units of work, and the rows that measuring them gives."""

import hashlib
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import pyarrow as pa

from attnshare.errors import AttnshareError
from attnshare.prompt import Ids, Read
from attnshare.tasks.encoding import Encoder
from attnshare.tasks.settings import Seed, Settings

Row = dict[str, Any]
T = TypeVar("T")
TEXT, WHOLE, REAL, FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
COLUMNS = {
    **dict.fromkeys(["task", "trial", "model", "unit", "condition", "ids_sha256"], TEXT),
    **dict.fromkeys(["haystack", "n_tokens", "top_k"], WHOLE),
    **dict.fromkeys(["lp_short", "lp_long", "loss", "share", "share_short", "share_sink"], REAL),
    "correct": FLAG,
    "chat_template": FLAG,
    "heads": pa.list_(pa.list_(WHOLE)),
}


@dataclass(frozen=True)
class Unit:
    """One haystack or question. It carries all that it needs, so a worker reads no file."""

    series: int  # units of one series cost about the same
    index: int
    trials: int
    tokens: int  # about how many the engine will run
    item: Any
    per_batch: int = 1  # neighbours that are run and stored together

    @property
    def id(self) -> str:
        return f"{self.series:07}-{self.index:07}"


class Task(Settings):
    name: ClassVar[str]
    columns: ClassVar[dict[str, pa.DataType]]
    identity: ClassVar[tuple[str, ...]]  # columns that, with the model and the tokens, tell trials apart
    growing: ClassVar[tuple[str, ...]] = ("trials",)  # settings that may be raised without changing any unit

    seed: Seed = 0

    @abstractmethod
    def units(self) -> list[Unit]: ...

    @abstractmethod
    def check(self, encoder: Encoder, units: Sequence[Unit]) -> None:
        """Refuse, before any weights are loaded, what would fail in mid-run."""

    @abstractmethod
    def measure(self, encoder: Encoder, units: Sequence[Unit], read: Read) -> list[Row]: ...

    def table(self, rows: Sequence[Row], model: str) -> pa.Table:
        named = []
        for row in rows:
            row = {**row, "task": self.name, "model": model}
            key = [row.get(c) for c in ("task", "model", "haystack", "condition", "ids_sha256", *self.identity)]
            named.append({**row, "trial": _sha(repr(key))})
        return pa.Table.from_pylist(named, pa.schema(COLUMNS | self.columns))


def _sha(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def ids_digest(ids: Ids) -> str:
    return _sha(",".join(map(str, ids)))


def haystack_number(*parts: object) -> int:
    """48 bits: no collisions in a sweep, and exact in a spreadsheet or in JSON."""
    return int(_sha(repr(parts))[:12], 16)


def first(items: Sequence[T], trials: int | None, source: object) -> Sequence[T]:
    if not items:
        raise AttnshareError(f"{source} has no questions to run.")
    if trials is not None and trials > len(items):
        raise AttnshareError(f"trials is {trials:,}, and {source} has {len(items):,} to run. Lower trials.")
    return items[:trials]
