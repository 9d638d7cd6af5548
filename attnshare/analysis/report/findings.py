"""What the tables say, in sentences. A claim is made only where its interval supports it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from attnshare.analysis.report.display import WORDS, cell, number, short_names
from attnshare.analysis.results.columns import BASELINES
from attnshare.analysis.statistics.groups import DESIGN, describe, groups, has, untreated
from attnshare.folder import BASE

Row = Mapping[str, Any]
HEADLINE = ("competing", "padded", "lookalike")  # the condition whose fit leads, if it was run
ROUGH = " (* an estimate that more trials could move)"
FILLERS = ("neutral", "masked", "competing", "lookalike", "conflict")


def findings(tables: Mapping[str, pd.DataFrame]) -> list[str]:
    """The most wanted first."""
    writers = [
        ("models", _models),
        ("variants", _variants),
        ("lengths", _scores),
        ("usable", _usable),
        ("causes", _cause),
        ("lengths", _accuracy),
        ("planted_rivals", _planted),
        ("doses", _steering),
        ("gaps", _gaps),
        ("position_effect", _position),
        ("positions", _oracle),
        ("retrieved", _retrieval),
        ("regression", _regression),
        ("deciding", _deciding),
        ("hops", _hops),
    ]
    own = {name: table for name, table in tables.items() if "model" in table and name != "published_gaps"}
    names = short_names(model for table in own.values() for model in table["model"])
    own = {name: table.replace({"model": names, "reference": names}) for name, table in own.items()}
    return [sentence for name, write in writers if name in own for sentence in write(own[name])]


def headline(table: pd.DataFrame) -> pd.DataFrame:
    """Each design's rows under its leading condition."""
    chosen = []
    for _, own in groups(table, DESIGN):
        condition = next((name for name in HEADLINE if (own["condition"] == name).any()), own["condition"].iloc[0])
        chosen.append(own[own["condition"] == condition])
    return pd.concat(chosen) if chosen else table


def _sign(row: Row, column: str) -> int:
    """Which side of zero the interval is on, if either."""
    return int(row.get(f"{column}_low", math.nan) > 0) - int(row.get(f"{column}_high", math.nan) < 0)


def _apart(first: Row, last: Row, column: str = "accuracy") -> int:
    """Whether the second interval lies wholly above the first, or below."""
    return int(last[f"{column}_low"] > first[f"{column}_high"]) - int(last[f"{column}_high"] < first[f"{column}_low"])


def _under(condition: str) -> str:
    return f"{condition} filler" if condition in FILLERS else WORDS.get(condition, condition)


def _compared(rows: list[Row], one: str, other: str) -> str:
    """By accuracy where that tells, or else by loss."""
    for column, unit, words in (
        ("accuracy_change", "points", {1: "is more accurate than", -1: "is less accurate than"}),
        ("loss_change", "nats", {1: "loses more than", -1: "loses less than"}),
        ("lp_long_change", "nats", {1: "finds the answer likelier than", -1: "finds the answer less likely than"}),
    ):
        claims = [
            f"{verb} {other} on " + ", ".join(f"{_under(row['condition'])} ({cell(row, column)} {unit})" for row in own)
            for sign, verb in words.items()
            if (own := [row for row in rows if _sign(row, column) == sign])
        ]
        if claims:
            return f"{one} {', and '.join(claims)}."
    if not (pairs := sum(row["pairs"] for row in rows)):
        return f"{one} and {other} have no trials in common, so they cannot be paired. Run both with the same settings."
    return f"These trials cannot tell {one} from {other}, in accuracy or in loss ({pairs:,} pairs)."


def _models(table: pd.DataFrame) -> Iterator[str]:
    for labels, own in groups(table, [*DESIGN, "reference"]):
        yield _compared(
            own.to_dict("records"), describe({key: labels[key] for key in ("model", "variant")}), labels["reference"]
        )


