"""A table for a paper, a README or a spreadsheet. Whatever a user wrote stays text."""

import csv
import io
import re

import pandas as pd

from attnshare.analysis.report.display import PERCENT, POINTS, Shown, cell, number
from attnshare.readers.files import inert, spreadsheet_text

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


def _line(text: str) -> str:
    return inert(" ".join(text.split()))


def _is_text(table: Shown, column: str) -> bool:
    return any(isinstance(record.get(column), str) for record in table.records)


def markdown(table: Shown) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\|`*<>\[\]$&~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", _line(text))

    texts = [_is_text(table, column) for column in table.columns]
    rows = [[escaped(value) if text else value for value, text in zip(row, texts, strict=True)] for row in table.rows]
    lines = [list(map(escaped, table.headings)), ["---" if text else "--:" for text in texts], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def latex(table: Shown) -> str:
    """It needs the booktabs package."""

    def escaped(text: str, is_text: bool = True) -> str:
        text = "".join(LATEX.get(character, character) for character in _line(text))
        if is_text:
            return f"{{}}{text}" if text.startswith(("[", "*")) else text  # or the line break before it would take it
        return re.sub(r" (\[.*\])", r" {\\scriptsize \1}", text.replace("-", "$-$").replace("knock$-$", "knock-"))

    texts = [_is_text(table, column) for column in table.columns]
    rows = [" & ".join(map(escaped, row, texts)) + r" \\" for row in table.rows]
    head = " & ".join(escaped(heading[:1].upper() + heading[1:]) for heading in table.headings) + r" \\"
    columns = "".join("l" if text else "r" for text in texts)
    note = f"% {_line(table.title)}. Brackets are 95% intervals."
    return "\n".join(
        [
            note,
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            head,
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}",
        ]
    )


def spreadsheet(table: Shown) -> str:
    """Numbers stay numbers, so each end of an interval has a column."""
    columns = [
        (heading.strip() + ", %" * (column in PERCENT and column != "chosen") + words, column, end)
        for column, heading in zip(table.columns, table.headings, strict=True)
        for end, words in (("", ""), ("_low", ", low"), ("_high", ", high"))
        if not end or any(pd.notna(record.get(column + end)) for record in table.records)
    ]

    def value(record: dict[str, object], column: str, end: str) -> str:
        own = record.get(column + end)
        if isinstance(own, str) or pd.isna(own):
            return spreadsheet_text(cell(record, column)) if isinstance(own, str) else ""
        if column in (PERCENT | POINTS) - {"chosen"}:
            return f"{100 * own:z.1f}"  # type: ignore[operator]
        return (
            f"{own:.4g}"
            if column in ("chosen", "dose") or column.endswith("_p")
            else number(own, column).replace(",", "")
        )

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(spreadsheet_text(heading) for heading, _, _ in columns)
    writer.writerows([value(record, column, end) for _, column, end in columns] for record in table.records)
    return text.getvalue().removesuffix("\n")


FORMATS = {"csv": spreadsheet, "markdown": markdown, "latex": latex}
