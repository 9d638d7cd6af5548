"""Plot the regression: each trial's loss against its share or its length, and the R² of both."""

from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from attnshare.analysis.display.numbers import cell, short_names
from attnshare.analysis.display.phrases import FEWEST_TRIALS_SHOWN, headline
from attnshare.analysis.plots.series import Panel, series_of
from attnshare.analysis.plots.style import LABELS, PUBLISHED, as_text, curve, length_axis, series_style, y_axis
from attnshare.analysis.published import published_bins
from attnshare.analysis.renaming import as_measured
from attnshare.analysis.statistics.fits import SHARE_FLOOR, fittable, with_share
from attnshare.analysis.statistics.groups import DESIGN, Labels, describe, groups, tabulate, unfixed, untreated, varying
from attnshare.analysis.statistics.intervals import mean, regress
from attnshare.errors import AttnshareError
from attnshare.results.column_types import has
from attnshare.results.completion import UNSPECIFIED
from attnshare.results.declarations import Declarations
from attnshare.results.task_designs import PUBLISHED_CONDITION

MOST_POINTS = 3000
MOST_BINS, FEWEST_IN_BIN = 10, 12
R2_COLUMNS = {"r2_share": "on log(1/share)", "r2_length": "on log length"}


def fitted_trials(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    return with_share(unfixed(untreated(fittable(trials, declared))))


def loss(trials: pd.DataFrame, against: str, panel: Panel) -> None:
    """Plot each trial's loss against its "share" or its "length", with the least-squares line of the leading condition.

    Most losses are near zero, which a straight line hides. So the means of bins of equal size stand beside it.
    """
    trials = fitted_trials(trials, panel.declared)
    if not has(trials, against):
        raise AttnshareError(f"This plot needs trials with a loss and a {against}, and there are none.")
    trials = trials.dropna(subset=against).assign(x=trials[against].clip(lower=SHARE_FLOOR))
    is_stacked = against == "length" and trials["length"].nunique() <= 12  # the points stand in a few columns
    _scatter(trials, panel, is_stacked)

    lines = series_of(headline(trials, panel.declared), panel, apart=())
    for number, series in enumerate(lines):
        colour = "black" if len(lines) == 1 else series.style["color"]
        about = f" ({as_text(series.trials['condition'].iloc[0])})" if trials["condition"].nunique() > 1 else ""
        if against == "share" and len(lines) == 1:
            _published_bins(series.trials, panel.ax)
        _binned_means(series.trials, panel.ax, colour, None if number else f"binned means{about}", is_stacked)
        r2 = _least_squares(series.trials, panel.ax, colour, None if number else f"least squares{about}")
        if r2 and len(lines) == 1:
            panel.ax.set_title(f"R² = {r2}, n = {len(series.trials):,}")
    y_axis(panel.ax, "loss")
    if against == "length":
        length_axis(panel.ax, trials["length"].unique().tolist())
    else:
        _share_axis(trials, panel.ax)


def _scatter(trials: pd.DataFrame, panel: Panel, is_stacked: bool) -> None:
    rng = np.random.default_rng(0)
    n_points = min(len(trials), MOST_POINTS)
    opacity = float(np.clip(9 / n_points**0.5, 0.1, 0.7))
    for series in series_of(trials, panel):
        points = series.trials
        if n_points < len(trials):
            points = points.sample(frac=n_points / len(trials), random_state=0)
        x = points["x"] * np.exp(rng.uniform(-0.06, 0.06, len(points))) if is_stacked else points["x"]
        look = {key: series.style[key] for key in ("color", "marker")}
        faint = {"s": 7, "alpha": opacity, "linewidth": 0, "rasterized": n_points > 1000}
        sns.scatterplot(x=x.to_numpy(), y=points["loss"].to_numpy(), ax=panel.ax, legend=False, **faint, **look)
        panel.ax.plot([], [], linestyle="none", label=series.name, **look)  # the legend needs an opaque marker


def _has_published_protocol(rows: pd.DataFrame) -> bool:
    """A published value is drawn only beside trials with one needle, as the study's have."""
    return not (rows.reindex(columns=["needles"])["needles"] > 1).any()


def _published_bins(trials: pd.DataFrame, ax: Axes) -> None:
    bins = published_bins(as_measured(trials))
    if len(bins) and _has_published_protocol(trials):
        label = f"published bins, of {bins['n'].sum():,} trials"
        look: dict[str, Any] = series_style(0, "variant") | {
            "marker": "s",
            "markersize": 2.2,
            "linewidth": 0.9,
            "zorder": 3,
        }
        ax.plot(bins["share"], bins["loss"], label=label, **look)
        ax.fill_between(bins["share"], bins["loss_low"], bins["loss_high"], color=look["color"], alpha=0.2, linewidth=0)


def _binned_means(trials: pd.DataFrame, ax: Axes, colour: str, label: str | None, is_stacked: bool) -> None:
    def summary(in_bin: pd.DataFrame) -> Labels:
        return mean("loss", in_bin["loss"], in_bin["haystack"]) | {"x": np.exp(np.log(in_bin["x"]).mean())}

    n_bins = min(len(trials) // FEWEST_IN_BIN, MOST_BINS)
    bins = trials["x"] if is_stacked else (trials["x"].rank(method="min") - 1) * n_bins // len(trials)
    means = tabulate(trials.assign(bin=bins), ["bin"], summary)
    marks = {"marker": "o", "markerfacecolor": "white", "linestyle": "none", "color": colour, "zorder": 4}
    curve(ax, means["x"], means, "loss", label, **marks)


def _least_squares(trials: pd.DataFrame, ax: Axes, colour: str, label: str | None) -> str | None:
    """Draw the fit of the loss on log x, and return its R² in words. Return None if there is no fit."""
    x = np.log(trials["x"].to_numpy(float))
    fitted = regress(trials["loss"].to_numpy(float), x, pd.factorize(trials["haystack"])[0])
    if fitted is None or len(trials) < FEWEST_TRIALS_SHOWN:
        return None
    ends = np.array([x.min(), x.max()])
    ax.plot(np.exp(ends), trials["loss"].mean() + fitted.slopes[0].value * (ends - x.mean()), color=colour, label=label)
    return cell(fitted.r2.columns("r2", (0, 1)), "r2")


def _share_axis(trials: pd.DataFrame, ax: Axes) -> None:
    def tick(value: float, _: object) -> str:
        return f"{value:.0e}".replace("e-0", "e-") if value < 0.001 else f"{value:g}"

    label = LABELS["share"]
    if trials["read_at"].iloc[0] == "answer":
        label += ", at the deciding token"
    ax.set(xscale="log", xlabel=label)
    if trials["x"].nunique() == 1:  # a lone share gives the axis no width of its own
        ax.set_xlim(trials["x"].min() / 2, trials["x"].min() * 2)
    is_wide = trials["x"].max() > 100 * trials["x"].min()
    ax.xaxis.set_major_locator(LogLocator(subs=(1,) if is_wide else (1, 2, 5)))
    ax.xaxis.set_major_formatter(FuncFormatter(tick))
    ax.xaxis.set_minor_formatter(NullFormatter())


def r2(table: pd.DataFrame, panel: Panel) -> None:
    """Plot the two R² of each design's leading condition, from the `regression` table. Published values are hollow."""
    if not has(table, "r2_share"):
        raise AttnshareError("This plot needs a fit of the loss on the share, and these trials give none.")
    rows = table if panel.hue == "condition" else headline(table, panel.declared)
    apart = varying(rows, ["size", *filter(None, [panel.hue])])
    if set(rows["condition"]) - {PUBLISHED_CONDITION, UNSPECIFIED} and "condition" not in apart:
        apart.insert(0, "condition")
    models = short_names(rows["model"])
    names = []
    for y, (labels, fits) in enumerate(groups(rows, list(dict.fromkeys([*DESIGN, *apart])))):
        words = describe(labels | {"model": models[labels["model"]]}).split(", ")
        for key in apart:
            if key not in DESIGN:
                words.append(panel.declared.condition(labels).in_table if key == "condition" else cell(labels, key))
        if fits.reindex(columns=["known"])["known"].notna().all():
            words.append("known questions")
        names.append("\n".join(fill(as_text(part), 24) for part in words))
        _r2_marks(fits, y, panel.ax)
    panel.ax.set_yticks(range(len(names)), names)
    panel.ax.margins(x=0.1)
    panel.ax.set(xlabel="R² of the loss", xlim=(-0.02, None), ylim=(len(names) - 0.4, -0.6))


def _r2_marks(fits: pd.DataFrame, y: int, ax: Axes) -> None:
    for number, (column, name) in enumerate(R2_COLUMNS.items()):
        ours: dict[str, Any] = series_style(number) | {"linestyle": "none"}
        theirs = ours | PUBLISHED | {"linestyle": "none"}
        for key, label, shift, style in (
            (column, name, 0.0, ours),
            (f"published_{column}", f"{name}, published", 0.14, theirs),
        ):
            if has(fits, key) and (key == column or _has_published_protocol(fits)):
                value, low, high = (fits[key + end].iloc[0] for end in ("", "_low", "_high"))
                errors = [[value - low], [high - value]]
                ax.errorbar(value, y + 0.34 * number + shift - 0.2, xerr=errors, label=label, capsize=1.5, **style)