def _variants(table: pd.DataFrame) -> Iterator[str]:
    for labels, own in groups(table, [*DESIGN, "reference"]):
        name, reference = describe({key: labels[key] for key in ("model", "variant")}), labels["reference"]
        yield _compared(
            rows := own.to_dict("records"), name, "the model itself" if reference == BASE else f"[{reference}]"
        )
        if has(own, "loss_over_control"):
            over = [
                {key.replace("over_control", "change"): v for key, v in row.items() if "_change" not in key}
                for row in rows
            ]
            yield _compared(list(over), name, "its random-head control")


def _scores(table: pd.DataFrame) -> Iterator[str]:
    """A benchmark's own rule, which may give part marks."""
    for labels, own in groups(
        table.dropna(subset="score") if has(table, "score", "length", "accuracy") else table[:0], DESIGN
    ):
        tasks = [
            " and ".join(f"{cell(row, 'score')} at {row['length']:,.0f}" for row in rows.to_dict("records"))
            + f" tokens on {task['condition']}"
            for task, rows in groups(own, ["condition"])
        ]
        partial = " Accuracy counts only full marks." * bool((own["score"] > own["accuracy"] + 1e-9).any())
        yield f"{describe(labels)}: the benchmark's own score is {'; '.join(tasks)}.{partial}"


def _usable(table: pd.DataFrame) -> Iterator[str]:
    for labels, own in groups(untreated(table), DESIGN):
        rows = sorted(own.to_dict("records"), key=lambda row: (row["bound"] == "below", -row["usable_length"]))
        if own["base_accuracy"].max() < 0.5:
            base = number(own["base_accuracy"].max(), "accuracy")
            yield f"{describe(labels)}: even the shortest prompt gets at most {base} right, so no length is usable."
        elif (own["bound"] == "measured").any() or own["usable_length"].max() >= 256:
            rough = "" if all(row["certain"] or row["base_accuracy"] < 0.5 for row in rows) else ROUGH
            yield f"{describe(labels)}: the usable length, in tokens, is {'; '.join(map(_length, rows))}{rough}."


def _length(row: Row) -> str:
    if row["base_accuracy"] < 0.5:
        return f"none with {_under(row['condition'])}, which starts at {cell(row, 'base_accuracy')} right"
    bound = {"below": "under ", "at_least": "at least ", "measured": ""}[row["bound"]]
    return f"{bound}{row['usable_length']:,}{'' if row['certain'] else '*'} with {_under(row['condition'])}"


def _cause(table: pd.DataFrame) -> Iterator[str]:
    for labels, own in groups(table, DESIGN):
        longest = own[own["length"] == own["length"].max()]
        first, second = longest.nlargest(2, "cost").to_dict("records")
        start = f"{describe(labels)}: at {first['length']:,} tokens, "

        def cost(row: Row) -> str:
            beyond = " beyond what a perfect reader pays" * (row["condition"] == "conflict")
            share = f", share {number(row['share'], 'share')}" if "share" in row else ""
            return f"{row['cause']} ({cell(row, 'cost')} nats{beyond}{share})"

        if _sign(first, "cost") <= 0:
            yield f"{start}even the largest cost, that of {cost(first)}, is not clearly above zero."
        elif _sign(first, "lead") > 0 and len(longest) == 2:
            yield f"{start}{cost(first)} costs more than {cost(second)}."
        elif _sign(first, "lead") > 0:
            yield f"{start}the costliest cause is {cost(first)}, ahead of {cost(second)}."
        else:
            yield f"{start}these trials cannot tell which costs more: {cost(first)} or {cost(second)}."


