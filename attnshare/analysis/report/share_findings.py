"""Findings about the share as a predictor of the loss."""

from collections.abc import Iterator

import pandas as pd

from attnshare.analysis.report.numbers import cell, number
from attnshare.analysis.report.phrases import headline, sign_of, subject
from attnshare.analysis.results.declarations import Declarations
from attnshare.analysis.statistics.groups import DESIGN, given, groups

VERDICTS = {
    0: "these trials cannot tell whether the needle's share or length predicts the loss better",
    1: "the needle's share predicts the loss better than length does",
    -1: "the needle's share predicts the loss worse than length does",
}


def regression(table: pd.DataFrame, declared: Declarations) -> Iterator[str]:
    leading = headline(table[~given(table, "size")], declared)
    if leading.duplicated([key for key in DESIGN if key in leading]).any():  # the fits are grouped by a label
        return
    for row in leading.to_dict("records"):
        start = f"{subject(row, declared)}: "
        if pd.notna(row.get("r2_length")):
            yield (
                f"{start}{VERDICTS[sign_of(row, 'r2_difference')]} (R² {number(row['r2_share'], 'r2')} against "
                f"{number(row['r2_length'], 'r2')}; difference {cell(row, 'r2_difference')}; {row['n']:,} trials in "
                f"{row['haystacks']:,} haystacks)."
            )
        elif pd.notna(row["r2_share_low"]):
            yield f"{start}the needle's share gives R² {cell(row, 'r2_share')}; there are no lengths to compare."
        if pd.notna(row.get("share_at_half_low")) and row["share_at_half_high"] < 4 * row["share_at_half_low"]:
            yield f"{start}accuracy crosses 50% at a share of {cell(row, 'share_at_half')}."


def deciding_token(table: pd.DataFrame, declared: Declarations) -> Iterator[str]:
    for row in headline(table, declared).to_dict("records"):
        if sign := sign_of(row, "r2_gain"):
            yield (
                f"{subject(row, declared)}: the share predicts {'better' if sign > 0 else 'worse'} when it is read at "
                f"the deciding token (R² {number(row['r2_answer'], 'r2')}; a change of {cell(row, 'r2_gain')})."
            )


def hops(table: pd.DataFrame, declared: Declarations) -> Iterator[str]:
    for labels, group in groups(headline(table, declared), [*DESIGN, "condition"]):
        rows = [row for row in group.to_dict("records") if sign_of(row, "share_drop") > 0]
        if rows:
            drops = ", ".join(f"{row['hop']} (by {cell(row, 'share_drop')})" for row in rows)
            yield f"{subject(labels, declared)}: wrong answers have less share on gold document {drops}."
