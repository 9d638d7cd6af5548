"""Findings about gaps, positions and retrieved passages."""

import pandas as pd

from attnshare.analysis.display.numbers import cell
from attnshare.analysis.findings.phrases import Claims
from attnshare.analysis.statistics.groups import DESIGN, groups, has, unfixed
from attnshare.analysis.statistics.multiplicity import LEVEL, are_clear
from attnshare.results.declarations import Declarations

UNITS = {"accuracy": "points of accuracy", "loss": "nats"}


def gaps(table: pd.DataFrame, declared: Declarations) -> Claims:
    if not has(table, "accuracy"):
        return
    for labels, curve in groups(table, [*DESIGN, "condition"]):
        first, last = curve.iloc[0].to_dict(), curve.iloc[-1].to_dict()
        finding = (
            f"behind a {declared.condition(labels).in_table} gap, on {first['n']:,} questions, accuracy is "
            f"{cell(first, 'accuracy')} at {first['gap']:,} tokens and {cell(last, 'accuracy')} at {last['gap']:,}."
        )
        if first["accuracy_low"] <= first["chance"]:
            finding += " That is not clearly above chance to begin with."
        if last.get("empty", 0) > 0:
            finding += f" Replies with no option at the longest gap: {last['empty']:,.0f}."
        yield labels, finding


def position_effect(table: pd.DataFrame, declared: Declarations) -> Claims:
    clear = are_clear(table.reindex(columns=[f"{measure}_p" for measure in UNITS]))
    for row, is_clear in zip(table.to_dict("records"), clear.to_dict("records"), strict=True):
        start = f"with {row['size']} items and the {declared.condition(row).in_sentence} prompt, "
        clear_gaps = [
            f"{cell(row, f'{measure}_gap')} {unit} (p {cell(row, f'{measure}_p')})"
            for measure, unit in UNITS.items()
            if is_clear[f"{measure}_p"]
        ]
        if not clear_gaps:
            tests = f"p {cell(row, 'accuracy_p')} for accuracy and {cell(row, 'loss_p')} for loss"
            if any(row.get(f"{measure}_p", 1) < LEVEL for measure in UNITS):
                tests += ", before allowing for the number of tests"
            yield row, f"{start}a sample of {row['haystacks']:,} cannot tell whether position matters ({tests})."
            continue
        finding = f"{start}the best position beats the worst by {' and '.join(clear_gaps)}."
        if is_clear["loss_p"] and pd.notna(row.get("remaining_low")):
            finding += f" With the share held fixed, {cell(row, 'remaining')} of the effect on loss remains."
        yield row, finding


def gold_alone(table: pd.DataFrame, declared: Declarations) -> Claims:
    """Warn where the model mostly fails even with the gold item alone."""
    for row in table[declared.has_role(table, "gold_alone")].to_dict("records"):
        if row.get("accuracy", 1) < 0.5:
            sentence = (
                f"even with the gold item alone, accuracy is {cell(row, 'accuracy')}, so most "
                "failures are not about position."
            )
            yield row, sentence


def retrieval(table: pd.DataFrame, declared: Declarations) -> Claims:
    if not has(table, "recall", "accuracy"):
        return
    for labels, curve in groups(unfixed(table[table["size"] > 0]), DESIGN):
        first, last = curve.iloc[0].to_dict(), curve.iloc[-1].to_dict()
        sentence = (
            f"with {first['size']} and {last['size']} retrieved passages, recall is "
            f"{cell(first, 'recall')} and {cell(last, 'recall')}, and accuracy {cell(first, 'accuracy')} and "
            f"{cell(last, 'accuracy')}."
        )
        yield labels, sentence
