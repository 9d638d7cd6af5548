"""Findings about the share as a predictor of the loss."""

import pandas as pd

from attnshare.analysis.display.numbers import cell, number
from attnshare.analysis.findings.phrases import Claims, Row, headline, large_enough, under
from attnshare.analysis.statistics.groups import DESIGN, given, groups
from attnshare.analysis.statistics.multiplicity import clear_signs
from attnshare.results.declarations import Declarations
from attnshare.share import TOP_K

VERDICTS = {
    0: "these trials cannot tell whether {} or length predicts the loss better",
    1: "{} predicts the loss better than length does",
    -1: "{} predicts the loss worse than length does",
}


def _leading_fits(table: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    leading = headline(table[~given(table, "size")], declared)
    is_by_label = leading.duplicated([key for key in DESIGN if key in leading]).any()
    return leading.iloc[:0] if is_by_label else large_enough(leading)


def regression(table: pd.DataFrame, declared: Declarations) -> Claims:
    leading = _leading_fits(table, declared)
    signs = clear_signs(leading, ["r2_difference", "r2_ratio_difference"])
    for row, sign in zip(leading.to_dict("records"), signs.to_dict("records"), strict=True):
        start = _start(row, declared)
        if pd.notna(row.get("r2_length")):
            verdict = VERDICTS[sign["r2_difference"]].format("the needle's share")
            sentence = (
                f"{start}, {verdict} (R² {number(row['r2_share'], 'r2')} against {number(row['r2_length'], 'r2')}; "
                f"difference {cell(row, 'r2_difference')}; {row['n']:,} trials in {row['haystacks']:,} haystacks)."
            )
        elif pd.notna(row["r2_share_low"]):
            sentence = f"{start}, the needle's share gives R² {cell(row, 'r2_share')}; there are no lengths to compare."
        else:
            continue
        if pd.notna(row.get("r2_ratio_low")):
            sentence += f" The fall of attention on the answer's own words gives R² {cell(row, 'r2_ratio')}"
            if row["n_ratio"] < row["n"]:
                sentence += f" on the {row['n_ratio']:,.0f} trials whose gold has those words"
            sentence += ", clearly more than length." if sign["r2_ratio_difference"] > 0 else "."
        if row.get("left_out", 0) > 0:
            sentence += f" Questions left out, since the gold alone does not give their answer: {row['left_out']:,.0f}."
        yield row, sentence


def _start(row: Row, declared: Declarations) -> str:
    return f"on known questions, {under(row, declared)}" if row.get("known") is True else under(row, declared)


def share_at_half(table: pd.DataFrame, declared: Declarations) -> Claims:
    for row in _leading_fits(table, declared).to_dict("records"):
        if pd.notna(row.get("share_at_half_low")) and row["share_at_half_high"] < 4 * row["share_at_half_low"]:
            yield row, f"{_start(row, declared)}, accuracy crosses 50% at a share of {cell(row, 'share_at_half')}."


def deciding_token(table: pd.DataFrame, declared: Declarations) -> Claims:
    leading = large_enough(headline(table, declared))
    for row, sign in zip(leading.to_dict("records"), clear_signs(leading, ["r2_gain"])["r2_gain"], strict=True):
        if sign:
            sentence = (
                f"{_start(row, declared)}, the share predicts {'better' if sign > 0 else 'worse'} when it is read at "
                f"the deciding token (R² {number(row['r2_answer'], 'r2')}; a change of {cell(row, 'r2_gain')})."
            )
            yield row, sentence


def hops(table: pd.DataFrame, declared: Declarations) -> Claims:
    leading = headline(table, declared)
    dropped = leading[clear_signs(leading, ["share_drop"])["share_drop"] > 0]
    for labels, group in groups(dropped, [*DESIGN, "condition"]):
        drops = ", ".join(f"{row['hop']} (by {cell(row, 'share_drop')})" for row in group.to_dict("records"))
        yield labels, f"{under(labels, declared)}, wrong answers have less share on gold document {drops}."


def written(table: pd.DataFrame, declared: Declarations) -> Claims:
    for labels, group in groups(large_enough(table[table["n_heads"] == TOP_K]), [*DESIGN, "condition"]):
        r2 = {row["chosen_by"]: cell(row, "r2") for row in group.to_dict("records")}
        sentence = (
            f"{under(labels, declared)}, the {TOP_K} heads that write most predict the loss with a held-out "
            f"R² of {r2['writing']}. The heads that attend most give {r2['attending']}, and random ones {r2['random']}."
        )
        yield labels, sentence
