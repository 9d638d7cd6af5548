"""Lay tables out for people to read, in the terminal or on a page. Only the few columns that matter are kept."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from textwrap import shorten
from typing import Any

import pandas as pd

from attnshare.analysis.display.numbers import cell, is_in_points, short_names
from attnshare.analysis.statistics.groups import MODEL_VARIANT, SELECTION, describe, groups, varying
from attnshare.analysis.topic import Table
from attnshare.analysis.topics.catalogue import HEADINGS
from attnshare.errors import AttnshareError, suggest
from attnshare.readers.files import column_name
from attnshare.results.column_types import has
from attnshare.results.columns import COLUMNS, LABEL_PREFIX
from attnshare.results.declarations import Declarations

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
    if column == "n":
        return "trials"
    if heading := HEADINGS.get(column) or (column in COLUMNS and COLUMNS[column].heading):
        return heading
    words = column.removeprefix(LABEL_PREFIX).replace("_", " ")
    return f"{words}, points" if is_in_points(column) else words


def laid_out(
    layout: Table, table: pd.DataFrame, declared: Declarations, by: Sequence[str] = (), chosen: Sequence[str] = ()
) -> ShownTable:
    """Lay out one whole table. Whatever differs between its rows gets a column, and the rest goes into its title.

    `chosen` are a user's own columns, in place of the usual ones.
    """
    title, design = layout.title, layout.design
    differing = varying(table, design)
    columns = _columns(
        table, [column for word in layout.columns.split() for column in (by if word == "BY" else [word])]
    )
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
    return ShownTable(layout.name, title, columns, list(map(layout.as_shown, records)))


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


def _columns(table: pd.DataFrame, wanted: list[str]) -> list[str]:
    """Choose a table's columns. One that is empty, or that says only that there was no treatment, is left out."""
    if has(table, "filler") and table.groupby("condition")["filler"].nunique().max() > 1:
        wanted.insert(1, "filler")
    if "question_text" in wanted and not has(table, "question_text"):
        wanted.insert(2, "question")
    return [c for c in wanted if has(table, c) and not table[c].eq(0 if c == "dose" else "none").all()]


def summary_tables(
    layouts: Iterable[Table], tables: Mapping[str, pd.DataFrame], declared: Declarations, by: Sequence[str] = ()
) -> Iterator[ShownTable]:
    """Lay out the tables of a summary. Models and variants stand side by side, and each other design gets a table."""
    for layout in sorted(layouts, key=lambda layout: layout.rank):
        name = layout.make if isinstance(layout.make, str) else layout.name
        if name not in tables:
            continue
        keys = [key for key in layout.design if key not in (*MODEL_VARIANT, *SELECTION, "chat_template")]
        for _, table in groups(layout.in_summary(tables[name]), keys):
            if layout.first_rows:
                table = table.groupby(MODEL_VARIANT, sort=False).head(layout.first_rows)
                texts = [column for column in TEXTS if has(table, column)]
                table = table.assign(**{column: table[column].map(_shortened, na_action="ignore") for column in texts})
            yield laid_out(layout, table, declared, by)


def _shortened(text: str) -> str:
    """Cut a text at the end of a word. A text without spaces is cut anywhere."""
    words = shorten(text, WIDEST_TEXT, placeholder=" …")
    if len(words) > 20 or words == text.strip():
        return words
    return text if len(text) < WIDEST_TEXT else f"{text[: WIDEST_TEXT - 1]}…"
