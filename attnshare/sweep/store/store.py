"""The result store. A unit is finished exactly when its rows, and the attention that they promise, are in whole files.

Every change is made under one lock. So a crash at any moment loses at most the work in hand, and no unit is ever
stored twice.
"""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

import pyarrow as pa
from filelock import FileLock, Timeout

from attnshare.errors import AttnshareError
from attnshare.folder import ATTENTION, FORMAT_VERSION, RECORD, TRIALS, parts, read_record
from attnshare.readers.files import writing
from attnshare.sweep.store.parts import Parts, replace_file
from attnshare.sweep.store.record import Record

LOCK_SECONDS = 120


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder, self.trials, self.attention = folder, Parts(folder, TRIALS), Parts(folder, ATTENTION)
        self._recorded, self._threads = read_record(folder) is not None, Lock()
        if not self._recorded and parts(folder):
            raise AttnshareError(f"{folder} has trials and no {RECORD}, so nothing can be added. Choose another --out.")

    @contextmanager
    def _locked(self) -> Iterator[None]:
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
                self.trials.refresh()
                self.attention.refresh()
                yield

    def missing(self, arm: str, units: Collection[str]) -> set[str]:
        with self._locked():
            stored, attended = self.trials.units(arm), self.attention.units(arm)
            unattended = {unit for unit in units if unit in stored and unit not in attended}
            promised = (unattended & part.with_attention for part in self.trials.of(arm).values() if unattended)
            return {unit for unit in units if unit not in stored}.union(*promised)

    def count(self, arm: str) -> int:
        with self._locked():
            return sum(part.rows.total() for part in self.trials.of(arm).values())

    def trial_ids(self, arm: str) -> set[str]:
        with self._locked():
            tables = (self.trials.read(name, ["trial", "model", "variant"]) for name in self.trials.of(arm))
            return {trial for table in tables if table for trial in table["trial"].to_pylist()}

    def update_record(self, change: Callable[[Record | None], Record]) -> None:
        with self._locked():
            old = read_record(self.folder)
            if (new := change(old)) != old:
                text = json.dumps(new, indent=2) + "\n"
                replace_file(self.folder / RECORD, self.folder, lambda file: file.write(text.encode()))
            self._recorded = True

    def add(self, trials: pa.Table, attention: pa.Table | None) -> None:
        with self._locked():
            if attention:
                self.attention.add(attention)
            self.trials.add(trials)

    def compact(self, arm: str, schema: pa.Schema) -> None:
        """Once a folder is of today's format, all its files get today's columns: pandas takes the first file's."""
        with self._locked():
            current = (read_record(self.folder) or {}).get("format_version") == FORMAT_VERSION
            old = {part.arm for part in self.trials.files.values() if current and not part.with_attention}
            for own in sorted({arm} | old):
                self.trials.compact(own, schema if current else None)
            self.attention.compact(arm)
