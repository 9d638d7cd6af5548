"""How far each model and shard of a run has come. A run keeps a small file for each, and anyone may read them."""

import json
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from threading import Event, Thread
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from attnshare.errors import AttnshareError
from attnshare.output import write_file
from attnshare.results.folder import RECORD, full_name, parts, read_record
from attnshare.results.migrations import table_up_to_date

STATUS = ".status"
BEAT_SECONDS = 15  # a running shard writes its file so often, even in the middle of a long trial
SILENT_SECONDS = 120  # after so long without a word, it has stopped
COLUMNS = ["model", "shard", "state", "done", "planned", "trials_a_minute", "seconds_left", "seconds_silent", "folder"]


@dataclass
class ShardStatus:
    """One variant's work in one shard. The time left goes by tokens, since trials differ in length."""

    model: str
    shard: int
    n_shards: int
    planned: int  # trials
    done: int
    tokens_left: int
    started: float
    new_trials: int = 0  # since it started
    new_tokens: int = 0
    seconds: float = 0.0  # that those took
    written: float = 0.0  # the time of its last word
    has_ended: bool = False

    def add(self, trials: int, tokens: int) -> None:
        self.done += trials
        self.new_trials += trials
        self.tokens_left -= tokens
        self.new_tokens += tokens
        self.seconds = time.time() - self.started

    def write(self, folder: Path) -> None:
        self.written = time.time()
        name = f"{sha256(self.model.encode()).hexdigest()[:12]}-{self.shard}-of-{self.n_shards}.json"
        if folder.is_dir():  # a folder that was moved away is not made again
            with suppress(AttnshareError):  # no run fails for its status
                write_file(folder / STATUS / name, json.dumps(asdict(self)))

    def row(self) -> dict[str, Any]:
        row = {
            "model": self.model,
            "shard": f"{self.shard}/{self.n_shards}",
            "done": self.done,
            "planned": self.planned,
        }
        if self.seconds:
            row["trials_a_minute"] = 60 * self.new_trials / self.seconds
        if self.done >= self.planned:
            return row | {"state": "finished"}
        silent = time.time() - self.written
        if self.has_ended or silent > SILENT_SECONDS:
            return row | {"state": "stopped", "seconds_silent": silent}
        if self.new_tokens:
            row["seconds_left"] = self.tokens_left * self.seconds / self.new_tokens
        return row | {"state": "running"}


@contextmanager
def reporting(folder: Path, statuses: Sequence[ShardStatus]) -> Iterator[None]:
    """Keep writing these statuses while the block runs."""
    is_over = Event()

    def write() -> None:
        for status in statuses:
            status.has_ended = is_over.is_set()
            status.write(folder)

    def beat() -> None:
        while not is_over.wait(BEAT_SECONDS):
            write()

    write()
    heart = Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        is_over.set()
        heart.join()
        write()


def status_table(folders: Iterable[Path]) -> pd.DataFrame:
    """Make a row for each model and shard. It takes no lock and writes nothing, so it cannot disturb a run."""
    rows = []
    statuses: list[ShardStatus] = []
    planned: list[str] = []
    for folder in folders:
        own = _of_latest_split(list(map(_read, sorted((folder / STATUS).glob("[!.]*.json")))))
        record = read_record(folder)
        if record is None and not own:
            raise AttnshareError(f"{folder} is no result folder: it has no {RECORD}.")
        statuses += own
        planned += (record or {}).get("planned", {})
        silent = (record or {}).get("models", {}).keys() - {status.model for status in own}
        own_rows = [*(status.row() for status in own), *_stored_rows(folder, silent)]
        rows += [row | {"folder": str(folder)} for row in own_rows]
    rows += _unstarted_rows(statuses)
    known = {row["model"] for row in rows}
    rows += [{"model": name, "state": "not started"} for name in dict.fromkeys(planned) if name not in known]
    table = pd.DataFrame(rows, columns=COLUMNS).astype({"done": "Int64", "planned": "Int64"})
    return table.sort_values("model", kind="stable", ignore_index=True)


def _read(path: Path) -> ShardStatus:
    try:
        return ShardStatus(**json.loads(path.read_text(encoding="utf-8")))
    except (ValueError, TypeError):
        raise AttnshareError(f"{path} is damaged. Delete it: it holds no results.") from None


def _of_latest_split(statuses: Sequence[ShardStatus]) -> list[ShardStatus]:
    """A run may be resumed in another number of shards. The earlier ones then say nothing of what is left."""
    n_shards = {status.model: status.n_shards for status in sorted(statuses, key=lambda status: status.written)}
    latest = [status for status in statuses if status.n_shards == n_shards[status.model]]
    return sorted(latest, key=lambda status: status.shard)


def _unstarted_rows(statuses: Sequence[ShardStatus]) -> Iterator[dict[str, Any]]:
    started = {(status.model, status.shard, status.n_shards) for status in statuses}
    for model, n_shards in dict.fromkeys((status.model, status.n_shards) for status in statuses):
        for shard in range(n_shards):
            if (model, shard, n_shards) not in started:
                yield {"model": model, "shard": f"{shard}/{n_shards}", "state": "not started"}


def _stored_rows(folder: Path, names: Collection[str]) -> list[dict[str, Any]]:
    """Count the trials of some variants whose runs left no status, as in a profile or a copy."""
    counts: Counter[str] = Counter()
    for path in parts(folder) if names else ():
        with suppress(FileNotFoundError):  # a run has just merged it into another
            table = table_up_to_date(pq.ParquetFile(path).read(["model", "variant"]))
            counts.update(map(full_name, table["model"].to_pylist(), table["variant"].to_pylist()))
    return [{"model": name, "state": "unknown", "done": counts[name]} for name in sorted(names)]
