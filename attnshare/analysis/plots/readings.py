"""Plot one prompt's own readings: the share along a thought, and what each head writes into the answer."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from attnshare.analysis.plots import maps
from attnshare.analysis.plots.style import GREY, as_text, series_style
from attnshare.output import distinct_labels

MOST_SPANS = 6
MOST_HEADS = 12


def _named(spans: pd.Series) -> pd.Series:
    """Give spans labels that differ, and that are safe in a legend, which hides any that starts with an underscore."""
    labels = distinct_labels(list(spans.unique()), 30)
    return spans.map(labels).map(as_text).str.replace("^_", " _", regex=True)


def thought(shares: pd.DataFrame, copies: Sequence[int], ax: Axes) -> None:
    """Draw each span's share along a thought and its reply, and mark the steps that copy the answer."""
    totals = shares.groupby("span", sort=False)["share"].sum()
    shares = shares[shares["span"].isin(totals.nlargest(MOST_SPANS).index)]
    sns.lineplot(shares.assign(span=_named(shares["span"])), x="step", y="share", hue="span", errorbar=None, ax=ax)
    copying = shares[shares["step"].isin(copies)].groupby("step")["share"].max()
    if len(copying):
        look: dict[str, Any] = {"linestyle": "none", "marker": "o", "markerfacecolor": "none", "color": "black"}
        ax.plot(copying.index, copying, label="copies the answer", **look)
    steps = shares.loc[shares["phase"] == "reply", "step"]
    ax.axvspan(steps.min() - 0.5, steps.max() + 0.5, color=GREY, alpha=0.15, linewidth=0, label="the reply")
    ax.set(xlabel="Token of the thought, and then of the reply", ylabel="Share", ylim=(0, None))


def attribution(parts: pd.DataFrame, ax: Axes) -> None:
    """Draw what the strongest heads write from each span. The other tokens are drawn only if there is no span."""
    heads = parts[parts["component"] == "attention"]
    if (heads["span"] != "other").any():
        heads = heads[heads["span"] != "other"]
    heads = heads.assign(name=heads["layer"].astype(str) + "." + heads["head"].astype(str), size=heads["logit"].abs())
    heads = heads[heads["span"].isin(heads.groupby("span")["size"].sum().nlargest(MOST_SPANS).index)]
    order = heads.groupby("name")["size"].sum().nlargest(MOST_HEADS).index
    heads = heads.assign(span=_named(heads["span"]))
    sns.barplot(heads, x="logit", y="name", hue="span", order=order, errorbar=None, orient="y", ax=ax)
    ax.axvline(0, color="black", linewidth=0.6)
    ax.set(xlabel="Logit written: for the second answer ← → for the first", ylabel="Layer and head")


def lens(table: pd.DataFrame, ax: Axes) -> None:
    """Draw each answer's log-probability after each layer."""
    for answer, rows in table.groupby("answer"):
        name = "first answer" if answer == 0 else f"answer {answer + 1}"
        ax.plot(rows["layer"], rows["log_prob"], label=name, **series_style(answer))
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.set(xlabel="Layer", ylabel="Log-probability at the deciding token (nats)")


def patching(table: pd.DataFrame, ax: Axes) -> None:
    """Draw what each piece recovers: a map of heads, or a line over layers."""
    label = "Part of the gap recovered"
    if table["head"].isna().all():
        ax.plot(table["layer"], table["recovered"], **series_style(0))
        ax.axhline(0, color="black", linewidth=0.6)
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        ax.set(xlabel="Layer", ylabel=label)
        return
    grid = table.pivot(index="layer", columns="head", values="recovered")
    maps.heads(grid.to_numpy(float), list(grid.index), label, ax, most=table["recovered"].abs().max(), is_signed=True)
