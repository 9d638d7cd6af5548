"""Tables as people read them: the few columns that matter, with intervals in brackets. For terminal and page alike."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from attnshare.analysis.groups import DESIGN, describe, groups, has
from attnshare.analysis.needle_tables import MANY_RIVALS

PERCENT = {"accuracy", "published_accuracy", "recall", "gold_first", "gold_first_short", "prefers_rival", "remaining"}
POINTS = {"accuracy_change", "accuracy_gap", "accuracy_over_control"}
TWO_PLACES = {"median_loss", "published_loss", "slope", "published_slope", "surprise", "ambiguity"}
HEADINGS = {
    "r2": "R²",
    "r2_added": "R² over condition",
    "published_r2": "published R²",
    "loss": "loss, nats",
    "empty": "no answer",
    "surprise": "−lp_long",
    "ambiguity": "perfect reader",
    "gold_first": "heads rank gold first",
    "gold_first_short": "and in the short prompt",
    "remaining": "effect left after share",
    "accuracy_p": "p",
    "loss_p": "p",
}
LAYOUTS = {
    "lengths": ("By condition and length", "condition length n accuracy published_accuracy loss median_loss share"),
    "fits": (
        "Loss regressed on each predictor",
        "condition rival_style size predictor n r2 published_r2 slope published_slope r2_added",
    ),
    "within": ("Loss on log(1/share), within one length", "condition rival_style length n r2 slope"),
    "rivals": ("By number of rivals", "condition rivals n accuracy loss"),
    "rivals_by_length": ("By number of rivals, beside the study", "length rivals n loss published_loss"),
    "planted_rivals": (
        "By planted rivals",
        "condition length rival_style rivals n accuracy prefers_rival loss surprise ambiguity",
    ),
    "doses": (
        "By dose; changes are paired with the unsteered trials",
        "condition planted target intervention dose n accuracy accuracy_change loss_change share",
    ),
    "gaps": ("By gap", "condition gap n empty accuracy published_accuracy accuracy_change loss share"),
    "published_gaps": ("Published, with a masked gap", "gap accuracy"),
    "positions": (
        "By position; changes are paired with the first position",
        "condition size position n accuracy accuracy_change loss share",
    ),
    "position_effect": (
        "Best position against worst, tested by permutation",
        "condition size accuracy_gap accuracy_p loss_gap loss_p remaining gold_first gold_first_short",
    ),
    "retrieved": ("By passages retrieved", "size n accuracy recall"),
}


@dataclass(frozen=True)
class Shown:
    title: str
    headings: list[str]
    rows: list[list[str]]


def number(value: Any, column: str) -> str:
    if column in PERCENT:
        return f"{value:.0%}"
    if column in POINTS:
        return f"{100 * value:.1f}" if column.endswith("gap") else f"{100 * value:+z.1f}"
    if column == "dose":
        return "knock-out" if value == -math.inf else f"{value:+g}" if value else "0"
    if column.endswith("_p"):
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    if column in TWO_PLACES or column.startswith("loss"):
        return f"{value:z.2f}"
    return f"{value:.3f}" if column.startswith(("r2", "share", "published_r2")) else f"{value:,.0f}"


def cell(row: Mapping[str, Any], column: str) -> str:
    """A value, with its interval if it has one."""
    value, low, high = (row.get(column + suffix) for suffix in ("", "_low", "_high"))
    if isinstance(value, str) or pd.isna(value):
        return value if isinstance(value, str) else ""
    interval = "" if pd.isna(low) else f" [{number(low, column)}, {number(high, column)}]".replace("%", "")
    return number(value, column) + interval


def shown(tables: Mapping[str, pd.DataFrame]) -> Iterator[Shown]:
    selected = _selected(tables)
    for name, (title, layout) in LAYOUTS.items():
        for labels, table in groups(selected.get(name, pd.DataFrame()), ["task", *DESIGN]):
            columns = [column for column in layout.split() if has(table, column) and not table[column].eq("none").all()]
            if has(table, "filler") and table.groupby("condition")["filler"].nunique().max() > 1:
                columns.insert(1, "filler")
            rows = [[cell(row, column) for column in columns] for row in table.to_dict("records")]
            if name.startswith("rivals"):
                i = columns.index("rivals")
                rows = [[*row[:i], row[i] + "+" * (row[i] == str(MANY_RIVALS)), *row[i + 1 :]] for row in rows]
            headings = [HEADINGS.get(c, c.replace("_", " ") + ", points" * (c in POINTS)) for c in columns]
            yield Shown(f"{title}: {describe(labels)}", headings, rows)


def _selected(tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    selected = dict(tables)
    if "fits" in tables:
        fits = tables["fits"].reindex(columns=tables["fits"].columns.union(["length", "intervention"], sort=False))
        fits = fits[fits["intervention"].isna() | (fits["intervention"] == "none")]
        selected["fits"] = fits[fits["length"].isna()]
        within = fits["length"].notna() & (fits["predictor"] == "log_inverse_share") & (fits["condition"] != "all")
        selected["within"] = fits[within]
    compared = selected.pop("rivals_by_length", pd.DataFrame())
    if has(compared, "published_loss"):
        selected["rivals_by_length"] = compared.dropna(subset="published_loss")
    return selected
