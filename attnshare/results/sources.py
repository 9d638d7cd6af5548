"""Read trials from result folders, Parquet, CSV, JSON Lines, hf:// paths and DataFrames, as one table."""

import json
import logging
import re
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from attnshare.errors import AttnshareError, first_line
from attnshare.readers.files import column_name, refuse_workbook, suffix_of
from attnshare.readers.tables import DELIMITED, JSON_LINES, PARQUET, records
from attnshare.results import migrations
from attnshare.results.column_types import CHECKED, HARNESS, has_failed, our_name, typed, with_types
from attnshare.results.completion import completed
from attnshare.results.contents import with_contents
from attnshare.results.declarations import Declarations
from attnshare.results.folder import PART_COLUMNS, TRIALS, RunRecord, full_name, parts, read_record
from attnshare.results.labels import set_labels_apart, with_plain_names
from attnshare.results.merging import merged, runs_in
from attnshare.results.task_designs import PUBLISHED_CONDITION

log = logging.getLogger(__name__)
Source: TypeAlias = str | PathLike[str] | pd.DataFrame
CHUNK = 20_000  # rows that are held as Python objects at once


class Table(NamedTuple):
    trials: pd.DataFrame
    label: str  # what to call the source in a message
    declared: Declarations


def read_trials(
    sources: Sequence[Source],
    without: Collection[str] = (),
    add_columns: Callable[[Source, pd.DataFrame], pd.DataFrame] | None = None,
) -> tuple[pd.DataFrame, Declarations]:
    """Read and merge trials, leaving out the columns `without`. `add_columns` sees each source's trials beforehand."""
    require_some(sources)
    distinct = {id(s) if isinstance(s, pd.DataFrame) else Path(s).resolve(): s for s in sources}.values()
    found = []
    declared = Declarations()
    for number, source in enumerate(_without_empty_shards(list(distinct)), 1):
        table = read_table(source, without)
        trials = completed(table.trials, table.label, table.declared)
        if add_columns:
            trials = add_columns(source, trials)
        name = f"table {number}" if isinstance(source, pd.DataFrame) else str(source)
        found += runs_in(name, trials, record_of(source))
        declared |= table.declared
    return merged(found), declared


def _without_empty_shards(sources: Sequence[Source]) -> Sequence[Source]:
    """Pass over the folders of shards that had no work, as long as another source is left."""
    empty = [
        source
        for source in sources
        if (folder := folder_of(source)) and (folder / TRIALS).is_dir() and not parts(folder)
    ]
    if len(empty) == len(sources):
        return sources
    for source in empty:
        log.warning(f"{source} has no trials. A shard of a small experiment may have no work.")
    return [source for source in sources if not any(source is one for one in empty)]


def trials_for_user(sources: Sequence[Source]) -> pd.DataFrame:
    trials, _ = read_trials(sources)
    return with_plain_names(trials)


def stored_trials(folder: Path, model_variants: Sequence[str] | None = None) -> pd.DataFrame:
    """Read the trials of some variants as they are stored, for the functions that have just measured them."""
    if not parts(folder):  # a shard may have no work
        return pd.DataFrame()
    trials = read_parquet(folder)
    if model_variants is not None:
        is_wanted = [
            full_name(*names) in model_variants for names in zip(trials["model"], trials["variant"], strict=True)
        ]
        trials = trials[is_wanted].reset_index(drop=True)
    record = read_record(folder)
    return with_plain_names(set_labels_apart(with_contents(trials, Declarations.of(trials, record), record)))


def require_some(sources: Sequence[Source]) -> None:
    if not sources:
        raise AttnshareError("Give at least one result folder or table.")
    for source in sources:
        if not isinstance(source, str | PathLike | pd.DataFrame):
            raise AttnshareError(f"Results are a folder, a file or a DataFrame, not {type(source).__name__}.")


def folder_of(source: Source) -> Path | None:
    """Return the result folder that a source names, even if it names only that folder's trials/."""
    if isinstance(source, pd.DataFrame) or not Path(source).is_dir():
        return None
    return Path(source).parent if Path(source).name == TRIALS and not parts(Path(source)) else Path(source)


def record_of(source: Source) -> RunRecord | None:
    folder = folder_of(source)
    return read_record(folder) if folder else None


