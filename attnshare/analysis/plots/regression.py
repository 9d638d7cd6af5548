"""The regression: each trial's loss against its share or its length, and the R² of both."""

from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from attnshare.analysis.plots.style import (
    LABELS,
    PUBLISHED,
    as_text,
    curve,
    length_axis,
    series_of,
    series_style,
    y_axis,
)
from attnshare.analysis.report.display import cell, short_names
from attnshare.analysis.report.findings import headline
from attnshare.analysis.statistics.groups import DESIGN, describe, groups, has, table, untreated, varying
from attnshare.analysis.statistics.intervals import mean, regress
from attnshare.analysis.tables.fits import SHARE_FLOOR, fittable, with_share
from attnshare.errors import AttnshareError

MOST_POINTS, MOST_BINS, FEWEST_IN_BIN = 3000, 10, 12


def loss(trials: pd.DataFrame, against: str, ax: Axes, hue: str | None) -> None:
    """Most losses are near zero, which a straight line hides. So the means of bins of equal size stand beside it."""
    trials = with_share(untreated(fittable(trials)))
    if not has(trials, against):
        raise AttnshareError(f"This plot needs trials with a loss and a {against}, and there are none.")
    trials = trials.dropna(subset=against).assign(x=trials[against].clip(lower=SHARE_FLOOR))
    rng, kept = np.random.default_rng(0), min(MOST_POINTS / len(trials), 1)
    stacked = against == "length" and trials["length"].nunique() <= 12
    for series in series_of(trials, hue):
        own = series.trials if kept == 1 else series.trials.sample(frac=kept, random_state=0)
        x = own["x"] * np.exp(rng.uniform(-0.06, 0.06, len(own))) if stacked else own["x"]  # to thin the stacks
        opacity = float(np.clip(9 / (kept * len(trials)) ** 0.5, 0.1, 0.7))
        look = {key: series.style[key] for key in ("color", "marker")}
        ax.scatter(x, own["loss"], s=7, alpha=opacity, linewidth=0, rasterized=kept * len(trials) > 1000, **look)
        ax.plot([], [], linestyle="none", label=series.name, **look)

    lines = list(series_of(headline(trials), hue, apart=()))
    for series in lines:
        own, x = series.trials, np.log(series.trials["x"].to_numpy(float))
        colour = "black" if len(lines) == 1 else series.style["color"]
        about = f" ({as_text(own['condition'].iloc[0])})" * (trials["condition"].nunique() > 1)
        count = min(len(own) // FEWEST_IN_BIN, MOST_BINS)
        bins = own["x"] if stacked else (own["x"].rank(method="min") - 1) * count // len(own)  # ties share a bin
        means = table(
            own.assign(bin=bins),
            ["bin"],
            lambda c: mean("loss", c["loss"], c["haystack"]) | {"x": np.exp(np.log(c["x"]).mean())},
        )
        marks = {"marker": "o", "markerfacecolor": "white", "linestyle": "none", "color": colour, "zorder": 4}
        curve(ax, means["x"], means, "loss", f"binned means{about}" if series is lines[0] else None, **marks)
        if fitted := regress(own["loss"].to_numpy(float), x, pd.factorize(own["haystack"])[0]):
            ends = np.array([x.min(), x.max()])
            line = own["loss"].mean() + fitted.slopes[0].value * (ends - x.mean())
            ax.plot(np.exp(ends), line, color=colour, label=f"least squares{about}" if series is lines[0] else None)
            if len(lines) == 1:
                ax.set_title(f"R² = {cell(fitted.r2.columns('r2', (0, 1)), 'r2')}")
    y_axis(ax, "loss")
    if against == "length":
        length_axis(ax, trials["length"].unique().tolist())
    else:
        ax.set(
            xscale="log", xlabel=LABELS["share"] + ", at the deciding token" * (trials["read_at"].iloc[0] == "answer")
        )
        wide = trials["x"].max() > 100 * trials["x"].min()
        ax.xaxis.set_major_locator(LogLocator(subs=(1,) if wide else (1, 2, 5)))
        ax.xaxis.set_major_formatter(
            FuncFormatter(lambda v, _: f"{v:.0e}".replace("e-0", "e-") if v < 0.001 else f"{v:g}")
        )
        ax.xaxis.set_minor_formatter(NullFormatter())


def r2(regression: pd.DataFrame, ax: Axes, hue: str | None = None) -> None:
    """The two R² of each design's leading condition. Published values are hollow."""
    if not has(regression, "r2_share"):
        raise AttnshareError("This plot needs a fit of the loss on the share, and these trials give none.")
    rows = regression if hue == "condition" else headline(regression)
    short, names = short_names(rows["model"]), []
    apart = varying(rows, ["size", *filter(None, [hue])])
    apart = list(dict.fromkeys(["condition"] * bool(set(rows["condition"]) - {"competing", "unspecified"}) + apart))
    for y, (labels, own) in enumerate(groups(rows, list(dict.fromkeys([*DESIGN, *apart])))):
        words = [
            *describe(labels | {"model": short[labels["model"]]}).split(", "),
            *(cell(labels, k) for k in apart if k not in DESIGN),
        ]
        names.append("\n".join(fill(as_text(part), 24) for part in words))
        for number, (key, name) in enumerate({"r2_share": "log(1/share)", "r2_length": "log length"}.items()):
            for prefix, shift in (("", 0.0), ("published_", 0.14)):
                if has(own, prefix + key):
                    value, low, high = (own[f"{prefix}{key}{end}"].iloc[0] for end in ("", "_low", "_high"))
                    style: dict[str, Any] = series_style(number) | (PUBLISHED if prefix else {}) | {"linestyle": "none"}
                    label, errors = name + ", published" * bool(prefix), [[value - low], [high - value]]
                    ax.errorbar(value, y + 0.34 * number + shift - 0.2, xerr=errors, label=label, capsize=1.5, **style)
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel="R² of the loss", xlim=(-0.02, None), ylim=(len(names) - 0.4, -0.6))
