"""The commands `fit`, `figures` and `report`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import attnshare
from attnshare.analysis.finding import RUN
from attnshare.cli.options import All, Json, Results, listed
from attnshare.cli.terminal import say, say_json, say_table
from attnshare.errors import AttnshareError, suggest

if TYPE_CHECKING:
    import pandas as pd

    from attnshare.analysis import analysis as results

LINES_A_MODEL = 30  # in a summary
TABLE_LINES = 4  # that a table takes beyond its rows
FEWEST_ROWS = 4  # of a table that is cut short
Rename = Annotated[
    list[str] | None,
    Option(help="Show a model or a variant under another name. Repeat it for each.", metavar="OLD=NEW"),
]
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
    reference: Annotated[
        str | None,
        Option(help="Compare the other variants with this one.", metavar="VARIANT", show_default="the first"),
    ] = None,
    columns: Annotated[str | None, Option(help="Print only these columns of a table.", metavar="A,B")] = None,
    rename: Rename = None,
) -> None:
    """Say what the trials show, and regress the loss on the needle's share and on length."""
    form = _chosen_format(form, as_json, table)
    if columns and not form:
        raise AttnshareError("--columns is for one table: add --table or --format.")
    if everything and form:
        raise AttnshareError("--all is for the summary. --json and --format print one table: name it with --table.")
    from attnshare.api.analyse import open_results

    with_heads = table == "heads" or everything
    opened = open_results(results, listed(top_k), heads, read_at, by, with_heads, reference, _renaming(rename))
    if form is None:
        say_summary(opened, everything)
    elif form == "json":
        _say_records(opened.table(table or "fits"), listed(columns))
    else:
        from attnshare.analysis.display import formats

        name = table or ("fits" if opened.table_or_nothing("regression").empty else "regression")
        shown = opened.laid_out(name, listed(columns) or ())
        say(formats.FORMATS[form](shown))


def _renaming(texts: list[str] | None) -> dict[str, str]:
    """Read the --rename flags. A variant's own name may have an equals sign, so the last one divides the two."""
    for text in texts or ():
        if "=" not in text:
            raise AttnshareError(f"A new name is OLD=NEW, as in gpt2=GPT-2; got {text!r}.")
    return {old.strip(): new.strip() for old, _, new in (text.rpartition("=") for text in texts or ())}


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


def _say_records(table: "pd.DataFrame", columns: list[str] | None) -> None:
    """Print a table as JSON. Every row has every column, with null where it has no value."""
    from attnshare.analysis.display.shown import chosen_columns
    from attnshare.results.column_types import WHOLE_NUMBERS

    if columns:
        with_ends = [column + end for column in chosen_columns(table, columns) for end in ("", "_low", "_high")]
        table = table[[column for column in dict.fromkeys(with_ends) if column in table]]
    table = table.replace({"usable_length_high": {math.inf: math.nan}})  # an open end
    whole_numbers = WHOLE_NUMBERS | {"published_n", "failing_length", "usable_length", "left_out"}
    records = [
        {key: int(value) if key in whole_numbers and value is not None else value for key, value in row.items()}
        for row in table.astype(object).where(table.notna(), None).to_dict("records")
    ]
    say_json(records, indent=2)


def say_summary(opened: "results.Results", everything: bool = False, reserved: int = 0) -> None:
    """Print the findings, and then the most wanted tables that there is room for. `reserved` lines are the caller's."""
    tables = opened.summary_tables()
    if not tables:
        raise AttnshareError(
            "These trials support no fit and no table: they need a loss that varies, with a share or a length."
        )
    from attnshare.analysis.finding import CODE, heading_of

    heading = heading_of(opened.findings)
    # The first finding about a design names it, and so heads the others.
    first = next((finding for finding in opened.findings if finding.table != RUN), None)
    findings = [
        finding.without(() if finding is first else heading) for finding in opened.findings if finding.table != CODE
    ]
    code = [finding.sentence for finding in opened.findings if finding.table == CODE]
    findings = findings or ["There are too few trials for a finding."]
    audit = opened.audit_findings()
    room = math.inf if everything else LINES_A_MODEL * opened.trials["model"].nunique() - reserved - len(audit) - 1
    n_head_counts = opened.trials["top_k"].nunique()
    if n_head_counts > 1:  # their table is what was asked for, and it says it all
        tables.sort(key=lambda table: table.name != "regression")
    n_findings = len(findings) if everything else n_head_counts if n_head_counts > 1 else int(room) // 2
    say("\n".join([*findings[:n_findings], *audit, *code]) + "\n")
    room -= len(findings[:n_findings]) + 1 + 3 * len(code)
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


def figures(
    results: Results,
    out: Annotated[Path, Option(help="Write the figures into this folder.")],
    width: Annotated[
        float | None, Option(help="Draw every figure this wide, as in 5.5 for NeurIPS.", metavar="INCHES")
    ] = None,
    rename: Rename = None,
) -> None:
    """Draw every figure that the trials support, as PDF, SVG and PNG."""
    for path in attnshare.figures(*results, out=out, width=width, rename=_renaming(rename)):
        say(str(path))


def report(
    results: Results,
    out: Annotated[Path, Option(help="Write the page to this HTML file, or the card to this Markdown file.")],
    card: Annotated[bool, Option("--card", help="Write a section for a model card, with one figure.")] = False,
) -> None:
    """Write the findings, the figures, the fits and the run's record as one self-contained page."""
    say(str(attnshare.report(*results, out=out, card=card)))
