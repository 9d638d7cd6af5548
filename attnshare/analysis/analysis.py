"""Results: a set of trials with everything that is made from them. Each table and figure is made once, on demand."""

import json
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from attnshare.analysis.display import shown
from attnshare.analysis.findings.catalogue import CODE, Finding, find
from attnshare.analysis.findings.fixes import how_to_apply
from attnshare.analysis.findings.logs import stand_in_findings, unsupported_findings
from attnshare.analysis.findings.run import audit_findings, hybrid_findings, missing_findings
from attnshare.analysis.renaming import Renaming
from attnshare.analysis.selection import Selection
from attnshare.analysis.statistics.groups import has
from attnshare.analysis.tables.catalogue import Tables, table_makers
from attnshare.errors import AttnshareError, suggest
from attnshare.results import migrations
from attnshare.results.folder import arm_name
from attnshare.results.labels import column_to_group_by
from attnshare.results.progress import shortfalls
from attnshare.results.sources import Source, folder_of, read_trials, record_of

if TYPE_CHECKING:
    from attnshare.analysis.plots.layout import Drawn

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
        self._renaming = Renaming.of(rename, trials)
        _note_empty_replies(trials)
        self.records = {str(folder_of(source)): record for source in sources if (record := record_of(source))}
        self.by = [] if by is None else [column_to_group_by(trials, by)]
        trials = selection.expanded(_with_judges_named(trials))
        self.trials = self._renaming.in_trials(trials)
        self._makers = table_makers(trials, self.declared, self.by, reference, sources)
        self._made: Tables = {}

    def table_or_nothing(self, name: str) -> pd.DataFrame:
        """Give a table, which is empty if the trials do not support it."""
        if name not in self._made:
            self._made[name] = self._renaming.in_table(self._makers.get(name, pd.DataFrame)())
        return self._made[name]

    def table(self, name: str) -> pd.DataFrame:
        found = self.table_or_nothing(name)
        if found.empty and name != "fits":
            raise AttnshareError(f"These trials give no table named {name!r}. {suggest(name, self.tables)}")
        return found

    @property
    def tables(self) -> Tables:
        return {name: table for name in self._makers if not (table := self.table_or_nothing(name)).empty}

    @cached_property
    def findings(self) -> list[Finding]:
        about_run = [*missing_findings(shortfalls(self.records)), *hybrid_findings(self.records.values())]
        found = [*about_run, *stand_in_findings(self.trials), *find(self.tables, self.declared)]
        found += unsupported_findings(self.trials, self.declared)
        settings = next((record["experiment"] for record in self.records.values()), None) or _settings_of(self.trials)
        if code := how_to_apply(self.table_or_nothing("fixes"), settings):
            found.append(Finding((), code, CODE, ""))
        return found

    def audit_findings(self) -> list[str]:
        return audit_findings(self.records.values())

    def laid_out(self, name: str, columns: Sequence[str] = ()) -> shown.ShownTable:
        """Lay one table out for people to read, with all of its rows."""
        return shown.laid_out(name, self.table(name), self.declared, self.by, columns)

    def summary_tables(self) -> list[shown.ShownTable]:
        return list(shown.summary_tables(self.tables, self.declared, self.by))

    def drawn(self, width: float | None = None) -> dict[str, "Drawn"]:
        """Draw the figures at this width in inches. By default each takes a column or a page, as it needs."""
        from attnshare.analysis.plots.figures import FigureSet

        return FigureSet(self.trials, self.table_or_nothing, self.declared, width).draw()

    @cached_property
    def figures(self) -> dict[str, "Drawn"]:
        return self.drawn()

    def save_figures(self, out: Path, width: float | None = None) -> list[Path]:
        from attnshare.analysis.plots.layout import save_figures

        figures = self.figures if width is None else self.drawn(width)
        if not figures:
            raise AttnshareError("These trials support no figure: they need a share column, or several lengths.")
        return save_figures({name: drawn.figure for name, drawn in figures.items()}, out)


def _settings_of(trials: pd.DataFrame) -> dict[str, Any]:
    is_ours = has(trials, "settings", "tokens_run")
    return dict(json.loads(trials["settings"].dropna().iloc[0])) if is_ours else {}


def _note_empty_replies(trials: pd.DataFrame) -> None:
    if not has(trials, "empty"):
        return
    for names, is_empty in trials.dropna(subset="empty").groupby(["model", "variant"])["empty"]:
        if n_empty := int(is_empty.sum()):
            log.warning(
                f"{arm_name(*names)} gave no answer in {n_empty:,} of {len(is_empty):,} trials. They count as wrong."
            )


def _with_judges_named(trials: pd.DataFrame) -> pd.DataFrame:
    """A trial without a judge was scored by its task's published rule. Name that where others of its task were not."""
    if not has(trials, "judge"):
        return trials
    trials = migrations.with_earlier_judge_named(trials)
    has_other_judge = trials["judge"].notna().groupby(trials["task"]).transform("any")
    return trials.assign(judge=trials["judge"].mask(has_other_judge & trials["judge"].isna(), "published"))
