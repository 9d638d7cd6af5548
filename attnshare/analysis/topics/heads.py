"""Which heads give the share."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from attnshare.analysis.plots import maps
from attnshare.analysis.plots.layout import Drawn
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.statistics.groups import DESIGN, Labels, groups, rows_with, unfixed
from attnshare.analysis.topic import Table, Topic
from attnshare.results.column_types import has_lists


def by_head(trials: pd.DataFrame) -> pd.DataFrame:
    """Count how often each head is among a trial's top ones. `chosen` is that count as a part of the trials."""
    if not has_lists(trials, "heads"):
        return pd.DataFrame()
    tables = []
    for labels, group in groups(trials.dropna(subset="heads"), DESIGN):
        pairs = np.concatenate([head for heads in group["heads"] for head in heads]).reshape(-1, 2)
        counts = pd.DataFrame(pairs, columns=["layer", "head"]).value_counts().sort_index()
        table = counts.sort_values(ascending=False, kind="stable").reset_index()
        table = table.assign(**labels, chosen=table["count"] / len(group))
        tables.append(table[[*labels, "layer", "head", "chosen", "count"]])
    return pd.concat(tables, ignore_index=True)


def _figures(sheet: Sheet, _: pd.DataFrame, design: Labels) -> Iterator[Drawn]:
    table = rows_with(sheet.study.table("heads"), design)
    if not table.empty:
        figure, (ax,) = sheet.canvas(1, 2.2)
        maps.chosen_heads(table, ax)
        yield Drawn("heads", "heads", figure, "How often each head is among a trial's top ones.")


TOPIC = Topic(
    tables=[
        Table(
            "heads",
            "The heads that are chosen most often",
            "layer head chosen",
            lambda study: by_head(unfixed(study.trials)),
            rank=300,
            first_rows=8,
        )
    ],
    figures_of_design=_figures,
)
