"""Plots of the needle task as the study ran it."""

from collections import Counter
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from attnshare.analysis.display import cell
from attnshare.analysis.fits import SHARE_FLOOR, predictor
from attnshare.analysis.groups import DESIGN, describe, groups, has
from attnshare.analysis.needle_tables import MANY_RIVALS
from attnshare.analysis.plots.style import GREY, LABELS, PUBLISHED, curve, length_axis, look, y_axis


def plot_loss(trials: pd.DataFrame, fits: pd.DataFrame, against: str, *, ax: Axes) -> Axes:
    """Each trial against its share or its length, and the line of the headline fit."""
    rng = np.random.default_rng(0)
    for labels, own in groups(trials, ["condition"]):
        x = own[against].clip(lower=SHARE_FLOOR)
        x = x * np.exp(rng.uniform(-0.06, 0.06, len(own))) if against == "length" else x  # to thin the stacks
        opacity = float(np.clip(12 / len(trials) ** 0.5, 0.04, 0.7))
        style = {"s": 8, "alpha": opacity, "linewidth": 0, "rasterized": len(trials) > 5000, "legend": False}
        sns.scatterplot(x=x, y=own["loss"], ax=ax, **style, **look(labels["condition"]))
        ax.plot([], [], linestyle="none", label=labels["condition"], **look(labels["condition"]))
    name = "log_length" if against == "length" else "log_inverse_share"
    for fit in fits[fits["predictor"] == name].to_dict("records"):
        own = trials[trials["condition"] == fit["condition"]].sort_values(against)
        x = predictor(own, name)
        line = own["loss"].mean() + fit["slope"] * (x[[0, -1]] - x.mean())
        ax.plot(own[against].clip(lower=SHARE_FLOOR).iloc[[0, -1]], line, color="black", label="least squares")
        ax.set_title(f"{fit['condition']}: R² = {cell(fit, 'r2')}")
    y_axis(ax, "loss")
    if against == "length":
        length_axis(ax, trials["length"].unique().tolist())
    else:
        ax.set(xscale="log", xlabel=LABELS["share"])
        wide = trials["share"].max() > 300 * trials["share"].min()
        ax.xaxis.set_major_locator(LogLocator(subs=(1,) if wide else (1, 2, 5)))
        ax.xaxis.set_major_formatter(
            FuncFormatter(lambda value, _: f"{value:.0e}".replace("e-0", "e-") if value < 0.001 else f"{value:g}")
        )
        ax.xaxis.set_minor_formatter(NullFormatter())
    return ax


def plot_r2(fits: pd.DataFrame, *, ax: Axes) -> Axes:
    """The two headline R² of each model. Published values are hollow."""
    names = []
    for y, (labels, own) in enumerate(groups(fits, [*DESIGN, "condition"])):
        name = describe(labels | {"model": str(labels["model"]).split("/")[-1]})
        name += "" if labels["condition"] == "competing" else f", {labels['condition']}"
        names.append("\n".join(fill(part, 24) for part in name.split(", ")))
        for series, (key, words) in enumerate(
            {"log_inverse_share": "log(1/share)", "log_length": "log length"}.items()
        ):
            for prefix, shift in (("", 0.0), ("published_", 0.14)):
                row = own[own["predictor"] == key]
                if has(row, f"{prefix}r2"):
                    r2, low, high = (row[f"{prefix}r2{end}"].iloc[0] for end in ("", "_low", "_high"))
                    style: dict[str, Any] = look(series) | (PUBLISHED if prefix else {}) | {"linestyle": "none"}
                    label = words + ", published" * bool(prefix)
                    errors = [[r2 - low], [high - r2]]
                    ax.errorbar(r2, y + 0.34 * series + shift - 0.2, xerr=errors, label=label, capsize=1.5, **style)
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel="R² of the loss", xlim=(-0.02, None), ylim=(len(names) - 0.4, -0.6))
    return ax


