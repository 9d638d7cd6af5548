"""What a dose on the attention of the top heads does, against the same dose on random heads."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from attnshare.analysis.display.numbers import cell
from attnshare.analysis.display.phrases import Claims, doubt, under
from attnshare.analysis.plots.curves import curve_outcomes
from attnshare.analysis.plots.layout import Drawn
from attnshare.analysis.plots.series import Panel, series_of
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.plots.style import as_text, curve, y_axis
from attnshare.analysis.statistics.groups import DESIGN, Labels, groups, tabulate, untreated, with_planted
from attnshare.analysis.statistics.multiplicity import clear_signs
from attnshare.analysis.statistics.outcomes import changes, outcomes
from attnshare.analysis.statistics.pairs import SAME_TRIAL
from attnshare.analysis.topic import Table, Topic, Writer
from attnshare.errors import AttnshareError
from attnshare.output import slug
from attnshare.results.column_types import has
from attnshare.results.declarations import Declarations


def by_dose(trials: pd.DataFrame) -> pd.DataFrame:
    """Pair each dose with the same trials unsteered (`_change`), and steered on random heads (`_over_control`)."""
    if not has(trials, "target"):
        return pd.DataFrame()
    rows: list[Labels] = []
    for labels, group in groups(with_planted(trials), [*DESIGN, "condition", "rival_style", "planted"]):
        for target in sorted(group["target"].dropna().unique()):
            # A trial without rivals has none to steer.
            steerable = group[group["rivals"] != 0] if target == "rivals" and "rivals" in group else group
            rows += [labels | row for row in _doses_on(target, steerable)]
    return pd.DataFrame(rows)


def _doses_on(target: str, trials: pd.DataFrame) -> list[Labels]:
    keys = [key for key in SAME_TRIAL if key in trials]
    steered = trials[trials["target"] == target]
    unsteered = trials[trials["intervention"] == "none"].merge(steered[keys].drop_duplicates(), on=keys)
    rows = []
    if not unsteered.empty:
        rows.append({"target": target, "intervention": "none", "dose": 0.0} | outcomes(unsteered))
    for labels, at_dose in groups(steered, ["target", "intervention", "dose"]):
        row = labels | outcomes(at_dose) | changes(at_dose, unsteered, keys, "change")
        if labels["intervention"] == "top_heads":
            control = steered[(steered["intervention"] == "random_heads") & (steered["dose"] == labels["dose"])]
            row |= changes(at_dose, control, keys, "over_control")
        rows.append(row)
    return rows


def _strongest_dose(table: pd.DataFrame, declared: Declarations) -> Claims:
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
        yield row, f"{sentence}.{doubt(row, 'accuracy_change', sign)}"


def plot_dose(trials: pd.DataFrame, measure: str, panel: Panel) -> None:
    """Plot against the dose of steering. A knock-out has no place on the axis, so it stands apart, to the left."""
    if not has(trials, "target"):
        raise AttnshareError("This plot needs steered trials, and there are none.")
    trials = _through_dose_zero(with_planted(trials))
    doses = sorted(trials["dose"][np.isfinite(trials["dose"])].unique()) or [0]
    knock_out_at = doses[0] - max(doses[-1] - doses[0], 1) / 3
    apart = ["intervention", "target", "condition", "rival_style", "planted"]
    for series in series_of(trials, replace(panel, hue=panel.hue or "intervention"), apart):
        table = tabulate(series.trials, ["dose"], curve_outcomes)
        is_finite = np.isfinite(table["dose"])
        for rows, name in ((table[is_finite], series.name), (table[~is_finite], None)):
            if len(rows) and measure in rows:
                curve(panel.ax, rows["dose"].clip(lower=knock_out_at), rows, measure, name, **series.style)
    ticks = {knock_out_at: "−∞"} if np.isinf(trials["dose"]).any() else {}
    ticks |= {value: f"{value:g}".replace("-", "−") for value in doses}
    panel.ax.set_xticks(list(ticks), list(ticks.values()))
    panel.ax.set_xlabel(as_text(f"Dose on the {' or '.join(trials['target'].unique())} (logits)"))
    y_axis(panel.ax, measure)


def _through_dose_zero(trials: pd.DataFrame) -> pd.DataFrame:
    """Give each kind of steering a copy of its own trials unsteered, so that its line passes through dose 0."""
    unsteered = untreated(trials, ["intervention"])
    lines = []
    for labels, steered in groups(trials.dropna(subset="target"), ["target", "intervention"]):
        keys = [key for key in (*DESIGN, "condition", "haystack", "length", "needle_index") if key in steered]
        line = pd.concat([steered, unsteered.merge(steered[keys].drop_duplicates()).assign(**labels)])
        lines.append(line[line["rivals"] != 0] if labels["target"] == "rivals" and "rivals" in line else line)
    return pd.concat(lines, ignore_index=True)


def _figures(sheet: Sheet, trials: pd.DataFrame, _: Labels) -> Iterator[Drawn]:
    if not has(trials, "target"):
        return
    caption = "The same trials, with a dose added to the attention scores of the top heads, or of random ones."
    for labels, group in groups(with_planted(trials), ["task", "condition", "rival_style", "planted"]):
        rivals = "" if labels["planted"] is None else f", {labels['planted']} {labels['rival_style']} rivals"
        for target in group["target"].dropna().unique():
            if target == "rivals" and "rivals" in group and not group["rivals"].any():
                continue
            on_target = group[group["target"].isna() | (group["target"] == target)]
            figure = sheet.by_measure(on_target, plot_dose, "loss", "accuracy", "share")
            name = f"dose_response_{slug(target)}_{slug(labels['condition'] + rivals)}"
            yield Drawn(name, "dose", figure, caption, sheet.study.declared.condition(labels).in_sentence + rivals)


TOPIC = Topic(
    tables=[
        Table(
            "doses",
            "By dose; changes are paired with the unsteered trials",
            "condition planted target intervention dose n accuracy accuracy_change loss_change share",
            lambda study: by_dose(study.by_length),
            rank=70,
        )
    ],
    writers=[Writer("doses", _strongest_dose, rank=90, figure="dose")],
    figures_of_design=_figures,
)
