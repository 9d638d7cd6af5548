"""Findings about prompts of different lengths: accuracy, the usable length, its causes, rivals and steering."""

import math
from collections.abc import Iterator

import pandas as pd

from attnshare.analysis.report.numbers import cell, number
from attnshare.analysis.report.phrases import Row, accuracy_trend, sign_of, subject
from attnshare.analysis.results.declarations import Declarations
from attnshare.analysis.statistics.groups import DESIGN, describe, given, groups, has, untreated

LEAST_BASE = 0.5  # with less accuracy than this on the short prompt, no length is usable
ROUGH = " (* an estimate that more trials could move)"
WAYS_OF_ASKING = {"as_given": "as given", "gold_alone": "with the gold alone", "no_context": "closed-book"}  # by role


def benchmark_scores(table: pd.DataFrame, declared: Declarations) -> Iterator[str]:
    """Give a benchmark's scores by its own rule, which may give part marks."""
    if not has(table, "score", "length", "accuracy"):
        return
    for labels, group in groups(table.dropna(subset="score"), DESIGN):
        tasks = []
        for task, rows in groups(group, ["condition"]):
            scores = " and ".join(f"{cell(row, 'score')} at {row['length']:,.0f}" for row in rows.to_dict("records"))
            tasks.append(f"{scores} tokens on {task['condition']}")
        sentence = f"{describe(labels)}: the benchmark's own score is {'; '.join(tasks)}."
        if (group["score"] > group["accuracy"] + 1e-9).any():
            sentence += " Accuracy counts only full marks."
        yield sentence


def usable_lengths(table: pd.DataFrame, declared: Declarations) -> Iterator[str]:
    for labels, group in groups(untreated(table), DESIGN):
        best_base = group["base_accuracy"].max()
        if best_base < LEAST_BASE:
            base = number(best_base, "accuracy")
            yield f"{describe(labels)}: even the shortest prompt gets at most {base} right, so no length is usable."
        elif (group["bound"] == "measured").any() or group["usable_length"].max() >= 256:
            rows = sorted(group.to_dict("records"), key=lambda row: (row["bound"] == "below", -row["usable_length"]))
            lengths = "; ".join(_usable_length(row, declared) for row in rows)
            is_rough = any(not row["certain"] and row["base_accuracy"] >= LEAST_BASE for row in rows)
            yield f"{describe(labels)}: the usable length, in tokens, is {lengths}{ROUGH if is_rough else ''}."


def _usable_length(row: Row, declared: Declarations) -> str:
    condition = declared.condition(row).in_sentence
    if row["base_accuracy"] < LEAST_BASE:
        return f"none with {condition}, which starts at {cell(row, 'base_accuracy')} right"
    bound = {"below": "under ", "at_least": "at least ", "measured": ""}[row["bound"]]
    return f"{bound}{row['usable_length']:,}{'' if row['certain'] else '*'} with {condition}"


def costliest_cause(table: pd.DataFrame, declared: Declarations) -> Iterator[str]:
    def cost(row: Row) -> str:
        amount = f"{cell(row, 'cost')} nats"
        if declared.condition(row).rivals:
            amount += " beyond what a perfect reader pays"
        if "share" in row:
            amount += f", share {number(row['share'], 'share')}"
        return f"{row['cause']} ({amount})"

    for labels, group in groups(table, DESIGN):
        longest = group[group["length"] == group["length"].max()]
        first, second = longest.nlargest(2, "cost").to_dict("records")
        start = f"{describe(labels)}: at {first['length']:,} tokens, "
        if sign_of(first, "cost") <= 0:
            yield f"{start}even the largest cost, that of {cost(first)}, is not clearly above zero."
        elif sign_of(first, "lead") <= 0:
            yield f"{start}these trials cannot tell which costs more: {cost(first)} or {cost(second)}."
        elif len(longest) == 2:
            yield f"{start}{cost(first)} costs more than {cost(second)}."
        else:
            yield f"{start}the costliest cause is {cost(first)}, ahead of {cost(second)}."


