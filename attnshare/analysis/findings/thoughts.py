"""Say what a thought gains and costs, and where the answer was lost."""

import pandas as pd

from attnshare.analysis.display.numbers import cell, number
from attnshare.analysis.findings.phrases import Claims, Row, under
from attnshare.analysis.statistics.multiplicity import clear_signs
from attnshare.results.declarations import Declarations

VERBS = {1: "raises accuracy", 0: "does not clearly change accuracy", -1: "lowers accuracy"}


def thoughts(table: pd.DataFrame, declared: Declarations) -> Claims:
    signs = clear_signs(table, ["accuracy_change"])["accuracy_change"]
    for row, sign in zip(table.to_dict("records"), signs, strict=True):
        start = f"{under(row, declared)}, a thought"
        if pd.notna(row.get("accuracy_change")):
            before, after = (number(row[column], "accuracy") for column in ("plain_accuracy", "accuracy"))
            start += f" {VERBS[sign]}, from {before} to {after} ({cell(row, 'accuracy_change')} points), and"
        sentences = [f"{start} takes {row['thought_tokens']:,.0f} tokens on average.", _failures(row)]
        sentences.append(
            f"Of {row['n']:,} thoughts, {row['unfinished_thoughts']:,} ran out of budget "
            f"and {row['empty_thoughts']:,} {'was' if row['empty_thoughts'] == 1 else 'were'} empty."
        )
        yield row, " ".join(filter(None, sentences))


def _failures(row: Row) -> str:
    n_wrong = row.get("never_found", 0) + row.get("found_then_lost", 0)
    if not n_wrong > 0:
        return ""
    return (
        f"Of {n_wrong:,.0f} wrong, the thought never found the answer in {row['never_found']:,.0f}, "
        f"and found it and then lost it in {row['found_then_lost']:,.0f}."
    )
