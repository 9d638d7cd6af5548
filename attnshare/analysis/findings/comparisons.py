"""Findings that compare one model with another, or a variant with its model."""

import pandas as pd

from attnshare.analysis.display.numbers import cell
from attnshare.analysis.findings.phrases import Claims, Row, under
from attnshare.analysis.statistics.groups import ARM, DESIGN, describe, given, groups, has, unfixed
from attnshare.analysis.statistics.multiplicity import ROUNDING
from attnshare.analysis.tables.comparisons import MEASURES, VARIANT_MEASURES, signs
from attnshare.results.declarations import Declarations
from attnshare.results.folder import BASE

WORDS = {  # each measure's unit, and its verbs for up and down
    "accuracy": ("points", "is more accurate than", "is less accurate than"),
    "loss": ("nats", "loses more than", "loses less than"),
    "lp_long": ("nats", "finds the answer likelier than", "finds the answer less likely than"),
}


def models(table: pd.DataFrame, declared: Declarations) -> Claims:
    clear = signs(table, "change", MEASURES)
    for labels, group in groups(table, [*DESIGN, "reference"]):
        yield {}, _comparison(group, clear, "change", labels["reference"], declared)


def variants(table: pd.DataFrame, declared: Declarations) -> Claims:
    clear, clear_of_control = (signs(table, suffix, VARIANT_MEASURES) for suffix in ("change", "over_control"))
    for labels, group in groups(unfixed(table), [*DESIGN, "reference"]):
        yield {}, _comparison(group, clear, "change", _named(labels["reference"]), declared)
        if has(group, "loss_over_control"):
            yield {}, _comparison(group, clear_of_control, "over_control", "its random-head control", declared)


def fixes(table: pd.DataFrame, declared: Declarations) -> Claims:
    """Fixes have a finding of their own, about accuracy. This adds the rest, and only where a fix differs."""
    clear = signs(table, "change", VARIANT_MEASURES)
    for labels, group in groups(table[given(table, "fix") & table["differs"]], [*DESIGN, "reference"]):
        yield {}, _comparison(group, clear, "change", _named(labels["reference"]), declared)


def _named(variant: str) -> str:
    return "the model itself" if variant == BASE else f"[{variant}]"


def _comparison(table: pd.DataFrame, clear: pd.DataFrame, suffix: str, other: str, declared: Declarations) -> str:
    """Say how two variants differ in each condition, by the first measure in which that is clear."""
    rows = table.to_dict("index")
    one = describe(table.iloc[0].reindex(ARM).to_dict())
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
        return f"These trials cannot tell {one} from {other}, in accuracy or in {second} ({n_pairs:,} pairs)."
    claims = [f"{verb} {other} {', '.join(places)}" for verb, places in places_by_verb.items()]
    return f"{one} {', and '.join(claims)}."


def _is_unchanged(row: Row, suffix: str) -> bool:
    """Tell whether the loss and the log-probability moved by no more than rounding, with no spread either."""
    ends = [row.get(f"{measure}_{suffix}{end}") for measure in ("loss", "lp_long") for end in ("", "_low", "_high")]
    known = [abs(value) for value in ends if value is not None and pd.notna(value)]
    return len(known) >= 3 and max(known) < ROUNDING and not row.get(f"accuracy_{suffix}")
