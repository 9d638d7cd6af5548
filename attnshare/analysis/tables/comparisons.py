"""Paired differences between variants of a model, and between models. They share their seeds or their questions."""

import pandas as pd

from attnshare.analysis.results.columns import BASELINES
from attnshare.analysis.statistics.groups import ARM, SETUP, Labels, changes, groups, has, outcomes, untreated
from attnshare.folder import BASE, arm_name

SAME_TRIAL = [
    "haystack",
    "length",
    "filler",
    "needle_index",
    "question",
    "size",
    "position",
    "gap",
    "rival_style",
    "planted",
]
# A base model and its tuned twin answer the same questions, though one takes a chat template.
SHARED = [key for key in SETUP if key not in ("chat_template", "top_k")]


def _comparable(trials: pd.DataFrame) -> pd.DataFrame:
    trials = untreated(trials[~trials["condition"].isin(BASELINES)], ["intervention"])
    if has(trials, "rivals", "rival_style"):  # accidental rivals depend on the tokenizer
        return trials.assign(planted=trials["rivals"].where(trials["rival_style"] != "none"))
    return trials


def _difference(cell: pd.DataFrame, reference: pd.DataFrame, suffix: str) -> Labels:
    keys = [key for key in SAME_TRIAL if has(cell, key)]
    if cell.duplicated(keys).any() or reference.duplicated(keys).any():  # the table does not say which trials pair
        measures = [name for name in ("correct", "loss", "share", "lp_long") if name in cell]
        cell, reference = (own.groupby(keys, dropna=False)[measures].mean().reset_index() for own in (cell, reference))
    pairs = len(cell[keys].merge(reference[keys]))
    return {"pairs": pairs} | changes(cell, reference, keys, suffix) if pairs else {}


def by_variant(trials: pd.DataFrame) -> pd.DataFrame:
    """Each variant against the model itself, or else the first variant; and an ablation against its control."""
    rows = []
    several = trials.groupby("model")["variant"].transform("nunique") > 1
    for labels, own in groups(_comparable(trials[several]), ["model", *SETUP, "condition"]):
        arms = dict(list(own.groupby("variant", sort=False)))
        reference = BASE if BASE in arms else next(iter(arms))
        for variant, cell in arms.items():
            if variant != reference and (paired := _difference(cell, arms[reference], "change")):
                control = (
                    _difference(cell, arms[f"{variant} control"], "over_control")
                    if f"{variant} control" in arms
                    else {}
                )
                rows.append(labels | {"variant": variant, "reference": reference} | outcomes(cell) | control | paired)
    return pd.DataFrame(rows)


def by_model(trials: pd.DataFrame) -> pd.DataFrame:
    """Each model against the first, on the trials that both have."""
    if trials["model"].nunique() < 2:
        return pd.DataFrame()
    own_variant = trials.groupby("model")["variant"].transform(lambda own: BASE if (own == BASE).any() else own.iloc[0])
    rows = []
    for labels, own in groups(_comparable(trials[trials["variant"] == own_variant]), [*SHARED, "condition"]):
        (first, reference), *others = own.groupby(ARM, sort=False)
        for (model, variant), cell in others:
            row = labels | {"model": model, "variant": variant, "reference": arm_name(*first)}
            rows.append(row | outcomes(cell) | {"pairs": 0} | _difference(cell, reference, "change"))
    return pd.DataFrame(rows)
