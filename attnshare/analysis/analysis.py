"""Results: a set of trials with everything that is made from them. Each table and figure is made once, on demand."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

import pandas as pd

from attnshare.analysis.display import shown
from attnshare.analysis.drawing import drawn_figures
from attnshare.analysis.finding import RUN, Finding
from attnshare.analysis.plots.layout import Drawn, save_figures
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.renaming import Renaming
from attnshare.analysis.selection import Selection
from attnshare.analysis.study import Study
from attnshare.analysis.topic import Table
from attnshare.analysis.topics.catalogue import TOPICS, find
from attnshare.analysis.topics.run import audit_findings
from attnshare.errors import AttnshareError, suggest
from attnshare.results import migrations
from attnshare.results.column_types import has
from attnshare.results.contents import holds
from attnshare.results.folder import full_name
from attnshare.results.labels import column_to_group_by
from attnshare.results.sources import Source, folder_of, read_trials, record_of

log = logging.getLogger(__name__)


class Results:
    def __init__(
        self,
        sources: Sequence[Source],
        selection: Selection | None = None,
        by: str | None = None,
        heads: bool = True,
        reference: str | None = None,
        rename: Mapping[str, str] | None = None,
    ) -> None:
        """Without `heads`, that column is not read. In a large table it takes most of the time."""
        selection = selection or Selection()
        add_shares = partial(selection.add_shares, with_heads=heads)
        trials, self.declared = read_trials(sources, () if heads else ["heads"], add_shares)
        if reference is not None and reference not in (variants := trials["variant"].unique().tolist()):
            raise AttnshareError(f"There is no variant {reference!r} to compare with. {suggest(reference, variants)}")
        renaming = Renaming.of(rename, trials)
        _note_empty_replies(trials)
        self.records = {str(folder_of(source)): record for source in sources if (record := record_of(source))}
        self.by = [] if by is None else [column_to_group_by(trials, by)]
        trials = selection.expanded(_with_judges_named(trials))
        self.trials = renaming.in_trials(trials)
        self.study = Study(trials, self.declared, self.by, reference, sources, self.records, renaming)
        self._topics = [topic for topic in TOPICS if topic.needs is None or holds(trials, topic.needs)]
        self._tables: dict[str, Table] = {}
        for topic in self._topics:
            self._tables |= {table.name: table for table in (*topic.tables, *topic.further_tables(self.study))}
        self.study.makers = {name: table.make for name, table in self._tables.items() if callable(table.make)}

    def table_or_nothing(self, name: str) -> pd.DataFrame:
        """Give a table, which is empty if the trials do not support it."""
        return self.study.table(name)

    def table(self, name: str) -> pd.DataFrame:
        found = self.table_or_nothing(name)
        if found.empty and name != "fits":
            raise AttnshareError(f"These trials give no table named {name!r}. {suggest(name, self.tables)}")
        return found

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: table for name in self.study.makers if not (table := self.table_or_nothing(name)).empty}

    @cached_property
    def findings(self) -> list[Finding]:
        notes = [note for topic in self._topics for note in topic.notes(self.study)]
        about_run = [note for note in notes if note.table == RUN]
        return [*about_run, *find(self.tables, self.declared), *(note for note in notes if note.table != RUN)]

    def audit_findings(self) -> list[str]:
        return audit_findings(self.records.values())

    def laid_out(self, name: str, columns: Sequence[str] = ()) -> shown.ShownTable:
        """Lay one table out for people to read, with all of its rows."""
        rows = self.table(name)
        return shown.laid_out(self._tables[name], rows, self.declared, self.by, columns)

    def summary_tables(self) -> list[shown.ShownTable]:
        return list(shown.summary_tables(self._tables.values(), self.tables, self.declared, self.by))

    def drawn(self, width: float | None = None) -> dict[str, Drawn]:
        """Draw the figures at this width in inches. By default each takes a column or a page, as it needs."""
        return drawn_figures(self._topics, Sheet(self.study, self.trials, width))

    @cached_property
    def figures(self) -> dict[str, Drawn]:
        return self.drawn()

    def save_figures(self, out: Path, width: float | None = None) -> list[Path]:
        figures = self.figures if width is None else self.drawn(width)
        if not figures:
            raise AttnshareError("These trials support no figure: they need a share column, or several lengths.")
        return save_figures({name: drawn.figure for name, drawn in figures.items()}, out)


def _note_empty_replies(trials: pd.DataFrame) -> None:
    if not has(trials, "empty"):
        return
    for names, is_empty in trials.dropna(subset="empty").groupby(["model", "variant"])["empty"]:
        if n_empty := int(is_empty.sum()):
            log.warning(
                f"{full_name(*names)} gave no answer in {n_empty:,} of {len(is_empty):,} trials. They count as wrong."
            )


def _with_judges_named(trials: pd.DataFrame) -> pd.DataFrame:
    """A trial without a judge was scored by its task's published rule. Name that where others of its task were not."""
    if not has(trials, "judge"):
        return trials
    trials = migrations.with_earlier_judge_named(trials)
    has_other_judge = trials["judge"].notna().groupby(trials["task"]).transform("any")
    return trials.assign(judge=trials["judge"].mask(has_other_judge & trials["judge"].isna(), "published"))
