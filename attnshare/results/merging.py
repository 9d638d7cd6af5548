"""Merge trials from several sources into one table. Two rows count once only if they are the same measurement."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from attnshare.errors import AttnshareError
from attnshare.results import migrations as format_1
from attnshare.results.folder import BASE, arm_name

log = logging.getLogger(__name__)
# How far two float32 runs of one trial lie apart when their batches differ, with a margin.
ROUNDING = {"lp_short": 5e-4, "lp_long": 5e-4, "loss": 5e-4, "share": 1e-4}
FACTS = ("revision", "dtype", "checkpoint", "config", "ablate")  # in a record, these say what an arm is
Facts = Mapping[str, Any]


@dataclass(frozen=True)
class NamedTrials:
    name: str
    trials: pd.DataFrame
    facts: Mapping[str, Facts]  # about each arm, where the source has a record


def merged(sources: Sequence[NamedTrials]) -> pd.DataFrame:
    for source in sources:
        identified = _identified(source.trials)
        if _results_differ(identified, identified.drop_duplicates(_keys(identified))):
            raise AttnshareError(
                f"{source.name} has rows with one trial id and different results. Say which run each is from in a "
                "column named variant, or give the runs as separate tables."
            )
    tables = [source.trials.copy(deep=False) for source in sources]
    if len(sources) > 1:
        arms = pd.concat([table[["model", "variant"]].drop_duplicates() for table in tables])
        for model, variant in sorted(set(arms.itertuples(index=False, name=None))):
            _name_apart(sources, tables, model, variant)
    return _without_repeats(format_1.set_apart_old_tokens(pd.concat(tables, ignore_index=True)))


def _keys(*tables: pd.DataFrame) -> list[str]:
    """List the columns that make two rows the same trial. A trial that another rule has judged is another trial."""
    return ["model", "variant", "trial", *(["judge"] if all("judge" in table for table in tables) else [])]


def _identified(trials: pd.DataFrame) -> pd.DataFrame:
    """Keep the trials that have an id of ours. In other people's tables, `trial` may be a mere row number."""
    if "trial" not in trials or "ids_sha256" not in trials:
        return trials.iloc[:0].assign(trial="")
    return trials[trials["trial"].notna() & trials["ids_sha256"].notna()]


def _without_repeats(trials: pd.DataFrame) -> pd.DataFrame:
    identified = _identified(trials)
    n_repeats = identified.duplicated(_keys(trials)).sum()
    if not n_repeats:
        return trials
    log.warning(f"{n_repeats:,} trials are given twice, with the same results, and count once.")
    fullest_first = identified.notna().sum(axis=1).sort_values(ascending=False, kind="stable").index
    return trials.drop(fullest_first[identified.loc[fullest_first].duplicated(_keys(trials))]).reset_index(drop=True)


def _results_differ(one: pd.DataFrame, other: pd.DataFrame) -> bool | None:
    """Tell whether two tables give different results for any trial. Return None if they have no trial in common."""
    if one.empty or other.empty:
        return None
    keys = _keys(one, other)
    columns = [name for name in (*ROUNDING, "correct") if name in one and name in other]
    pairs = one[keys + columns].merge(other[keys + columns], on=keys)
    if pairs.empty:
        return None
    if "judge" in keys and "correct" in columns:  # two functions may have one name, and judge differently
        by_function = pairs[pairs["judge"].astype("str").str.startswith("function")]
        if (by_function["correct_x"] != by_function["correct_y"]).any():
            return True
    return any((np.abs(pairs[f"{c}_x"] - pairs[f"{c}_y"]) > ROUNDING[c]).any() for c in ROUNDING if c in columns)


def _facts_agree(one: Facts | None, other: Facts | None) -> bool | None:
    """Tell whether two records describe the same arm. Return None if either source has no record."""
    if one is None or other is None:
        return None
    keys = [*FACTS, "identity"] if "identity" in one and "identity" in other else FACTS
    return all(one.get(key) == other.get(key) for key in keys) and bool(one.get("hooks")) == bool(other.get("hooks"))


def _name_apart(sources: Sequence[NamedTrials], tables: Sequence[pd.DataFrame], model: str, variant: str) -> None:
    """If the sources disagree on what one arm is, rename its variant in `tables` after each group that agrees."""
    rows = [(source.trials["model"] == model) & (source.trials["variant"] == variant) for source in sources]
    trials = {i: _identified(source.trials[rows[i]]) for i, source in enumerate(sources) if rows[i].any()}
    facts = {i: sources[i].facts.get(arm_name(model, variant)) for i in trials}

    def agrees(index: int, group: list[int]) -> bool | None:
        recorded = [_facts_agree(facts[index], facts[member]) for member in group]
        differ = _results_differ(trials[index], pd.concat([trials[member] for member in group]))
        if differ or False in recorded:
            return False
        return True if differ is False or True in recorded else None

    groups: list[list[int]] = []
    some_disagree = False
    for index in trials:
        verdicts = [agrees(index, group) for group in groups]
        some_disagree |= False in verdicts
        if True in verdicts:
            groups[verdicts.index(True)].append(index)
        else:
            groups.append([index])
    if not some_disagree:
        return

    names = _distinct_names([sources[group[0]].name for group in groups])
    for group, name in zip(groups, names, strict=True):
        for index in group:
            renamed = name if variant == BASE else f"{variant}, {name}"
            tables[index]["variant"] = tables[index]["variant"].mask(rows[index], renamed)
    log.warning(f"{arm_name(model, variant)} differs between the sources, so each is a variant: {', '.join(names)}.")


def _distinct_names(paths: list[str]) -> list[str]:
    """Shorten paths to their last parts, if that still tells them apart."""
    names = [Path(path).name for path in paths]
    return names if len(set(names)) == len(names) and all(names) else paths
