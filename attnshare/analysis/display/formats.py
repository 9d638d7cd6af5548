"""Write a table for a paper, a README or a spreadsheet. Whatever a user wrote stays text.

pandas would not do here. Its LaTeX leaves <, > and | unescaped, and breaks on a row that opens with a bracket. It also
cannot fold a table to the width of a page. Its Markdown escapes nothing, and its CSV lets formulas through.
"""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from textwrap import wrap
from typing import Any, NamedTuple

import pandas as pd

from attnshare.analysis.display.numbers import cell, is_in_percent, is_in_points, number
from attnshare.analysis.display.shown import ShownTable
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


class Folding(NamedTuple):
    """One way to set a LaTeX table."""

    size: str  # the command for its type size
    letter_points: float  # the mean width of a letter at that size
    padding: int  # in points, on each side of a column
    text_letters: int  # text is broken into lines of so many letters, or not at all
    stacks_intervals: bool  # whether an interval goes under its value


PAGE_INCHES = 5.5  # the width of NeurIPS's text
FOLDINGS = (
    Folding("", 5.0, 6, 0, False),
    Folding(r"\small", 4.6, 4, 40, False),
    Folding(r"\small", 4.6, 4, 24, True),
    Folding(r"\footnotesize", 4.25, 3, 14, True),
    Folding(r"\scriptsize", 4.0, 2, 12, True),
)
MARKDOWN_SYNTAX = re.compile(r"([\\|`*<>\[\]$&~]|(?<![^\W_])_|_(?![^\W_]))")
INTERVAL_ENDS = {"": "", "_low": ", low", "_high": ", high"}  # each column's suffix, and its words in a heading


def _one_line(text: str) -> str:
    return inert(" ".join(text.split()))


def _text_columns(table: ShownTable) -> list[bool]:
    """Flag the columns that hold text, as against numbers."""
    return [any(isinstance(record.get(column), str) for record in table.records) for column in table.columns]


def markdown(table: ShownTable) -> str:
    return markdown_table(table.headings, table.rows, _text_columns(table))


def markdown_text(text: str) -> str:
    return MARKDOWN_SYNTAX.sub(r"\\\1", _one_line(text))


def markdown_table(headings: Sequence[str], rows: Sequence[Sequence[str]], are_text: Sequence[bool]) -> str:
    lines = [list(map(markdown_text, headings)), ["---" if is_text else "--:" for is_text in are_text]]
    for row in rows:
        lines.append([markdown_text(text) if is_text else text for text, is_text in zip(row, are_text, strict=True)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def latex(table: ShownTable) -> str:
    """Write a LaTeX `tabular`, which needs the booktabs package.

    A table that is too wide for a one-column page is made narrower, a step at a time, until it fits.
    """
    comment = f"% {_one_line(table.title)}{'' if table.title.endswith('?') else '.'} Brackets are 95% intervals."
    are_text = _text_columns(table)
    columns = [
        [heading[:1].upper() + heading[1:], *cells] for heading, *cells in zip(table.headings, *table.rows, strict=True)
    ]
    for folding in FOLDINGS:
        folded = [_folded(column, is_text, folding) for column, is_text in zip(columns, are_text, strict=True)]
        inches = _inches(folded, folding)
        if inches <= PAGE_INCHES:
            break
    comment += f" It is about {inches:.1f} inches wide; --columns makes it narrower."

    alignment = "".join("l" if is_text else "r" for is_text in are_text)
    headings, *rows = zip(*folded, strict=True)
    lines = [
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        " & ".join(_stacked(lines, True, side, "b") for lines, side in zip(headings, alignment, strict=True)) + r" \\",
        r"\midrule",
        *(" & ".join(map(_stacked, row, are_text, alignment)) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    if folding.size:
        lines = [rf"{{{folding.size}\setlength{{\tabcolsep}}{{{folding.padding}pt}}%", *lines[:-1], lines[-1] + "}"]
    return "\n".join([comment, *lines])


def _folded(column: list[str], is_text: bool, folding: Folding) -> list[list[str]]:
    """Break a column's heading and each of its cells into lines."""
    heading, *cells = map(_one_line, column)
    if not folding.text_letters:
        return [[text] for text in (heading, *cells)]
    if is_text:
        lines = [wrap(text, folding.text_letters, break_long_words=False) or [""] for text in cells]
    else:
        lines = [re.split(r" (?=\[)", text) if folding.stacks_intervals else [text] for text in cells]
    widest = max((_letters(line) for cell_lines in lines for line in cell_lines), default=0)
    return [wrap(heading, max(int(widest), 8), break_long_words=False, break_on_hyphens=False) or [""], *lines]


def _letters(line: str) -> float:
    """Estimate a line's width in letters. An interval is set in smaller type."""
    words, bracket, interval = line.partition("[")
    return len(words) + 0.72 * len(bracket + interval)


def _inches(columns: list[list[list[str]]], folding: Folding) -> float:
    letters = sum(max(_letters(line) for lines in column for line in lines) for column in columns)
    return (folding.letter_points * letters + 2 * folding.padding * len(columns)) / 72


def _stacked(lines: list[str], is_text: bool, side: str, edge: str = "t") -> str:
    cells = [_latex_cell(line, is_text) for line in lines]
    if len(cells) == 1:
        return cells[0]
    return rf"\begin{{tabular}}[{edge}]{{@{{}}{side}@{{}}}}" + r"\\".join(cells) + r"\end{tabular}"


def _latex_cell(text: str, is_text: bool = True) -> str:
    text = "".join(LATEX.get(character, character) for character in _one_line(text))
    if is_text:  # a bracket or a star at the start of a row would be taken by the line break before it
        return f"{{}}{text}" if text.startswith(("[", "*")) else text
    text = text.replace("-", "$-$").replace("knock$-$", "knock-")
    return re.sub(r"(\[.*\])", r"{\\scriptsize \1}", text)


def spreadsheet(table: ShownTable) -> str:
    """Write CSV in which numbers stay numbers. So each end of an interval gets a column of its own."""
    headings, columns = [], []
    for column, heading in zip(table.columns, table.headings, strict=True):
        unit = ", %" if is_in_percent(column) and column != "chosen" else ""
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
    if is_in_percent(column) or is_in_points(column):
        return f"{100 * value:z.1f}"
    return number(value, column).replace(",", "")


FORMATS = {"csv": spreadsheet, "markdown": markdown, "latex": latex}
