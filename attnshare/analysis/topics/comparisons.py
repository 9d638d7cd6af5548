"""Paired differences between the variants of a model, and between models."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
from matplotlib.ticker import MaxNLocator

from attnshare.analysis.display.numbers import cell
from attnshare.analysis.display.phrases import AFTER_CORRECTION, Claims, Row, sign_of, under
from attnshare.analysis.plots.curves import draw_along
from attnshare.analysis.plots.layout import Drawn
from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.plots.style import as_text
from attnshare.analysis.renaming import as_measured
from attnshare.analysis.statistics.groups import (
    DESIGN,
    MODEL_VARIANT,
    SETUP,
    Labels,
    describe,
    groups,
    unfixed,
    untreated,
    varying,
    with_planted,
)
from attnshare.analysis.statistics.multiplicity import ROUNDING
from attnshare.analysis.statistics.outcomes import outcomes
from attnshare.analysis.statistics.pairs import paired_difference, signs, with_differences
from attnshare.analysis.statistics.variant_names import numbered
from attnshare.analysis.topic import Table, Topic, Writer
from attnshare.defaults import BASE
from attnshare.errors import AttnshareError
from attnshare.results.column_types import given, has
from attnshare.results.declarations import Declarations
from attnshare.results.folder import full_name, without_fix

# A base model and its tuned twin answer the same questions, though only one takes a chat template.
SHARED_BY_MODELS = [key for key in SETUP if key not in ("chat_template", "top_k")]
# Two variants that were asked in different words still answer the same questions.
WORDING = ("wording", "evidence", "chat_template")
MEASURES = ("accuracy", "loss", "lp_long")  # by which two models can be found to differ, the most telling first
# A variant moves its short prompt too. One that harms both prompts would have the lower loss, and seem the better.
VARIANT_MEASURES = ("accuracy", "lp_long")
WORDS = {  # each measure's unit, and its verbs for up and down
    "accuracy": ("points", "is more accurate than", "is less accurate than"),
    "loss": ("nats", "loses more than", "loses less than"),
    "lp_long": ("nats", "finds the answer likelier than", "finds the answer less likely than"),
}


def _comparable(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    return with_planted(untreated(trials[~declared.is_baseline(trials)], ["intervention"]))


def _main_variant(variants: pd.Series, wanted: str | None = None) -> str:
    """Name the variant that stands for a model: the wanted one, or the model itself, or else the first that was run."""
    return next((name for name in (wanted, BASE) if name and (variants == name).any()), str(variants.iloc[0]))


def by_variant(trials: pd.DataFrame, declared: Declarations, wanted: str | None = None) -> pd.DataFrame:
    """Compare each variant with its model's main one, an ablation with its control, and a fix with its plain run."""
    has_variants = trials.groupby("model")["variant"].transform("nunique") > 1
    mixed = {
        key for _, of_variant in groups(trials[has_variants], MODEL_VARIANT) for key in varying(of_variant, WORDING)
    }
    setup = [key for key in SETUP if key not in WORDING or key in mixed]
    rows = []
    for labels, group in groups(_comparable(trials[has_variants], declared), ["model", *setup, "condition"]):
        of_variant = {named["variant"]: its_trials for named, its_trials in groups(group, ["variant"])}
        main = _main_variant(group["variant"], wanted)
        for variant, its_trials in of_variant.items():
            row = labels | {key: its_trials[key].iloc[0] for key in WORDING if key in its_trials}
            row |= {"variant": variant, "reference": main}
            if has(its_trials, "compressed_by"):
                row["compressed_by"] = its_trials["compressed_by"].iloc[0]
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
        (first, reference), *others = group.groupby(MODEL_VARIANT, sort=False)
        for (model, variant), its_trials in others:
            row = labels | {"model": model, "variant": variant, "reference": full_name(*first)} | outcomes(its_trials)
            rows.append(row | {"pairs": 0} | paired_difference(its_trials, reference, "change"))
    return with_differences(pd.DataFrame(rows), MEASURES)


def _of_models(table: pd.DataFrame, declared: Declarations) -> Claims:
    clear = signs(table, "change", MEASURES)
    for labels, group in groups(table, [*DESIGN, "reference"]):
        yield _setup(labels, table), _comparison(group, clear, "change", labels["reference"], declared)


def _of_variants(table: pd.DataFrame, declared: Declarations) -> Claims:
    clear, clear_of_control = (signs(table, suffix, VARIANT_MEASURES) for suffix in ("change", "over_control"))
    for labels, group in groups(_without_tables_of_their_own(table), [*DESIGN, "reference"]):
        yield _setup(labels, table), _comparison(group, clear, "change", _named(labels["reference"]), declared)
        if has(group, "loss_over_control"):
            yield (
                _setup(labels, table),
                _comparison(group, clear_of_control, "over_control", "its random-head control", declared),
            )


def _of_fixes(table: pd.DataFrame, declared: Declarations) -> Claims:
    """Fixes have a finding of their own, about accuracy. This adds the rest, and only where a fix differs."""
    clear = signs(table, "change", VARIANT_MEASURES)
    for labels, group in groups(table[given(table, "fix") & table["differs"]], [*DESIGN, "reference"]):
        yield _setup(labels, table), _comparison(group, clear, "change", _named(labels["reference"]), declared)


