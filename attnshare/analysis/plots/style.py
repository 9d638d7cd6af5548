"""The look that the plots share.

They take colours and fonts from matplotlib's settings, which `sns.set_theme` changes. `paper_style` sets ours.
"""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, NullLocator, PercentFormatter

from attnshare.output import inert

COLUMN, PAGE = 3.25, 6.75  # the widths of a paper's column and of its page, in inches
# In a saved figure, a colour has one meaning. Each condition declares its place among the first colours. Models and
# variants take the second, and anything else the third.
COLOURS = sns.color_palette("colorblind").as_hex()
COLOURS[6:9] = COLOURS[9], "#b5ad1f", "#6a8f3c"  # its pink, grey and yellow are too faint for a line
COLOURS[9] = "#f08d8d"
PALETTES = {
    "condition": COLOURS,
    "variant": sns.color_palette("dark").as_hex(),
    "other": sns.color_palette("deep").as_hex(),
}
MARKERS, DASHES = "os^Dvosos^", ["-", "--", "-.", ":"]
GREY = "0.4"
PUBLISHED: dict[str, Any] = {"markerfacecolor": "none", "linestyle": ":", "linewidth": 0.9}
LABELS = {
    "accuracy": "Accuracy (%)",
    "loss": "Loss (nats)",
    "share": "Needle share",
    "length": "Length (tokens)",
    "surprise": "−log p(answer) (nats)",
}
WIDE_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei", "WenQuanYi Zen Hei")


def paper_style() -> AbstractContextManager[None]:
    """Set the look of saved figures: sized for a paper, safe for colour-blind readers, and with fonts embedded."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    settings = {
        # DejaVu ships with matplotlib, so figures match on any machine.
        "font.family": ["DejaVu Sans", *[name for name in WIDE_FONTS if name in installed][:1]],
        "axes.prop_cycle": cycler(color=COLOURS),
        "pdf.fonttype": 42,
        "svg.hashsalt": "attnshare",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlelocation": "left",
        "legend.frameon": False,
        "lines.markersize": 3.5,
        "xtick.major.size": 3,
        "ytick.major.size": 3,
        "savefig.dpi": 300,
    }
    defaults: Any = {key: value for key, value in mpl.rcParamsDefault.items() if key != "backend"}
    return mpl.rc_context(
        defaults | sns.axes_style("ticks") | sns.plotting_context("paper", font_scale=0.82) | settings
    )


def as_text(text: object) -> str:
    """Make a user's words safe to draw.

    They never become mathematics, and a character that the font lacks is spelt out.
    """
    known = _characters(tuple(mpl.rcParams["font.family"]), tuple(mpl.rcParams["font.sans-serif"]))
    spelt = "".join(c if ord(c) in known or c == "\n" else ascii(c)[1:-1] for c in inert(str(text)))
    return spelt.replace("$", r"\$") if mpl.rcParams["text.parse_math"] else spelt


@cache
def _characters(families: tuple[str, ...], sans_serif: tuple[str, ...]) -> frozenset[int]:
    """List the characters that these fonts have. `sans_serif` is only part of the cache's key."""
    files = (font_manager.findfont(font_manager.FontProperties(family=[family])) for family in families)
    return frozenset().union(*(font_manager.get_font(file).get_charmap() for file in files))


def series_style(index: int, palette: str = "other") -> dict[str, Any]:
    """Give a series its colour and its marker. Outside `paper_style`, colours follow the user's own cycle."""
    colour = f"C{index}"
    if mpl.rcParams["axes.prop_cycle"].by_key().get("color") == COLOURS:
        colour = PALETTES[palette][index % len(PALETTES[palette])]
    return {"color": colour, "marker": MARKERS[index % len(MARKERS)]}


def curve(ax: Axes, x: Iterable[float], table: pd.DataFrame, y: str, label: str | None, **style: Any) -> None:
    """Draw a table's estimates of `y`, joined by a line, with their 95% intervals.

    A point with too few trials for an interval would look the surest. Beside others, it is a faint cross off the line.
    """
    places = np.array(list(x))
    has_interval = table[f"{y}_low"].notna().to_numpy()
    if has_interval.any() and not has_interval.all():
        faint: dict[str, Any] = {"marker": "x", "linestyle": "none", "markeredgewidth": 0.7}
        ax.plot(places[~has_interval], table[y][~has_interval], color=style["color"], alpha=0.5, **faint)
        ax.plot([], [], color=GREY, label="too few trials for an interval", **faint)
        places, table = places[has_interval], table[has_interval]
    errors = np.abs([table[y] - table[f"{y}_low"], table[f"{y}_high"] - table[y]])
    ax.errorbar(places, table[y], errors, label=label, elinewidth=0.7, capsize=1.5, capthick=0.7, **style)


def y_axis(ax: Axes, measure: str) -> None:
    ax.set_ylabel(LABELS[measure])
    if measure == "accuracy":
        ax.set_ylim(-0.03, 1.03)
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0, symbol=""))
    elif measure in ("share", "surprise"):
        top = ax.get_ylim()[1]
        ax.set_ylim(-0.03 * top, top)  # a marker at zero must not be cut in half


def length_axis(ax: Axes, lengths: Sequence[float]) -> None:
    inches = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
    most_ticks = min(max(2.2 * inches, 2.5), 7)
    ax.set_xscale("log", base=2)
    low, high = min(lengths), max(lengths)
    if len(set(lengths)) > 12:  # each prompt has a size of its own
        lengths = [2**i for i in range(40) if low <= 2**i <= high] or [low, high]
    ticks = [min(lengths)]
    for length in sorted(set(lengths)):  # keep as many as have room for a label
        if np.log(length / ticks[-1]) > np.log(high / low) / most_ticks:
            ticks.append(length)
    ax.set_xticks(ticks)
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlabel(LABELS["length"])
