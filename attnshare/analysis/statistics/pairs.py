"""Pair the trials of two models or variants. They share their seeds or their questions."""

from collections.abc import Sequence
from itertools import compress

import pandas as pd

from attnshare.analysis.statistics.groups import Labels
from attnshare.analysis.statistics.multiplicity import clear_signs
from attnshare.analysis.statistics.outcomes import changes
from attnshare.results.column_types import has
from attnshare.results.folder import without_fix

SAME_TRIAL = ["haystack", "length", "filler", "needle_index"]
# Rivals that arose by chance depend on the tokenizer, so only planted ones are among these.
PAIRED_ON = [*SAME_TRIAL, "size", "position", "gap", "rival_style", "planted"]


def paired_difference(trials: pd.DataFrame, reference: pd.DataFrame, suffix: str) -> Labels:
    """Give the paired changes from a reference, and the number of pairs. Without pairs, give nothing."""
    keys = [key for key in PAIRED_ON if has(trials, key)]
    if trials.duplicated(keys).any() or reference.duplicated(keys).any():  # the table does not say which trials pair
        measures = [name for name in ("correct", "loss", "share", "lp_long") if name in trials]
        trials = trials.groupby(keys, dropna=False)[measures].mean().reset_index()
        reference = reference.groupby(keys, dropna=False)[measures].mean().reset_index()
    pairs = trials[keys].merge(reference[keys])
    if pairs.empty:
        return {}
    return {"pairs": len(pairs), "paired_haystacks": pairs["haystack"].nunique()} | changes(
        trials, reference, keys, suffix
    )


def in_pairs(trials: pd.DataFrame, reference: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Keep the trials that both have, since one run may have gone further than the other."""
    keys = [key for key in PAIRED_ON if has(trials, key)]
    shared = trials[keys].merge(reference[keys]).drop_duplicates()
    return trials.merge(shared), reference.merge(shared)


def plain_variant(trials: pd.DataFrame) -> pd.Series:
    """Name, for each trial, the variant that it would have without its fix."""
    names = trials.reindex(columns=["variant", "fix"]).itertuples(index=False)
    return pd.Series([without_fix(variant, None if pd.isna(fix) else fix) for variant, fix in names], trials.index)


def signs(table: pd.DataFrame, suffix: str, measures: Sequence[str]) -> pd.DataFrame:
    """Give the sign of each difference that is clear, after correcting for all the table's comparisons."""
    return clear_signs(table, [f"{measure}_{suffix}" for measure in measures])


def with_differences(table: pd.DataFrame, measures: Sequence[str]) -> pd.DataFrame:
    """Add `differs`, which says if any of these measures has clearly changed, and `differs_in`, which names them."""
    if table.empty:
        return table
    clear = clear_signs(table, [f"{measure}_change" for measure in measures]) != 0
    names = [", ".join(compress(measures, flags)) or "nothing" for flags in clear.to_numpy()]
    return table.assign(differs=clear.any(axis=1), differs_in=names)
