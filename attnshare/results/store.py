"""The result store. A unit is finished exactly when its rows, and the attention that they promise, are in whole files.

Every change is made under one lock. So a crash at any moment loses at most the work in hand, and no unit is ever
stored twice.
"""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from filelock import FileLock, Timeout

from attnshare.errors import AttnshareError
from attnshare.output import DRAFT, write_file, writing
from attnshare.results import migrations
from attnshare.results.folder import ATTENTION, FORMAT_VERSION, RECORD, TRIALS, RunRecord, parts, read_record
from attnshare.results.parts import Parts

LOCK_SECONDS = 120


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.trials = Parts(folder, TRIALS)
        self.attention = Parts(folder, ATTENTION)
        self._recorded = read_record(folder) is not None
        self._threads = Lock()
        if not self._recorded and parts(folder):
            raise AttnshareError(f"{folder} has trials and no {RECORD}, so nothing can be added. Choose another --out.")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the folder's lock, and catch up with whatever other processes have written."""
        lock = self.folder / ".lock"
        with self._threads, writing(self.folder):
            if self._recorded and not (self.folder / RECORD).is_file():
                raise AttnshareError(
                    f"{self.folder} was moved or deleted in mid-run. To resume, give --out the place where it is now."
                )
            self.trials.path.mkdir(parents=True, exist_ok=True)
            try:
                held = FileLock(lock, timeout=LOCK_SECONDS).acquire()
            except Timeout:
                raise AttnshareError(
                    f"{self.folder} has been locked for {LOCK_SECONDS} seconds. If no other run is writing to it, a "
                    f"killed one left its lock: delete {lock}, and run the same command again."
                ) from None
            with held:
                for draft in (*self.trials.path.glob(f"{DRAFT}*"), *self.attention.path.glob(f"{DRAFT}*")):
                    draft.unlink()  # a killed run has left it
                self.trials.refresh()
                self.attention.refresh()
                yield

    def missing(self, model_variant: str, units: Collection[str]) -> set[str]:
        """Pick out the units that lack their trials, or that lack the attention which their trials promise."""
        with self._locked():
            stored, with_attention = self.trials.units(model_variant), self.attention.units(model_variant)
            missing = {unit for unit in units if unit not in stored}
            if without_attention := {unit for unit in units if unit in stored and unit not in with_attention}:
                for part in self.trials.of(model_variant).values():
                    missing |= without_attention & part.with_attention
            return missing

    def stored_units(self, model_variant: str) -> set[str]:
        with self._locked():
            return set(self.trials.units(model_variant))

    def count(self, model_variant: str) -> int:
        with self._locked():
            return sum(part.rows.total() for part in self.trials.of(model_variant).values())

    def columns(self, model_variant: str, columns: Collection[str]) -> pa.Table | None:
        """Read some columns of all of a variant's trials. Return None if it has no trials."""
        with self._locked():
            tables = [self.trials.read(name, [*columns, "model", "variant"]) for name in self.trials.of(model_variant)]
        return pa.concat_tables(filter(None, tables), promote_options="permissive") if any(tables) else None

    def rows(self, model_variant: str, units: Collection[str]) -> list[dict[str, Any]]:
        """Read the stored trials of a few units."""
        with self._locked():
            names = [name for name, part in self.trials.of(model_variant).items() if part.rows.keys() & set(units)]
            tables = list(filter(None, map(self.trials.read, names)))
        wanted = pa.array(list(units), pa.string())
        return [row for table in tables for row in table.filter(pc.is_in(table["unit"], wanted)).to_pylist()]

    def update_record(self, change: Callable[[RunRecord | None], RunRecord]) -> None:
        with self._locked():
            old = read_record(self.folder)
            new = change(old)
            if new != old:
                write_file(self.folder / RECORD, json.dumps(new, indent=2) + "\n")
            self._recorded = True

    def add(self, trials: pa.Table, attention: pa.Table | None) -> None:
        with self._locked():
            if attention:
                self.attention.add(attention)
            self.trials.add(trials)

    def compact(self, model_variant: str, schema: pa.Schema) -> None:
        """Merge a variant's small files. Once a folder has been added to, all its files get the columns of `schema`.

        They need them because pandas takes a folder's columns from its first file.
        """
        with self._locked():
            if migrations.has_older_files(read_record(self.folder), FORMAT_VERSION):
                self.trials.compact(model_variant)
            else:
                may_be_older = {part.model_variant for part in self.trials.files.values() if not part.with_attention}
                for name in sorted({model_variant} | may_be_older):
                    self.trials.compact(name, schema)
            self.attention.compact(model_variant)
