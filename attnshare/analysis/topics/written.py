"""How much of the loss a few heads carry, by what they write from the needle and its rivals into the answer's logit.

The heads are chosen in the short prompt. All parts together equal the logit, so a high R² is partly arithmetic. What
counts is how far the heads that write most stand above as many random heads.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from attnshare.analysis.display.numbers import cell
from attnshare.analysis.display.phrases import Claims, large_enough, under
from attnshare.analysis.plots.layout import Drawn
from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.plots.style import curve, series_style
from attnshare.analysis.statistics.fits import fittable
from attnshare.analysis.statistics.groups import DESIGN, Labels, groups, unfixed, untreated
from attnshare.analysis.statistics.held_out import held_out_r2, line, softplus
from attnshare.analysis.statistics.intervals import FEWEST_FOR_MEANS
from attnshare.analysis.topic import Table, Topic, Writer
from attnshare.results.attention import stored_masses
from attnshare.results.column_types import has
from attnshare.results.declarations import Declarations
from attnshare.results.folder import ATTENTION, WRITTEN, mass_column, parts
from attnshare.results.sources import Source, folder_of
from attnshare.share import TOP_K

HEAD_COUNTS = (1, 2, 4, 8, 16, 32)
CHOOSERS = {  # each way to choose heads, with the column whose largest values it takes
    "writing": mass_column("short", WRITTEN, "needle"),
    "attending": mass_column("short", "query", "needle"),
    "random": None,
}
IN_LONG = [mass_column("long", WRITTEN, span) for span in ("needle", "rivals")]
CHOSEN_HEADS = {"writing": "heads that write most", "attending": "heads that attend most", "random": "random heads"}


def by_written(trials: pd.DataFrame, declared: Declarations, sources: Sequence[Source]) -> pd.DataFrame:
    """Make a row for each way to choose heads, and each number of them. Both R² are held out by haystack."""
    sums = _sums(sources) if has(trials, "trial", "loss") else pd.DataFrame()
    if sums.empty:
        return pd.DataFrame()
    trials = untreated(fittable(trials, declared), ["intervention"])
    rows: list[Labels] = []
    for labels, group in groups(trials[trials["trial"].isin(sums.index)], [*DESIGN, "condition"]):
        haystacks, distinct = pd.factorize(group["haystack"], sort=True)
        loss = group["loss"].to_numpy(float)
        if len(distinct) < FEWEST_FOR_MEANS or not loss.std() > 0:
            continue
        for (chosen_by, n_heads), written in sums.loc[group["trial"]].dropna(axis=1).items():
            row = labels | {"chosen_by": chosen_by, "n_heads": n_heads, "n": len(group), "haystacks": len(distinct)}
            for name, fit in (("r2", line), ("r2_softplus", softplus)):
                row |= held_out_r2(loss, written.to_numpy(float), haystacks, fit).columns(name, (-np.inf, 1))
            rows.append(row)
    return pd.DataFrame(rows)


def _sums(sources: Sequence[Source]) -> pd.DataFrame:
    """Give, for each trial, what each choice of heads writes in the long prompt."""
    tables = []
    for folder in filter(None, map(folder_of, sources)):
        has_attention = parts(folder, ATTENTION)
        for stored in (
            stored_masses(folder, IN_LONG + list(filter(None, CHOOSERS.values())), IN_LONG) if has_attention else ()
        ):
            written = np.sum([stored.masses[column] for column in IN_LONG], axis=0)
            n_heads = written.shape[1]
            at_random = np.array([np.random.default_rng(int(trial, 16)).random(n_heads) for trial in stored.trials])
            sums: dict[tuple[str, int], np.ndarray] = {}
            for name, column in CHOOSERS.items():
                order = np.argsort(-(stored.masses[column] if column else at_random), axis=1, kind="stable")
                running = np.take_along_axis(written, order, axis=1).cumsum(axis=1)
                sums |= {(name, count): running[:, count - 1] for count in HEAD_COUNTS if count < n_heads}
            tables.append(pd.DataFrame(sums | {("all", n_heads): written.sum(axis=1)}, stored.trials))
    table = pd.concat(tables) if tables else pd.DataFrame()
    return table[~table.index.duplicated()]


def _by_choice(table: pd.DataFrame, declared: Declarations) -> Claims:
    for labels, group in groups(large_enough(table[table["n_heads"] == TOP_K]), [*DESIGN, "condition"]):
        r2 = {row["chosen_by"]: cell(row, "r2") for row in group.to_dict("records")}
        sentence = (
            f"{under(labels, declared)}, the {TOP_K} heads that write most predict the loss with a held-out "
            f"R² of {r2['writing']}. The heads that attend most give {r2['attending']}, and random ones {r2['random']}."
        )
        yield labels, sentence


def _plot(table: pd.DataFrame, panel: Panel) -> None:
    """Plot the held-out R² against the number of heads, for each way to choose them, from the `written` table."""
    ax = panel.ax
    for number, (chosen_by, name) in enumerate(CHOSEN_HEADS.items()):
        rows = table[table["chosen_by"] == chosen_by]
        curve(ax, rows["n_heads"] * 1.08 ** (number - 1), rows, "r2", name, **series_style(number))
    ax.axhline(table.loc[table["chosen_by"] == "all", "r2"].max(), color="0.4", linestyle="--", label="all heads")
    counts = table.loc[table["chosen_by"] != "all", "n_heads"].unique()
    ax.set(xscale="log", xlabel="Heads, chosen in the short prompt", ylabel="Held-out R² of the loss", ylim=(-0.1, 1))
    ax.set_xticks(counts, map(str, counts))
    ax.minorticks_off()


def _figures(sheet: Sheet) -> Iterator[Drawn]:
    panels = list(groups(sheet.study.table("written"), [*DESIGN, "condition"]))
    caption = "How much of the loss is predicted by what some heads write, on haystacks that were held out."
    for figure in sheet.panels(_plot, panels, 2.2, sharey=True):
        yield Drawn("written", "written", figure, caption)


TOPIC = Topic(
    tables=[
        Table(
            "written",
            "The loss on what some heads write, held out",
            "condition chosen_by n_heads n r2 r2_softplus",
            lambda study: by_written(unfixed(study.once), study.declared, study.sources),
            rank=230,
        )
    ],
    headings={"n_heads": "heads"},
    writers=[Writer("written", _by_choice, rank=220, figure="written")],
    figures_of_all=_figures,
)
