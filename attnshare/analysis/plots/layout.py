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
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from attnshare.analysis.plots.style import COLUMN, PAGE, as_text, paper_style
from attnshare.output import replacing

NARROWEST_PANEL = 1.65  # inches
TITLE_LETTERS_AN_INCH = 13
NUMBER_LETTERS = 5  # in a tick label
# Without their dates, the same trials give the same bytes.
METADATA: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
CAPTIONS = {
    "r2": "How much of the variation in loss each predictor explains. Hollow marks are published values.",
    "accuracy": "How often the answer is right, as the prompt grows.",
    "loss": "Each point is a trial (at most 3,000; of your own questions, the known ones). Open circles are the "
    "means of bins of equal size, and the line is the least-squares fit. For the study's models, its own bins lie "
    "under ours.",
    "rivals": "Mean loss by the number of records that give the asked key another value.",
    "heads": "How often each head is among a trial's top ones.",
    "depth": "Mean loss by where the needle lies and by length.",
    "planted": "What rivals cost at a fixed length. The dashed line is what ambiguity alone would cost.",
    "dose": "The same trials, with a dose added to the attention scores of the top heads, or of random ones.",
    "gap": "Multiple choice, with a gap between the problem and its options.",
    "position": "The same questions, with the gold item at each position.",
    "retrieval": "More passages hold the answer more often; the reader may not gain as much.",
    "usable": "Accuracy as a part of the short prompt's. Each line is the fitted falling curve, and its usable length "
    "is where it crosses the dashed line. The bars underneath are those lengths' 95% intervals. Larger dots have "
    "more trials.",
    "causes": "What each cause adds to the loss, on the same haystacks. In the grey stretch, plain filler alone makes "
    "the model collapse, so later causes have nothing left to cost.",
    "thoughts": "What became of the answer, with a thought and without one.",
    "written": "How much of the loss is predicted by what some heads write, on haystacks that were held out.",
    "checkpoints": "The share and the loss across the numbered variants, on the same trials.",
    "diagnoses": "Why the wrong replies are wrong.",
    "fixes": "Each fix's change of accuracy, paired with the plain prompt. The dashed line is the gold alone.",
    "axis": "Each outcome along an axis of this task's own.",
}


@dataclass(frozen=True)
class Drawn:
    name: str  # of its files
    kind: str  # a key of CAPTIONS
    figure: Figure
    about: str = ""  # words that its legend adds to the design
    arm: str = ""  # the model or variant, where the figure shows one of several

    @property
    def caption(self) -> str:
        return CAPTIONS[self.kind]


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
