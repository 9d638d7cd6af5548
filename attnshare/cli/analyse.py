"""The commands `fit`, `figures` and `report`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import attnshare
from attnshare.cli.options import All, Json, Results, listed
from attnshare.cli.terminal import say, say_json, say_table
from attnshare.errors import AttnshareError, suggest

if TYPE_CHECKING:
    import pandas as pd

    from attnshare.analysis.results import results

LINES_A_MODEL = 30  # in a summary
TABLE_LINES = 4  # that a table takes beyond its rows
FEWEST_ROWS = 4  # of a table that is cut short
FORMATS = ("json", "csv", "markdown", "latex")


def fit(
    results: Results,
    as_json: Json = False,
    table: Annotated[
        str | None, Option(help="Print this table in full, such as regression, usable, lengths or heads.")
    ] = None,
    form: Annotated[str | None, Option("--format", help="Print one table as json, csv, markdown or latex.")] = None,
    everything: All = False,
    top_k: Annotated[str | None, Option(help="Take the share from so many top heads, as in 4,8,32.")] = None,
    heads: Annotated[Path | None, Option(help="Take the share from the heads that this file lists.")] = None,
    read_at: Annotated[
        str, Option(help="Read the share at the last query token, as published, or at the answer's deciding token.")
    ] = "query",
    by: Annotated[str | None, Option(help="Group the trials by this label.", metavar="FIELD")] = None,
) -> None:
    """Say what the trials show, and regress the loss on the needle's share and on length."""
    form = _chosen_format(form, as_json, table)
    if everything and form:
        raise AttnshareError("--all is for the summary. --json and --format print one table: name it with --table.")
    from attnshare.api.analyse import open_results

    opened = open_results(results, listed(top_k), heads, read_at, by, with_heads=table == "heads" or everything)
    if form is None:
        say_summary(opened, everything)
    elif form == "json":
        _say_records(opened.table(table or "fits"))
    else:
        from attnshare.analysis.report import formats

        name = table or ("regression" if "regression" in opened.tables else "fits")
        say(formats.FORMATS[form](opened.laid_out(name)))


def _chosen_format(form: str | None, as_json: bool, table: str | None) -> str | None:
    """Settle the format of `fit`'s output. None stands for the summary."""
    if not form:
        return "json" if as_json or table else None
    form = form.strip().lower()
    if form not in FORMATS:
        raise AttnshareError(f"Unknown format {form!r}. {suggest(form, FORMATS)}")
    if as_json and form != "json":
        raise AttnshareError("Give --json or --format, not both.")
    return form


def _say_records(table: "pd.DataFrame") -> None:
    """Print a table as JSON. A value that does not apply is left out, and an interval that cannot be had is null."""
    from attnshare.analysis.results.columns import WHOLE_NUMBERS

    whole_numbers = WHOLE_NUMBERS | {"published_n", "failing_length"}
    records = []
    for row in table.astype(object).where(table.notna(), None).to_dict("records"):
        record = {}
        for key, value in row.items():
            estimate = key.removesuffix("_low").removesuffix("_high")
            if value is not None:
                record[key] = int(value) if key in whole_numbers else value
            elif row.get(estimate) is not None or key in ("r2_low", "r2_high"):
                record[key] = None
        records.append(record)
    say_json(records, indent=2)


def say_summary(opened: "results.Results", everything: bool = False, reserved: int = 0) -> None:
    """Print the findings, and then the most wanted tables that there is room for. `reserved` lines are the caller's."""
    tables = opened.summary_tables()
    if not tables:
        raise AttnshareError(
            "These trials support no fit and no table: they need a loss that varies, with a share or a length."
        )
    findings = opened.findings() or ["There are too few trials for a finding."]
    audit = opened.audit_findings()
    room = math.inf if everything else LINES_A_MODEL * opened.trials["model"].nunique() - reserved - len(audit) - 1
    n_head_counts = opened.trials["top_k"].nunique()
    if n_head_counts > 1:  # their table is what was asked for, and it says it all
        tables.sort(key=lambda table: table.name != "regression")
    n_findings = len(findings) if everything else n_head_counts if n_head_counts > 1 else int(room) // 2
    say("\n".join([*findings[:n_findings], *audit]) + "\n")
    room -= len(findings[:n_findings]) + 1
    is_cut = n_findings < len(findings)

    for number, table in enumerate(tables):
        rows = table.rows
        n_rows = int(min(len(rows), room - TABLE_LINES))
        if n_rows < len(rows):
            is_cut = True
            if number > 0 or n_rows < FEWEST_ROWS:  # only the first table is shown in part
                continue
        title = table.title if n_rows == len(rows) else f"{table.title} (first {n_rows} of {len(rows)} rows)"
        say_table(title, table.headings, rows[:n_rows])
        room -= n_rows + TABLE_LINES
    if is_cut:
        say("There is more: --all prints everything, and `fit --table NAME` one table.")


def figures(results: Results, out: Annotated[Path, Option(help="Write the figures into this folder.")]) -> None:
    """Draw every figure that the trials support, as PDF, SVG and PNG."""
    for path in attnshare.figures(*results, out=out):
        say(str(path))


def report(results: Results, out: Annotated[Path, Option(help="Write the page to this HTML file.")]) -> None:
    """Write the findings, the figures, the fits and the run's record as one self-contained page."""
    say(str(attnshare.report(*results, out=out)))
