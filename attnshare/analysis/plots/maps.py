"""Heat maps of a model's heads, and of a reply's attention."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from attnshare.analysis.plots.style import as_text, series_style
from attnshare.output import brief, distinct_labels

LARGEST_DOT = 70  # square points
MOST_SPANS, MOST_TOKEN_LABELS = 20, 80


def heads(
    grid: np.ndarray, layers: Sequence[int], label: str, ax: Axes, most: float | None = None, is_signed: bool = False
) -> None:
    """Draw a value for each head, from a grid of [layer, head]. `layers` gives the model's number for each row."""
    x, y = np.arange(len(grid) + 1) - 0.5, np.arange(grid.shape[1] + 1) - 0.5
    colours, least = ("RdBu", -(most or 1)) if is_signed else ("Greys", 0)
    mesh = ax.pcolormesh(x, y, grid.T, cmap=colours, vmin=least, vmax=most or None)
    ax.figure.colorbar(mesh, ax=ax, label=label)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda i, _: str(layers[int(i)]) if 0 <= i < len(layers) else ""))
    ax.set(xlabel="Layer", ylabel="Head", ylim=(y[-1], y[0]))


def chosen_heads(table: pd.DataFrame, ax: Axes) -> None:
    grid = np.zeros(table[["layer", "head"]].max().to_numpy(int) + 1)
    grid[table["layer"], table["head"]] = 100 * table["chosen"]
    heads(grid, range(len(grid)), "Chosen (% of trials)", ax, 100)


def compared_heads(tables: Mapping[str, pd.DataFrame], column: str, label: str, ax: Axes) -> None:
    """Draw the heads of several models or variants as dots, whose area is their value in `column`."""
    most = max(table[column].max() for table in tables.values()) or 1
    for number, (name, table) in enumerate(tables.items()):
        shown = table[table[column] > 0.01 * most]
        colour = series_style(number, "variant")["color"]
        beside = 0.8 * ((number + 0.5) / len(tables) - 0.5)
        areas = LARGEST_DOT * shown[column] / most
        ax.scatter(shown["layer"] + beside, shown["head"], areas, color=colour, alpha=0.75, linewidth=0)
        ax.plot([], [], "o", color=colour, label=as_text(name))
    last_layer, last_head = pd.concat(tables.values())[["layer", "head"]].max()
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.set(xlabel="Layer", ylabel="Head", xlim=(-0.7, last_layer + 0.7), ylim=(last_head + 0.7, -0.7))
    ax.set_title(f"Area: {label}, up to {most:.0%}", size="medium")


def reply(shares: pd.DataFrame, ax: Axes) -> None:
    """Draw a reply's share on each span at each token. Of many spans, those with the most attention are shown."""
    grid = shares.pivot(index="span", columns="step", values="share").loc[shares["span"].unique()]
    grid = grid[grid.index.isin(grid.sum(axis=1).nlargest(MOST_SPANS).index)]
    sns.heatmap(grid.to_numpy(float), ax=ax, cmap="mako_r", vmin=0, cbar_kws={"label": "Share"})
    tokens = shares.drop_duplicates("step")["token"].iloc[:: (grid.shape[1] - 1) // MOST_TOKEN_LABELS + 1]
    steps = shares.loc[tokens.index, "step"]
    ax.set_xticks(steps + 0.5, [as_text(brief(token.replace("\n", "\\n"), 16)) for token in tokens], rotation=90)
    ax.set_yticks(
        np.arange(len(grid)) + 0.5, list(map(as_text, distinct_labels(list(grid.index), 30).values())), rotation=0
    )
    ax.set(xlabel="Token of the reply", ylim=(len(grid), 0))
    ax.tick_params(length=0)
