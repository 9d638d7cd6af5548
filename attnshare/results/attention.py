"""Read the attention files of a result folder, which hold every head's mass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from attnshare.errors import AttnshareError, first_line
from attnshare.results import migrations
from attnshare.results.folder import ATTENTION, WRITTEN, mass_column, parts, read_record
from attnshare.results.sources import Source, folder_of
from attnshare.share import READ_AT

PROMPTS, SPANS = ("short", "long"), ("needle", "rivals")
KINDS = (*READ_AT, WRITTEN)
VALUES_AT_ONCE = 2**21


@dataclass(frozen=True)
class StoredMasses:
    """The masses of some trials of one model."""

    model: str
    trials: list[str]  # their ids
    layers: np.ndarray
    masses: dict[str, np.ndarray]  # each column's values, as [trial, head]; the heads go layer after layer

    @property
    def heads(self) -> np.ndarray:
        """The layer and the number of each head, as [head, 2]."""
        n_heads = next(iter(self.masses.values())).shape[1]
        in_a_layer = n_heads // len(self.layers)
        return np.column_stack([np.repeat(self.layers, in_a_layer), np.arange(n_heads) % in_a_layer])


def stored_masses(source: Source, columns: Sequence[str], needed: Sequence[str] = ()) -> Iterator[StoredMasses]:
    """Yield these columns of a folder's attention files, a few thousand trials at a time.

    A file that lacks one of the `needed` columns is passed over.
    """
    folder = folder_of(source)
    if folder is None:
        if not isinstance(source, pd.DataFrame) and not Path(source).exists():
            raise AttnshareError(f"There is no folder {source}.")
        raise AttnshareError(f"A table has no {ATTENTION}/. Give the result folder: probe stores one with out=.")
    paths = parts(folder, ATTENTION)
    if not paths:
        cause = migrations.why_no_attention(read_record(folder))
        raise AttnshareError(f"{folder} has no {ATTENTION}/, with every head's mass: {cause}.")
    for path in paths:
        try:
            yield from _of_file(path, columns, needed)
        except (pa.ArrowException, OSError) as error:
            raise AttnshareError(
                f"{path} is not a whole Parquet file: {first_line(error)} Run the experiment again to redo that part."
            ) from None


def _of_file(path: Path, columns: Sequence[str], needed: Sequence[str]) -> Iterator[StoredMasses]:
    file = pq.ParquetFile(path, page_checksum_verification=True)
    if "layers" not in file.schema_arrow.names:
        raise AttnshareError(f"{path} was not written by attnshare. Move it out of {path.parent}.")
    present = [column for column in columns if column in file.schema_arrow.names]
    if not present or set(needed) - set(present):
        return
    first_rows = file.metadata.row_group(0)
    n_heads = first_rows.column(file.metadata.num_columns - 1).num_values // first_rows.num_rows
    for batch in file.iter_batches(max(VALUES_AT_ONCE // n_heads, 1), columns=["trial", "model", "layers", *present]):
        masses = {name: batch[name].flatten().to_numpy().astype(np.float32).reshape(len(batch), -1) for name in present}
        layers = np.array(batch["layers"][0].as_py())
        yield StoredMasses(batch["model"][0].as_py(), batch["trial"].to_pylist(), layers, masses)


def read_attention(sources: Sequence[Source], trials: Sequence[str] | None) -> pd.DataFrame:
    """Make a tidy table with a row for each trial, prompt, row of attention, span and head."""
    labels_of = {mass_column(*labels): labels for labels in product(PROMPTS, KINDS, SPANS)}
    wanted = None if trials is None else set(trials)
    codes: dict[str, int] = {}  # a number for each trial, since the column is categorical
    frames = []
    for source in sources:
        for stored in stored_masses(source, list(labels_of)):
            rows = [row for row, trial in enumerate(stored.trials) if wanted is None or trial in wanted]
            for trial in (stored.trials[row] for row in rows):
                if trial in codes:
                    raise AttnshareError(f"The trial {trial} is in two of these folders. Read them one at a time.")
                codes[trial] = len(codes)
            trial_codes = np.array([codes[stored.trials[row]] for row in rows], dtype=np.int32)
            frames += [_tidy(trial_codes, labels_of[c], stored.heads, mass[rows]) for c, mass in stored.masses.items()]
    if absent := sorted((wanted or set()) - codes.keys(), key=str):
        raise AttnshareError(
            f"No attention is stored for {len(absent):,} of these trials, such as {absent[0]!r}. Give ids from the "
            "`trial` column, of trials whose `has_attention` is true."
        )
    tidy = pd.concat(frames, ignore_index=True)
    tidy["trial"] = pd.Categorical.from_codes(tidy["trial"], list(codes))
    return tidy.assign(**{name: tidy[name].cat.remove_unused_categories() for name in ("read_at", "span")})


def _tidy(trial_codes: np.ndarray, labels: tuple[str, str, str], heads: np.ndarray, mass: np.ndarray) -> pd.DataFrame:
    columns = {"trial": np.repeat(trial_codes, len(heads))}
    for name, label, categories in zip(("prompt", "read_at", "span"), labels, (PROMPTS, KINDS, SPANS), strict=True):
        columns[name] = pd.Categorical.from_codes(np.full(mass.size, categories.index(label), np.int8), categories)
    layer, head = np.tile(heads.astype(np.int16), (len(trial_codes), 1)).T
    return pd.DataFrame(columns | {"layer": layer, "head": head, "mass": mass.ravel()})
