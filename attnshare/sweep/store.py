"""The result store. A unit is finished exactly when its rows are in a whole Parquet file.

Every file is written under a hidden name and then renamed, and every change is made under one lock.
So a crash at any moment loses at most the work in hand, and no unit is ever stored twice.
"""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from filelock import FileLock

from attnshare.errors import AttnshareError
from attnshare.files import slug, writing
from attnshare.folder import RECORD, TRIALS, parts, read_record
from attnshare.sweep.record import Record

log = logging.getLogger(__name__)
STAGED = ".compacted"


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder, self.trials = folder, folder / TRIALS
        self._files: dict[str, tuple[str, frozenset[str]]] = {}  # each file's model and units
        self._done: dict[str, set[str]] = {}
        if read_record(folder) is None and parts(folder):
            raise AttnshareError(f"{folder} has trials and no {RECORD}, so nothing can be added. Choose another --out.")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with writing(self.folder):
            self.trials.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / ".lock"):
                self._refresh()
                yield

    def _refresh(self) -> None:
        """Catch up with other processes, and with whatever a crash left behind."""
        names = set(os.listdir(self.trials))  # noqa: PTH208 (a path for each of many thousand files is slow)
        if names == self._files.keys():
            return
        if self._files.keys() - names:
            self._files = {name: held for name, held in self._files.items() if name in names}
            self._done = {}
            for model, units in self._files.values():
                self._done.setdefault(model, set()).update(units)
        for name in sorted(names - self._files.keys()):
            if name.endswith(".parquet") and name[0] not in "._" and (table := self._read(self.trials / name)):
                self._note(name, table)
        if STAGED in names:
            self._finish_compacting()

    def _read(self, path: Path) -> pa.Table | None:
        content = path.read_bytes()
        try:
            return pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
        except (pa.ArrowException, OSError):
            log.warning(f"{path} is damaged. It is set aside, and its work will be done again.")
            path.replace(self.folder / f"damaged-{path.name}.bak")
            return None

    def _note(self, name: str, table: pa.Table) -> None:
        model, units = self._files[name] = _contents(table)
        self._done.setdefault(model, set()).update(units)

    def done(self, model: str) -> set[str]:
        with self._locked():
            return self._done.setdefault(model, set())

    def update_record(self, change: Callable[[Record | None], Record]) -> None:
        with self._locked():
            old = read_record(self.folder)
            if (new := change(old)) != old:
                text = json.dumps(new, indent=2) + "\n"
                self._replace(self.folder / RECORD, lambda file: file.write(text.encode()))

    def add(self, table: pa.Table) -> None:
        """Store whole units of one model, except those that another process has finished meanwhile."""
        with self._locked():
            model, units = _contents(table)
            if fresh := units - self._done.get(model, set()):
                table = table.filter(pc.is_in(table["unit"], pa.array(sorted(fresh))))
                self._write(self.trials / _file_name(table), table)
                self._note(_file_name(table), table)

    def compact(self, model: str) -> None:
        """Leave one file for the model. A reader in between sees too few rows, and never a row twice."""
        with self._locked():
            names = sorted(name for name, (own, _) in self._files.items() if own == model)
            tables = [table for name in names if (table := self._read(self.trials / name))] if len(names) > 1 else []
            if tables:
                # Folders that were copied together may overlap.
                seen: set[str] = set()
                for i, table in enumerate(tables):
                    units = _contents(table)[1]
                    tables[i] = table.filter(pc.is_in(table["unit"], pa.array(sorted(units - seen), pa.string())))
                    seen |= units
                self._write(self.trials / STAGED, pa.concat_tables(tables).sort_by("unit"))
                self._finish_compacting()

    def _finish_compacting(self) -> None:
        if table := self._read(self.trials / STAGED):
            model, units = _contents(table)
            for name, (own, held) in list(self._files.items()):
                if own == model and held <= units:
                    (self.trials / name).unlink(missing_ok=True)
                    del self._files[name]
            (self.trials / STAGED).replace(self.trials / _file_name(table))
            self._note(_file_name(table), table)

    def _write(self, path: Path, table: pa.Table) -> None:
        self._replace(path, lambda file: pq.write_table(table, file, compression="zstd", write_page_checksum=True))

    def _replace(self, path: Path, write: Callable[[BinaryIO], object]) -> None:
        draft = self.folder / ".draft"  # one name serves, under the lock
        try:
            with draft.open("wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _contents(table: pa.Table) -> tuple[str, frozenset[str]]:
    return table["model"][0].as_py(), frozenset(table["unit"].unique().to_pylist())


def _file_name(table: pa.Table) -> str:
    """Named for its trials, so that the files of different shards never collide."""
    digest = hashlib.sha256("".join(table["trial"].to_pylist()).encode()).hexdigest()[:16]
    return f"{slug(Path(table['model'][0].as_py()).name)}-{digest}.parquet"
