"""Merge trials from several sources into one table. Two rows count once only if they are the same measurement."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from attnshare.defaults import BASE
from attnshare.errors import AttnshareError
from attnshare.results.column_types import given
from attnshare.results.folder import RunRecord, fixed_variant, full_name, without_fix
from attnshare.results.task_designs import DECLARATIONS, NEEDLE
from attnshare.variant import RECORDED

log = logging.getLogger(__name__)
# How far two float32 runs of one trial lie apart when their batches differ, with a margin.
ROUNDING = {"lp_short": 5e-4, "lp_long": 5e-4, "loss": 5e-4, "share": 1e-4}
EXACT = ("ids_sha256", "correct")
FACTS = ("revision", "dtype", *RECORDED)  # in a record, these say what a variant is
# These settings only choose which trials are run, or what is stored of them. Any other changes the trials themselves.
CHOOSING = {"trials", "control_trials", "lengths", "conditions", "sizes", "positions", "gaps", "only", "fix"}
CHOOSING |= {"attention", "attribute", "skip_long", "keep_labels"}
# These columns fix a trial of our own tasks. Two rows that agree in them must agree in their tokens and results too.
PLACE = ["task", "haystack", "condition", "length", "filler", "wording", "chat_template", "judge", "evidence"]
PLACE += ["kind", "needles", "needle_index", "distractors", "rival_style", "planted", "intervention", "target", "dose"]
PLACE += ["question", "gap", "size", "position", "source"]
KEYS = ["model", "variant", "trial"]  # two rows that agree in these are one trial
Facts = Mapping[str, Any]


@dataclass(frozen=True)
class Run:
    """The trials of one experiment, from one source."""

    name: str
    trials: pd.DataFrame
    facts: Mapping[str, Facts]  # about each variant, where the source has a record
    settings: Facts  # those that change its trials, as far as they are known


def runs_in(name: str, trials: pd.DataFrame, record: RunRecord | None) -> list[Run]:
    """Divide a source into runs. A folder is one run, and a table may hold several, each with its `settings`."""
    if record:
        return [Run(name, trials, record["models"], _telling(record["experiment"]))]
    if not {"settings", "ids_sha256", "question"} <= set(trials):
        return [Run(name, trials, {}, {})]
    texts = trials["settings"].fillna("")
    parts = list(trials.groupby(texts, sort=False))
    names = [f"{name}, run {number}" if len(parts) > 1 else name for number in range(1, len(parts) + 1)]
    return [Run(its_name, part, {}, _settings_in(text)) for its_name, (text, part) in zip(names, parts, strict=True)]


def _settings_in(text: object) -> Facts:
    try:
        return _telling(json.loads(str(text)))
    except (ValueError, AttributeError):  # it is somebody's own column of that name
        return {}


def _telling(settings: Facts) -> Facts:
    """Keep the settings that change a trial. A needle trial has its own in its columns, and any seed only adds more."""
    if settings.get("task") == NEEDLE:
        return {}
    own = {key: value for key, value in settings.items() if key not in (*CHOOSING, "code")}
    return own | dict(settings.get("code", {}))


def merged(runs: Sequence[Run]) -> pd.DataFrame:
    trials = pd.concat([run.trials for run in runs], ignore_index=True)
    run_of = np.repeat(np.arange(len(runs)), [len(run.trials) for run in runs])
    measured = _measurements(trials).assign(run=run_of)
    for number, of_run in measured.dropna(subset="trial").groupby("run"):
        repeated = of_run[of_run.duplicated(KEYS, keep=False)]
        if _results_differ(repeated, repeated.drop_duplicates(KEYS)):
            raise AttnshareError(
                f"{runs[number].name} has rows with one trial id and different results. Say which run each is from "
                "in a column named variant, or give the runs as separate tables."
            )
    if len(runs) > 1:
        measured["plain"] = [without_fix(*names) for names in zip(measured["variant"], measured["fix"], strict=True)]
        for (_, model, variant), of_variant in measured.groupby(["task", "model", "plain"]):
            if new_names := _names_apart(runs, of_variant, model, variant):
                renamed = map(fixed_variant, of_variant["run"].map(new_names), of_variant["fix"])
                trials.loc[of_variant.index, "variant"] = measured.loc[of_variant.index, "variant"] = list(renamed)
    return _without_repeats(trials, measured.dropna(subset="trial"))


def _measurements(trials: pd.DataFrame) -> pd.DataFrame:
    """Take the columns by which trials are compared. `trial` is blank where a row has no id of ours."""
    measured = trials.reindex(columns=["task", *KEYS, "fix", *EXACT, *ROUNDING])
    measured["fix"] = measured["fix"].astype(object).where(measured["fix"].notna(), None)
    ids = measured["trial"].astype("str")
    is_ours = trials["task"].isin(DECLARATIONS) & given(trials, "needle_index", "question")
    ours = trials.reindex(columns=[*PLACE, "rivals"])[is_ours]
    ours["planted"] = ours["rivals"].where(ours["rival_style"] != "none")
    ids[is_ours] = ours.groupby(PLACE, dropna=False, sort=False).ngroup().astype("str")
    # In other people's tables, `trial` may be a mere row number.
    return measured.assign(trial=ids.where(measured["trial"].notna() & measured["ids_sha256"].notna()))


def _without_repeats(trials: pd.DataFrame, measured: pd.DataFrame) -> pd.DataFrame:
    n_repeats = measured.duplicated(KEYS).sum()
    if not n_repeats:
        return trials
    log.warning(f"{n_repeats:,} trials are given twice, with the same results, and count once.")
    fullest_first = trials.loc[measured.index].notna().sum(axis=1).sort_values(ascending=False, kind="stable").index
    return trials.drop(fullest_first[measured.loc[fullest_first].duplicated(KEYS)]).reset_index(drop=True)


def _results_differ(one: pd.DataFrame, other: pd.DataFrame) -> bool | None:
    """Tell whether two tables give different results for any trial. Return None if they have no trial in common."""
    pairs = one.dropna(subset="trial").merge(other.dropna(subset="trial"), on=KEYS)
    if pairs.empty:
        return None
    if any((pairs[f"{name}_x"] != pairs[f"{name}_y"])[pairs[f"{name}_x"].notna()].any() for name in EXACT):
        return True
    return any((np.abs(pairs[f"{name}_x"] - pairs[f"{name}_y"]) > limit).any() for name, limit in ROUNDING.items())


def _records_agree(one: Run, other: Run, model_variant: str) -> bool | None:
    """Tell whether two runs had the same settings and the same variant. Return None if that is not known."""
    if any(one.settings[key] != other.settings[key] for key in one.settings.keys() & other.settings.keys()):
        return False
    if model_variant not in one.facts or model_variant not in other.facts:
        return None
    ours, theirs = one.facts[model_variant], other.facts[model_variant]
    keys = [*FACTS, "identity"] if "identity" in ours and "identity" in theirs else FACTS
    return all(ours.get(key) == theirs.get(key) for key in keys)


def _names_apart(runs: Sequence[Run], of_variant: pd.DataFrame, model: str, variant: str) -> dict[int, str]:
    """If the runs disagree on what one variant is, give it a new name in each. Runs that agree share their name."""
    trials = dict(iter(of_variant.groupby("run")))

    def agrees(number: int, group: list[int]) -> bool | None:
        recorded = [_records_agree(runs[number], runs[member], full_name(model, variant)) for member in group]
        differ = _results_differ(trials[number], pd.concat([trials[member] for member in group]))
        if differ or False in recorded:
            return False
        return True if differ is False or True in recorded else None

    groups: list[list[int]] = []
    some_disagree = False
    for number in trials:
        verdicts = [agrees(number, group) for group in groups]
        some_disagree |= False in verdicts
        if True in verdicts:
            groups[verdicts.index(True)].append(number)
        else:
            groups.append([number])
    if not some_disagree:
        return {}

    names = _distinct_names([runs[group[0]].name for group in groups])
    log.warning(f"{full_name(model, variant)} differs between the sources, so each is a variant: {', '.join(names)}.")
    if variant != BASE:
        names = [f"{variant}, {name}" for name in names]
    return {number: name for group, name in zip(groups, names, strict=True) for number in group}


def _distinct_names(paths: list[str]) -> list[str]:
    """Shorten paths to their last parts, if that still tells them apart."""
    names = [Path(path).name for path in paths]
    return names if len(set(names)) == len(names) and all(names) else paths