def read_table(source: Source, without: Collection[str] = ()) -> Table:
    """Read one source in our columns, without its failed trials."""
    label = "the table" if isinstance(source, pd.DataFrame) else str(source)
    where = f"{label}, row"
    if isinstance(source, pd.DataFrame):
        table, spellings = _in_our_columns(source.reset_index(drop=True), label)
    elif suffix_of(path := _local(source)) in (*JSON_LINES, *DELIMITED, ".json") and not path.is_dir():
        where = f"{label},"
        table, spellings = _read_text_table(path, where, without)
    else:
        table, spellings = _in_our_columns(read_parquet(path, without), label)

    record = record_of(source)
    declared = Declarations.of(table, record)
    table = set_labels_apart(with_contents(table, declared, record))
    table = with_types(table, where, [one for one in CHECKED if one.is_label_elsewhere])
    failed = has_failed(table)
    if failed.any():
        log.warning(f"{label}: {failed.sum():,} of {len(table):,} rows are failed trials (errors), and are left out.")
        table = table[~failed]
    if table.empty:
        raise AttnshareError(f"{label} has no trials.")
    if "condition" not in table and set(HARNESS) & spellings:
        table["condition"] = PUBLISHED_CONDITION  # the published harness ran no other
    return Table(table.drop(columns="error", errors="ignore"), label, declared)


def _in_our_columns(table: pd.DataFrame, label: str) -> tuple[pd.DataFrame, set[str]]:
    """Rename and type a table's columns. Return the names that it had, too."""
    table = table.rename(columns=lambda name: column_name(str(name)))
    spellings = set(table.columns)
    if "unit" not in table or "trial" not in table:  # in a table of ours, a column such as `nd` is a user's label
        table = table.rename(columns=HARNESS)
    for column in table.columns[table.columns.duplicated()].unique():
        if table[column].nunique(axis=1).max() > 1:
            raise AttnshareError(f"{label} has two different columns that both mean {column}. Drop one.")
    return typed(table.loc[:, ~table.columns.duplicated()], f"{label}, row"), spellings


def _read_text_table(path: Path, where: str, without: Collection[str]) -> tuple[pd.DataFrame, set[str]]:
    """Read CSV or JSON a chunk at a time. Each row's index is its place in the file, for messages."""
    spellings: set[str] = set()

    def rename(column: str) -> str:
        spellings.add(column)
        return our_name(column)

    rows = records(path, ("loss", "lp_long", "seed"), rename, decoder=json.JSONDecoder())
    chunks = []
    while chunk := dict(islice(rows, CHUNK)):
        frame = pd.DataFrame(list(chunk.values()), index=list(chunk))
        chunks.append(typed(frame.drop(columns=list(without), errors="ignore"), where))
    return pd.concat(chunks) if chunks else pd.DataFrame(), set(map(column_name, spellings))


def _local(source: str | PathLike[str]) -> Path:
    """Return the path of a source on this machine. An hf:// path is downloaded."""
    if not str(source).startswith("hf://"):
        if not Path(source).exists():
            raise AttnshareError(f"There is no file or folder {source}.")
        return Path(source)
    from huggingface_hub import hf_hub_download

    match = re.fullmatch(r"hf://(datasets/)?([^/]+/[^/@]+)(?:@([^/]+))?/(.+)", str(source))
    if not match:
        raise AttnshareError(f"{source} must name a file, as in hf://datasets/OWNER/NAME/FILE.parquet.")
    is_dataset, repository, revision, file = match.groups()
    try:
        return Path(hf_hub_download(repository, file, revision=revision, repo_type="dataset" if is_dataset else None))
    except Exception as error:  # the Hub's client and its HTTP library each raise their own
        raise AttnshareError(f"Cannot download {source}: {first_line(error)}") from None


def read_parquet(path: Path, without: Collection[str] = ()) -> pd.DataFrame:
    """Read one Parquet file, or all the trials of a result folder."""
    refuse_workbook(path)
    if not path.is_dir() and suffix_of(path) not in PARQUET:
        raise AttnshareError(f"{path} must be a result folder, or a file named .parquet, .csv, .tsv or .jsonl.")
    files = parts(folder_of(path) or path) if path.is_dir() else [path]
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
    if path.is_dir():
        tables = _in_order_run(list(map(migrations.table_up_to_date, tables)), record_of(path))
    return pa.concat_tables(tables, promote_options="permissive").to_pandas().reset_index(drop=True)


def _in_order_run(tables: Sequence[pa.Table], record: RunRecord | None) -> list[pa.Table]:
    """Order a folder's files as their variants were first run. The first variant is the reference of a comparison."""
    model_variants = list(record["models"]) if record else []

    def place(table: pa.Table) -> int:
        first: dict[str, str] = next(iter(table.slice(0, 1).to_pylist()), {})
        model_variant = full_name(first.get("model", ""), first.get("variant"))
        return model_variants.index(model_variant) if model_variant in model_variants else len(model_variants)

    return sorted(tables, key=place)
