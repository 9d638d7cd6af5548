"""Put panels together as a figure, with one legend and a caption, and save figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from attnshare.analysis.plots.style import paper_style
from attnshare.output import writing

# Without their dates, the same trials give the same bytes.
METADATA: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
CAPTIONS = {
    "r2": "How much of the variation in loss each predictor explains. Hollow marks are published values.",
    "accuracy": "How often the answer is right, as the prompt grows.",
    "loss": "Each point is a trial (at most 3,000 are drawn). Open circles are the means of bins of equal size, and "
    "the line is the least-squares fit.",
    "rivals": "Mean loss by the number of records that give the asked key another value.",
    "heads": "How often each head is among a trial's top ones.",
    "depth": "Mean loss by where the needle lies and by length.",
    "planted": "What rivals cost at a fixed length. The dashed line is what ambiguity alone would cost.",
    "dose": "The same trials, with a dose added to the attention scores of the top heads, or of random ones.",
    "gap": "Multiple choice, with a gap between the problem and its options.",
    "position": "The same questions, with the gold item at each position.",
    "retrieval": "More passages hold the answer more often; the reader may not gain as much.",
    "axis": "Each outcome along an axis of this task's own.",
}


@dataclass(frozen=True)
class Drawn:
    name: str  # of its files
    kind: str  # a key of CAPTIONS
    figure: Figure
    about: str = ""  # words that its title adds to the design
    arm: str = ""  # the model or variant, where the figure shows one of several

    @property
    def caption(self) -> str:
        return CAPTIONS[self.kind]


def canvas(width: float, height: float, rows: int = 1, columns: int = 1, **share: Any) -> Any:
    """Make a figure of this size in inches, and return it with a flat list of its axes."""
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **share).ravel()


def with_legend(figure: Figure) -> Figure:
    """Replace the panels' legends with a single one underneath, where it can hide no data."""
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        handles, names = ax.get_legend_handles_labels()
        entries |= dict(zip(names, handles, strict=True))
        if legend := ax.get_legend():
            legend.remove()
    if entries:
        n_columns = max(int(figure.get_figwidth() * 17 // (max(map(len, entries)) + 7)), 1)
        figure.legend(
            list(entries.values()), list(entries), loc="outside lower center", ncols=n_columns, columnspacing=1.2
        )
        figure.set_figheight(figure.get_figheight() + 0.15 * ceil(len(entries) / n_columns))
    return figure


def save_figures(figures: Mapping[str, Figure], out: Path, formats: Sequence[str] = tuple(METADATA)) -> list[Path]:
    paths = []
    with writing(out), paper_style():
        out.mkdir(parents=True, exist_ok=True)
        for name, figure in figures.items():
            for suffix in formats:
                paths.append(out / f"{name}.{suffix}")
                figure.savefig(paths[-1], metadata=METADATA[suffix])
                figure.set_layout_engine(None)  # laying out costs more than drawing, and once serves every format
    return paths
