"""Say which fix helps, if any does. The best of several always looks good, so it must pass a corrected test."""

import pandas as pd

from attnshare.analysis.display.numbers import cell, number
from attnshare.analysis.findings.phrases import Claims, Row, sign_of, under
from attnshare.analysis.statistics.groups import DESIGN, groups
from attnshare.analysis.statistics.multiplicity import clear_signs
from attnshare.results.declarations import Declarations

AGAINST_BM25 = {1: "It beats", 0: "It does not clearly beat", -1: "It does worse than"}


def best_fix(table: pd.DataFrame, declared: Declarations) -> Claims:
    table = table.assign(against_bm25=clear_signs(table, ["accuracy_over_bm25"])["accuracy_over_bm25"])
    table = table.assign(helps=table["differs"] & (table["accuracy_change"] > 0), variant=table["reference"])
    for labels, group in groups(table, [*DESIGN, "condition", "size"]):
        ranked = group.sort_values(["is_control", "helps", "accuracy_change"], ascending=[True, False, False])
        best, *others = ranked.to_dict("records")
        start = under(labels, declared)
        if labels.get("size"):
            start = f"with {labels['size']} items, {start}"
        sentences = [f"{start}, {_verdict(best)}"]
        if pd.notna(best.get("accuracy_over_bm25")):
            difference = cell(best, "accuracy_over_bm25")
            sentences.append(f"{AGAINST_BM25[best['against_bm25']]} the BM25 control ({difference} points).")
            if best["against_bm25"] < 0:
                sentences.append(f"So prefer {best['control']}, which is cheaper too.")
        for row in others:
            if row["differs"] and row["accuracy_change"] < 0 and not row["is_control"]:
                sentences.append(f"{row['fix']} does harm ({cell(row, 'accuracy_change')} points).")
            elif row["helps"] and not best["helps"]:
                sentences.append(f"The control {row['fix']} does help ({cell(row, 'accuracy_change')} points).")
        yield labels, " ".join(sentences)


def _verdict(best: Row) -> str:
    before, after = (number(best[column], "accuracy") for column in ("plain_accuracy", "accuracy"))
    change = f"from {before} to {after} ({cell(best, 'accuracy_change')} points)"
    if best["helps"]:
        verdict = f"the best fix is {best['fix']}, which raises accuracy {change}"
        if pd.notna(best.get("gap_recovered")):
            verdict += f" and recovers {cell(best, 'gap_recovered')} of the gap to the gold alone"
        return f"{verdict}. It runs {best['tokens_run']:,.0f} tokens a question, against {best['plain_tokens']:,.0f}."
    verdict = f"The best, {best['fix']}, {'lowers' if best['differs'] else 'takes'} accuracy {change}."
    if sign_of(best, "accuracy_change") > 0:
        verdict += " Chance could give that much to the best of several, so try it alone on more questions."
    if best.get("accuracy_gap", 1) <= 0:
        return f"there is no gap to recover: the gold alone does no better than the plain prompt. {verdict}"
    if pd.notna(best.get("accuracy_gap")) and sign_of(best, "accuracy_gap") <= 0:
        return f"there is no clear gap to recover: the gold alone gains {cell(best, 'accuracy_gap')} points. {verdict}"
    return f"no fix clearly helps. {verdict}"