def _setup(labels: Labels, table: pd.DataFrame) -> Labels:
    """Give a comparison's setup, if the table has several. Its sentence names the two that are compared."""
    has_several = bool(varying(table, [key for key in SHARED_BY_MODELS if key not in WORDING]))
    return {key: labels[key] for key in SHARED_BY_MODELS if key in labels} if has_several else {}


def _without_tables_of_their_own(table: pd.DataFrame) -> pd.DataFrame:
    return table[~given(table, "fix", "compressed_by")]


def _named(variant: str) -> str:
    return "the model itself" if variant == BASE else f"[{variant}]"


def _comparison(table: pd.DataFrame, clear: pd.DataFrame, suffix: str, other: str, declared: Declarations) -> str:
    """Say how two variants differ in each condition, by the first measure in which that is clear."""
    rows = table.to_dict("index")
    one = describe(table.iloc[0].reindex(MODEL_VARIANT).to_dict())
    n_pairs = table["pairs"].sum()
    if not n_pairs:
        return f"{one} and {other} have no trials in common, so they cannot be paired. Run both with the same settings."
    if all(_is_unchanged(row, suffix) for row in rows.values()):
        return (
            f"{one} gives the same results as {other} in all {n_pairs:,} pairs: it changes nothing that they measure."
        )
    places_by_verb: dict[str, list[str]] = {}
    measures = [column.removesuffix(f"_{suffix}") for column in clear]
    for measure in measures:
        column, (unit, up, down) = f"{measure}_{suffix}", WORDS[measure]
        for index in [index for index in rows if clear.at[index, column]]:
            row = rows.pop(index)
            place = f"{under(row, declared)} ({cell(row, column)} {unit})"
            places_by_verb.setdefault(up if row[column] > 0 else down, []).append(place)
    if not places_by_verb:
        second = "loss" if "loss" in measures else "the answer's log-probability"
        sentence = f"These trials cannot tell {one} from {other}, in accuracy or in {second} ({n_pairs:,} pairs)."
        if any(sign_of(row, f"{measure}_{suffix}") for row in rows.values() for measure in measures):
            sentence += f" An interval excludes zero, but not {AFTER_CORRECTION}."
        return sentence
    claims = [f"{verb} {other} {', '.join(places)}" for verb, places in places_by_verb.items()]
    return f"{one} {', and '.join(claims)}."


def _is_unchanged(row: Row, suffix: str) -> bool:
    """Tell whether the loss and the log-probability moved by no more than rounding, with no spread either."""
    ends = [row.get(f"{measure}_{suffix}{end}") for measure in ("loss", "lp_long") for end in ("", "_low", "_high")]
    known = [abs(value) for value in ends if value is not None and pd.notna(value)]
    return len(known) >= 3 and max(known) < ROUNDING and not row.get(f"accuracy_{suffix}")


def plot_numbered(trials: pd.DataFrame, measure: str, panel: Panel) -> None:
    """Plot across the variants that are named by a number, such as the checkpoints of a training run."""
    trials = unfixed(untreated(trials[~panel.declared.is_baseline(trials)]))
    variants = as_measured(trials)["variant"]
    word, numbers = numbered(variants.unique())
    if not numbers:
        raise AttnshareError("This plot needs two or more variants that are named by a number, such as step100.")
    trials = trials.assign(checkpoint=variants.map(numbers), variant=BASE)
    apart = ("condition", "filler", "size", "gap")
    draw_along(trials, "checkpoint", measure, replace(panel, model_variants=()), apart=apart)
    panel.ax.set_xlabel(as_text(word.capitalize() or "Variant"))
    panel.ax.xaxis.set_major_locator(MaxNLocator(4, integer=all(value % 1 == 0 for value in numbers.values())))


def _figures(sheet: Sheet, trials: pd.DataFrame) -> Iterator[Drawn]:
    with_policy = trials.loc[given(trials, "cache_kept"), "variant"]  # the number in such a name is no step of training
    plain = unfixed(trials[~trials["variant"].isin(with_policy)])
    if numbered(as_measured(plain)["variant"].unique())[1] and has(untreated(plain), "loss"):
        figure = sheet.by_measure(plain, plot_numbered, "share", "loss", "accuracy")
        caption = "The share and the loss across the numbered variants, on the same trials."
        yield Drawn("across_variants", "checkpoints", figure, caption)


TOPIC = Topic(
    tables=[
        Table(
            "variants",
            "Each variant against its reference, paired",
            "variant reference condition pairs accuracy_change lp_long_change share_change "
            "accuracy_over_control differs_in",
            lambda study: by_variant(study.once, study.declared, study.reference),
            rank=40,
            in_summary=_without_tables_of_their_own,
        ),
        Table(
            "models",
            "Each model against the first, paired",
            "model reference condition pairs accuracy_change loss_change lp_long_change share_change "
            "accuracy_over_control differs_in",
            lambda study: by_model(study.once, study.declared),
            rank=200,
        ),
    ],
    headings={
        "differs_in": "differs in, after correction",
        "loss_change": "loss change, nats",
        "lp_long_change": "log-probability change",
    },
    writers=[
        Writer("models", _of_models, rank=60),
        Writer("variants", _of_variants, rank=70, figure="checkpoints"),
        Writer("variants", _of_fixes, rank=240),
    ],
    figures_of_setup=_figures,
)
