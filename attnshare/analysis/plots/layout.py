"""Put panels together as a figure, with one legend and a caption, and save figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from math import ceil
from pathlib import Path
from string import ascii_lowercase
from textwrap import fill
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from attnshare.analysis.plots.style import COLUMN, PAGE, as_text, paper_style
from attnshare.output import replacing

NARROWEST_PANEL = 1.65  # inches
TITLE_LETTERS_AN_INCH = 13
NUMBER_LETTERS = 5  # in a tick label
# Without their dates, the same trials give the same bytes.
METADATA: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


@dataclass(frozen=True)
class Drawn:
    name: str  # of its files
    kind: str  # a finding names the kind of figure that shows it
    figure: Figure
    caption: str
    about: str = ""  # words that its legend adds to the design
    model_variant: str = ""  # the model or variant, where the figure shows one of several


def canvas(
    n_panels: int, height: float, width: float | None = None, narrowest: float = NARROWEST_PANEL, **share: Any
) -> Any:
    """Make a figure, and return it with a list of its axes. `height` is that of one row of panels, in inches.

    Without a `width` it takes a column or a page. Panels that would be too narrow side by side go into further rows.
    """
    if width is None:
        width = COLUMN if n_panels == 1 else PAGE
    most_in_a_row = max(int(width // narrowest), 1)
    n_rows = ceil(n_panels / most_in_a_row)
    n_columns = ceil(n_panels / n_rows)
    with plt.ioff():
        grid = sns.FacetGrid(
            pd.DataFrame({"panel": range(n_panels)}),
            col="panel",
            col_wrap=n_columns,
            height=height,
            aspect=width / n_columns / height,
            **{"sharex": False, "sharey": False} | share,
        ).set_titles("")
    plt.close(grid.figure)  # it is saved, and never shown
    grid.figure.set_figwidth(width)  # the grid's own is off by a rounding
    grid.figure.set_layout_engine("constrained")
    return grid.figure, list(grid.axes)


def finished(figure: Figure, about: str = "") -> Figure:
    """Letter the panels, and put one legend underneath, where it hides no data.

    `about` heads it, in place of a title.
    """
    panels = [ax for ax in figure.axes if ax.get_label() != "<colorbar>"]
    entries: dict[str, Any] = {}
    for letter, ax in zip(cycle(ascii_lowercase), panels):
        if len(panels) > 1:
            title = f"({letter}) {ax.get_title('left')}"
            ax.set_title(fill(title, _title_letters(ax, figure)), loc="left")
        handles, names = ax.get_legend_handles_labels()
        entries |= dict(zip(names, handles, strict=True))
        if legend := ax.get_legend():
            legend.remove()
    if entries or about:
        title = fill(as_text(about), int(16 * figure.get_figwidth()))
        n_columns = max(int(figure.get_figwidth() * 17 // (max(map(len, entries), default=0) + 7)), 1)
        legend = figure.legend(
            list(entries.values()), list(entries), loc="outside lower center", ncols=n_columns, columnspacing=1.2
        )
        legend.set_title(title, FontProperties(weight="bold", size=7))
        n_lines = ceil(len(entries) / n_columns) + len(title.splitlines())
        figure.set_figheight(figure.get_figheight() + 0.15 * n_lines)
    return figure


def _title_letters(ax: Any, figure: Figure) -> int:
    """Estimate how many letters fit above a panel. Tick labels that are words take more room from it than numbers."""
    ticks = [line for label in ax.get_yticklabels() for line in label.get_text().splitlines()]
    beyond_a_number = max(max(map(len, ticks), default=0) - NUMBER_LETTERS, 0)
    of_column = int(TITLE_LETTERS_AN_INCH * figure.get_figwidth() / ax.get_gridspec().ncols)
    return max(of_column - beyond_a_number, of_column // 2, 1)


def save_figures(figures: Mapping[str, Figure], out: Path, formats: Sequence[str] = tuple(METADATA)) -> list[Path]:
    paths = []
    with paper_style():
        for name, figure in figures.items():
            for suffix in formats:
                paths.append(out / f"{name}.{suffix}")
                with replacing(paths[-1]) as file:
                    figure.savefig(file, format=suffix, metadata=METADATA[suffix])
                figure.set_layout_engine(None)  # laying out costs more than drawing, and once serves every format
    return paths


def label_left_only(axes: Sequence[Axes]) -> None:
    for ax in axes:
        place = ax.get_subplotspec()
        if place and not place.is_first_col():
            ax.set_ylabel("")


def is_drawn(label: str, axes: Sequence[Axes]) -> bool:
    """Tell whether something whose label starts so was drawn. A caption speaks only of what was."""
    return any(drawn.startswith(label) for ax in axes for drawn in ax.get_legend_handles_labels()[1])
