"""Lay plots out as figures: every one that the trials support. Models and variants share a figure where they can."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import fill
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from attnshare.analysis.plots import curves, maps, regression
from attnshare.analysis.plots.style import COLUMN, PAGE, as_text, paper_style
from attnshare.analysis.report.display import cell, short_names
from attnshare.analysis.report.findings import headline
from attnshare.analysis.statistics.groups import (
    ARM,
    DESIGN,
    SETUP,
    Labels,
    describe,
    given,
    groups,
    has,
    untreated,
    varying,
)
from attnshare.analysis.tables.catalogue import KNOWN_AXES, Tables
from attnshare.analysis.tables.fits import fittable, with_share
from attnshare.analysis.tables.positions import SWEPT
from attnshare.analysis.tables.usable import CAUSES
from attnshare.readers.files import slug, writing

# Without dates, the same trials give the same bytes.
FORMATS: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
TABLES = ("regression", "heads", "rivals_by_length", "published_gaps")  # all that `draw` reads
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
    name: str
    kind: str
    figure: Figure
    about: str = ""
    arm: str = ""  # where it shows one of several

    @property
    def caption(self) -> str:
        return CAPTIONS[self.kind]


def save_figures(figures: Mapping[str, Figure], out: Path, formats: Sequence[str] = tuple(FORMATS)) -> list[Path]:
    paths = []
    with writing(out), paper_style():
        out.mkdir(parents=True, exist_ok=True)
        for name, figure in figures.items():
            for suffix in formats:
                paths.append(out / f"{name}.{suffix}")
                figure.savefig(paths[-1], metadata=FORMATS[suffix])
                figure.set_layout_engine(None)  # laying out costs more than drawing, and once serves every format
    return paths


def draw(trials: pd.DataFrame, tables: Tables, axes: Sequence[str] = ()) -> dict[str, Drawn]:
    found: dict[str, Drawn] = {}
    short = short_names(trials["model"].unique())

    def add(drawings: Iterator[Drawn], labels: Labels, several: bool, one_of_many: bool = False) -> None:
        title = describe(labels | ({"model": short[labels["model"]]} if "model" in labels else {}))
        for drawn in drawings:
            if words := ", ".join(filter(None, [title, drawn.about])):
                drawn.figure.suptitle(fill(as_text(words), int(14 * drawn.figure.get_figwidth())))
            name = drawn.name + (f"--{slug(title)}" if several and title else "")
            while name in found:
                name += "_"
            found[name] = replace(drawn, name=name, figure=with_legend(drawn.figure), arm=title * one_of_many)

    setups = list(groups(trials, [key for key in SETUP if key != "chat_template"]))
    with paper_style():
        for _, setup in setups:
            setup = setup.dropna(axis=1, how="all")
            common = {key: setup[key].iloc[0] for key in DESIGN if key in setup and key not in varying(setup, DESIGN)}
            add(_together(setup, tables, axes), common, len(setups) > 1)
        fits = tables.get("regression", pd.DataFrame())
        if has(fits := fits[~given(fits, "size")], "r2_length"):
            figure, (ax,) = canvas(COLUMN, 1.0 + 0.5 * len(headline(fits)))
            regression.r2(fits, ax)
            add(iter([Drawn("r2_by_model", "r2", figure)]), {}, False)
        designs = list(groups(trials, DESIGN))
        for labels, own in designs:
            heads = _matching(tables.get("heads", pd.DataFrame()), labels)
            add(_alone(own.dropna(axis=1, how="all"), heads), labels, len(designs) > 1, len(designs) > 1)
    return found


def _matching(table: pd.DataFrame, labels: Labels) -> pd.DataFrame:
    for key, value in labels.items():
        if key in table:
            table = table[table[key].isna() if value is None else table[key] == value]
    return table


def canvas(width: float, height: float, rows: int = 1, columns: int = 1, **share: Any) -> Any:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **share).ravel()


def with_legend(figure: Figure) -> Figure:
    """One legend under the panels, where it can hide no data."""
    entries = {name: handle for ax in figure.axes for handle, name in zip(*ax.get_legend_handles_labels(), strict=True)}
    for ax in figure.axes:
        if legend := ax.get_legend():
            legend.remove()
    if entries:
        columns = max(int(figure.get_figwidth() * 17 // (max(map(len, entries)) + 7)), 1)
        figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns, columnspacing=1.2)
        figure.set_figheight(figure.get_figheight() + 0.15 * -(-len(entries) // columns))
    return figure


def _by_measure(trials: pd.DataFrame, plot: Callable[..., None], *measures: str, stacked: bool = False) -> Figure:
    drawn = [measure for measure in measures if has(trials, curves.NEEDS[measure])]
    if stacked:
        figure, axes = canvas(COLUMN, 0.4 + 1.5 * len(drawn), rows=len(drawn), sharex=True)
    else:
        figure, axes = canvas(PAGE if len(drawn) > 1 else COLUMN, 2.3, columns=len(drawn))
    for measure, ax in zip(drawn, axes, strict=True):
        plot(trials, measure, ax, None)
        ax.set_xlabel("" if stacked and ax is not axes[-1] else ax.get_xlabel())
    figure.align_ylabels()
    return figure


def _panels(trials: pd.DataFrame, plot: Callable[[pd.DataFrame, str, Axes, str | None], None], measure: str) -> Figure:
    """Several models are overlaid, in a panel for each condition."""
    several = bool(varying(trials, ARM))
    panels = [own for _, own in groups(trials, ["condition"] * several)]
    panels.sort(key=lambda own: {name: i for i, name in enumerate(CAUSES)}.get(own["condition"].iloc[0], len(CAUSES)))
    rows = -(-len(panels) // 4)
    figure, axes = canvas(PAGE if len(panels) > 1 else COLUMN, 2.3 * rows, rows, -(-len(panels) // rows), sharey=True)
    for own, ax in zip(panels, axes, strict=False):
        plot(own, measure, ax, "model" if several else None)
        ax.set_title(as_text(cell(own.iloc[0], "condition")) * several)
        ax.set_ylabel(ax.get_ylabel() * ax.get_subplotspec().is_first_col())
        ax.tick_params(axis="x", labelrotation=45 * (len(panels) > 2))
    for ax in axes[len(panels) :]:
        ax.remove()
    return figure


def _together(trials: pd.DataFrame, tables: Tables, axes: Sequence[str]) -> Iterator[Drawn]:
    sized = untreated(trials[trials["length"] > 0]) if "length" in trials else trials.iloc[:0]
    if has(sized, "correct") and sized["length"].nunique() > 1:
        yield Drawn("accuracy_by_length", "accuracy", _panels(sized, curves.length, "accuracy"))
    if not (rivals := curves.accidental(trials)).empty:
        # Rivals grow with length, so the study compares them within its longest.
        published = _matching(tables.get("rivals_by_length", pd.DataFrame()), {})
        published = published.dropna(subset="published_loss") if has(published, "published_loss") else None
        length = (
            published["length"].max()
            if published is not None and rivals["model"].isin(published["model"]).all()
            else None
        )
        at = rivals[rivals["length"] == length] if length and (rivals["length"] == length).any() else rivals
        yield Drawn(
            "loss_by_rivals",
            "rivals",
            _panels(at, curves.rivals, "loss"),
            f"{length:,.0f} tokens" if at is not rivals else "",
        )
    for labels, own in groups(
        curves.planted(trials) if has(trials, "rivals") else trials.iloc[:0], ["condition", "filler", "length"]
    ):
        about = f"{labels['condition']} filler" + (f" of {labels['length']:,} tokens" if labels.get("length") else "")
        figure = _by_measure(own, curves.planted_rivals, "loss", "surprise", "accuracy")
        yield Drawn(f"planted_rivals_{slug(labels['condition'])}_{labels.get('length')}", "planted", figure, about)
    if "gap" in trials:
        figure = _by_measure(trials, curves.gap, "accuracy", "loss", "share")
        if has(trials, "correct"):
            curves.published_gaps(tables["published_gaps"], trials["gap"].max(), figure.axes[0])
        yield Drawn("accuracy_by_gap", "gap", figure)
    swept = trials["condition"].isin(SWEPT) & given(trials, "position")
    for labels, own in groups(trials[swept & given(trials, "size")], ["size"]):
        figure = _by_measure(
            pd.concat([own, trials[~swept]]), curves.position, "accuracy", "share", "loss", stacked=True
        )
        yield Drawn(f"position_{labels['size']}_items", "position", figure)
    if has(trials, "recall", "correct", "size"):
        figure, (ax,) = canvas(COLUMN, 2.3)
        curves.retrieval(trials, ax, None)
        yield Drawn("retriever_reader", "retrieval", figure)
    for axis in (axis for axis in axes if axis not in KNOWN_AXES and axis in trials):
        figure = _by_measure(
            trials, lambda own, *rest, x=axis: curves.by_axis(own, x, *rest), "accuracy", "loss", "share"
        )
        yield Drawn(f"accuracy_by_{slug(axis)}", "axis", figure)


def _alone(trials: pd.DataFrame, heads: pd.DataFrame) -> Iterator[Drawn]:
    plain = with_share(untreated(fittable(trials)))
    several_lengths = has(plain, "length") and plain["length"].nunique() > 1
    if against := ["share"] * has(plain, "share") + ["length"] * several_lengths:
        figure, axes = canvas(PAGE if len(against) > 1 else COLUMN, 2.6, columns=len(against), sharey=True)
        for name, ax in zip(against, axes, strict=True):
            regression.loss(plain, name, ax, None)
            ax.label_outer()
        yield Drawn("loss_by_share_and_length", "loss", figure)
    if has(trials, "target"):
        planted = trials["rivals"].where(trials["rival_style"] != "none") if "rivals" in trials else None
        for labels, own in groups(trials.assign(planted=planted), ["condition", "rival_style", "planted"]):
            about = f"{labels['condition']} filler"
            about += "" if labels["planted"] is None else f", {labels['planted']} {labels['rival_style']} rivals"
            for target in own["target"].dropna().unique():
                if target != "rivals" or "rivals" not in own or own["rivals"].any():
                    figure = _by_measure(
                        own[own["target"].isna() | (own["target"] == target)], curves.dose, "loss", "accuracy", "share"
                    )
                    yield Drawn(
                        f"dose_response_{slug(target)}_{slug(about.replace(' filler', ''))}", "dose", figure, about
                    )
    if not heads.empty:
        figure, (ax,) = canvas(COLUMN, 2.2)
        maps.chosen_heads(heads, ax)
        yield Drawn("heads", "heads", figure)
    deep = untreated(trials[given(trials, "depth") & given(trials, "length")])
    if has(deep, "loss") and 1 < deep["length"].nunique() <= 12 and deep["depth"].between(0, 1).all():
        conditions = [own for _, own in groups(deep, ["condition"])]
        means = pd.concat(map(maps.depth_grid, conditions))
        figure, axes = canvas(PAGE if len(conditions) > 1 else COLUMN, 2.2, columns=len(conditions))
        for own, ax in zip(conditions, axes, strict=True):
            maps.depth(own, ax, (min(means.min().min(), 0), means.max().max()), colour_bar=ax is axes[-1])
            ax.set_title(as_text(own["condition"].iloc[0]))
            ax.label_outer()
        yield Drawn("depth_by_length", "depth", figure)
