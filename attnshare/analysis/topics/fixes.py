"""What each fix gains over the plain prompt on the same questions, and what it costs.

The best of several fixes always looks good, so it must pass a corrected test before it is recommended.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import FuncFormatter

from attnshare.analysis.display.numbers import cell, number
from attnshare.analysis.display.phrases import Claims, Row, sign_of, under
from attnshare.analysis.finding import CODE, Finding
from attnshare.analysis.plots.layout import Drawn
from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.plots.style import GREY, as_text
from attnshare.analysis.statistics.groups import DESIGN, Labels, groups
from attnshare.analysis.statistics.intervals import mean_of, rate, rate_change
from attnshare.analysis.statistics.multiplicity import clear_signs
from attnshare.analysis.statistics.pairs import in_pairs, paired_difference, plain_variant, with_differences
from attnshare.analysis.study import Study
from attnshare.analysis.topic import Table, Topic, Writer
from attnshare.questions.fixes import BM25, CONTROLS, FORMS, RANDOM, RERANK, SHARPEN, method_of
from attnshare.questions.style import DOCUMENT, TEMPLATE
from attnshare.results.column import Holds
from attnshare.results.column_types import given, has
from attnshare.results.declarations import Declarations

SAME_QUESTION = ["haystack", "question", "length", "position"]
AGAINST_BM25 = {1: "It beats", 0: "It does not clearly beat", -1: "It does worse than"}


def by_fix(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """`accuracy_gap` is how far the plain prompt falls short of the gold alone, and `gap_recovered` is a part of it."""
    if not has(trials, "fix", "correct"):
        return pd.DataFrame()
    trials = trials[~declared.is_baseline(trials)]
    trials = trials.assign(reference=plain_variant(trials))
    rows = []
    for labels, group in groups(
        trials, [*(key for key in DESIGN if key != "variant"), "reference", "condition", "size"]
    ):
        unfixed = group[~given(group, "fix")]
        of_fix = {str(name): fixed for name, fixed in group.groupby("fix", sort=False)}
        for name, trials_of_fix in of_fix.items():
            fixed, plain = in_pairs(trials_of_fix, unfixed)
            if fixed.empty:
                continue
            row = labels | {
                "variant": fixed["variant"].iloc[0],
                "fix": name,
                "is_control": method_of(name) in (*CONTROLS, RERANK),
            }
            row |= {"n": len(fixed), "haystacks": fixed["haystack"].nunique()}
            row |= rate("accuracy", fixed["correct"], fixed["haystack"]) | {"plain_accuracy": plain["correct"].mean()}
            row |= paired_difference(fixed, plain, "change") | _gap(fixed, plain)
            if method_of(name) not in CONTROLS and (control := _bm25_control(name, of_fix)):
                over = paired_difference(fixed, of_fix[control], "over_bm25")
                row |= {"control": control} | {key: over[key] for key in over if key.startswith("accuracy")}
            rows.append(row | {"tokens_run": fixed["tokens_run"].mean(), "plain_tokens": plain["tokens_run"].mean()})
    return with_differences(pd.DataFrame(rows), ["accuracy"])


def _gap(fixed: pd.DataFrame, plain: pd.DataFrame) -> Labels:
    """Measure the gap, and the part of it that a fix recovers, on the questions that have gold."""
    if not has(plain, "correct_short"):
        return {}
    keys = [key for key in SAME_QUESTION if has(plain, key)]
    pairs = plain.dropna(subset="correct_short").merge(fixed[[*keys, "correct"]], on=keys, suffixes=("", "_fixed"))
    right, haystacks = pairs["correct"].astype(float), pairs["haystack"]
    gap, gain = pairs["correct_short"].astype(float) - right, pairs["correct_fixed"].astype(float) - right
    row: Labels = rate_change("accuracy_gap", gap, haystacks)
    if not gap.sum() > 0:
        return row | {"gap_recovered": np.nan}
    if not row["accuracy_gap_low"] > 0:  # a ratio has no bounded interval where its denominator may be zero
        return row | {"gap_recovered": gain.sum() / gap.sum()}
    return row | (mean_of(gain, haystacks) / mean_of(gap, haystacks)).columns("gap_recovered")


def _bm25_control(name: str, of_fix: dict[str, pd.DataFrame]) -> str | None:
    """Name the BM25 control that keeps as many documents as a fix, or else the most accurate one."""
    controls = [other for other in of_fix if method_of(other) == BM25]
    alike = [other for other in controls if other.partition(":")[2] == name.partition(":")[2].strip()]
    return max(alike or controls, key=lambda other: of_fix[other]["correct"].mean(), default=None)


def _best_fix(table: pd.DataFrame, declared: Declarations) -> Claims:
    table = table.assign(against_bm25=clear_signs(table, ["accuracy_over_bm25"])["accuracy_over_bm25"])
    table = table.assign(helps=table["differs"] & (table["accuracy_change"] > 0), variant=table["reference"])
    for labels, group in groups(table, [*DESIGN, "condition", "size"]):
        ranked = group.sort_values(["helps", "accuracy_change", "is_control"], ascending=[False, False, True])
        best, *others = ranked.to_dict("records")
        start = under(labels, declared)
        if labels.get("size"):
            start = f"with {labels['size']} items, {start}"
        sentences = [f"{start}, {_recommendation(best) if best['helps'] else _nothing_helps(best)}"]
        if best["helps"] and pd.notna(best.get("accuracy_over_bm25")):
            difference = cell(best, "accuracy_over_bm25")
            sentences.append(f"{AGAINST_BM25[best['against_bm25']]} the BM25 control ({difference} points).")
        for row in others:
            if row["helps"]:
                sentences.append(f"{row['fix']} helps too ({cell(row, 'accuracy_change')} points).")
        for row in (best, *others):
            if row["differs"] and not row["helps"] and not row["is_control"]:
                sentences.append(f"{row['fix']} does harm ({cell(row, 'accuracy_change')} points).")
        yield labels, " ".join(sentences)


def _change(row: Row) -> str:
    before, after = (number(row[column], "accuracy") for column in ("plain_accuracy", "accuracy"))
    return f"from {before} to {after} ({cell(row, 'accuracy_change')} points)"


def _recommendation(best: Row) -> str:
    name = f"{best['fix']}, a control that needs no attention" if best["is_control"] else best["fix"]
    sentence = f"the best fix is {name}, which raises accuracy {_change(best)}"
    if pd.notna(best.get("gap_recovered")):
        sentence += f" and recovers {cell(best, 'gap_recovered')} of the gap to the gold alone"
    return f"{sentence}. It runs {best['tokens_run']:,.0f} tokens a question, against {best['plain_tokens']:,.0f}."


def _nothing_helps(highest: Row) -> str:
    """Say that no fix is recommended. `highest` is the row with the highest accuracy, which may be a control's."""
    if highest.get("accuracy_gap", 1) <= 0:
        sentences = ["there is no gap to recover: the gold alone does no better than the plain prompt."]
    elif pd.notna(highest.get("accuracy_gap")) and sign_of(highest, "accuracy_gap") <= 0:
        sentences = [f"there is no clear gap to recover: the gold alone gains {cell(highest, 'accuracy_gap')} points."]
    else:
        sentences = ["no fix clearly helps."]
    if highest["accuracy_change"] <= 0:
        sentences.append("None raises accuracy at all.")
    else:
        sentences.append(f"The largest gain is that of {highest['fix']}, {_change(highest)}.")
    if sign_of(highest, "accuracy_change") > 0:
        sentences.append("Chance could give that much to one of several, so try it alone on more questions.")
    return " ".join(sentences)


