"""Paired differences between the variants of a model, and between models. They share their seeds or their questions."""

import pandas as pd

from attnshare.analysis.results.declarations import Declarations
from attnshare.analysis.statistics.groups import ARM, SETUP, Labels, groups, has, untreated, with_planted
from attnshare.analysis.statistics.outcomes import changes, outcomes
from attnshare.analysis.tables.lengths import SAME_TRIAL
from attnshare.folder import BASE, arm_name

# Rivals that arose by chance depend on the tokenizer, so only planted ones are among these.
PAIRED_ON = [*SAME_TRIAL, "question", "size", "position", "gap", "rival_style", "planted"]
# A base model and its tuned twin answer the same questions, though only one takes a chat template.
SHARED_BY_MODELS = [key for key in SETUP if key not in ("chat_template", "top_k")]


def _comparable(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    return with_planted(untreated(trials[~declared.is_baseline(trials)], ["intervention"]))


def _difference(trials: pd.DataFrame, reference: pd.DataFrame, suffix: str) -> Labels:
    """Give the paired changes from a reference, and the number of pairs. Without pairs, give nothing."""
    keys = [key for key in PAIRED_ON if has(trials, key)]
    if trials.duplicated(keys).any() or reference.duplicated(keys).any():  # the table does not say which trials pair
        measures = [name for name in ("correct", "loss", "share", "lp_long") if name in trials]
        trials = trials.groupby(keys, dropna=False)[measures].mean().reset_index()
        reference = reference.groupby(keys, dropna=False)[measures].mean().reset_index()
    n_pairs = len(trials[keys].merge(reference[keys]))
    if not n_pairs:
        return {}
    return {"pairs": n_pairs} | changes(trials, reference, keys, suffix)


def _main_variant(variants: pd.Series) -> str:
    """Name the variant that stands for a model: the model itself, or else its first variant."""
    return BASE if (variants == BASE).any() else str(variants.iloc[0])


def by_variant(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Compare each variant with its model's main one, and an ablation with its control too."""
    has_variants = trials.groupby("model")["variant"].transform("nunique") > 1
    rows = []
    for labels, group in groups(_comparable(trials[has_variants], declared), ["model", *SETUP, "condition"]):
        of_variant = dict(list(group.groupby("variant", sort=False)))
        reference = _main_variant(group["variant"])
        for variant, its_trials in of_variant.items():
            paired = {} if variant == reference else _difference(its_trials, of_variant[reference], "change")
            if not paired:
                continue
            row = labels | {"variant": variant, "reference": reference} | outcomes(its_trials)
            if f"{variant} control" in of_variant:
                row |= _difference(its_trials, of_variant[f"{variant} control"], "over_control")
            rows.append(row | paired)
    return pd.DataFrame(rows)


def by_model(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Compare each model with the first, on the trials that both have."""
    if trials["model"].nunique() < 2:
        return pd.DataFrame()
    main = trials[trials["variant"] == trials.groupby("model")["variant"].transform(_main_variant)]
    rows = []
    for labels, group in groups(_comparable(main, declared), [*SHARED_BY_MODELS, "condition"]):
        (first, reference), *others = group.groupby(ARM, sort=False)
        for (model, variant), its_trials in others:
            row = labels | {"model": model, "variant": variant, "reference": arm_name(*first)}
            rows.append(row | outcomes(its_trials) | {"pairs": 0} | _difference(its_trials, reference, "change"))
    return pd.DataFrame(rows)
