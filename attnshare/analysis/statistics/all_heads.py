"""How much of the loss the attention on rivals explains, against that on the needle.

One fit is a softplus of the log of that ratio in the top heads. The other takes every head's log(1 + ratio).
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from attnshare.analysis.statistics.fits import SHARE_FLOOR
from attnshare.analysis.statistics.groups import Labels
from attnshare.analysis.statistics.held_out import held_out_r2, softplus
from attnshare.analysis.statistics.intervals import FEWEST_FOR_FITS
from attnshare.results.attention import stored_masses
from attnshare.results.column_types import has
from attnshare.results.folder import ATTENTION, mass_column, parts
from attnshare.results.sources import Source, folder_of
from attnshare.share import TOP_K

FEWEST_TRIALS, MOST_TRIALS = 50, 2000  # of more trials, a sample of whole haystacks is fitted, which bounds the time
SUFFIXES = {"query": "", "answer": "_answer"}  # of the columns, by the row at which attention is read


def all_heads(trials: pd.DataFrame, sources: Sequence[Source]) -> Labels:
    """Give the held-out R² at both rows for one group of trials. It needs rivals, and the folder's attention files."""
    if not has(trials, "rivals", "trial") or not trials["rivals"].any() or len(trials) < FEWEST_TRIALS:
        return {}
    codes, distinct = pd.factorize(trials["haystack"], sort=True)
    order = np.random.default_rng(0).permutation(len(distinct))[codes]
    n_kept = np.searchsorted(np.bincount(order).cumsum(), MOST_TRIALS, "right")
    trials = trials.assign(haystack=order)[order < n_kept].set_index("trial")
    row: Labels = {}
    for read_at, suffix in SUFFIXES.items():
        predictors = _predictors(trials.index, sources, read_at)
        found = trials.loc[predictors.index]
        if len(found) >= FEWEST_TRIALS and found["haystack"].nunique() >= FEWEST_FOR_FITS and found["loss"].std() > 0:
            loss, haystacks, values = (
                found["loss"].to_numpy(float),
                found["haystack"].to_numpy(),
                predictors.to_numpy(float),
            )
            row |= held_out_r2(loss, values[:, 1:], haystacks).columns(f"r2_all_heads{suffix}", (-np.inf, 1))
            row |= held_out_r2(loss, values[:, 0], haystacks, softplus).columns(f"r2_softplus{suffix}", (-np.inf, 1))
            row["n_all_heads"] = len(found)
    return row


def _predictors(wanted: pd.Index, sources: Sequence[Source], read_at: str) -> pd.DataFrame:
    """Make a table with a row for each wanted trial. The top heads' log ratio comes first, and then each head's own."""
    columns = [
        mass_column(prompt, read_at, span)
        for prompt, span in (("short", "needle"), ("long", "needle"), ("long", "rivals"))
    ]
    for folder in filter(None, map(folder_of, sources)):
        tables = []
        for stored in stored_masses(folder, columns, needed=columns) if parts(folder, ATTENTION) else ():
            is_wanted = pd.Index(stored.trials).isin(wanted)
            if is_wanted.any():
                in_short, needle, rivals = (stored.masses[column][is_wanted] for column in columns)
                top = np.argsort(-in_short, axis=1, kind="stable")[:, :TOP_K]
                of_needle, of_rivals = (
                    np.take_along_axis(mass, top, 1).mean(axis=1).clip(SHARE_FLOOR) for mass in (needle, rivals)
                )
                values = np.column_stack([np.log(of_rivals / of_needle), np.log1p(rivals / needle.clip(SHARE_FLOOR))])
                tables.append(pd.DataFrame(values, np.array(stored.trials)[is_wanted]))
        if tables:
            table = pd.concat(tables)
            return table[~table.index.duplicated()]
    return pd.DataFrame()
