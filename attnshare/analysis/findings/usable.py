"""Findings about the usable length, and about what each cause of failure costs."""

import math

import pandas as pd

from attnshare.analysis.display.numbers import cell, number, usable_length
from attnshare.analysis.findings.phrases import FEWEST_TRIALS_SHOWN, Claims, Row, sign_of
from attnshare.analysis.statistics.falling_curve import KEPT
from attnshare.analysis.statistics.groups import DESIGN, given, groups, untreated
from attnshare.analysis.statistics.intervals import FEWEST_FOR_FITS
from attnshare.analysis.statistics.multiplicity import clear_signs
from attnshare.results.declarations import Declarations


def usable_lengths(table: pd.DataFrame, declared: Declarations) -> Claims:
    """Without the outcome of the short prompt there is no real base, and so no finding."""
    table = untreated(table[~given(table, "base_length") & (table["n"] >= FEWEST_TRIALS_SHOWN)])
    for labels, group in groups(table, DESIGN):
        rows = [row for row in sorted(group.to_dict("records"), key=declared.place) if row["bound"] != "none"]
        if not rows:
            base = number(group["base_accuracy"].max(), "accuracy")
            yield labels, f"even the short prompt gets at most {base} right, so there is no usable length."
        elif any(map(_fails_as_given, rows)):
            sentence = (
                f"accuracy is already {number(rows[0]['given_accuracy'], 'accuracy')} as given, at about "
                f"{rows[0]['given_tokens']:,.0f} tokens, against {cell(rows[0], 'base_accuracy')} with the gold alone. "
                "So the rows' own distractors cost that much before any padding, and no usable length is given."
            )
            yield labels, sentence
        elif bounded := [row for row in rows if row["usable_length_low"] > 0 or row["usable_length_high"] < math.inf]:
            lengths = [f"{usable_length(row)} with {declared.condition(row).in_sentence}" for row in bounded]
            yield labels, f"the usable length, in tokens, is {'; '.join(lengths)}."


def _fails_as_given(row: Row) -> bool:
    """Tell whether the unpadded rows are shorter than the length at which the curve would fail, and fail already."""
    is_shorter = row.get("given_tokens", math.inf) < row["usable_length"]
    return bool(is_shorter and row["bound"] != "at_least" and row["given_accuracy"] < KEPT * row["base_accuracy"])


def at_telling_length(causes: pd.DataFrame) -> pd.DataFrame:
    """Keep one length for each design: the longest of those that have enough haystacks and compare the most causes.

    Where plain filler has made the model collapse, there is nothing left for other causes to cost, so that is no guide.
    """
    kept = []
    for _, group in groups(causes, DESIGN):
        group = group if group["collapsed"].all() else group[~group["collapsed"]]
        enough = group[group["haystacks"] >= min(FEWEST_FOR_FITS, group["haystacks"].max())]
        n_causes = enough.groupby("length")["cause"].transform("size")
        fullest = enough[n_causes == n_causes.max()]
        kept.append(fullest[fullest["length"] == fullest["length"].max()])
    return pd.concat(kept) if kept else causes


def costliest_cause(table: pd.DataFrame, declared: Declarations) -> Claims:
    def cost(row: Row) -> str:
        amount = f"{cell(row, 'cost')} nats"
        if declared.condition(row).rivals:
            amount += " beyond what a perfect reader pays"
        return f"{row['cause']} ({amount})"

    table = at_telling_length(table)
    table = table.assign(sign=clear_signs(table, ["cost"])["cost"])
    for labels, group in groups(table, DESIGN):
        first, second = group.nlargest(2, "cost").to_dict("records")
        start = f"at {first['length']:,} tokens, "
        if first["sign"] <= 0:
            yield labels, f"{start}even the largest cost, that of {cost(first)}, is not clearly above zero."
        elif sign_of(first, "lead") <= 0:
            yield labels, f"{start}these trials cannot tell which costs more: {cost(first)} or {cost(second)}."
        elif len(group) == 2:
            yield labels, f"{start}{cost(first)} costs more than {cost(second)}."
        else:
            yield labels, f"{start}the costliest cause is {cost(first)}, ahead of {cost(second)}."
