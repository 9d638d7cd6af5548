"""Write a table for a paper, a README or a spreadsheet. Whatever a user wrote stays text."""

import csv
import io
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from attnshare.analysis.report.display import ShownTable
from attnshare.analysis.report.numbers import PERCENT, POINTS, cell, number
from attnshare.output import inert, spreadsheet_text

LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "²": r"$^2$",
    "−": "$-$",
    "…": r"\ldots{}",
}


MARKDOWN_SYNTAX = re.compile(r"([\\|`*<>\[\]$&~]|(?<![^\W_])_|_(?![^\W_]))")
INTERVAL_ENDS = {"": "", "_low": ", low", "_high": ", high"}  # each column's suffix, and its words in a heading


def _one_line(text: str) -> str:
    return inert(" ".join(text.split()))


def _text_columns(table: ShownTable) -> list[bool]:
    """Flag the columns that hold text, as against numbers."""
    return [any(isinstance(record.get(column), str) for record in table.records) for column in table.columns]


def markdown(table: ShownTable) -> str:
    def escaped(text: str, is_text: bool = True) -> str:
        return MARKDOWN_SYNTAX.sub(r"\\\1", _one_line(text)) if is_text else text

    are_text = _text_columns(table)
    lines = [list(map(escaped, table.headings)), ["---" if is_text else "--:" for is_text in are_text]]
    lines += [list(map(escaped, row, are_text)) for row in table.rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def latex(table: ShownTable) -> str:
    """Write a LaTeX `tabular`. It needs the booktabs package."""
    are_text = _text_columns(table)
    title = _one_line(table.title)
    alignment = "".join("l" if is_text else "r" for is_text in are_text)
    lines = [
        f"% {title}{'' if title.endswith('?') else '.'} Brackets are 95% intervals.",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        " & ".join(_latex_cell(heading[:1].upper() + heading[1:]) for heading in table.headings) + r" \\",
        r"\midrule",
        *(" & ".join(map(_latex_cell, row, are_text)) + r" \\" for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines)


def _latex_cell(text: str, is_text: bool = True) -> str:
    text = "".join(LATEX.get(character, character) for character in _one_line(text))
    if is_text:  # a bracket or a star at the start of a row would be taken by the line break before it
        return f"{{}}{text}" if text.startswith(("[", "*")) else text
    text = text.replace("-", "$-$").replace("knock$-$", "knock-")
    return re.sub(r" (\[.*\])", r" {\\scriptsize \1}", text)


def spreadsheet(table: ShownTable) -> str:
    """Write CSV in which numbers stay numbers. So each end of an interval gets a column of its own."""
    headings, columns = [], []
    for column, heading in zip(table.columns, table.headings, strict=True):
        unit = ", %" if column in PERCENT and column != "chosen" else ""
        for end, words in INTERVAL_ENDS.items():
            if not end or any(pd.notna(record.get(column + end)) for record in table.records):
                headings.append(spreadsheet_text(heading.strip() + unit + words))
                columns.append((column, end))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(headings)
    writer.writerows([_spreadsheet_cell(record, column, end) for column, end in columns] for record in table.records)
    return text.getvalue().removesuffix("\n")


def _spreadsheet_cell(record: Mapping[str, Any], column: str, end: str) -> str:
    value: Any = record.get(column + end)
    if isinstance(value, str):
        return spreadsheet_text(cell(record, column))
    if pd.isna(value):
        return ""
    if column in ("chosen", "dose") or column.endswith("_p"):
        return f"{value:.4g}"
    if column in PERCENT | POINTS:
        return f"{100 * value:z.1f}"
    return number(value, column).replace(",", "")


FORMATS = {"csv": spreadsheet, "markdown": markdown, "latex": latex}