def accuracy(table: pd.DataFrame, declared: Declarations) -> Iterator[str]:
    for labels, group in groups(table[given(table, "accuracy")], DESIGN):
        # The table is sorted by length, so each role keeps its row at the longest one.
        by_role: dict[str, Row] = {declared.condition(row).role: row for row in group.to_dict("records")}
        if "as_given" in by_role:
            rates = [
                f"{cell(row, 'accuracy')} {way}" for role, way in WAYS_OF_ASKING.items() if (row := by_role.get(role))
            ]
            yield f"{describe(labels)}: accuracy is {', '.join(rates)} ({by_role['as_given']['n']:,} questions)."
        if trends := list(_trends(group, declared)):
            yield f"{describe(labels)}: accuracy {'; it '.join(trends)}."
        calm, busy = by_role.get("calm"), by_role.get("busy")
        if calm and busy and has(group, "length") and calm["length"] == busy["length"] and accuracy_trend(calm, busy):
            yield (
                f"{describe(labels)}: at the same {calm['length']:,.0f} tokens, accuracy is "
                f"{cell(calm, 'accuracy')} with {declared.condition(calm).in_sentence} and "
                f"{cell(busy, 'accuracy')} with {declared.condition(busy).in_sentence}."
            )


def _trends(table: pd.DataFrame, declared: Declarations) -> Iterator[str]:
    """Describe each curve whose accuracy clearly changes with length.

    A fall is measured from the curve's best point.
    """
    for _, curve in groups(table[given(table, "length")], ["condition", "filler"]):
        rows = curve.to_dict("records")
        start, end = rows[0], rows[-1]
        if accuracy_trend(start, end) < 0:
            start = max(rows, key=lambda row: row["accuracy"])
        trend, condition = accuracy_trend(start, end), declared.condition(end)
        if trend and not condition.rivals:  # among equal rivals, accuracy says little
            yield (
                f"{'falls' if trend < 0 else 'rises'} from {cell(start, 'accuracy')} at {start['length']:,.0f} "
                f"tokens to {cell(end, 'accuracy')} at {end['length']:,.0f} with {condition.in_sentence}"
            )


def planted_rivals(table: pd.DataFrame, declared: Declarations) -> Iterator[str]:
    for labels, group in groups(table, [*DESIGN, "condition", "length", "rival_style"]):
        most = group.iloc[-1].to_dict()
        if most["rivals"] and has(group, "surprise"):
            length = f" of {labels['length']:,} tokens" if labels.get("length") else ""
            yield (
                f"{subject(labels, declared)}{length}: with {most['rivals']} {labels['rival_style']} rivals the answer "
                f"costs {cell(most, 'surprise')} nats, where a perfect reader expects {most['ambiguity']:.2f}."
            )


def steering(table: pd.DataFrame, declared: Declarations) -> Iterator[str]:
    """Describe the dose that should help most: the highest on the needle, or the lowest on its rivals."""
    for labels, group in groups(table, [*DESIGN, "condition", "rival_style", "planted", "target"]):
        doses = group[group["intervention"] == "top_heads"].sort_values("dose")
        if not has(doses, "accuracy_change"):
            continue
        row = doses.iloc[-1 if labels["target"] == "needle" else 0].to_dict()
        start = subject(labels, declared)
        if labels["planted"]:
            start += f" with {labels['planted']:.0f} {labels['rival_style']} rivals"
        dose = "knocking out" if row["dose"] == -math.inf else f"a dose of {cell(row, 'dose')} on"
        effect = "changes accuracy by" if sign_of(row, "accuracy_change") else "shows no clear change of accuracy:"
        sentence = (
            f"{start}: {dose} the {labels['target']} in the top heads {effect} {cell(row, 'accuracy_change')} points"
        )
        if control := cell(row, "accuracy_over_control"):
            sentence += f", and {control} against the same dose on random heads"
        yield f"{sentence}."
