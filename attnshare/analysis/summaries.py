"""Every table that a set of trials supports, by name."""

import logging

import pandas as pd

from attnshare.analysis import needle_tables, position_tables
from attnshare.analysis.fits import fit
from attnshare.analysis.groups import DESIGN, Labels, changes, groups, has, of_task, outcomes
from attnshare.analysis.published import beside, published

log = logging.getLogger(__name__)
Tables = dict[str, pd.DataFrame]


def summarize(trials: pd.DataFrame) -> Tables:
    tables = {"fits": fit(trials)}
    if not (needle := of_task(trials, "needle")).empty:
        tables["lengths"] = needle_tables.by_length(needle)
        tables["rivals"] = needle_tables.by_rivals(needle)
        tables["rivals_by_length"] = needle_tables.by_rivals(needle, within_length=True)
        tables["planted_rivals"] = needle_tables.by_planted_rivals(needle)
        tables["doses"] = needle_tables.by_dose(needle)
    if has(choice := of_task(trials, "multiple_choice"), "gap"):
        tables["gaps"] = by_gap(choice)
        tables["published_gaps"] = published("multiple_choice")
    if has(moved := of_task(trials, "key_value", "multi_document"), "size"):
        moved = moved if "position" in moved else moved.assign(position=float("nan"))
        swept = moved[moved.groupby("model")["condition"].transform(lambda c: c.isin(position_tables.SWEPT).any())]
        tables["positions"] = position_tables.by_position(swept)
        tables["position_effect"] = position_tables.position_effect(swept)
        tables["retrieved"] = position_tables.by_retrieved(moved)
    if has(trials, "empty"):
        for model, flags in trials.dropna(subset="empty").groupby("model")["empty"]:
            if empty := int(flags.sum()):
                log.warning(f"{model} gave no answer in {empty:,} of {len(flags):,} trials. They count as wrong.")
    return {name: table for name, table in tables.items() if not table.empty}


def by_gap(trials: pd.DataFrame) -> pd.DataFrame:
    """`_change` is paired with the smallest gap, and `_over_masked` with the masked gap of the same size."""
    rows: list[Labels] = []
    for design, own in groups(trials, DESIGN):
        for labels, cell in groups(own, ["condition", "gap"]):
            same = own[own["condition"] == labels["condition"]]
            row = design | labels | outcomes(cell)
            if labels["gap"] > same["gap"].min():
                row |= changes(cell, same[same["gap"] == same["gap"].min()], ["haystack", "question"], "change")
            if labels["condition"] != "masked" and labels["gap"]:
                masked = own[(own["condition"] == "masked") & (own["gap"] == labels["gap"])]
                row |= changes(cell, masked, ["haystack", "question"], "over_masked")
            rows.append(row)
    return beside(pd.DataFrame(rows), "multiple_choice", ["model", "condition", "gap"])
