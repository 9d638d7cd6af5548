"""Heat maps of a model's heads, and of the loss by depth and length."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from attnshare.analysis.plots.style import LABELS

BANDS = {"0–30": 0.3, "30–50": 0.5, "50–70": 0.7, "70–100": 1}


def heads(grid: np.ndarray, layers: Sequence[int], label: str, ax: Axes, most: float | None = None) -> None:
    """Draw a value for each head, from a grid of [layer, head]. `layers` gives the model's number for each row."""
    x, y = np.arange(len(grid) + 1) - 0.5, np.arange(grid.shape[1] + 1) - 0.5
    mesh = ax.pcolormesh(x, y, grid.T, cmap="Blues", vmin=0, vmax=most)
    ax.figure.colorbar(mesh, ax=ax, label=label)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda i, _: str(layers[int(i)]) if 0 <= i < len(layers) else ""))
    ax.set(xlabel="Layer", ylabel="Head", ylim=(y[-1], y[0]))


def chosen_heads(table: pd.DataFrame, ax: Axes) -> None:
    grid = np.zeros(table[["layer", "head"]].max().to_numpy(int) + 1)
    grid[table["layer"], table["head"]] = 100 * table["chosen"]
    heads(grid, range(len(grid)), "Chosen (% of trials)", ax, 100)


def depth_grid(trials: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the mean loss, with a row for each band of depths and a column for each length."""
    bands = pd.cut(trials["depth"], [0, *BANDS.values()], include_lowest=True, labels=list(BANDS))
    return trials.groupby([bands, "length"], observed=False)["loss"].mean().unstack()


def depth(trials: pd.DataFrame, ax: Axes, limits: tuple[float, float] | None = None, colour_bar: bool = True) -> None:
    """Draw the mean loss by the needle's depth and the length. A cell without trials is grey."""
    grid = depth_grid(trials)
    low, high = limits or (min(grid.min().min(), 0), grid.max().max())
    mesh = ax.pcolormesh(grid.to_numpy(float), cmap="OrRd", vmin=low, vmax=high)
    for (row, column), value in np.ndenumerate(grid.to_numpy(float)):
        if np.isfinite(value):
            colour = "white" if value - low > 0.6 * (high - low) else "black"
            ax.text(column + 0.5, row + 0.5, f"{value:z.1f}", ha="center", va="center", color=colour, size="small")
    if colour_bar:
        ax.figure.colorbar(mesh, ax=ax, label="Mean loss (nats)")
    names = [f"{length:,.0f}" for length in grid.columns]
    ax.set_xticks(np.arange(len(names)) + 0.5, names, rotation=90 if len(" ".join(names)) > 20 else 0)
    ax.set_yticks(np.arange(len(grid)) + 0.5, grid.index)
    ax.set(xlabel=LABELS["length"], ylabel="Needle depth (%)", facecolor="0.85", ylim=(len(grid), 0))
    ax.tick_params(length=0)
