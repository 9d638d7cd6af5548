"""What the tables say, in sentences. A claim is made only where its interval supports it."""

import math
from collections.abc import Iterator, Mapping

import pandas as pd

from attnshare.analysis.display import cell, number
from attnshare.analysis.groups import DESIGN, describe, groups, has, plain

CHANCE = 0.25  # among four options


def findings(tables: Mapping[str, pd.DataFrame]) -> list[str]:
    writers = {
        "fits": _headline,
        "planted_rivals": _planted,
        "doses": _steering,
        "gaps": _gaps,
        "position_effect": _position,
        "retrieved": _retrieval,
    }
    return [sentence for name, write in writers.items() if name in tables for sentence in write(tables[name])]


def headline_fits(fits: pd.DataFrame) -> pd.DataFrame:
    """The unsteered whole-group fits under `competing`, or else under the first condition that was run."""
    if not has(fits, "intervention"):
        return fits.iloc[:0]
    fits = plain(fits)
    fits = fits[fits["length"].isna()] if "length" in fits else fits
    chosen = [
        own[own["condition"] == ("competing" if (own["condition"] == "competing").any() else own["condition"].iloc[0])]
        for _, own in groups(fits, DESIGN)
    ]
    return pd.concat(chosen) if chosen else fits


def _headline(fits: pd.DataFrame) -> Iterator[str]:
    for labels, own in groups(headline_fits(fits), [*DESIGN, "condition"]):
        rows = {row["predictor"]: row for row in own.to_dict("records")}
        if not (share := rows.get("log_inverse_share")):
            continue
        start = f"{describe(labels)}, {labels['condition']} filler: "
        if "log_length" not in rows:
            yield f"{start}the needle's share gives R² {cell(share, 'r2')}; there are no lengths to compare it with."
        else:
            low, high = share["r2_difference_low"], share["r2_difference_high"]
            verdict = "these trials cannot tell whether the needle's share or length predicts the loss better"
            if low > 0 or high < 0:
                verdict = f"the needle's share predicts the loss {'better' if low > 0 else 'worse'} than length does"
            yield (
                f"{start}{verdict} (R² {number(share['r2'], 'r2')} against {number(rows['log_length']['r2'], 'r2')}; "
                f"difference {cell(share, 'r2_difference')}; "
                f"{share['n']:,} trials in {share['haystacks']:,} haystacks)."
            )
        if pd.notna(share.get("share_at_half")):
            yield f"{start}accuracy crosses 50% at a share of {cell(share, 'share_at_half')}."


def _planted(table: pd.DataFrame) -> Iterator[str]:
    for labels, own in groups(table, [*DESIGN, "condition", "length", "rival_style"]):
        most = own.iloc[-1].to_dict()
        if most["rivals"] and has(own, "surprise"):
            yield (
                f"{describe(labels)}, {labels['condition']} filler of {labels['length']:,} tokens: with "
                f"{most['rivals']} {labels['rival_style']} rivals the answer costs {cell(most, 'surprise')} nats, "
                f"where a perfect reader expects {most['ambiguity']:.2f}."
            )


def _steering(table: pd.DataFrame) -> Iterator[str]:
    for labels, own in groups(table, [*DESIGN, "condition", "rival_style", "planted", "target"]):
        top = own[own["intervention"] == "top_heads"].sort_values("dose")
        if has(top, "accuracy_over_control", "accuracy_change"):
            row = top.iloc[-1 if labels["target"] == "needle" else 0].to_dict()
            dose = "knocking out" if row["dose"] == -math.inf else f"a dose of {cell(row, 'dose')} on"
            planted = f" with {labels['planted']:.0f} {labels['rival_style']} rivals" if labels["planted"] else ""
            yield (
                f"{describe(labels)}, {labels['condition']} filler{planted}: {dose} the "
                f"{labels['target']} in the top heads changes accuracy by {cell(row, 'accuracy_change')} points, "
                f"and by {cell(row, 'accuracy_over_control')} against the same dose on random heads."
            )


def _gaps(table: pd.DataFrame) -> Iterator[str]:
    for labels, own in groups(table, [*DESIGN, "condition"]):
        first, last = own.iloc[0].to_dict(), own.iloc[-1].to_dict()
        at_chance = " That is no better than chance to begin with." if first["accuracy_low"] <= CHANCE else ""
        silent = (
            f" At the longest gap, {last['empty']:,.0f} replies name no option." if last.get("empty", 0) > 0 else ""
        )
        yield (
            f"{describe(labels)}, {labels['condition']} gap, {first['n']:,} questions: accuracy is "
            f"{cell(first, 'accuracy')} at {first['gap']:,} tokens and {cell(last, 'accuracy')} at {last['gap']:,}."
            f"{at_chance}{silent}"
        )


def _position(table: pd.DataFrame) -> Iterator[str]:
    for row in table.to_dict("records"):
        sentence = (
            f"{describe(row)}, {row['size']} items, {row['condition'].replace('_', '-')} prompt: the best position "
            f"beats the worst by {cell(row, 'accuracy_gap')} points of accuracy (p {cell(row, 'accuracy_p')}) and "
            f"{cell(row, 'loss_gap')} nats (p {cell(row, 'loss_p')})."
        )
        if row["loss_p"] < 0.05 and pd.notna(row.get("remaining")):
            sentence += f" With the share held fixed, {cell(row, 'remaining')} of the effect on loss remains."
        yield sentence


def _retrieval(table: pd.DataFrame) -> Iterator[str]:
    for labels, own in groups(table[table["size"] > 0], DESIGN):
        first, last = own.iloc[0].to_dict(), own.iloc[-1].to_dict()
        yield (
            f"{describe(labels)}: from {first['size']} to {last['size']} retrieved passages, recall goes from "
            f"{cell(first, 'recall')} to {cell(last, 'recall')}, and accuracy from {cell(first, 'accuracy')} to "
            f"{cell(last, 'accuracy')}."
        )
