"""Say which fix helps, if any does. The best of several always looks good, so it must pass a corrected test."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from attnshare.analysis.display.numbers import cell, number
from attnshare.analysis.findings.phrases import Claims, Row, sign_of, under
from attnshare.analysis.statistics.groups import DESIGN, groups
from attnshare.analysis.statistics.multiplicity import clear_signs
from attnshare.questions.fixes import FORMS, RANDOM, SHARPEN, method_of
from attnshare.questions.style import DOCUMENT, TEMPLATE
from attnshare.results.declarations import Declarations

AGAINST_BM25 = {1: "It beats", 0: "It does not clearly beat", -1: "It does worse than"}


def best_fix(table: pd.DataFrame, declared: Declarations) -> Claims:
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
