"""Plot why a user's questions fail, and what each fix gains."""

from typing import Any

import pandas as pd
from matplotlib.ticker import FuncFormatter, PercentFormatter

from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.style import GREY, as_text
from attnshare.analysis.statistics.groups import groups
from attnshare.judging.diagnosis import DIAGNOSES

# The colours are taken by conditions and models, so diagnoses differ in their grey and their hatching.
LOOKS = {
    "right": ("white", ""),
    "fails_alone": ("0.82", ""),
    "distracted": ("0.15", ""),
    "misread": ("0.5", ""),
    "ungrounded": ("white", "/////"),
    "refused": ("white", "xxxxx"),
    "unfinished": ("white", "....."),
    "unknown": ("0.82", "|||||"),
}


def diagnoses(table: pd.DataFrame, panel: Panel) -> None:
    """Draw a stacked bar for each condition and length, from the `diagnoses` table of one design."""
    ax = panel.ax
    names = []
    for place, (labels, rows) in enumerate(groups(table, ["task", "condition", "length"])):
        name = as_text(panel.declared.condition(labels).in_table)
        names.append(f"{name}, {labels['length']:,}" if labels.get("length") else name)
        parts = rows.set_index("diagnosis")["part"].reindex(list(DIAGNOSES), fill_value=0)
        parts = parts[parts.index.isin(table["diagnosis"])]  # the legend has only those that occur
        for diagnosis, left in (parts.cumsum() - parts).items():
            colour, hatch = LOOKS[diagnosis]
            look: dict[str, Any] = {"color": colour, "hatch": hatch, "edgecolor": "0.15", "linewidth": 0.5}
            ax.barh(place, parts[diagnosis], 0.65, left=left, label=DIAGNOSES[diagnosis], **look)
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel="Replies (%)", xlim=(0, 1), ylim=(len(names) - 0.4, -0.6))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0, symbol=""))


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
