"""fit, figures and report."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import attnshare
from attnshare.cli.options import Json, Results
from attnshare.cli.terminal import say, say_json, say_table
from attnshare.errors import AttnshareError, suggest

if TYPE_CHECKING:
    import pandas as pd


def fit(
    results: Results,
    as_json: Json = False,
    table: Annotated[str | None, Option(help="Print this table in full, as JSON: lengths, rivals, doses, ...")] = None,
) -> None:
    """Regress the loss on the needle's share and on length, and summarize the trials."""
    if as_json and table is None:
        _say_records(attnshare.fit(*results))
        return
    tables = attnshare.summarize(*results)
    if table is None:
        say_summary(tables)
    elif table in tables:
        _say_records(tables[table])
    else:
        raise AttnshareError(f"These trials give no table named {table!r}. {suggest(table, tables)}")


def _say_records(table: "pd.DataFrame") -> None:
    """A label or a published figure that does not apply is left out. An interval that cannot be had is null."""
    from attnshare.analysis.columns import COUNTS

    records = []
    for row in table.astype(object).where(table.notna(), None).to_dict("records"):
        kept = {key: value for key, value in row.items() if value is not None or key in ("r2_low", "r2_high")}
        kept |= {key: None for key in row if key not in kept and key.removesuffix("_low").removesuffix("_high") in kept}
        records.append(
            {key: int(kept[key]) if key in COUNTS | {"published_n"} else kept[key] for key in row if key in kept}
        )
    say_json(records, indent=2)


def say_summary(tables: Mapping[str, "pd.DataFrame"]) -> None:
    from attnshare.analysis.display import shown
    from attnshare.analysis.findings import findings

    for table in shown(tables):
        say_table(table.title, table.headings, table.rows)
    for finding in findings(tables):
        say(finding)


def figures(results: Results, out: Annotated[Path, Option(help="The folder for the figures.")]) -> None:
    """Draw every figure that the trials support, as PDF, SVG and PNG."""
    for path in attnshare.figures(*results, out=out):
        say(str(path))


def report(results: Results, out: Annotated[Path, Option(help="The HTML file to write.")]) -> None:
    """Write findings, figures, fits and the run's record as one self-contained page."""
    say(str(attnshare.report(*results, out=out)))
