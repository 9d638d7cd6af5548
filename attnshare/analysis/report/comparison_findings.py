"""Findings that compare one model with another, or a variant with its model."""

from collections.abc import Iterator, Sequence

import pandas as pd

from attnshare.analysis.report.numbers import cell
from attnshare.analysis.report.phrases import Row, sign_of
from attnshare.analysis.results.declarations import Declarations
from attnshare.analysis.statistics.groups import ARM, DESIGN, describe, groups, has
from attnshare.folder import BASE

# The measures by which two arms are compared, the most telling first. Each has its unit, and verbs for up and down.
MEASURES = (
    ("accuracy", "points", "is more accurate than", "is less accurate than"),
    ("loss", "nats", "loses more than", "loses less than"),
    ("lp_long", "nats", "finds the answer likelier than", "finds the answer less likely than"),
)
SAME_NATS = 1e-4  # a change that is smaller than this is rounding


def models(table: pd.DataFrame, declared: Declarations) -> Iterator[str]:
    for labels, group in groups(table, [*DESIGN, "reference"]):
        name = describe({key: labels[key] for key in ARM})
        yield _comparison(group.to_dict("records"), "change", name, labels["reference"], declared)


def variants(table: pd.DataFrame, declared: Declarations) -> Iterator[str]:
    for labels, group in groups(table, [*DESIGN, "reference"]):
        name, rows = describe({key: labels[key] for key in ARM}), group.to_dict("records")
        reference = "the model itself" if labels["reference"] == BASE else f"[{labels['reference']}]"
        yield _comparison(rows, "change", name, reference, declared)
        if has(group, "loss_over_control"):
            yield _comparison(rows, "over_control", name, "its random-head control", declared)


def _comparison(rows: Sequence[Row], suffix: str, one: str, other: str, declared: Declarations) -> str:
    """Compare two arms, which have a row for each condition, by the first measure that tells them apart."""
    n_pairs = sum(row["pairs"] for row in rows)
    if not n_pairs:
        return f"{one} and {other} have no trials in common, so they cannot be paired. Run both with the same settings."
    if all(_is_unchanged(row, suffix) for row in rows):
        return (
            f"{one} gives the same results as {other} in all {n_pairs:,} pairs: it changes nothing that they measure."
        )
    for measure, unit, up, down in MEASURES:
        column = f"{measure}_{suffix}"
        claims = []
        for sign, verb in ((1, up), (-1, down)):
            where = [
                f"{declared.condition(row).in_sentence} ({cell(row, column)} {unit})"
                for row in rows
                if sign_of(row, column) == sign
            ]
            if where:
                claims.append(f"{verb} {other} on {', '.join(where)}")
        if claims:
            return f"{one} {', and '.join(claims)}."
    return f"These trials cannot tell {one} from {other}, in accuracy or in loss ({n_pairs:,} pairs)."


def _is_unchanged(row: Row, suffix: str) -> bool:
    """Tell whether the loss and the log-probability moved by no more than rounding, with no spread either."""
    ends = [row.get(f"{measure}_{suffix}{end}") for measure in ("loss", "lp_long") for end in ("", "_low", "_high")]
    known = [abs(value) for value in ends if value is not None and pd.notna(value)]
    return len(known) >= 3 and max(known) < SAME_NATS and not row.get(f"accuracy_{suffix}")
