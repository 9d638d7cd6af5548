"""A set of trials, with each table and figure made once, and only if it is asked for."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from attnshare.analysis.results.attention import Selection
from attnshare.analysis.results.sources import Source, read_trials, run_records
from attnshare.analysis.tables.catalogue import Tables, makers, note_silence
from attnshare.errors import AttnshareError, suggest
from attnshare.folder import LABEL_PREFIX
from attnshare.readers.files import column_name, require_output

if TYPE_CHECKING:
    from attnshare.analysis.plots.figures import Drawn

MOST_GROUPS = 200


class Results:
    def __init__(
        self, sources: Sequence[Source], selection: Selection | None = None, by: str | None = None, heads: bool = True
    ) -> None:
        """Without `heads`, that column is not read: it is most of the time that a large table takes."""
        selection = selection or Selection()
        trials = read_trials(sources, () if heads else ["heads"], partial(selection.add_shares, with_heads=heads))
        note_silence(trials)
        self.records = run_records(sources)
        self.by = [] if by is None else [_label(trials, by)]
        self.trials = selection.expanded(trials)
        self.axes = list(dict.fromkeys(axis for record in self.records.values() for axis in record.get("axes", ())))
        self._makers = {name: cache(make) for name, make in makers(self.trials, self.by, self.axes).items()}

    def table(self, name: str) -> pd.DataFrame:
        found = self._makers[name]() if name in self._makers else None
        if found is None or (found.empty and name != "fits"):
            raise AttnshareError(f"These trials give no table named {name!r}. {suggest(name, self.tables)}")
        return found

    @cached_property
    def tables(self) -> Tables:
        return {name: table for name, make in self._makers.items() if not (table := make()).empty}

    @cached_property
    def figures(self) -> dict[str, "Drawn"]:
        from attnshare.analysis.plots.figures import TABLES, draw

        tables = {name: self._makers[name]() for name in TABLES if name in self._makers}
        return draw(self.trials, tables, self.axes)

    def save_figures(self, out: Path) -> list[Path]:
        from attnshare.analysis.plots.figures import save_figures

        if not self.figures:
            raise AttnshareError("These trials support no figure: they need a share column, or several lengths.")
        return save_figures({name: drawn.figure for name, drawn in self.figures.items()}, out)

    def write_report(self, out: Path) -> Path:
        from attnshare.analysis.report.page import write_report

        require_output(out, (".html", ".htm"))
        return write_report(self.trials, self.tables, self.figures, self.records, out)


def _label(trials: pd.DataFrame, field: Any) -> str:
    """A user's field may have been renamed, to keep it from passing for one of ours."""
    name = next((own for own in (LABEL_PREFIX + column_name(field), column_name(field)) if own in trials), None)
    if name is None or not pd.api.types.is_scalar(next(iter(trials[name].dropna()), None)):
        raise AttnshareError(f"The trials have no label named {field!r}. {suggest(field, trials.columns)}")
    if (n := trials[name].nunique()) > MOST_GROUPS:
        raise AttnshareError(
            f"{field} has {n:,} values, and {MOST_GROUPS} groups is the limit. Put it into bands first."
        )
    return name
