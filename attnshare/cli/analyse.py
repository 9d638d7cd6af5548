"""fit, figures and report."""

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

LINES_A_MODEL, FEWEST_ROWS = 30, 4
FORMATS = ("json", "csv", "markdown", "latex")


def fit(
    results: Results,
    as_json: Json = False,
    table: Annotated[
        str | None, Option(help="Print this table in full: regression, usable, lengths, heads, ...")
    ] = None,
    form: Annotated[str | None, Option("--format", help="json, csv, markdown or latex.")] = None,
    everything: All = False,
    top_k: Annotated[str | None, Option(help="Take the share from this many top heads, as in 4,8,32.")] = None,
    heads: Annotated[Path | None, Option(help="Take it from the heads that this file lists.")] = None,
    read_at: Annotated[str, Option(help="query, as published; or answer, the deciding token.")] = "query",
    by: Annotated[str | None, Option(help="Group on this label.", metavar="FIELD")] = None,
) -> None:
    """Say what the trials show, and regress the loss on the needle's share and on length."""
    form = form.strip().lower() if form else "json" if as_json or table else None
    if form not in (None, *FORMATS) or (as_json and form != "json"):
        raise AttnshareError(
            f"Unknown format {form!r}. {suggest(form or '', FORMATS)}"
            if form not in FORMATS
            else "Give --json or --format."
        )
    if everything and form:
        raise AttnshareError("--all is for the summary. --json and --format print one table: name it with --table.")
    from attnshare.api.analyse import open_results

    counts = None if top_k is None else listed(top_k)
    opened = open_results(results, counts, heads, read_at, by, with_heads=table == "heads" or everything)
    if form is None:
        say_summary(opened, everything)
    elif form == "json":
        _say_records(opened.table(table or "fits"))
    else:
        from attnshare.analysis.report import formats
        from attnshare.analysis.report.display import laid_out

        name = table or ("regression" if "regression" in opened.tables else "fits")
        say(formats.FORMATS[form](laid_out(name, opened.table(name), opened.by)))


def _say_records(table: "pd.DataFrame") -> None:
    """A label or a published figure that does not apply is left out. An interval that cannot be had is null."""
    from attnshare.analysis.results.columns import COUNTS

    records, whole = [], COUNTS | {"published_n", "failing_length"}
    for row in table.astype(object).where(table.notna(), None).to_dict("records"):
        kept = {key: value for key, value in row.items() if value is not None or key in ("r2_low", "r2_high")}
        kept |= {key: None for key in row if key not in kept and key.removesuffix("_low").removesuffix("_high") in kept}
        records.append({key: int(kept[key]) if key in whole else kept[key] for key in row if key in kept})
    say_json(records, indent=2)


def say_summary(opened: "results.Results", everything: bool = False, reserved: int = 0) -> None:
    """The findings, and then the most wanted tables that there is room for. `reserved` lines are the caller's."""
    from attnshare.analysis.report.display import shown
    from attnshare.analysis.report.findings import findings

    sentences, tables = findings(opened.tables), list(shown(opened.tables, opened.by))
    if not tables:
        raise AttnshareError(
            "These trials support no fit and no table: they need a loss that varies, with a share or a length."
        )
    room = 10**9 if everything else LINES_A_MODEL * opened.trials["model"].nunique() - reserved - 1
    sentences = sentences or ["There are too few trials for a finding."]
    if len(counts := opened.trials["top_k"].unique()) > 1:  # their table is what was asked for, and says it all
        tables.sort(key=lambda table: table.name != "regression")
    said = sentences[: room // 2 if len(counts) == 1 or everything else len(counts)]
    say("\n".join(said) + "\n")
    room, cut = room - len(said) - 1, len(said) < len(sentences)
    for number, table in enumerate(tables):
        rows = table.rows
        if len(rows) + 4 > room and (number or room < FEWEST_ROWS + 4):
            cut = True
            continue
        kept = rows[: room - 4]
        say_table(
            table.title + f" (first {len(kept)} of {len(rows)} rows)" * (len(kept) < len(rows)), table.headings, kept
        )
        room, cut = room - len(kept) - 4, cut or len(kept) < len(rows)
    if cut:
        say("There is more: --all prints everything, and `fit --table NAME` one table.")


def figures(results: Results, out: Annotated[Path, Option(help="The folder for the figures.")]) -> None:
    """Draw every figure that the trials support, as PDF, SVG and PNG."""
    for path in attnshare.figures(*results, out=out):
        say(str(path))


def report(results: Results, out: Annotated[Path, Option(help="The HTML file to write.")]) -> None:
    """Write findings, figures, fits and the run's record as one self-contained page."""
    say(str(attnshare.report(*results, out=out)))
