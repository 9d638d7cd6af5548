"""Every table that a set of trials supports, by name. Columns decide that, and never a task's name."""

import logging
from collections.abc import Callable, Sequence
from functools import cache

import pandas as pd

from attnshare.analysis.statistics.groups import DESIGN, given, has, only, outcomes, table, untreated
from attnshare.analysis.tables import comparisons, usable
from attnshare.analysis.tables import lengths as length_tables
from attnshare.analysis.tables import positions as position_tables
from attnshare.analysis.tables import shares as share_tables
from attnshare.analysis.tables.fits import fit, side_by_side
from attnshare.analysis.tables.published import published
from attnshare.folder import arm_name

log = logging.getLogger(__name__)
Tables = dict[str, pd.DataFrame]
KNOWN_AXES = ("length", "gap", "size", "position")  # these have tables of their own


def makers(
    trials: pd.DataFrame, by: Sequence[str] = (), axes: Sequence[str] = ()
) -> dict[str, Callable[[], pd.DataFrame]]:
    """Under several counts of heads, the tables that are not about the share take the first."""
    every = trials
    trials = trials[trials["top_k"] == trials.groupby(["model", "variant"])["top_k"].transform("first")]
    made: dict[str, Callable[[], pd.DataFrame]] = {"fits": (fits := cache(lambda: fit(every, by)))}
    made["regression"] = lambda: side_by_side(fits(), by)
    if not (free := only(trials, ~given(trials, "size", "gap"))).empty:
        made |= {
            "lengths": lambda: length_tables.by_length(free),
            "rivals": lambda: length_tables.by_rivals(free),
            "rivals_by_length": lambda: length_tables.by_rivals(free, within_length=True),
            "planted_rivals": lambda: length_tables.by_planted_rivals(free),
            "doses": lambda: length_tables.by_dose(free),
            "usable": lambda: usable.by_usable_length(free),
            "causes": lambda: usable.by_cause(free),
            "hops": lambda: share_tables.by_hop(free),
            "questions": lambda: share_tables.by_question(free),
        }
    if has(trials, "gap"):
        made["gaps"] = lambda: position_tables.by_gap(only(trials, given(trials, "gap")))
        made["published_gaps"] = lambda: published("multiple_choice")
    if has(trials, "size"):
        moved = only(trials, given(trials, "size"))
        moved = moved if "position" in moved else moved.assign(position=float("nan"))
        swept = moved[moved.groupby("model")["condition"].transform(lambda c: c.isin(position_tables.SWEPT).any())]
        made |= {
            "positions": lambda: position_tables.by_position(swept),
            "position_effect": lambda: position_tables.position_effect(swept),
            "retrieved": lambda: position_tables.by_retrieved(moved),
        }
    for axis in (axis for axis in axes if axis not in KNOWN_AXES and has(trials, axis)):
        made[f"by_{axis}"] = lambda axis=axis: by_label(only(trials, given(trials, axis)), [axis])  # type: ignore[misc]
    return made | {
        "by": lambda: by_label(trials, by) if by else pd.DataFrame(),
        "variants": lambda: comparisons.by_variant(trials),
        "models": lambda: comparisons.by_model(trials),
        "deciding": lambda: share_tables.by_row(every),
        "heads": lambda: share_tables.by_head(every),
    }


def by_label(trials: pd.DataFrame, labels: Sequence[str]) -> pd.DataFrame:
    return table(untreated(trials), list(dict.fromkeys([*DESIGN, "condition", *labels])), outcomes)


def note_silence(trials: pd.DataFrame) -> None:
    if has(trials, "empty"):
        for arm, flags in trials.dropna(subset="empty").groupby(["model", "variant"])["empty"]:
            if empty := int(flags.sum()):
                log.warning(
                    f"{arm_name(*arm)} gave no answer in {empty:,} of {len(flags):,} trials. They count as wrong."
                )
