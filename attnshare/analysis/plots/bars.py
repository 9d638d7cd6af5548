"""Draw the parts of a whole as stacked bars."""

from collections.abc import Mapping

import pandas as pd
import seaborn as sns
from matplotlib.ticker import PercentFormatter

from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.style import as_text


def stacked_bars(parts: pd.DataFrame, colour_of: Mapping[str, int], panel: Panel) -> None:
    """Draw a bar for each row, with a stretch for each column."""
    ax, palette = panel.ax, sns.color_palette("Paired")
    lefts = parts.cumsum(axis=1) - parts
    for name in parts:
        ax.barh(range(len(parts)), parts[name], 0.7, left=lefts[name], label=name, color=palette[colour_of[name]])
    ax.set_yticks(range(len(parts)), list(map(as_text, parts.index)))
    ax.set(xlabel="Replies (%)", xlim=(0, 1), ylim=(len(parts) - 0.4, -0.6))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0, symbol=""))
