"""Findings about prompts of different lengths: accuracy, rivals and steering."""

import math
from collections.abc import Iterator

import pandas as pd

from attnshare.analysis.display.numbers import cell
from attnshare.analysis.findings.phrases import Claims, Row, accuracy_trend, under
from attnshare.analysis.statistics.groups import DESIGN, given, groups, has, unfixed
from attnshare.analysis.statistics.multiplicity import clear_signs
from attnshare.results.declarations import Declarations

WAYS_OF_ASKING = {"as_given": "as given", "gold_alone": "with the gold alone", "no_context": "closed-book"}  # by role


def benchmark_scores(table: pd.DataFrame, declared: Declarations) -> Claims:
    """Give a benchmark's scores by its own rule, which may give part marks."""
    if not has(table, "score", "length", "accuracy"):
        return
    for labels, group in groups(table.dropna(subset="score"), DESIGN):
        tasks = []
        for task, rows in groups(group, ["condition"]):
            scores = " and ".join(f"{cell(row, 'score')} at {row['length']:,.0f}" for row in rows.to_dict("records"))
            tasks.append(f"{scores} tokens on {task['condition']}")
        sentence = f"the benchmark's own score is {'; '.join(tasks)}."
        if (group["score"] > group["accuracy"] + 1e-9).any():
            sentence += " Accuracy counts only full marks."
        yield labels, sentence


def accuracy(table: pd.DataFrame, declared: Declarations) -> Claims:
    table = unfixed(table[given(table, "accuracy")])
    n_curves = len(list(groups(table[given(table, "length")], [*DESIGN, "condition", "filler"])))
    for labels, group in groups(table, DESIGN):
        # The table is sorted by length, so each role keeps its row at the longest one.
        by_role: dict[str, Row] = {declared.condition(row).role: row for row in group.to_dict("records")}
        if "as_given" in by_role:
            yield labels, _ways_of_asking(by_role)
        if trends := list(_trends(group, declared, n_curves)):
            yield labels, f"accuracy {'; it '.join(trends)}."
        calm, busy = by_role.get("calm"), by_role.get("busy")
        if (
            calm
            and busy
            and has(group, "length")
            and calm["length"] == busy["length"]
            and accuracy_trend(calm, busy, n_curves // 2)
        ):
            sentence = (
                f"at the same {calm['length']:,.0f} tokens, accuracy is "
                f"{cell(calm, 'accuracy')} with {declared.condition(calm).in_sentence} and "
                f"{cell(busy, 'accuracy')} with {declared.condition(busy).in_sentence}."
            )
            yield labels, sentence


def _ways_of_asking(by_role: dict[str, Row]) -> str:
    """Give the accuracy as given, with the gold alone and closed-book. Each sentence rests on one set of questions."""
    as_given, alone = by_role["as_given"], by_role.get("gold_alone")
    ways = {role: way for role, way in WAYS_OF_ASKING.items() if role in by_role}
    of_some = ""
    if alone and alone["n"] < as_given["n"]:
        del ways["gold_alone"]
        of_some = (
            f" On the {alone['n']:,} that have gold, it is {cell(as_given, 'accuracy_with_gold')} as given and "
            f"{cell(alone, 'accuracy')} with the gold alone."
        )
    rates = [f"{cell(by_role[role], 'accuracy')} {way}" for role, way in ways.items()]
    return f"accuracy is {', '.join(rates)} ({as_given['n']:,} questions).{of_some}"


def _trends(table: pd.DataFrame, declared: Declarations, n_curves: int) -> Iterator[str]:
    """Describe each curve whose accuracy clearly changes with length.

    A fall is measured from the curve's best point.
    """
    for _, curve in groups(table[given(table, "length") & given(table, "accuracy_low")], ["condition", "filler"]):
        rows = curve.to_dict("records")
        start, end = rows[0], rows[-1]
        if accuracy_trend(start, end, n_curves) < 0:
            start = max(rows, key=lambda row: row["accuracy"])
        trend, condition = accuracy_trend(start, end, n_curves), declared.condition(end)
        if trend and not condition.rivals:  # among equal rivals, accuracy says little
            yield (
                f"{'falls' if trend < 0 else 'rises'} from {cell(start, 'accuracy')} at {start['length']:,.0f} "
                f"tokens to {cell(end, 'accuracy')} at {end['length']:,.0f} with {condition.in_sentence}"
            )


def planted_rivals(table: pd.DataFrame, declared: Declarations) -> Claims:
    for labels, group in groups(table, [*DESIGN, "condition", "length", "rival_style"]):
        most = group.iloc[-1].to_dict()
        if most["rivals"] and has(group, "surprise"):
            length = f" of {labels['length']:,} tokens" if labels.get("length") else ""
            sentence = (
                f"{under(labels, declared)}{length} and {most['rivals']} {labels['rival_style']} rivals, the answer "
                f"costs {cell(most, 'surprise')} nats, where a perfect reader expects {most['ambiguity']:.2f}."
            )
            yield labels, sentence


def steering(table: pd.DataFrame, declared: Declarations) -> Claims:
    """Describe the dose that should help most: the highest on the needle, or the lowest on its rivals."""
    strongest = []
    for labels, group in groups(table, [*DESIGN, "condition", "rival_style", "planted", "target"]):
        doses = group[group["intervention"] == "top_heads"].sort_values("dose")
        if has(doses, "accuracy_change"):
            strongest.append(doses.index[-1 if labels["target"] == "needle" else 0])
    signs = clear_signs(table.loc[strongest], ["accuracy_change"])["accuracy_change"]
    for row, sign in zip(table.loc[strongest].to_dict("records"), signs, strict=True):
        start = under(row, declared)
        if pd.notna(row["planted"]) and row["planted"]:
            start += f" and {row['planted']:.0f} {row['rival_style']} rivals"
        dose = "knocking out" if row["dose"] == -math.inf else f"a dose of {cell(row, 'dose')} on"
        effect = "changes accuracy by" if sign else "shows no clear change of accuracy:"
        sentence = (
            f"{start}, {dose} the {row['target']} in the top heads {effect} {cell(row, 'accuracy_change')} points"
        )
        if control := cell(row, "accuracy_over_control"):
            sentence += f", and {control} against the same dose on random heads"
        yield row, f"{sentence}."