def how_to_apply(table: pd.DataFrame, settings: Mapping[str, Any]) -> str | None:
    """Write the Python that applies the best fix which helped. `settings` are those of the run."""
    if table.empty or "examples" not in set(table["task"]):
        return None
    helping = table[table["differs"] & (table["accuracy_change"] > 0) & (table["task"] == "examples")]
    helping = helping[~helping["fix"].map(method_of).isin([SHARPEN, RANDOM])]
    if helping.empty:
        return None
    best = helping.sort_values(["accuracy_change", "is_control"], ascending=[False, True]).iloc[0]
    name = repr(best["fix"]) if method_of(best["fix"]) in FORMS else best["fix"]  # the user's function has that name
    arguments = [name, "question", "documents"]
    if not best["is_control"]:
        defaults = {"template": TEMPLATE, "system": "", "document_template": DOCUMENT, "lead_in": ""}
        arguments.append(f"model={best['model']!r}")
        arguments += [f"{key}={key}" for key, default in defaults.items() if settings.get(key, default) != default]
        if settings.get("chat_template") is False:
            arguments.append("chat_template=False")
    lines = ["import attnshare", f"documents = attnshare.apply_fix({', '.join(arguments)})"]
    return "\n    ".join([f"To apply {best['fix']} in your own pipeline:", *lines])


def _plot(table: pd.DataFrame, panel: Panel) -> None:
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


def _code(study: Study) -> Iterator[Finding]:
    settings = next((record["experiment"] for record in study.records.values()), None)
    if not settings and has(study.trials, "settings"):
        settings = json.loads(study.trials["settings"].dropna().iloc[0])
    if code := how_to_apply(study.table("fixes"), settings or {}):
        yield Finding((), code, CODE, "")


def _figures(sheet: Sheet) -> Iterator[Drawn]:
    table = sheet.study.table("fixes")
    if table.empty:
        return
    panels = list(groups(table.assign(variant=table["reference"]), [*DESIGN, "condition", "size"]))
    caption = "Each fix's change of accuracy, paired with the plain prompt."
    if has(table, "accuracy_gap"):
        caption += " The dashed line is the gold alone."
    for figure in sheet.panels(_plot, panels, 0.9 + 0.2 * table["fix"].nunique()):
        yield Drawn("fixes", "fixes", figure, caption)


TOPIC = Topic(
    needs=Holds.FIXES,
    tables=[
        Table(
            "fixes",
            "Each fix against the plain prompt, paired",
            "condition size variant n accuracy accuracy_change gap_recovered accuracy_over_bm25 tokens_run",
            lambda study: by_fix(study.once, study.declared),
            rank=20,
        )
    ],
    headings={"accuracy_over_bm25": "over BM25, points"},
    writers=[Writer("fixes", _best_fix, rank=50, figure="fixes")],
    notes=_code,
    figures_of_all=_figures,
)
