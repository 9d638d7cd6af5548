"""What the plots share. They take colours and fonts from matplotlib's settings; `paper_style` is ours, for files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, NullLocator, PercentFormatter

from attnshare.analysis.report.display import cell, short_names
from attnshare.analysis.statistics.groups import ARM, DESIGN, Labels, describe, groups, varying
from attnshare.errors import AttnshareError, suggest
from attnshare.readers.files import inert

COLUMN, PAGE = 3.25, 6.75  # inches
COLOURS = [
    "#0173b2",
    "#de8f05",
    "#029e73",
    "#d55e00",
    "#cc78bc",
    "#ca9161",
    "#949494",
    "#56b4e9",
]  # seaborn's "colorblind"
MARKERS, DASHES = "os^DvPX", ["-", "--", "-.", ":"]
GREY = "0.4"
PUBLISHED: dict[str, Any] = {"markerfacecolor": "none", "linestyle": ":", "linewidth": 0.9}
LABELS = {
    "accuracy": "Accuracy (%)",
    "loss": "Loss (nats)",
    "share": "Needle share",
    "length": "Length (tokens)",
    "surprise": "−log p(answer) (nats)",
}
# A condition keeps its colour and marker in every figure.
CONDITIONS = {"neutral": 0, "masked": 2, "competing": 3, "lookalike": 4, "conflict": 1, "text": 0, "whitespace": 1}
CONDITIONS |= {"standard": 0, "query_aware": 1, "padded": 0, "given": 1}
WIDE_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei", "WenQuanYi Zen Hei")
MOST_SERIES = 40


def paper_style() -> AbstractContextManager[None]:
    """Sized for a paper's columns, safe for colour-blind readers, fonts embedded."""
    sizes = dict.fromkeys(["xtick.labelsize", "ytick.labelsize", "legend.fontsize", "legend.title_fontsize"], 7)
    sizes |= dict.fromkeys(["font.size", "axes.labelsize", "axes.titlesize", "figure.titlesize"], 8)
    installed = {font.name for font in font_manager.fontManager.ttflist}
    own = {
        # DejaVu ships with matplotlib, so figures match on any machine.
        "font.family": ["DejaVu Sans", *[name for name in WIDE_FONTS if name in installed][:1]],
        "axes.prop_cycle": cycler(color=COLOURS),
        "pdf.fonttype": 42,
        "svg.fonttype": "path",
        "svg.hashsalt": "attnshare",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "lines.markersize": 3.5,
        "lines.linewidth": 1.2,
        "savefig.dpi": 300,
    }
    defaults: Any = {key: value for key, value in mpl.rcParamsDefault.items() if key != "backend"}
    return mpl.rc_context(defaults | sizes | own)


def as_text(text: object) -> str:
    """A user's words, neither as mathematics nor as boxes: a character that the font lacks is spelt out."""
    known = _characters(tuple(mpl.rcParams["font.family"]), tuple(mpl.rcParams["font.sans-serif"]))
    spelt = "".join(c if ord(c) in known or c == "\n" else ascii(c)[1:-1] for c in inert(str(text)))
    return spelt.replace("$", r"\$") if mpl.rcParams["text.parse_math"] else spelt


@cache
def _characters(families: tuple[str, ...], _: tuple[str, ...]) -> frozenset[int]:
    files = (font_manager.findfont(font_manager.FontProperties(family=[family])) for family in families)
    return frozenset().union(*(font_manager.get_font(file).get_charmap() for file in files))


def series_style(index: int) -> dict[str, Any]:
    return {"color": f"C{index}", "marker": MARKERS[index % len(MARKERS)]}


@dataclass(frozen=True)
class Series:
    labels: Labels
    name: str
    style: dict[str, Any]
    trials: pd.DataFrame
    shift: float  # from -0.5 to 0.5, to keep error bars apart


def series_of(
    trials: pd.DataFrame, hue: str | None, apart: Sequence[str] = ("condition", "filler")
) -> Iterator[Series]:
    """Colour follows `hue`. Trials of different designs are never pooled, so those differ in their dashes."""
    if hue is not None and hue not in trials:
        raise AttnshareError(f"The trials have no column {hue!r} for hue. {suggest(str(hue), trials.columns)}")
    differing = varying(trials, [*apart, *DESIGN])
    if "filler" in differing and trials.groupby("condition")["filler"].nunique().max() < 2:
        differing.remove("filler")
    arms = [key for key in ARM if key in differing]
    colouring = (
        arms
        if arms and hue in (None, *ARM) and (hue or "condition" not in differing)
        else [hue or (differing or ["condition"])[0]]
    )
    keys = list(dict.fromkeys([*colouring, *differing]))
    found, names = list(groups(trials, keys)), short_names(trials["model"].unique())
    if len(found) > MOST_SERIES:
        raise AttnshareError(
            f"That makes {len(found):,} series, and {MOST_SERIES} is the limit. Choose another hue, or fewer trials."
        )
    colours = list(dict.fromkeys(tuple(labels[key] for key in colouring) for labels, _ in found))
    dashes: dict[tuple[Any, ...], int] = {}
    fixed = [CONDITIONS.get(colour[0]) for colour in colours] if colouring == ["condition"] else [None]
    for number, (labels, own) in enumerate(found):
        index = colours.index(tuple(labels[key] for key in colouring))
        index = CONDITIONS[labels["condition"]] if None not in fixed and len(set(fixed)) == len(fixed) else index
        rest = tuple(labels[key] for key in keys if key not in colouring and not (arms and key == "chat_template"))
        design = {key: names[value] if key == "model" else value for key, value in labels.items() if key in DESIGN}
        words = [describe(design), *(cell(labels, key) for key in keys if key not in DESIGN or key == "task")]
        words[0] = (
            words[0] if "model" in design or "variant" not in design else f"{design['variant']} {words[0]}".strip()
        )
        style = series_style(index) | {"linestyle": DASHES[dashes.setdefault(rest, len(dashes)) % len(DASHES)]}
        name = as_text(", ".join(filter(None, words)) or "as published").lstrip("_")
        yield Series(labels, name, style, own, (number + 0.5) / len(found) - 0.5)


def curve(ax: Axes, x: Iterable[float], table: pd.DataFrame, y: str, label: str | None, **style: Any) -> None:
    """Estimates joined by a line, with their 95% intervals."""
    errors = np.abs([table[y] - table[f"{y}_low"], table[f"{y}_high"] - table[y]])
    ax.errorbar(list(x), table[y], errors, label=label, elinewidth=0.7, capsize=1.5, capthick=0.7, **style)


def y_axis(ax: Axes, measure: str) -> None:
    ax.set_ylabel(LABELS[measure])
    if measure == "accuracy":
        ax.set_ylim(-0.03, 1.03)
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0, symbol=""))
    elif measure in ("share", "surprise"):
        ax.set_ylim(bottom=0)


def length_axis(ax: Axes, lengths: Sequence[float]) -> None:
    ax.set_xscale("log", base=2)
    low, high = min(lengths), max(lengths)
    if len(set(lengths)) > 12:  # prompts of their own sizes
        lengths = [2**i for i in range(40) if low <= 2**i <= high] or [low, high]
    ticks = [min(lengths)]
    for length in sorted(set(lengths)):  # as many as have room for a label
        if np.log(length / ticks[-1]) > np.log(high / low) / 6:
            ticks.append(length)
    ax.set_xticks(ticks)
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlabel(LABELS["length"])
