"""Draw a measure along an axis that an experiment varies, as a curve for each series."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from attnshare.analysis.plots.series import Panel, Series, series_of
from attnshare.analysis.plots.style import PUBLISHED, as_text, curve, y_axis
from attnshare.analysis.statistics.groups import MODEL_VARIANT, Labels, tabulate
from attnshare.analysis.statistics.intervals import mean
from attnshare.analysis.statistics.outcomes import outcomes
from attnshare.errors import AttnshareError, suggest
from attnshare.results.column_types import given, has

COLUMN_OF = {"accuracy": "correct", "loss": "loss", "share": "share", "surprise": "lp_long"}  # for each measure


def curve_outcomes(trials: pd.DataFrame) -> Labels:
    row = outcomes(trials)
    if has(trials, "lp_long"):
        row |= mean("surprise", -trials["lp_long"], trials["haystack"])
    return row


def draw_along(
    trials: pd.DataFrame,
    x: str,
    measure: str,
    panel: Panel,
    shifted: Callable[[pd.Series, float], pd.Series] | None = None,
    apart: Sequence[str] = ("condition", "filler"),
) -> list[Series]:
    """Draw a curve of the measure against x for each series. `shifted` moves a series sideways on a log axis."""
    if measure not in COLUMN_OF:
        raise AttnshareError(f"Unknown measure {measure!r}. {suggest(str(measure), COLUMN_OF)}")
    trials = trials[given(trials, x) & given(trials, COLUMN_OF[measure])]
    if trials.empty:
        raise AttnshareError(f"This plot needs trials with {x} and {COLUMN_OF[measure]}, and there are none.")
    drawn = series_of(trials, panel, apart)
    for series in drawn:
        table = tabulate(series.trials, [x], curve_outcomes)
        if shifted:
            places = shifted(table[x], series.shift)
        elif pd.api.types.is_numeric_dtype(table[x]):
            places = table[x] + series.shift * np.ptp(trials[x].to_numpy(float)) / 25
        else:
            places = table[x].map(as_text)
        curve(panel.ax, places, table, measure, series.name, **series.style)
    y_axis(panel.ax, measure)
    return drawn


def draw_published(ax: Axes, table: pd.DataFrame, x: str, y: str, series: Series) -> None:
    if has(table, y):
        ax.plot(table[x], table[y], label=f"{series.name}, published", **series.style | PUBLISHED)


def is_one_variant(trials: pd.DataFrame) -> bool:
    return len(trials[MODEL_VARIANT].drop_duplicates()) == 1
