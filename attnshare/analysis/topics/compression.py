"""Whether a compressed cache or quantized weights broke retrieval, and why.

A variant goes by its accuracy and by the answer's log-probability, paired with the model that it was made from.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.ticker import NullLocator

from attnshare.analysis.display.numbers import cell, number
from attnshare.analysis.display.phrases import Claims, Row, listed, under
from attnshare.analysis.finding import RUN, Finding
from attnshare.analysis.plots.layout import Drawn
from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.plots.style import GREY, as_text, curve, series_style, y_axis
from attnshare.analysis.statistics.groups import DESIGN, Labels, groups, unfixed, untreated, with_planted
from attnshare.analysis.statistics.intervals import FEWEST_FOR_MEANS, mean, mean_of, rate
from attnshare.analysis.statistics.multiplicity import clear_signs
from attnshare.analysis.statistics.pairs import PAIRED_ON, in_pairs, paired_difference, with_differences
from attnshare.analysis.study import Study
from attnshare.analysis.topic import Table, Topic, Writer
from attnshare.cache_policy import EVICTIONS, HEADS, RANDOM_HEADS, ROUNDING_BITS
from attnshare.defaults import BASE
from attnshare.results.column import Holds
from attnshare.results.column_types import given, has
from attnshare.results.declarations import Declarations

NEGLIGIBLE_NATS = 0.1  # a smaller fall of the log-probability is no harm, however sure it is


def by_compression(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    trials = untreated(unfixed(trials[~declared.is_baseline(trials)]), ["intervention"])
    rows = []
    for labels, group in groups(with_planted(trials), [*(key for key in DESIGN if key != "variant"), "condition"]):
        of_variant = {named["variant"]: its_trials for named, its_trials in groups(group, ["variant"])}
        for variant, its_trials in of_variant.items():
            how = its_trials["compressed_by"].iloc[0] if has(its_trials, "compressed_by") else None
            reference = " ".join(variant.replace(how, "").split()) or BASE if how else None
            if reference not in of_variant:
                continue
            compressed, plain = in_pairs(its_trials, of_variant[reference])
            if compressed.empty:
                continue
            row = labels | {"variant": variant, "compressed_by": how, "reference": reference}
            row |= _outcomes(compressed, plain) | _restored(compressed, plain)
            control = variant.replace(f"{HEADS}:", f"{RANDOM_HEADS}:")
            if control != variant and control in of_variant:
                over = paired_difference(compressed, of_variant[control], "over_control")
                row |= {key: over[key] for key in over if key.startswith("accuracy")}
            rows.append(row)
    return with_differences(pd.DataFrame(rows), ["accuracy", "lp_long"])


def _outcomes(compressed: pd.DataFrame, plain: pd.DataFrame) -> Labels:
    haystacks = compressed["haystack"]
    row: Labels = {"n": len(compressed), "haystacks": haystacks.nunique()}
    if has(compressed, "correct"):
        row |= rate("accuracy", compressed["correct"], haystacks) | {"plain_accuracy": plain["correct"].mean()}
    if has(compressed, "cache_kept"):
        row["cache_kept"] = compressed["cache_kept"].mean()
    if has(compressed, "needle_kept"):
        row |= mean("needle_kept", compressed["needle_kept"], haystacks, (0, 1))
    return row | paired_difference(compressed, plain, "change")


def _restored(compressed: pd.DataFrame, plain: pd.DataFrame) -> Labels:
    """Give the part of the fall in log-probability that giving the needle back wins, where there is a clear fall."""
    if not has(compressed, "lp_restored"):
        return {}
    keys = [key for key in PAIRED_ON if has(compressed, key)]
    pairs = compressed.dropna(subset="lp_restored").merge(plain[[*keys, "lp_long"]], on=keys, suffixes=("", "_plain"))
    damage = mean_of(pairs["lp_long_plain"] - pairs["lp_long"], pairs["haystack"])
    if not damage.columns("damage", fewest=FEWEST_FOR_MEANS)["damage_low"] > 0:
        return {}
    won = mean_of(pairs["lp_restored"] - pairs["lp_long"], pairs["haystack"])
    return (won / damage).columns("restored_part", fewest=FEWEST_FOR_MEANS)


def _findings(table: pd.DataFrame, declared: Declarations) -> Claims:
    signs = clear_signs(table, ["accuracy_change", "lp_long_change"])
    table = table.assign(broke=signs["accuracy_change"] < 0, less_sure=signs["lp_long_change"] < 0)
    for labels, group in groups(table.assign(variant=table["reference"]), [*DESIGN, "condition"]):
        rows, start = group.to_dict("records"), under(labels, declared)
        if labels["variant"] == BASE:  # the sentence names its variants
            del labels["variant"]
        harmless = [row for row in rows if _is_harmless(row)]
        if harmless:
            yield labels, f"{start}, {_no_harm(harmless)}"
        for row in rows:
            if not _is_harmless(row) and not row["compressed_by"].startswith(RANDOM_HEADS):
                yield labels, " ".join(filter(None, [f"{start}, {_harm(row)}", _why(row), _against_control(row)]))


def _is_harmless(row: Row) -> bool:
    """A variant without intervals has too few trials for that claim."""
    is_as_sure = pd.isna(row.get("lp_long_change_high")) or row["lp_long_change_high"] > -NEGLIGIBLE_NATS
    return bool(row.get("accuracy_change_high", np.nan) >= 0 and is_as_sure)


def _no_harm(rows: Sequence[Row]) -> str:
    names = listed([row["compressed_by"] for row in rows], " and ")
    sentence = f"{names} {'shows' if len(rows) == 1 else 'show'} no clear harm."
    smallest = min(rows, key=lambda row: row["cache_kept"] if pd.notna(row.get("cache_kept")) else np.inf)
    allowed = f"a loss of {100 * max(-smallest['accuracy_change_low'], 0):.0f} points of accuracy"
    if pd.isna(smallest.get("cache_kept")):
        return f"{sentence} The interval of {smallest['compressed_by']} still allows {allowed}."
    return (
        f"{sentence} The smallest such cache is {smallest['compressed_by']}, which keeps "
        f"{cell(smallest, 'cache_kept')}. Its interval still allows {allowed}."
    )


def _harm(row: Row) -> str:
    name, fall = row["compressed_by"], f"{cell(row, 'lp_long_change')} nats"
    if pd.isna(row.get("accuracy")):
        return f"{name} has no answers to be judged on."
    change = f"from {number(row['plain_accuracy'], 'accuracy')} to {number(row['accuracy'], 'accuracy')}"
    change += f" ({cell(row, 'accuracy_change')} points)"
    if row["broke"]:
        return f"{name} takes accuracy {change}."
    if row["less_sure"]:
        return f"{name} makes the answer less likely ({fall}), and accuracy goes {change}."
    if pd.isna(row["accuracy_change_high"]):
        return f"under {name} accuracy goes {change}, on too few trials to judge."
    return (
        f"{name} may do harm: accuracy goes {change}, and the log-probability changes by {fall}. "
        "Chance could give that much to one of several."
    )


def _why(row: Row) -> str:
    if pd.isna(row.get("restored_part_low")):
        return ""
    won = f"giving back the needle alone wins back {cell(row, 'restored_part')} of the damage."
    if row["restored_part_low"] > 0.5:
        return f"It {'dropped' if row['needle_kept'] < 1 else 'blurred'} the needle: {won}"
    return f"Most of the harm lies elsewhere: {won}" if row["restored_part_high"] < 0.5 else won.capitalize()


def _against_control(row: Row) -> str:
    if pd.isna(row.get("accuracy_over_control")):
        return ""
    return f"Against as many random heads, accuracy differs by {cell(row, 'accuracy_over_control')} points."


def _on_hybrids(study: Study) -> Iterator[Finding]:
    model_variants = [model_variant for record in study.records.values() for model_variant in record["models"].values()]
    for model, seen in {
        model_variant["model"]: model_variant.get("layers_seen")
        for model_variant in model_variants
        if model_variant.get("cache")
    }.items():
        if seen:
            sentence = f"A cache policy touches only the attention layers of {model}, which are {seen}."
            yield Finding((), f"{sentence} The others keep their whole state.", RUN, "")


def plot_compression(table: pd.DataFrame, panel: Panel) -> None:
    """Draw accuracy against the cache kept, from the `compression` table of one design and condition."""
    ax = panel.ax
    methods = table["compressed_by"].str.lower().str.partition(":")[0]
    table = table.assign(method=methods.where(methods.isin(EVICTIONS), table["compressed_by"]))
    table["cache_kept"] = table.reindex(columns=["cache_kept"])["cache_kept"].fillna(1.0)  # it has other weights
    in_order = list(dict.fromkeys([*EVICTIONS, *ROUNDING_BITS, *table["method"]]))  # each keeps its colour
    for method, rows in table.sort_values("cache_kept").groupby("method", sort=False):
        place = in_order.index(method)
        look = series_style(place) | {
            "linestyle": ":" if method == RANDOM_HEADS else "-" if method in EVICTIONS else ""
        }
        curve(ax, rows["cache_kept"] * 1.035 ** (place % 5 - 2), rows, "accuracy", as_text(method), **look)
    ax.axhline(table["plain_accuracy"].iloc[0], color=GREY, linestyle="--", linewidth=0.9, label="unchanged")
    ticks = [2.0**-halvings for halvings in range(8) if 2.0**-halvings > 0.6 * table["cache_kept"].min()]
    ax.set(xscale="log", xlabel="Cache kept (%)")
    ax.set_xticks(ticks, [f"{100 * tick:.3g}" for tick in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    y_axis(ax, "accuracy")


def _figures(sheet: Sheet) -> Iterator[Drawn]:
    table = sheet.study.table("compression")
    if not has(table, "accuracy"):
        return
    panels = list(groups(table.assign(variant=table["reference"]), [*DESIGN, "condition"]))
    caption = "Accuracy against the part of the context's cache that is kept. The dashed line is the unchanged model."
    if not given(table, "cache_kept").all():
        caption += " Other weights keep the whole cache."
    for figure in sheet.panels(plot_compression, panels, 2.4, sharey=True):
        yield Drawn("compression", "compression", figure, caption)


TOPIC = Topic(
    needs=Holds.COMPRESSION,
    tables=[
        Table(
            "compression",
            "Each compressed variant against the unchanged model, paired",
            "condition variant n cache_kept accuracy accuracy_change lp_long_change needle_kept restored_part",
            lambda study: by_compression(study.once, study.declared),
            rank=15,
        )
    ],
    headings={"restored_part": "won back"},
    writers=[Writer("compression", _findings, rank=5, figure="compression")],
    notes=_on_hybrids,
    figures_of_all=_figures,
)
