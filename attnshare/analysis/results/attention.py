"""Every head's stored mass: as a tidy frame, and as the share under another choice of heads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from attnshare.analysis.results.sources import Source, folder_of
from attnshare.errors import AttnshareError, first_line, suggest
from attnshare.folder import ATTENTION, mass_column, parts, read_record
from attnshare.readers.head_lists import HeadList, read_head_list
from attnshare.share import READ_AT, TOP_K, ranked, share

PROMPTS, SPANS = ("short", "long"), ("needle", "rivals")
VALUES_AT_ONCE = 2**21
# These were taken in the stored heads, and no others can give them.
OF_STORED_HEADS = ["share_short", "share_sink", "share_distractors", "share_filler", "share_rivals", "share_answer"]
OF_STORED_HEADS += ["gold_first", "gold_first_short", "share_golds", "share_top_document", "top_document", "heads"]


@dataclass(frozen=True)
class Stored:
    """Some trials of one model."""

    model: str
    trials: list[str]
    layers: np.ndarray
    masses: dict[str, np.ndarray]  # [trial, (layer head)], by column

    @property
    def heads(self) -> np.ndarray:
        """[(layer head), 2]"""
        n = next(iter(self.masses.values())).shape[1]
        return np.column_stack([np.repeat(self.layers, n // len(self.layers)), np.arange(n) % (n // len(self.layers))])


def stored(source: Source, columns: Sequence[str]) -> Iterator[Stored]:
    if not (folder := folder_of(source)):
        if not isinstance(source, pd.DataFrame) and not Path(source).exists():
            raise AttnshareError(f"There is no folder {source}.")
        raise AttnshareError(f"A table has no {ATTENTION}/. Give the result folder: probe stores one with out=.")
    if not (files := parts(folder, ATTENTION)):
        old = (read_record(folder) or {}).get("format_version") == 1
        cause = "format 1 did not store it. Measure again in a new folder" if old else "it was not stored"
        raise AttnshareError(f"{folder} has no {ATTENTION}/, with every head's mass: {cause}.")
    for path in files:
        try:
            file = pq.ParquetFile(path, page_checksum_verification=True)
            if "layers" not in file.schema_arrow.names:
                raise AttnshareError(f"{path} was not written by attnshare. Move it out of {path.parent}.")
            present = [column for column in columns if column in file.schema_arrow.names]
            width = (
                file.metadata.row_group(0).column(file.metadata.num_columns - 1).num_values
                // file.metadata.row_group(0).num_rows
            )
            for batch in (
                file.iter_batches(max(VALUES_AT_ONCE // width, 1), columns=["trial", "model", "layers", *present])
                if present
                else ()
            ):
                masses = {c: batch[c].flatten().to_numpy().astype(np.float32).reshape(len(batch), -1) for c in present}
                yield Stored(
                    batch["model"][0].as_py(), batch["trial"].to_pylist(), np.array(batch["layers"][0].as_py()), masses
                )
        except (pa.ArrowException, OSError) as error:
            raise AttnshareError(
                f"{path} is not a whole Parquet file: {first_line(error)} Run the experiment again to redo that part."
            ) from None


def read_attention(sources: Sequence[Source], trials: Sequence[str] | None) -> pd.DataFrame:
    kinds = {mass_column(*kind): kind for kind in product(PROMPTS, READ_AT, SPANS)}
    ids: dict[str, int] = {}
    frames, wanted = [], None if trials is None else set(trials)
    for source in sources:
        for own in stored(source, list(kinds)):
            rows = [i for i, trial in enumerate(own.trials) if wanted is None or trial in wanted]
            if twice := next((own.trials[i] for i in rows if own.trials[i] in ids), None):
                raise AttnshareError(f"The trial {twice} is in two of these folders. Read them one at a time.")
            ids |= {own.trials[i]: len(ids) + number for number, i in enumerate(rows)}
            codes, heads = np.array([ids[own.trials[i]] for i in rows], dtype=np.int32), own.heads.astype(np.int16)
            for column, mass in own.masses.items():
                frame = {"trial": np.repeat(codes, len(heads))}
                for name, word, known in zip(
                    ("prompt", "read_at", "span"), kinds[column], (PROMPTS, READ_AT, SPANS), strict=True
                ):
                    frame[name] = pd.Categorical.from_codes(np.full(mass[rows].size, known.index(word), np.int8), known)
                layer, head = np.tile(heads, (len(rows), 1)).T
                frames.append(pd.DataFrame(frame | {"layer": layer, "head": head, "mass": mass[rows].ravel()}))
    tidy = pd.concat(frames, ignore_index=True)
    tidy["trial"] = pd.Categorical.from_codes(tidy["trial"], list(ids))
    return tidy.assign(span=tidy["span"].cat.remove_unused_categories())


@dataclass(frozen=True)
class Selection:
    """Which heads give the share, and at which row."""

    top_k: tuple[int, ...] = ()
    heads: HeadList | None = None
    read_at: str = "query"

    @classmethod
    def of(cls, top_k: Any = None, heads: Any = None, read_at: str = "query") -> "Selection":
        counts = [] if top_k is None else [top_k] if isinstance(top_k, Integral | str | float) else list(top_k)
        if not all(str(k).isdecimal() and int(k) > 0 for k in counts) or (
            top_k is not None and not 0 < len(counts) <= 64
        ):
            raise AttnshareError(f"top_k is up to 64 numbers of heads, each 1 or more, as in 4,8,32; got {top_k}.")
        if (word := str(read_at).strip().lower()) not in READ_AT:
            raise AttnshareError(f"Unknown read_at {read_at!r}. {suggest(word, READ_AT)}")
        return cls(tuple(dict.fromkeys(map(int, counts))), None if heads is None else read_head_list(heads), word)

    @property
    def counts(self) -> tuple[int, ...]:
        return self.top_k or (min(TOP_K, self.heads.most) if self.heads else TOP_K,)

    def add_shares(self, source: Source, trials: pd.DataFrame, with_heads: bool = False) -> pd.DataFrame:
        """A column for each count. The attention is read only where the trials do not hold the answer."""
        own = "share" if self.read_at == "query" else "share_answer"
        measured = trials["share"].notna() if "share" in trials else pd.Series(False, trials.index)
        if own != "share" and (own not in trials or trials[own][measured].isna().any()):
            raise AttnshareError(
                f"{_name(source)} has trials without share_answer: format 1 did not read the deciding token, and has "
                f"no {ATTENTION}/. Measure again in a new folder."
            )
        if not self.heads and self.counts == (TOP_K,) and not (with_heads and own != "share"):
            return trials.assign(**{f"share {TOP_K}": trials[own]}) if own != "share" else trials
        short, long = (mass_column(prompt, self.read_at, "needle") for prompt in PROMPTS)
        found = []
        for part in stored(source, [long] if self.heads else [short, long]):
            n = len(part.heads)
            order = (
                np.tile(self.heads.indices(part.model, part.heads), (len(part.trials), 1))
                if self.heads
                else ranked(part.masses[short])
            )
            if self.top_k and max(self.top_k) > order.shape[1]:
                owner = f"{self.heads.name} lists {order.shape[1]:,}" if self.heads else f"{part.model} has {n:,}"
                raise AttnshareError(f"top_k is {max(self.top_k):,}, and {owner} heads.")
            columns: dict[str, Any] = {f"share {k}": share(part.masses[long], order[:, :k]) for k in self.counts}
            columns |= {f"heads {k}": list(part.heads[order[:, :k]]) for k in self.counts if with_heads}
            found.append(pd.DataFrame(columns, index=part.trials))
        shares = pd.concat(found)
        shares = shares[~shares.index.duplicated()].reindex(trials["trial"]).set_axis(trials.index)
        if lacking := int((shares.iloc[:, 0].isna() & measured).sum()):
            raise AttnshareError(
                f"{lacking:,} trials of {_name(source)} are missing from its {ATTENTION}/: they are of format 1, were "
                "stored without it, or it is damaged. Run the experiment again, or else use a new folder."
            )
        if not self.heads and TOP_K in self.counts:  # the same, before it was rounded to half precision
            shares[f"share {TOP_K}"] = trials[own]
        return pd.concat([trials, shares], axis=1)

    def expanded(self, trials: pd.DataFrame) -> pd.DataFrame:
        """The trials once for each count, with that count's share, and labelled with the selection."""
        own = trials.reindex(columns=["top_k"])["top_k"].groupby([trials["model"], trials["variant"]]).transform("max")
        labelled = trials.assign(top_k=own.fillna(TOP_K).astype(int), read_at=self.read_at)
        added = [column for column in trials if column.startswith(("share ", "heads "))]
        if not added:
            return labelled
        common = labelled.drop(columns=[*added, *OF_STORED_HEADS], errors="ignore")
        common = common.assign(head_set=self.heads.name) if self.heads else common
        copies = [
            common.assign(top_k=k if self.top_k or self.heads else common["top_k"], share=trials[f"share {k}"]).assign(
                **({"heads": trials[f"heads {k}"]} if f"heads {k}" in trials else {})
            )
            for k in self.counts
        ]
        return pd.concat(copies, ignore_index=True)


def _name(source: Source) -> str | Path:
    return "the table" if isinstance(source, pd.DataFrame) else Path(source)
