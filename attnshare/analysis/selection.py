"""Take the share of stored trials again: from other heads, from another number of heads, or at the deciding token."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from attnshare.errors import AttnshareError, suggest
from attnshare.readers.head_lists import HeadList, read_head_list
from attnshare.results import migrations
from attnshare.results.attention import PROMPTS, StoredMasses, stored_masses
from attnshare.results.columns import COLUMNS
from attnshare.results.folder import ATTENTION, mass_column
from attnshare.results.sources import Source
from attnshare.share import READ_AT, TOP_K, ranked, share

MOST_COUNTS = 64
# These columns were taken in the stored heads, and cannot be had for any others.
OF_STORED_HEADS = [name for name, column in COLUMNS.items() if column.is_share and name != "share"]
OF_STORED_HEADS += ["gold_first", "gold_first_short", "share_golds", "share_top_document", "top_document", "heads"]


@dataclass(frozen=True)
class Selection:
    """Which heads give the share, and at which row it is read."""

    top_k: tuple[int, ...] = ()
    heads: HeadList | None = None
    read_at: str = "query"

    @classmethod
    def of(cls, top_k: Any = None, heads: Any = None, read_at: str = "query") -> "Selection":
        """Check a user's values."""
        counts = []
        if top_k is not None:
            counts = [top_k] if isinstance(top_k, Integral | str | float) else list(top_k)
            if not 0 < len(counts) <= MOST_COUNTS or not all(str(k).isdecimal() and int(k) > 0 for k in counts):
                raise AttnshareError(
                    f"top_k is up to {MOST_COUNTS} numbers of heads, each 1 or more, as in 4,8,32; got {top_k}."
                )
        row = str(read_at).strip().lower()
        if row not in READ_AT:
            raise AttnshareError(f"Unknown read_at {read_at!r}. {suggest(row, READ_AT)}")
        return cls(tuple(dict.fromkeys(map(int, counts))), None if heads is None else read_head_list(heads), row)

    @property
    def counts(self) -> tuple[int, ...]:
        """The numbers of heads for which a share is wanted."""
        if self.top_k:
            return self.top_k
        return (min(TOP_K, self.heads.shortest) if self.heads else TOP_K,)

    def add_shares(self, source: Source, trials: pd.DataFrame, with_heads: bool = False) -> pd.DataFrame:
        """Add a column such as "share 8" for each count. The attention files are read only where that is needed."""
        name = "the table" if isinstance(source, pd.DataFrame) else source
        column = "share" if self.read_at == "query" else "share_answer"
        has_share = trials["share"].notna() if "share" in trials else pd.Series(False, trials.index)
        if column != "share" and (column not in trials or trials[column][has_share].isna().any()):
            raise AttnshareError(
                f"{name} has trials without share_answer: {migrations.NO_DECIDING_TOKEN}. Use a new folder."
            )
        if not self.heads and self.counts == (TOP_K,):
            if column == "share":
                return trials
            if not with_heads:
                return trials.assign(**{f"share {TOP_K}": trials[column]})

        short, long = (mass_column(prompt, self.read_at, "needle") for prompt in PROMPTS)
        stored = stored_masses(source, [long] if self.heads else [short, long])
        shares = pd.concat([self._shares(masses, short, long, with_heads) for masses in stored])
        shares = shares[~shares.index.duplicated()].reindex(trials["trial"]).set_axis(trials.index)
        if n_lacking := int((shares.iloc[:, 0].isna() & has_share).sum()):
            raise AttnshareError(
                f"{n_lacking:,} trials of {name} are missing from its {ATTENTION}/: {migrations.NO_ATTENTION}, were "
                "stored without it, or it is damaged. Run the experiment again, or else use a new folder."
            )
        if not self.heads and TOP_K in self.counts:  # the trials have this one before it was rounded to half precision
            shares[f"share {TOP_K}"] = trials[column]
        return pd.concat([trials, shares], axis=1)

    def _shares(self, stored: StoredMasses, short: str, long: str, with_heads: bool) -> pd.DataFrame:
        if self.heads:
            index_of = {(layer, head): index for index, (layer, head) in enumerate(stored.heads.tolist())}
            listed = [index_of[head] for head in self.heads.of_model(stored.model, list(index_of))]
            order = np.tile(listed, (len(stored.trials), 1))
        else:
            order = ranked(stored.masses[short])
        if self.top_k and max(self.top_k) > order.shape[1]:
            owner = f"{self.heads.name} lists" if self.heads else f"{stored.model} has"
            raise AttnshareError(f"top_k is {max(self.top_k):,}, and {owner} {order.shape[1]:,} heads.")
        columns: dict[str, Any] = {f"share {k}": share(stored.masses[long], order[:, :k]) for k in self.counts}
        if with_heads:
            columns |= {f"heads {k}": list(stored.heads[order[:, :k]]) for k in self.counts}
        return pd.DataFrame(columns, index=stored.trials)

    def expanded(self, trials: pd.DataFrame) -> pd.DataFrame:
        """Repeat the trials for each count, with that count's share, and label them with this selection."""
        stored_k = trials.reindex(columns=["top_k"])["top_k"].groupby([trials["model"], trials["variant"]])
        labelled = trials.assign(top_k=stored_k.transform("max").fillna(TOP_K).astype(int), read_at=self.read_at)
        added = [column for column in trials if column.startswith(("share ", "heads "))]
        if not added:
            return labelled
        common = labelled.drop(columns=[*added, *OF_STORED_HEADS], errors="ignore")
        if self.heads:
            common["head_set"] = self.heads.name
        copies = []
        for k in self.counts:
            copy = common.assign(share=trials[f"share {k}"])
            if self.top_k or self.heads:
                copy["top_k"] = k
            if f"heads {k}" in trials:
                copy["heads"] = trials[f"heads {k}"]
            copies.append(copy)
        return pd.concat(copies, ignore_index=True)
