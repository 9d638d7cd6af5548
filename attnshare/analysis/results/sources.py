"""Read trials from result folders, Parquet, CSV, JSON Lines, hf:// paths and DataFrames, as one table."""

import logging
import re
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from attnshare.analysis.results.columns import HARNESS, completed, our_name, typed
from attnshare.analysis.results.merging import Named, merged
from attnshare.errors import AttnshareError, first_line
from attnshare.folder import PART_COLUMNS, TRIALS, parts, read_record
from attnshare.readers.files import DELIMITED, JSON_LINES, PARQUET, column_name, kind, records

log = logging.getLogger(__name__)
Source: TypeAlias = str | PathLike[str] | pd.DataFrame
CHUNK = 20_000  # rows that are held as Python objects at once


def read_trials(
    sources: Sequence[Source],
    without: Collection[str] = (),
    each: Callable[[Source, pd.DataFrame], pd.DataFrame] | None = None,
) -> pd.DataFrame:
    """`each` may add columns to a source's trials, before they are merged."""
    require_some(sources)
    distinct = {id(s) if isinstance(s, pd.DataFrame) else Path(s).resolve(): s for s in sources}.values()
    found = []
    for number, source in enumerate(distinct, 1):
        table = completed(*read_table(source, without))
        record = next(iter(run_records([source]).values()), {})
        name = f"table {number}" if isinstance(source, pd.DataFrame) else str(source)
        found.append(Named(name, each(source, table) if each else table, record.get("models", {})))
    return merged(found)


def require_some(sources: Sequence[Source]) -> None:
    if not sources:
        raise AttnshareError("Give at least one result folder or table.")
    for source in sources:
        if not isinstance(source, str | PathLike | pd.DataFrame):
            raise AttnshareError(f"Results are a folder, a file or a DataFrame, not {type(source).__name__}.")


def folder_of(source: Source) -> Path | None:
    if isinstance(source, pd.DataFrame) or not Path(source).is_dir():
        return None
    return Path(source).parent if Path(source).name == TRIALS and not parts(Path(source)) else Path(source)


def run_records(sources: Sequence[Source]) -> dict[str, dict[str, Any]]:
    return {str(folder): record for folder in map(folder_of, sources) if folder and (record := read_record(folder))}


def read_table(source: Source, without: Collection[str] = ()) -> tuple[pd.DataFrame, str]:
    """One source in our columns, without its failed trials, and its name for messages."""
    spellings: set[str] = set()

    def name(column: object) -> str:
        spellings.add(str(column))
        return our_name(str(column))

    if isinstance(source, pd.DataFrame):
        label, table = "the table", _renamed(source.reset_index(drop=True), name, "the table")
    elif kind(path := _local(source)) in (*JSON_LINES, *DELIMITED, ".json") and not path.is_dir():
        rows, chunks = records(path, ("loss", "lp_long", "seed"), name), []
        while chunk := dict(islice(rows, CHUNK)):
            frame = pd.DataFrame(list(chunk.values()), index=list(chunk)).drop(columns=list(without), errors="ignore")
            chunks.append(typed(frame, f"{source},"))
        label, table = str(source), pd.concat(chunks) if chunks else pd.DataFrame()
    else:
        label, table = str(source), _renamed(read_parquet(path, without), name, str(source))
    if "error" in table and (failed := table["error"].notna()).any():
        log.warning(f"{label}: {failed.sum():,} of {len(table):,} rows are failed trials (errors), and are left out.")
        table = table[~failed]
    if table.empty:
        raise AttnshareError(f"{label} has no trials.")
    if "condition" not in table and set(HARNESS) & set(map(column_name, spellings)):
        table["condition"] = "competing"  # the published regression has no other
    return table.drop(columns="error", errors="ignore"), label


def _renamed(table: pd.DataFrame, name: Any, label: str) -> pd.DataFrame:
    table = table.rename(columns=name)
    for column in table.columns[table.columns.duplicated()].unique():
        if table[column].nunique(axis=1).max() > 1:
            raise AttnshareError(f"{label} has two different columns that both mean {column}. Drop one.")
    return typed(table.loc[:, ~table.columns.duplicated()], f"{label}, row")


def _local(source: str | PathLike[str]) -> Path:
    if not str(source).startswith("hf://"):
        if not Path(source).exists():
            raise AttnshareError(f"There is no file or folder {source}.")
        return Path(source)
    from huggingface_hub import hf_hub_download

    match = re.fullmatch(r"hf://(datasets/)?([^/]+/[^/@]+)(?:@([^/]+))?/(.+)", str(source))
    if not match:
        raise AttnshareError(f"{source} must name a file, as in hf://datasets/OWNER/NAME/FILE.parquet.")
    try:
        return Path(hf_hub_download(match[2], match[4], revision=match[3], repo_type="dataset" if match[1] else None))
    except Exception as error:  # the Hub's client and its HTTP library each raise their own
        raise AttnshareError(f"Cannot download {source}: {first_line(error)}") from None


def read_parquet(path: Path, without: Collection[str] = ()) -> pd.DataFrame:
    if not path.is_dir() and kind(path) not in PARQUET:
        raise AttnshareError(f"{path} must be a result folder, or a file named .parquet, .csv, .tsv or .jsonl.")
    files = [path] if not path.is_dir() else parts(folder_of(path) or path)
    if not files:
        raise AttnshareError(f"{path} has no trials: a result folder keeps Parquet files in {TRIALS}/.")
    tables = []
    for file in files:
        try:
            parquet = pq.ParquetFile(file, page_checksum_verification=True)
            tables.append(parquet.read([name for name in parquet.schema_arrow.names if name not in without]))
        except (pa.ArrowException, OSError) as error:
            remedy = " Run the experiment again to redo that part." if path.is_dir() else ""
            raise AttnshareError(f"{file} is not a whole Parquet file: {first_line(error)}{remedy}") from None
        if path.is_dir() and not set(PART_COLUMNS) <= set(parquet.schema_arrow.names):
            raise AttnshareError(f"{file} was not written by attnshare. Move it out of {file.parent}.")
    return pa.concat_tables(tables, promote_options="permissive").to_pandas().reset_index(drop=True)
