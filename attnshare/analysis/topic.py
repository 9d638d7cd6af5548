"""Topic: all that the analysis knows about one subject. `fit`, `figures` and `report` are made from these."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from attnshare.analysis.display.phrases import Claims
from attnshare.analysis.finding import Finding
from attnshare.analysis.plots.layout import Drawn
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.statistics.groups import DESIGN, Labels
from attnshare.analysis.study import Study
from attnshare.results.column import Holds
from attnshare.results.declarations import Declarations


def _nothing(*_: object) -> tuple[()]:
    return ()


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    columns: str  # those that people are shown. BY stands for the label of --by
    make: Callable[[Study], pd.DataFrame] | str  # a name makes it a part of that table, which only a summary shows
    rank: int  # the lowest is shown first
    in_summary: Callable[[pd.DataFrame], pd.DataFrame] = lambda table: table  # it keeps the rows that a summary shows
    first_rows: int | None = None  # a summary shows only so many rows of each model
    as_shown: Callable[[Labels], Labels] = lambda row: row
    design: Sequence[str] = tuple(DESIGN)  # the columns that say whose trials a row is about


@dataclass(frozen=True)
class Writer:
    """Writes findings about one table."""

    table: str
    write: Callable[[pd.DataFrame, Declarations], Claims]
    rank: int  # the lowest is said first
    figure: str = ""  # the kind of figure that shows them
    opens: Mapping[str, str] = field(default_factory=dict)  # the report's filters for the trials that they count


@dataclass(frozen=True)
class Topic:
    needs: Holds | None = None  # the subject is passed over unless the trials hold this
    tables: Sequence[Table] = ()
    further_tables: Callable[[Study], Iterable[Table]] = _nothing  # those whose names depend on the trials
    headings: Mapping[str, str] = field(default_factory=dict)  # of the columns that its tables compute
    writers: Sequence[Writer] = ()
    notes: Callable[[Study], Iterable[Finding]] = _nothing  # findings that rest on no table
    # A figure shows all the trials, or the models and variants of one setup together, or one design alone.
    figures_of_all: Callable[[Sheet], Iterable[Drawn]] = _nothing
    figures_of_setup: Callable[[Sheet, pd.DataFrame], Iterable[Drawn]] = _nothing
    figures_of_design: Callable[[Sheet, pd.DataFrame, Labels], Iterable[Drawn]] = _nothing
