"""The Parquet files in one directory of a result folder, and which units each of them holds.

Every file is written under a hidden name and then renamed, so a crash leaves it whole or absent.
"""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from attnshare.errors import AttnshareError
from attnshare.output import replacing, slug
from attnshare.results import migrations
from attnshare.results.folder import PART_COLUMNS, full_name

log = logging.getLogger(__name__)
STAGED = ".compacted"
MERGED_BYTES = 128 * 2**20  # files are merged up to this size, since that is done in memory
INDEX = ["model", "variant", "unit", "has_attention"]


class Stamp(NamedTuple):
    """What tells that a file has changed."""

    size: int
    modified: int


@dataclass(frozen=True)
class Part:
    """What is known about one file without reading it again."""

    stamp: Stamp
    model_variant: str
    rows: Counter[str]  # the number of rows of each unit
    with_attention: frozenset[str]  # the units whose trials promise a row in an attention file


class Parts:
    def __init__(self, folder: Path, kind: str) -> None:
        self.folder, self.path = folder, folder / kind
        self.files: dict[str, Part] = {}
        self._units: dict[str, set[str]] = {}

    def of(self, model_variant: str) -> dict[str, Part]:
        """Give one variant's files, by name."""
        return {name: part for name, part in sorted(self.files.items()) if part.model_variant == model_variant}

    def units(self, model_variant: str) -> set[str]:
        if model_variant not in self._units:
            self._units[model_variant] = set().union(*(part.rows for part in self.of(model_variant).values()))
        return self._units[model_variant]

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
        """Read one file. A damaged file is set aside, and gives None."""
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
        table = migrations.table_up_to_date(table)
        has_our_columns = set(PART_COLUMNS) <= set(file.schema.names)
        if not has_our_columns or len(table["model"].unique()) != 1:
            raise AttnshareError(f"{path} was not written by attnshare. Move it out of {self.path}.")
        return table

    def _note(self, name: str, table: pa.Table) -> None:
        model_variant, units = full_name_of(table), table["unit"].to_pylist()
        flags = table["has_attention"].to_pylist() if "has_attention" in table.column_names else ()
        promised = frozenset(unit for unit, flag in zip(units, flags, strict=False) if flag)
        self.files[name] = Part(_stamp((self.path / name).stat()), model_variant, Counter(units), promised)
        self._units.get(model_variant, set()).update(units)

    def _forget(self, name: str) -> None:
        if part := self.files.pop(name, None):
            self._units.pop(part.model_variant, None)

    def add(self, table: pa.Table) -> None:
        """Store whole units of one variant, except those that another process has finished meanwhile."""
        if table := _without(table, self.units(full_name_of(table))):
            self._write(_file_name(table), table)
            self._note(_file_name(table), table)

    def compact(self, model_variant: str, schema: pa.Schema | None = None) -> None:
        """Read all of a variant's files, which finds any damage, and merge them. With `schema`, they gain its columns.

        A reader who comes in between sees too few rows, and never a row twice.
        """
        seen: set[str] = set()
        for names in self._merge_groups(model_variant):
            tables = []
            n_rows = 0
            for name in names:
                if table := self.read(name):
                    tables.append(_without(table, seen))  # folders that were copied together may overlap
                    seen |= self.files[name].rows.keys()
                    n_rows += len(table)
            has_repeats = n_rows > sum(map(len, tables))
            lacks_columns = schema is not None and any(set(schema.names) - set(t.column_names) for t in tables)
            if len(tables) > 1 or has_repeats or lacks_columns:
                if schema is not None:
                    tables.insert(0, schema.empty_table())
                if merged := pa.concat_tables(tables, promote_options="permissive"):
                    self._write(STAGED, merged.sort_by("unit"))
                    self._finish_compacting()

    def _merge_groups(self, model_variant: str) -> list[list[str]]:
        """Divide a variant's files into groups that are each small enough to merge in memory."""
        groups: list[list[str]] = []
        size = 0
        for name, part in self.of(model_variant).items():
            if not groups or size + part.stamp.size > MERGED_BYTES:
                groups.append([])
                size = 0
            groups[-1].append(name)
            size += part.stamp.size
        return groups

    def _finish_compacting(self) -> None:
        """Delete the files that the staged one replaces, and give it its name. After a crash, this is simply redone."""
        if table := self.read(STAGED):
            units = set(table["unit"].unique().to_pylist())
            for name, part in self.of(full_name_of(table)).items():
                if part.rows.keys() <= units:
                    (self.path / name).unlink(missing_ok=True)
                    self._forget(name)
            (self.path / STAGED).replace(self.path / _file_name(table))
            self._note(_file_name(table), table)

    def _write(self, name: str, table: pa.Table) -> None:
        options = {"compression": "zstd", "write_page_checksum": True, "write_statistics": False}
        # A dictionary helps where values repeat, which those of attention do not.
        repeating = [field.name for field in table.schema if not pa.types.is_list(field.type)]
        with replacing(self.path / name) as file:
            pq.write_table(table, file, use_dictionary=repeating, **options)


def full_name_of(table: pa.Table) -> str:
    """Name whose file this is. A unit's fixes are variants too, and are stored after its plain trials."""
    return full_name(table["model"][0].as_py(), table["variant"][0].as_py())


def _without(table: pa.Table, units: set[str]) -> pa.Table:
    """Drop the rows of these units."""
    held = [unit for unit in table["unit"].unique().to_pylist() if unit in units]
    return table.filter(pc.invert(pc.is_in(table["unit"], pa.array(held)))) if held else table


def _stamp(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, status.st_mtime_ns)


def _file_name(table: pa.Table) -> str:
    """Name a file for the trials in it, so that the files of different shards never collide."""
    digest = hashlib.sha256("".join(table["trial"].to_pylist()).encode()).hexdigest()[:16]
    return f"{slug(Path(table['model'][0].as_py()).name)}-{digest}.parquet"
