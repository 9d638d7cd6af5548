"""Lay tables out for people to read, in the terminal or on a page. Only the few columns that matter are kept."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from textwrap import shorten
from typing import Any

import pandas as pd

from attnshare.analysis.report.numbers import POINTS, cell, short_names
from attnshare.analysis.results.declarations import Declarations
from attnshare.analysis.statistics.groups import (
    ARM,
    DESIGN,
    SELECTION,
    describe,
    given,
    groups,
    has,
    untreated,
    varying,
)
from attnshare.analysis.tables.fits import POOLED
from attnshare.analysis.tables.lengths import MANY_RIVALS
from attnshare.columns import LABEL_PREFIX

HEADINGS = {
    "r2": "R²",
    "r2_added": "R² over condition",
    "r2_share": "R², log(1/share)",
    "r2_length": "R², log length",
    "r2_difference": "difference",
    "r2_answer": "R², deciding token",
    "r2_gain": "gain",
    "auroc": "AUROC",
    "auroc_answer": "AUROC, deciding token",
    "published_r2": "published R²",
    "published_r2_share": "published, share",
    "published_r2_length": "published, length",
    "n": "trials",
    "top_k": "heads",
    "loss": "loss, nats",
    "cost": "cost, nats",
    "loss_change": "loss change, nats",
    "lp_long_change": "log-probability change",
    "empty": "no answer",
    "surprise": "−log p(answer)",
    "ambiguity": "perfect reader",
    "gold_first": "heads rank gold first",
    "gold_first_short": "and in the short prompt",
    "remaining": "effect left after share",
    "accuracy_p": "p, accuracy",
    "loss_p": "p, loss",
    "base_accuracy": "base",
    "failing_length": "fails at",
    "failing_accuracy": "accuracy there",
    "share_right": "share, if right",
    "share_wrong": "share, if wrong",
    "share_top_document": "its share",
    "top_document": "top other document",
    "question_text": "asked",
    "output": "said",
}
OUTCOMES = "n accuracy score loss share"
PAIRED = "reference condition pairs accuracy_change loss_change lp_long_change share_change accuracy_over_control"
# Each table's title and columns, with the most wanted table first. BY stands for the label of --by.
LAYOUTS = {
    "by": ("By label", f"condition BY {OUTCOMES}"),
    "variants": ("Each variant against its reference, paired", f"variant {PAIRED}"),
    "lengths": ("By condition and length", "condition length n accuracy score published_accuracy loss share"),
    "planted_rivals": (
        "By planted rivals",
        "condition length rival_style rivals n accuracy prefers_rival loss surprise ambiguity",
    ),
    "doses": (
        "By dose; changes are paired with the unsteered trials",
        "condition planted target intervention dose n accuracy accuracy_change loss_change share",
    ),
    "gaps": ("By gap", "condition gap n empty accuracy published_accuracy accuracy_change loss share"),
    "positions": (
        "By position; changes are paired with the first position",
        "condition size position n accuracy accuracy_change loss share",
    ),
    "retrieved": ("By passages retrieved", "size n accuracy recall"),
    "regression": (
        "Does the share or the length predict the loss?",
        "condition size BY n r2_share published_r2_share r2_length published_r2_length r2_difference slope",
    ),
    "usable": (
        "Usable length: the longest that keeps 85% of the base accuracy",
        "condition rival_style planted bound usable_length base_accuracy failing_length failing_accuracy",
    ),
    "questions": (
        "The worst questions, by loss",
        "condition length question_text expected output loss share top_document share_top_document",
    ),
    "hops": ("Each gold document's share", "condition hop n share share_right share_wrong"),
    "position_effect": (
        "Best position against worst, tested by permutation",
        "condition size accuracy_gap accuracy_p loss_gap loss_p remaining gold_first gold_first_short",
    ),
    "causes": ("What each cause adds to the loss", "length cause n cost share"),
    "models": ("Each model against the first, paired", f"model {PAIRED}"),
    "deciding": (
        "The share as a predictor of loss, and of a wrong answer",
        "condition n r2 r2_answer r2_gain auroc auroc_answer",
    ),
    "rivals": ("By number of rivals", "condition rivals n accuracy loss"),
    "rivals_by_length": ("By number of rivals and length", "length rivals n loss published_loss"),
    "fits": (
        "Loss regressed on each predictor",
        "condition rival_style intervention target dose size length BY predictor "
        "n r2 published_r2 slope published_slope r2_added",
    ),
    "within": ("Loss on log(1/share), within one length", "condition rival_style length BY n r2 slope"),
    "published_gaps": ("Published, with a masked gap", "gap accuracy"),
    "heads": ("The heads that are chosen most often", "layer head chosen"),
}
FIRST_ROWS = {"questions": 10, "heads": 8}  # of each model, in a summary
TEXTS = ("question_text", "expected", "output", "top_document")  # a summary shortens these
WIDEST_TEXT = 48


@dataclass(frozen=True)
class ShownTable:
    name: str
    title: str
    columns: list[str]
    records: list[dict[str, Any]]

    @property
    def headings(self) -> list[str]:
        return list(map(_heading, self.columns))

    @property
    def rows(self) -> list[list[str]]:
        return [[cell(record, column) for column in self.columns] for record in self.records]


def _heading(column: str) -> str:
    if column in HEADINGS:
        return HEADINGS[column]
    words = column.removeprefix(LABEL_PREFIX).replace("_", " ")
    return f"{words}, points" if column in POINTS else words


def laid_out(name: str, table: pd.DataFrame, declared: Declarations, by: Sequence[str] = ()) -> ShownTable:
    """Lay out one whole table. Whatever differs between its rows gets a column, and the rest goes into its title."""
    axis = name.removeprefix("by_")
    title, layout = LAYOUTS.get(name, (f"By {axis}", f"condition {axis} {OUTCOMES}"))
    differing = varying(table, DESIGN)
    columns = _columns(name, table, [column for word in layout.split() for column in (by if word == "BY" else [word])])
    columns = list(dict.fromkeys([*(key for key in differing if has(table, key)), *columns]))
    if len(table) and (
        common := describe({key: table[key].iloc[0] for key in DESIGN if key in table and key not in differing})
    ):
        title += f" {common}" if title.endswith("?") else f": {common}"

    if with_models := [column for column in ("model", "reference") if column in columns]:
        table = table.replace(dict.fromkeys(with_models, short_names(table[with_models].to_numpy().ravel())))
    records = table.to_dict("records")
    for record in records:
        if isinstance(record.get("condition"), str):
            record["condition"] = declared.condition(record).in_table
        if name.startswith("rivals") and record["rivals"] == MANY_RIVALS:
            record["rivals"] = f"{MANY_RIVALS}+"
        if record.get("loss_p", 0) >= 0.05:  # there is no effect to explain
            record["remaining"] = None
    return ShownTable(name, title, columns, records)


def _columns(name: str, table: pd.DataFrame, wanted: list[str]) -> list[str]:
    """Choose a table's columns. One that is empty, or that says only that there was no treatment, is left out."""
    if has(table, "filler") and table.groupby("condition")["filler"].nunique().max() > 1:
        wanted.insert(1, "filler")
    if name == "questions" and not has(table, "question_text"):
        wanted.insert(2, "question")
    return [c for c in wanted if has(table, c) and not table[c].eq(0 if c == "dose" else "none").all()]


