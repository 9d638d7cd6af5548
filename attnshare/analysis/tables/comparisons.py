"""Paired differences between the variants of a model, and between models. They share their seeds or their questions."""

from collections.abc import Sequence
from itertools import compress

import pandas as pd

from attnshare.analysis.statistics.groups import ARM, SETUP, Labels, groups, has, untreated, varying, with_planted
from attnshare.analysis.statistics.multiplicity import clear_signs
from attnshare.analysis.statistics.outcomes import changes, outcomes
from attnshare.analysis.tables.lengths import SAME_TRIAL
from attnshare.results.declarations import Declarations
from attnshare.results.folder import BASE, arm_name, without_fix

# Rivals that arose by chance depend on the tokenizer, so only planted ones are among these.
PAIRED_ON = [*SAME_TRIAL, "size", "position", "gap", "rival_style", "planted"]
# A base model and its tuned twin answer the same questions, though only one takes a chat template.
SHARED_BY_MODELS = [key for key in SETUP if key not in ("chat_template", "top_k")]
# Two variants that were asked in different words still answer the same questions.
WORDING = ("wording", "evidence", "chat_template")
MEASURES = ("accuracy", "loss", "lp_long")  # by which two models can be found to differ, the most telling first
# A variant moves its short prompt too. One that harms both prompts would have the lower loss, and seem the better.
VARIANT_MEASURES = ("accuracy", "lp_long")


def _comparable(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    return with_planted(untreated(trials[~declared.is_baseline(trials)], ["intervention"]))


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


def _main_variant(variants: pd.Series, wanted: str | None = None) -> str:
    """Name the variant that stands for a model: the wanted one, or the model itself, or else the first that was run."""
    return next((name for name in (wanted, BASE) if name and (variants == name).any()), str(variants.iloc[0]))


def signs(table: pd.DataFrame, suffix: str, measures: Sequence[str]) -> pd.DataFrame:
    """Give the sign of each difference that is clear, after correcting for all the table's comparisons."""
    return clear_signs(table, [f"{measure}_{suffix}" for measure in measures])


def with_differences(table: pd.DataFrame, measures: Sequence[str] = MEASURES) -> pd.DataFrame:
    """Add `differs`, which says if any of these measures has clearly changed, and `differs_in`, which names them."""
    if table.empty:
        return table
    clear = clear_signs(table, [f"{measure}_change" for measure in measures]) != 0
    names = [", ".join(compress(measures, flags)) or "nothing" for flags in clear.to_numpy()]
    return table.assign(differs=clear.any(axis=1), differs_in=names)


def by_variant(trials: pd.DataFrame, declared: Declarations, wanted: str | None = None) -> pd.DataFrame:
    """Compare each variant with its model's main one, an ablation with its control, and a fix with its plain run."""
    has_variants = trials.groupby("model")["variant"].transform("nunique") > 1
    mixed = {key for _, of_arm in groups(trials[has_variants], ARM) for key in varying(of_arm, WORDING)}
    setup = [key for key in SETUP if key not in WORDING or key in mixed]
    rows = []
    for labels, group in groups(_comparable(trials[has_variants], declared), ["model", *setup, "condition"]):
        of_variant = {named["variant"]: its_trials for named, its_trials in groups(group, ["variant"])}
        main = _main_variant(group["variant"], wanted)
        for variant, its_trials in of_variant.items():
            row = labels | {key: its_trials[key].iloc[0] for key in WORDING if key in its_trials}
            row |= {"variant": variant, "reference": main}
            if has(its_trials, "fix"):
                row["fix"] = its_trials["fix"].iloc[0]
                if main != wanted:
                    row["reference"] = without_fix(variant, row["fix"])
            if variant == row["reference"] or row["reference"] not in of_variant:
                continue
            paired = paired_difference(its_trials, of_variant[row["reference"]], "change")
            if f"{variant} control" in of_variant:
                row |= paired_difference(its_trials, of_variant[f"{variant} control"], "over_control")
            if paired:
                rows.append(row | outcomes(its_trials) | paired)
    return with_differences(pd.DataFrame(rows), VARIANT_MEASURES)


def by_model(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Compare each model with the first, on the trials that both have."""
    if trials["model"].nunique() < 2:
        return pd.DataFrame()
    main = trials[trials["variant"] == trials.groupby("model")["variant"].transform(_main_variant)]
    rows = []
    for labels, group in groups(_comparable(main, declared), [*SHARED_BY_MODELS, "condition"]):
        (first, reference), *others = group.groupby(ARM, sort=False)
        for (model, variant), its_trials in others:
            row = labels | {"model": model, "variant": variant, "reference": arm_name(*first)} | outcomes(its_trials)
            rows.append(row | {"pairs": 0} | paired_difference(its_trials, reference, "change"))
    return with_differences(pd.DataFrame(rows))
