"""Plot why a user's questions fail, what a thought changes, and what each fix gains."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.ticker import FuncFormatter, PercentFormatter

from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.style import GREY, as_text
from attnshare.analysis.statistics.groups import groups
from attnshare.judging.diagnosis import DIAGNOSES

# Each outcome's place in seaborn's "Paired", in which the kinds of one family are neighbours.
COLOUR_OF = dict(zip(DIAGNOSES, (2, 0, 5, 7, 9, 8, 6, 11), strict=True))
OF_THOUGHTS = {"right": 2, "never found in the thought": 5, "found, and then lost": 7, "wrong, with no thought": 0}


def _stacked(parts: pd.DataFrame, colour_of: Mapping[str, int], panel: Panel) -> None:
    """Draw a bar for each row, with a stretch for each column."""
    ax, palette = panel.ax, sns.color_palette("Paired")
    lefts = parts.cumsum(axis=1) - parts
    for name in parts:
        ax.barh(range(len(parts)), parts[name], 0.7, left=lefts[name], label=name, color=palette[colour_of[name]])
    ax.set_yticks(range(len(parts)), list(map(as_text, parts.index)))
    ax.set(xlabel="Replies (%)", xlim=(0, 1), ylim=(len(parts) - 0.4, -0.6))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0, symbol=""))


def diagnoses(table: pd.DataFrame, panel: Panel) -> None:
    """Draw a stacked bar for each condition and length, from the `diagnoses` table of one design."""
    parts = {}
    for labels, rows in groups(table, ["task", "condition", "length"]):
        name = panel.declared.condition(labels).in_table
        parts[f"{name}, {labels['length']:,}" if labels.get("length") else name] = rows.groupby("diagnosis")[
            "part"
        ].sum()
    present = [name for name in DIAGNOSES if name in set(table["diagnosis"])]
    frame = pd.DataFrame(parts).T.reindex(columns=present).fillna(0).rename(columns=DIAGNOSES)
    _stacked(frame, {DIAGNOSES[name]: colour for name, colour in COLOUR_OF.items()}, panel)


def thoughts(table: pd.DataFrame, panel: Panel) -> None:
    """Draw what became of the answer under each condition and budget, from the `thoughts` table of one model."""
    parts = {}
    for row in table.sort_values(["condition", "think"]).to_dict("records"):
        condition, plain = panel.declared.condition(row).in_table, row.get("plain_accuracy")
        if pd.notna(plain):
            parts[f"{condition}, no thought"] = [plain, 0, 0, 1 - plain]
        wrong = [row[outcome] / row["n"] for outcome in ("never_found", "found_then_lost")]
        parts[f"{condition}, {row['variant']}"] = [row["accuracy"], *wrong, 0]
    _stacked(pd.DataFrame(parts, list(OF_THOUGHTS)).T, OF_THOUGHTS, panel)


def fixes(table: pd.DataFrame, panel: Panel) -> None:
    """Draw each fix's paired change of accuracy, from the `fixes` table of one design and condition."""
    ax = panel.ax
    for place, row in enumerate(table.to_dict("records")):
        change = row["accuracy_change"]
        errors = [[change - row["accuracy_change_low"]], [row["accuracy_change_high"] - change]]
        face, name = ("white", "control") if row["is_control"] else ("black", "fix")
        look: dict[str, Any] = {
            "color": "black",
            "markerfacecolor": face,
            "marker": "o",
            "elinewidth": 0.7,
            "linestyle": "none",
        }
        ax.errorbar(change, place, xerr=errors, capsize=1.5, label=name, **look)
    ax.axvline(0, color="black", linewidth=0.6)
    if "accuracy_gap" in table:
        ax.axvline(table["accuracy_gap"].iloc[0], color=GREY, linestyle="--", linewidth=0.9, label="gold alone")
    ax.set_yticks(range(len(table)), list(map(as_text, table["fix"])))
    ax.set(xlabel="Change of accuracy (points)", ylim=(len(table) - 0.4, -0.6))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:z.3g}".replace("-", "−")))
