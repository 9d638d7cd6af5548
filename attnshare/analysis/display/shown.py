"""Lay tables out for people to read, in the terminal or on a page. Only the few columns that matter are kept."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from textwrap import shorten
from typing import Any

import pandas as pd

from attnshare.analysis.display.layouts import HEADINGS, LAYOUTS, OUTCOMES
from attnshare.analysis.display.numbers import POINTS, cell, short_names
from attnshare.analysis.findings.phrases import large_enough
from attnshare.analysis.statistics.groups import (
    ARM,
    DESIGN,
    SELECTION,
    describe,
    given,
    groups,
    has,
    unfixed,
    untreated,
    varying,
)
from attnshare.analysis.tables.fits import POOLED
from attnshare.analysis.tables.lengths import MANY_RIVALS
from attnshare.analysis.tables.questions import QUESTION_DESIGN
from attnshare.errors import AttnshareError, suggest
from attnshare.readers.files import column_name
from attnshare.results.columns import LABEL_PREFIX
from attnshare.results.declarations import Declarations

FIRST_ROWS = {"questions": 10, "heads": 8}  # of each model, in a summary
TEXTS = ("question_text", "expected", "output", "source")  # a summary shortens these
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


def laid_out(
    name: str, table: pd.DataFrame, declared: Declarations, by: Sequence[str] = (), chosen: Sequence[str] = ()
) -> ShownTable:
    """Lay out one whole table. Whatever differs between its rows gets a column, and the rest goes into its title.

    `chosen` are a user's own columns, in place of the usual ones.
    """
    axis = name.removeprefix("by_")
    title, layout = LAYOUTS.get(name, (f"By {axis}", f"condition {axis} {OUTCOMES}"))
    design = QUESTION_DESIGN if name == "questions" else DESIGN
    differing = varying(table, design)
    columns = _columns(name, table, [column for word in layout.split() for column in (by if word == "BY" else [word])])
    columns = list(dict.fromkeys([*(key for key in differing if has(table, key)), *columns]))
    if chosen:
        columns = chosen_columns(table, chosen)
    if len(table) and (
        common := describe({key: table[key].iloc[0] for key in design if key in table and key not in differing})
    ):
        title += f" {common}" if title.endswith("?") else f": {common}"

    if with_models := [column for column in ("model", "reference") if column in columns]:
        table = table.replace(dict.fromkeys(with_models, short_names(table[with_models].to_numpy().ravel())))
    records = table.to_dict("records")
    for record in records:
        if isinstance(record.get("condition"), str):
            record["condition"] = declared.condition(record).in_table
        if "known" in record:
            record["known"] = "known" if record["known"] is True else "all"
        if name.startswith("rivals") and record["rivals"] == MANY_RIVALS:
            record["rivals"] = f"{MANY_RIVALS}+"
        if record.get("loss_p", 0) >= 0.05:  # there is no effect to explain
            record["remaining"] = None
    return ShownTable(name, title, columns, records)


def chosen_columns(table: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Find the columns that a user names, by the names that --json prints."""
    columns = []
    for name in map(column_name, names):
        column = next((column for column in (name, LABEL_PREFIX + name) if column in table), None)
        if column is None:
            known = [column for column in table if not column.endswith(("_low", "_high"))]
            raise AttnshareError(f"This table has no column {name!r}. {suggest(name, known)}")
        columns.append(column)
    return list(dict.fromkeys(columns))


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
        keys = [key for key in designs if key in QUESTION_DESIGN] if name == "questions" else designs
        for _, table in groups(selected.get(name, pd.DataFrame()), keys):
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
    for name in selected.keys() & {"fits", "regression", "deciding"}:
        selected[name] = large_enough(selected[name])
    for name in selected.keys() & {"questions", "diagnoses", "lengths", "variants"}:  # fixes have a table of their own
        selected[name] = unfixed(selected[name])
    if "usable" in selected:
        selected["usable"] = selected["usable"][~given(selected["usable"], "base_length")]
    if "fits" in selected:
        unsteered = untreated(selected["fits"], ["intervention"])
        fits = unsteered if len(unsteered) else selected["fits"]
        is_within = given(fits, "length")
        selected["fits"] = fits[~is_within]
        selected["within"] = fits[
            is_within & (fits["predictor"] == "log_inverse_share") & (fits["condition"] != POOLED)
        ]
    compared = selected.pop("rivals_by_length", pd.DataFrame())
    if has(compared, "published_loss"):
        selected["rivals_by_length"] = compared.dropna(subset="published_loss")
    return selected
