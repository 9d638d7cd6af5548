"""How much of the loss all heads explain together, from each head's log(1 + attention on rivals / on the needle)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from attnshare.analysis.statistics.groups import Labels, has
from attnshare.analysis.statistics.intervals import FEWEST_FOR_FITS
from attnshare.analysis.statistics.ridge import held_out_r2
from attnshare.analysis.tables.fits import SHARE_FLOOR
from attnshare.results.attention import stored_masses
from attnshare.results.folder import ATTENTION, mass_column, parts
from attnshare.results.sources import Source, folder_of

FEWEST_TRIALS, MOST_TRIALS = 50, 2000  # of more trials, a sample of whole haystacks is fitted, which bounds the time
COLUMNS = {"query": "r2_all_heads", "answer": "r2_all_heads_answer"}  # by the row at which attention is read


def all_heads(trials: pd.DataFrame, sources: Sequence[Source]) -> Labels:
    """Give the held-out R² at both rows for one group of trials. It needs rivals, and the folder's attention files."""
    if not has(trials, "rivals", "trial") or not trials["rivals"].any() or len(trials) < FEWEST_TRIALS:
        return {}
    codes, distinct = pd.factorize(trials["haystack"], sort=True)
    order = np.random.default_rng(0).permutation(len(distinct))[codes]
    n_kept = np.searchsorted(np.bincount(order).cumsum(), MOST_TRIALS, "right")
    trials = trials.assign(haystack=order)[order < n_kept].set_index("trial")
    row: Labels = {}
    for read_at, column in COLUMNS.items():
        predictors = _predictors(trials.index, sources, read_at)
        found = trials.loc[predictors.index]
        if len(found) >= FEWEST_TRIALS and found["haystack"].nunique() >= FEWEST_FOR_FITS and found["loss"].std() > 0:
            r2 = held_out_r2(found["loss"].to_numpy(float), predictors.to_numpy(float), found["haystack"].to_numpy())
            row |= r2.columns(column, (-np.inf, 1)) | {"n_all_heads": len(found)}
    return row


def _predictors(wanted: pd.Index, sources: Sequence[Source], read_at: str) -> pd.DataFrame:
    """Make a table with a row for each wanted trial and a column for each head."""
    needle, rivals = (mass_column("long", read_at, span) for span in ("needle", "rivals"))
    for folder in filter(None, map(folder_of, sources)):
        tables = []
        for stored in stored_masses(folder, [needle, rivals]) if parts(folder, ATTENTION) else ():
            is_wanted = pd.Index(stored.trials).isin(wanted)
            if rivals in stored.masses and is_wanted.any():
                ratio = stored.masses[rivals][is_wanted] / stored.masses[needle][is_wanted].clip(SHARE_FLOOR)
                tables.append(pd.DataFrame(np.log1p(ratio), np.array(stored.trials)[is_wanted]))
        if tables:
            table = pd.concat(tables)
            return table[~table.index.duplicated()]
    return pd.DataFrame()
