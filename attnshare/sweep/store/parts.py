"""One directory of a result folder's Parquet files, and which units each holds.

Every file is written under a hidden name and then renamed, so a crash leaves it whole or absent.
"""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from attnshare.errors import AttnshareError
from attnshare.folder import BASE, PART_COLUMNS, arm_name
from attnshare.readers.files import slug

log = logging.getLogger(__name__)
STAGED = ".compacted"
MERGED_BYTES = 128 * 2**20  # files are merged up to this size, since that is done in memory
INDEX = ["model", "variant", "unit", "has_attention"]


@dataclass(frozen=True)
class Part:
    stamp: tuple[int, int]  # its size and time, which tell that it has changed
    arm: str
    rows: Counter[str]  # by unit
    with_attention: frozenset[str]


class Parts:
    def __init__(self, folder: Path, kind: str) -> None:
        self.folder, self.path = folder, folder / kind
        self.files: dict[str, Part] = {}
        self._units: dict[str, set[str]] = {}

    def of(self, arm: str) -> dict[str, Part]:
        return {name: part for name, part in sorted(self.files.items()) if part.arm == arm}

    def units(self, arm: str) -> set[str]:
        if arm not in self._units:
            self._units[arm] = set().union(*(part.rows for part in self.of(arm).values()))
        return self._units[arm]

    def refresh(self) -> None:
        """Catch up with other processes, and with whatever a crash or a user has done."""
        entries = list(os.scandir(self.path)) if self.path.is_dir() else []
        stamps = {e.name: _stamp(e.stat()) for e in entries if e.name.endswith(".parquet") and e.name[0] not in "._"}
        for name in [name for name, part in self.files.items() if stamps.get(name) != part.stamp]:
            self._forget(name)
        for name in sorted(stamps.keys() - self.files.keys()):
            if table := self.read(name, INDEX):
                self._note(name, table)
        if any(entry.name == STAGED for entry in entries):
            self._finish_compacting()

    def read(self, name: str, columns: Sequence[str] | None = None) -> pa.Table | None:
        path = self.path / name
        content = path.read_bytes()
        try:
            file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True, pre_buffer=False)
            table = file.read(columns, use_threads=False)
        except (pa.ArrowException, OSError):
            log.warning(f"{path} is damaged. It is set aside, and its work will be done again.")
            path.replace(self.folder / f"damaged-{self.path.name}-{name}.bak")
            self._forget(name)
            return None
        if "variant" not in table.column_names:
            table = table.append_column("variant", pa.array([BASE] * len(table), pa.string()))
        ours = set(PART_COLUMNS) <= set(file.schema.names)
        if not ours or not len(table["model"].unique()) == len(table["variant"].unique()) == 1:
            raise AttnshareError(f"{path} was not written by attnshare. Move it out of {self.path}.")
        return table

    def _note(self, name: str, table: pa.Table) -> None:
        arm, units = arm_of(table), table["unit"].to_pylist()
        flags = table["has_attention"].to_pylist() if "has_attention" in table.column_names else ()
        promised = frozenset(unit for unit, flag in zip(units, flags, strict=False) if flag)
        self.files[name] = Part(_stamp((self.path / name).stat()), arm, Counter(units), promised)
        self._units.get(arm, set()).update(units)

    def _forget(self, name: str) -> None:
        if part := self.files.pop(name, None):
            self._units.pop(part.arm, None)

    def add(self, table: pa.Table) -> None:
        """Store whole units of one arm, except those that another process has finished meanwhile."""
        if table := _without(table, self.units(arm_of(table))):
            self._write(_file_name(table), table)
            self._note(_file_name(table), table)

    def compact(self, arm: str, schema: pa.Schema | None = None) -> None:
        """Read all of an arm's files, which finds any damage, and merge them. With `schema`, they gain its columns.

        A reader in between sees too few rows, and never a row twice.
        """
        runs: list[list[str]] = []
        size = MERGED_BYTES
        for name, part in self.of(arm).items():
            if (size := size + part.stamp[0]) > MERGED_BYTES:
                runs, size = [*runs, []], part.stamp[0]
            runs[-1].append(name)
        seen: set[str] = set()
        for names in runs:
            tables, n_rows = [], 0
            for name in names:
                if table := self.read(name):
                    tables.append(_without(table, seen))  # folders that were copied together may overlap
                    seen |= self.files[name].rows.keys()
                    n_rows += len(table)
            lacking = any(set(schema.names) - set(table.column_names) for table in tables) if schema else False
            if len(tables) > 1 or lacking or n_rows > sum(map(len, tables)):
                merged = pa.concat_tables(
                    [schema.empty_table()] * bool(schema) + tables if schema else tables, promote_options="permissive"
                )
                if merged:
                    self._write(STAGED, merged.sort_by("unit"))
                    self._finish_compacting()

    def _finish_compacting(self) -> None:
        if table := self.read(STAGED):
            units = set(table["unit"].unique().to_pylist())
            for name, part in self.of(arm_of(table)).items():
                if part.rows.keys() <= units:
                    (self.path / name).unlink(missing_ok=True)
                    self._forget(name)
            (self.path / STAGED).replace(self.path / _file_name(table))
            self._note(_file_name(table), table)

    def _write(self, name: str, table: pa.Table) -> None:
        self.path.mkdir(exist_ok=True)
        options = {"compression": "zstd", "write_page_checksum": True, "write_statistics": False}
        # A dictionary helps where values repeat, which those of attention do not.
        repeating = [field.name for field in table.schema if not pa.types.is_list(field.type)]
        replace_file(
            self.path / name, self.folder, lambda file: pq.write_table(table, file, use_dictionary=repeating, **options)
        )


def replace_file(path: Path, folder: Path, write: Callable[[BinaryIO], object]) -> None:
    draft = folder / ".draft"  # one name serves, under the lock
    try:
        with draft.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def arm_of(table: pa.Table) -> str:
    return arm_name(table["model"][0].as_py(), table["variant"][0].as_py())


def _without(table: pa.Table, units: set[str]) -> pa.Table:
    held = [unit for unit in table["unit"].unique().to_pylist() if unit in units]
    return table.filter(pc.invert(pc.is_in(table["unit"], pa.array(held)))) if held else table


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _file_name(table: pa.Table) -> str:
    """Named for its trials, so that the files of different shards never collide."""
    digest = hashlib.sha256("".join(table["trial"].to_pylist()).encode()).hexdigest()[:16]
    return f"{slug(Path(table['model'][0].as_py()).name)}-{digest}.parquet"
