"""Study: the trials that are being analysed, as each subject is given them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from attnshare.analysis.renaming import Renaming
from attnshare.analysis.statistics.groups import MODEL_VARIANT, only
from attnshare.results.column import Holds
from attnshare.results.contents import holding
from attnshare.results.declarations import Declarations
from attnshare.results.folder import RunRecord
from attnshare.results.sources import Source


@dataclass
class Study:
    trials: pd.DataFrame  # they are repeated for each count of heads that was asked for
    declared: Declarations
    by: Sequence[str] = ()  # the column of --by
    reference: str | None = None  # the variant that the others are compared with
    sources: Sequence[Source] = ()
    records: Mapping[str, RunRecord] = field(default_factory=dict)  # by folder
    renaming: Renaming = Renaming()
    makers: dict[str, Callable[["Study"], pd.DataFrame]] = field(default_factory=dict)  # of the tables, by name
    _made: dict[str, pd.DataFrame] = field(default_factory=dict)

    @cached_property
    def once(self) -> pd.DataFrame:
        """Each trial under the first count of heads alone, for the tables that are not about the share."""
        return self.trials[self.trials["top_k"] == self.trials.groupby(MODEL_VARIANT)["top_k"].transform("first")]

    @cached_property
    def by_length(self) -> pd.DataFrame:
        """The trials of the tasks that vary the length, and neither a gap nor a position."""
        is_by_length = ~holding(self.once, Holds.POSITIONS, Holds.GAPS)
        return only(self.once, is_by_length)

    def holding(self, part: Holds) -> pd.DataFrame:
        return only(self.once, holding(self.once, part))

    def table_as_measured(self, name: str) -> pd.DataFrame:
        """Give a table, which is made once. It is empty if the trials do not support it."""
        if name not in self._made:
            self._made[name] = self.makers[name](self) if name in self.makers else pd.DataFrame()
        return self._made[name]

    def table(self, name: str) -> pd.DataFrame:
        """Give a table in which models and variants have the names that the user chose."""
        return self.renaming.in_table(self.table_as_measured(name))