def _accuracy(table: pd.DataFrame) -> Iterator[str]:
    for labels, own in groups(table.dropna(subset="accuracy") if "accuracy" in table else table.iloc[:0], DESIGN):
        by = {row["condition"]: row for row in own.to_dict("records")}
        if "given" in by:
            words = {"given": "as given", "oracle": "with the gold alone", "closed_book": "closed-book"}
            rates = ", ".join(f"{cell(by[name], 'accuracy')} {word}" for name, word in words.items() if name in by)
            yield f"{describe(labels)}: accuracy is {rates} ({by['given']['n']:,} questions)."
        trends = []
        for series, curve in groups(
            own.dropna(subset="length") if "length" in own else own.iloc[:0], ["condition", "filler"]
        ):
            rows = curve.to_dict("records")
            first, last = rows[0], rows[-1]
            best = max(rows, key=lambda row: row["accuracy"]) if _apart(first, last) < 0 else first
            if (sign := _apart(best, last)) and series["condition"] != "conflict":
                trends.append(
                    f"{'falls' if sign < 0 else 'rises'} from {cell(best, 'accuracy')} at {best['length']:,.0f} "
                    f"tokens to {cell(last, 'accuracy')} at {last['length']:,.0f} with {_under(series['condition'])}"
                )
        if trends:
            yield f"{describe(labels)}: accuracy {'; it '.join(trends)}."
        if has(own, "length") and {"neutral", "competing"} <= set(by):
            calm, busy = by["neutral"], by["competing"]
            if calm["length"] == busy["length"] and _apart(calm, busy):
                yield (
                    f"{describe(labels)}: at the same {calm['length']:,.0f} tokens, accuracy is "
                    f"{cell(calm, 'accuracy')} with neutral filler and {cell(busy, 'accuracy')} with competing records."
                )


def _regression(table: pd.DataFrame) -> Iterator[str]:
    own = headline(table[table["size"].isna()] if "size" in table else table)
    for row in own.to_dict("records") if not own.duplicated([key for key in DESIGN if key in own]).any() else ():
        start = f"{describe(row)}, {_under(row['condition'])}: "
        if pd.notna(row.get("r2_length")):
            verdict = {
                0: "these trials cannot tell whether the needle's share or length predicts the loss better",
                1: "the needle's share predicts the loss better than length does",
                -1: "the needle's share predicts the loss worse than length does",
            }[_sign(row, "r2_difference")]
            yield (
                f"{start}{verdict} (R² {number(row['r2_share'], 'r2')} against {number(row['r2_length'], 'r2')}; "
                f"difference {cell(row, 'r2_difference')}; {row['n']:,} trials in {row['haystacks']:,} haystacks)."
            )
        elif pd.notna(row["r2_share_low"]):
            yield f"{start}the needle's share gives R² {cell(row, 'r2_share')}; there are no lengths to compare."
        if pd.notna(row.get("share_at_half_low")) and row["share_at_half_high"] < 4 * row["share_at_half_low"]:
            yield f"{start}accuracy crosses 50% at a share of {cell(row, 'share_at_half')}."


def _deciding(table: pd.DataFrame) -> Iterator[str]:
    for row in headline(table).to_dict("records"):
        if sign := _sign(row, "r2_gain"):
            yield (
                f"{describe(row)}, {_under(row['condition'])}: the share predicts {'better' if sign > 0 else 'worse'} "
                f"when it is read at the deciding token "
                f"(R² {number(row['r2_answer'], 'r2')}; a change of {cell(row, 'r2_gain')})."
            )


def _hops(table: pd.DataFrame) -> Iterator[str]:
    for labels, own in groups(headline(table), [*DESIGN, "condition"]):
        if lost := [row for row in own.to_dict("records") if _sign(row, "share_drop") > 0]:
            drops = ", ".join(f"{row['hop']} (by {cell(row, 'share_drop')})" for row in lost)
            start = f"{describe(labels)}, {_under(labels['condition'])}"
            yield f"{start}: wrong answers have less share on gold document {drops}."


def _planted(table: pd.DataFrame) -> Iterator[str]:
    for labels, own in groups(table, [*DESIGN, "condition", "length", "rival_style"]):
        most = own.iloc[-1].to_dict()
        if most["rivals"] and has(own, "surprise"):
            length = f" of {labels['length']:,} tokens" if labels.get("length") else ""
            yield (
                f"{describe(labels)}, {labels['condition']} filler{length}: with "
                f"{most['rivals']} {labels['rival_style']} rivals the answer costs {cell(most, 'surprise')} nats, "
                f"where a perfect reader expects {most['ambiguity']:.2f}."
            )


