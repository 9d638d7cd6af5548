"""Copy a result folder with other verdicts in it. The first folder is only read."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from attnshare.errors import AttnshareError
from attnshare.output import new_draft, writing
from attnshare.results import migrations
from attnshare.results.columns import COLUMNS
from attnshare.results.folder import ATTENTION, RECORD, TRIALS, parts, read_record
from attnshare.results.sources import read_parquet

VERDICT_COLUMNS = [
    *("correct", "correct_short", "verdict_by_judge", "verdict_by_user"),
    *("judge", "diagnosis", "settings", "thought_outcome"),
]


def require_new_folder(folder: Path, out: Path) -> None:
    if out.resolve().is_relative_to(folder.resolve()):
        raise AttnshareError(f"{folder} is left as it is, so --out must lie outside it.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise AttnshareError(f"{out} exists already. Choose another --out.")


def stored_tables(folder: Path) -> dict[str, pa.Table]:
    """Read each of a folder's files of trials, by its name."""
    read_parquet(folder, without=["shaded_prompt", "heads"])  # this names any fault in them
    return {path.name: migrations.table_up_to_date(pq.read_table(path)) for path in parts(folder)}


def copy_with_verdicts(
    folder: Path,
    tables: Mapping[str, pa.Table],
    trials: Sequence[Mapping[str, Any]],
    new_settings: Callable[[Any], Any],
    out: Path,
) -> None:
    """Write a copy that appears whole or not at all. `trials` are the rows of `tables`, with their new verdicts.

    `new_settings` gives the settings of the record, from its old ones.
    """
    with writing(out), TemporaryDirectory(prefix=new_draft(out.parent).name, dir=out.parent) as scratch:
        draft = Path(scratch) / "folder"
        (draft / TRIALS).mkdir(parents=True)
        if (folder / ATTENTION).is_dir():
            shutil.copytree(folder / ATTENTION, draft / ATTENTION)
        start = 0
        for name, table in tables.items():
            changed = _with_verdicts(table, trials[start : start + len(table)])
            pq.write_table(changed, draft / TRIALS / name, compression="zstd", write_page_checksum=True)
            start += len(table)
        if record := read_record(folder):
            settings = new_settings(record["experiment"])
            text = json.dumps(record | {"experiment": settings, "rejudged": True}, indent=2)
            (draft / RECORD).write_text(text + "\n")
        draft.replace(out)


def _with_verdicts(table: pa.Table, trials: Sequence[Mapping[str, Any]]) -> pa.Table:
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns |= {name: pa.array([trial.get(name) for trial in trials], COLUMNS[name].type) for name in VERDICT_COLUMNS}
    return pa.table(columns)