def plot_accuracy(lengths: pd.DataFrame, *, ax: Axes) -> Axes:
    series = list(groups(lengths, ["condition", "filler"]))
    several = len(series) > lengths["condition"].nunique()
    for i, (labels, own) in enumerate(series):
        name = ", ".join(map(str, labels.values())) if several else labels["condition"]
        style = look(i if several else labels["condition"])
        curve(ax, own["length"] * 1.025 ** (i - (len(series) - 1) / 2), own, "accuracy", name, **style)
        if has(own, "published_accuracy"):
            ax.plot(own["length"], own["published_accuracy"], label=f"{name}, published", **style, **PUBLISHED)
    length_axis(ax, lengths["length"].tolist())
    y_axis(ax, "accuracy")
    return ax


def plot_rivals(rivals: pd.DataFrame, by_length: pd.DataFrame, *, ax: Axes) -> Axes:
    for labels, own in groups(rivals, ["condition"]):
        curve(ax, own["rivals"], own, "loss", f"{labels['condition']}, all lengths", **look(labels["condition"]))
    if has(by_length, "published_loss"):
        own = by_length.dropna(subset="published_loss")
        name = f"{own['length'].iloc[0]:,} tokens"
        curve(ax, own["rivals"] + 0.08, own, "loss", name, **look(0))
        ax.plot(own["rivals"], own["published_loss"], label=f"{name}, published", **look(0), **PUBLISHED)
    counts = range(int(rivals["rivals"].max()) + 1)
    ax.set_xticks(counts, [f"{k}+" if k == MANY_RIVALS else str(k) for k in counts])
    ax.axhline(0, color=GREY, linewidth=0.5)
    ax.set_xlabel("Rivals (records with the asked key)")
    y_axis(ax, "loss")
    return ax


def plot_heads(trials: pd.DataFrame, *, ax: Axes) -> Axes:
    """How often each head is among a short prompt's top ones."""
    chosen = trials.dropna(subset="heads").drop_duplicates([c for c in ("haystack", "needle_index") if c in trials])
    counts = Counter((int(layer), int(head)) for heads in chosen["heads"] for layer, head in heads)
    grid = np.zeros(np.max(list(counts), axis=0)[::-1] + 1)
    for (layer, head), count in counts.items():
        grid[head, layer] = 100 * count / len(chosen)
    colour_bar = {"label": "Chosen (% of short prompts)"}
    sns.heatmap(
        grid,
        ax=ax,
        cmap="mako_r",
        vmin=0,
        vmax=100,
        mask=grid == 0,
        xticklabels=grid.shape[1] // 10 + 1,
        cbar_kws=colour_bar,
    )
    ax.set(xlabel="Layer", ylabel="Head", facecolor="0.95")
    ax.tick_params(labelrotation=0)
    return ax


def plot_depth_map(trials: pd.DataFrame, limits: tuple[float, float], *, ax: Axes) -> Axes:
    """Mean loss by the needle's depth and the length. A cell without trials is grey."""
    grid = depth_grid(trials).rename(columns="{:,}".format)
    sns.heatmap(
        grid,
        ax=ax,
        cmap="rocket_r",
        vmin=limits[0],
        vmax=limits[1],
        annot=True,
        fmt="z.1f",
        annot_kws={"size": 6},
        cbar=ax.get_subplotspec().is_last_col(),  # type: ignore[union-attr]
        cbar_kws={"label": "Mean loss (nats)"},
    )
    ax.set(xlabel=LABELS["length"], ylabel="", facecolor="0.85", title=trials["condition"].iloc[0])
    ax.tick_params(axis="y", labelrotation=0, length=0)
    # seaborn would decide this for each panel, and before the layout has given it its width.
    ax.tick_params(axis="x", labelrotation=90 if len(" ".join(grid.columns)) > 28 else 0)
    return ax


def depth_grid(trials: pd.DataFrame) -> pd.DataFrame:
    bands = pd.cut(
        trials["depth"], [0, 0.3, 0.5, 0.7, 1], include_lowest=True, labels=["0–30", "30–50", "50–70", "70–100"]
    )
    return trials.groupby([bands, "length"], observed=False)["loss"].mean().unstack()