def _steering(table: pd.DataFrame) -> Iterator[str]:
    for labels, own in groups(table, [*DESIGN, "condition", "rival_style", "planted", "target"]):
        top = own[own["intervention"] == "top_heads"].sort_values("dose")
        if has(top, "accuracy_change"):
            row = top.iloc[-1 if labels["target"] == "needle" else 0].to_dict()
            dose = "knocking out" if row["dose"] == -math.inf else f"a dose of {cell(row, 'dose')} on"
            planted = f" with {labels['planted']:.0f} {labels['rival_style']} rivals" if labels["planted"] else ""
            effect = "changes accuracy by" if _sign(row, "accuracy_change") else "shows no clear change of accuracy:"
            control = cell(row, "accuracy_over_control")
            yield (
                f"{describe(labels)}, {labels['condition']} filler{planted}: {dose} the {labels['target']} in the top "
                f"heads {effect} {cell(row, 'accuracy_change')} points"
                + (f", and {control} against the same dose on random heads." if control else ".")
            )


def _gaps(table: pd.DataFrame) -> Iterator[str]:
    for labels, own in groups(table if has(table, "accuracy") else table.iloc[:0], [*DESIGN, "condition"]):
        first, last = own.iloc[0].to_dict(), own.iloc[-1].to_dict()
        at_chance = (
            " That is not clearly above chance to begin with." if first["accuracy_low"] <= first["chance"] else ""
        )
        silent = (
            f" Replies with no option at the longest gap: {last['empty']:,.0f}." if last.get("empty", 0) > 0 else ""
        )
        yield (
            f"{describe(labels)}, {labels['condition']} gap, {first['n']:,} questions: accuracy is "
            f"{cell(first, 'accuracy')} at {first['gap']:,} tokens and {cell(last, 'accuracy')} at {last['gap']:,}."
            f"{at_chance}{silent}"
        )


def _position(table: pd.DataFrame) -> Iterator[str]:
    for row in table.to_dict("records"):
        start = f"{describe(row)}, {row['size']} items, {_under(row['condition'])} prompt: "
        units = {"accuracy": "points of accuracy", "loss": "nats"}
        gaps = [
            f"{cell(row, f'{n}_gap')} {unit} (p {cell(row, f'{n}_p')})"
            for n, unit in units.items()
            if row[f"{n}_p"] < 0.05
        ]
        if not gaps:
            tests = f"p {cell(row, 'accuracy_p')} for accuracy and {cell(row, 'loss_p')} for loss"
            yield f"{start}a sample of {row['haystacks']:,} cannot tell whether position matters ({tests})."
            continue
        explained = row["loss_p"] < 0.05 and pd.notna(row.get("remaining_low"))
        left = (
            f" With the share held fixed, {cell(row, 'remaining')} of the effect on loss remains." if explained else ""
        )
        yield f"{start}the best position beats the worst by {' and '.join(gaps)}.{left}"


def _oracle(table: pd.DataFrame) -> Iterator[str]:
    for row in table[table["condition"] == BASELINES[0]].to_dict("records"):
        if row.get("accuracy", 1) < 0.5:
            yield (
                f"{describe(row)}: even with the gold item alone, accuracy is {cell(row, 'accuracy')}, so most "
                "failures are not about position."
            )


def _retrieval(table: pd.DataFrame) -> Iterator[str]:
    for labels, own in groups(table[table["size"] > 0] if has(table, "recall", "accuracy") else table.iloc[:0], DESIGN):
        first, last = own.iloc[0].to_dict(), own.iloc[-1].to_dict()
        yield (
            f"{describe(labels)}: with {first['size']} and {last['size']} retrieved passages, recall is "
            f"{cell(first, 'recall')} and {cell(last, 'recall')}, and accuracy {cell(first, 'accuracy')} and "
            f"{cell(last, 'accuracy')}."
        )