def summary_tables(
    tables: Mapping[str, pd.DataFrame], declared: Declarations, by: Sequence[str] = ()
) -> Iterator[ShownTable]:
    """Lay out the tables of a summary. Models and variants stand side by side, and each other design gets a table."""
    selected = _selected(tables)
    designs = [key for key in DESIGN if key not in (*ARM, *SELECTION, "chat_template")]
    for name in [*(name for name in selected if name not in LAYOUTS), *LAYOUTS]:
        for _, table in groups(selected.get(name, pd.DataFrame()), designs):
            if name in FIRST_ROWS:
                table = table.groupby(ARM, sort=False).head(FIRST_ROWS[name])
                table = table.assign(
                    **{c: table[c].map(_shortened, na_action="ignore") for c in TEXTS if has(table, c)}
                )
            yield laid_out(name, table, declared, by)


def _shortened(text: str) -> str:
    """Cut a text at the end of a word. A text without spaces is cut anywhere."""
    words = shorten(text, WIDEST_TEXT, placeholder=" …")
    if len(words) > 20 or words == text.strip():
        return words
    return text if len(text) < WIDEST_TEXT else f"{text[: WIDEST_TEXT - 1]}…"


def _selected(tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Keep the rows that a summary shows. The fits within one length become a table of their own."""
    selected = dict(tables)
    if "fits" in tables:
        unsteered = untreated(tables["fits"], ["intervention"])
        fits = unsteered if len(unsteered) else tables["fits"]
        is_within = given(fits, "length")
        selected["fits"] = fits[~is_within]
        selected["within"] = fits[
            is_within & (fits["predictor"] == "log_inverse_share") & (fits["condition"] != POOLED)
        ]
    compared = selected.pop("rivals_by_length", pd.DataFrame())
    if has(compared, "published_loss"):
        selected["rivals_by_length"] = compared.dropna(subset="published_loss")
    return selected
