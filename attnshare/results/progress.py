"""Tell how much of an experiment's plan some folders still lack. A run may have been cut short, or a shard left out."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from attnshare.results.folder import RunRecord, full_name, parts
from attnshare.results.migrations import table_up_to_date


class Shortfall(NamedTuple):
    model_variant: str
    stored: int  # units
    planned: int


def shortfalls(records: Mapping[str, RunRecord]) -> list[Shortfall]:
    """List the variants that have fewer units than were planned. `records` are by folder, and shards count together."""
    planned: dict[tuple[str, str], int] = {}
    stored: dict[tuple[str, str], set[str]] = {}
    for folder, record in records.items():
        experiment = json.dumps(record["experiment"], sort_keys=True)
        for model_variant, n_units in record.get("planned", {}).items():
            planned[experiment, model_variant] = max(n_units, planned.get((experiment, model_variant), 0))
        for path in parts(Path(folder)) if record.get("planned") else ():
            table = table_up_to_date(pq.ParquetFile(path).read(["model", "variant", "unit"]))
            model_variant = full_name(table["model"][0].as_py(), table["variant"][0].as_py())
            stored.setdefault((experiment, model_variant), set()).update(table["unit"].unique().to_pylist())
    found = [Shortfall(key[1], len(stored.get(key, ())), n_units) for key, n_units in planned.items()]
    return [shortfall for shortfall in found if shortfall.stored < shortfall.planned]
