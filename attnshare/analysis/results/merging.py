"""Trials from several sources, as one table. Two rows count once only when they are the same measurement."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from attnshare.errors import AttnshareError
from attnshare.folder import BASE, arm_name

log = logging.getLogger(__name__)
# How far two float32 runs of one trial lie apart when their batches differ, with a margin.
ROUNDING = {"lp_short": 5e-4, "lp_long": 5e-4, "loss": 5e-4, "share": 1e-4}
FACTS = ("revision", "dtype", "checkpoint", "config", "ablate", "hooks")
OLD_TOKENS = "format 1 tokens"


@dataclass(frozen=True)
class Named:
    name: str
    trials: pd.DataFrame
    facts: Mapping[str, Mapping[str, Any]]  # of each arm, where there is a record


def merged(sources: Sequence[Named]) -> pd.DataFrame:
    for source in sources:
        if _differ(own := _identified(source.trials), own.drop_duplicates(["model", "variant", "trial"])):
            raise AttnshareError(
                f"{source.name} has rows with one trial id and different results. Say which run each is from in a "
                "column named variant, or give the runs as separate tables."
            )
    tables = [source.trials.copy(deep=False) for source in sources]
    arms = {
        arm
        for table in tables
        for arm in table[["model", "variant"]].drop_duplicates().itertuples(index=False, name=None)
    }
    for model, variant in sorted(arms) if len(sources) > 1 else ():
        _name_apart(sources, tables, model, variant)
    trials = _apart_from_old_tokens(pd.concat(tables, ignore_index=True))
    if len(repeated := (own := _identified(trials)).index[own.duplicated(["model", "variant", "trial"])]):
        log.warning(f"{len(repeated):,} trials are given twice, with the same results, and count once.")
        # The later format has more columns.
        order = own.notna().sum(axis=1).sort_values(ascending=False, kind="stable").index
        trials = trials.drop(order[own.loc[order].duplicated(["model", "variant", "trial"])]).reset_index(drop=True)
    return trials


def _identified(trials: pd.DataFrame) -> pd.DataFrame:
    """In other people's tables, `trial` may be a mere row number."""
    if "trial" not in trials or "ids_sha256" not in trials:
        return trials.iloc[:0].assign(trial="")
    return trials[trials["trial"].notna() & trials["ids_sha256"].notna()]


def _differ(one: pd.DataFrame, other: pd.DataFrame) -> bool | None:
    """None if they have no trial in common."""
    keys, columns = ["model", "variant", "trial"], [name for name in ROUNDING if name in one and name in other]
    if one.empty or other.empty or (pairs := one[keys + columns].merge(other[keys + columns], on=keys)).empty:
        return None
    return any((np.abs(pairs[f"{name}_x"] - pairs[f"{name}_y"]) > ROUNDING[name]).any() for name in columns)


def _name_apart(sources: Sequence[Named], tables: Sequence[pd.DataFrame], model: str, variant: str) -> None:
    """Where sources disagree on what one arm is, each becomes a variant, unless it is known to be another's twin."""
    rows = {i: (own.trials["model"] == model) & (own.trials["variant"] == variant) for i, own in enumerate(sources)}
    rows = {i: own for i, own in rows.items() if own.any()}
    trials = {i: _identified(sources[i].trials[own]) for i, own in rows.items()}
    facts = {i: sources[i].facts.get(arm_name(model, variant)) for i in rows}
    kinds: list[list[int]] = []
    conflict = False
    for i in rows:
        verdicts = []
        for kind in kinds:
            recorded = [_same_facts(facts[i], facts[j]) for j in kind]
            measured = _differ(trials[i], pd.concat([trials[j] for j in kind]))
            verdicts.append(False if measured or False in recorded else measured is False or True in recorded or None)
        conflict |= False in verdicts
        if True in verdicts:
            kinds[verdicts.index(True)].append(i)
        else:
            kinds.append([i])
    if conflict:
        names = [sources[kind[0]].name for kind in kinds]
        short = [Path(name).name for name in names]
        names = short if len(set(short)) == len(short) and all(short) else names
        for kind, name in zip(kinds, names, strict=True):
            for i in kind:
                tables[i]["variant"] = tables[i]["variant"].mask(
                    rows[i], name if variant == BASE else f"{variant}, {name}"
                )
        log.warning(
            f"{arm_name(model, variant)} differs between the sources, so each is a variant: {', '.join(names)}."
        )


def _same_facts(one: Mapping[str, Any] | None, other: Mapping[str, Any] | None) -> bool | None:
    if one is None or other is None:
        return None
    keys = [*FACTS, *["identity"] * ("identity" in one and "identity" in other)]
    return all(one.get(key) == other.get(key) for key in keys)


def _apart_from_old_tokens(trials: pd.DataFrame) -> pd.DataFrame:
    """Where format 2 had to correct a design's tokens, its format 1 rows are of the wrong ones."""
    if "retokenized" not in trials or "ids_sha256" not in trials or not trials["retokenized"].fillna(False).any():
        return trials
    keys = [trials[key] for key in ("task", "model", "variant", "wording", "chat_template") if key in trials]
    corrected = trials["retokenized"].fillna(False).astype(bool).groupby(keys, dropna=False).transform("any")
    if (old := corrected & trials["retokenized"].isna() & trials["ids_sha256"].notna()).any():
        log.warning(
            f"{old.sum():,} trials were stored with wrongly tokenized answers. They are the variant {OLD_TOKENS!r}."
        )
    return trials.assign(variant=trials["variant"].mask(old, OLD_TOKENS))
