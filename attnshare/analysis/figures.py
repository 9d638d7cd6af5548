"""Lay plots out as figures: every one that the trials support, for each model and design in them."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from textwrap import fill
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from attnshare.analysis.findings import headline_fits
from attnshare.analysis.groups import DESIGN, Labels, describe, groups, has, of_task, plain
from attnshare.analysis.plots import interventions, needle, position
from attnshare.analysis.plots.style import COLUMN, PAGE, paper_style
from attnshare.analysis.position_tables import SWEPT
from attnshare.analysis.summaries import Tables
from attnshare.files import slug, writing

log = logging.getLogger(__name__)
Drawn = Iterator[tuple[str, Figure]]
# Without dates, the same trials give the same bytes.
FORMATS: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


def save_figures(figures: Mapping[str, Figure], out: Path) -> list[Path]:
    paths = []
    with writing(out), paper_style():
        out.mkdir(parents=True, exist_ok=True)
        for name, figure in figures.items():
            layout = figure.get_layout_engine()
            for suffix, metadata in FORMATS.items():
                paths.append(out / f"{name}.{suffix}")
                figure.savefig(paths[-1], metadata=metadata)
                figure.set_layout_engine(None)  # laying out costs more than drawing, and once serves every format
            figure.set_layout_engine(layout)
    return paths


def draw(trials: pd.DataFrame, tables: Tables) -> dict[str, Figure]:
    figures: dict[str, Figure] = {}
    headline = headline_fits(tables["fits"]) if "fits" in tables else pd.DataFrame()
    designs = list(groups(trials, ["task", *DESIGN]))
    with paper_style():
        if has(headline, "r2"):
            figure, (ax,) = _canvas(COLUMN, 1.0 + 0.5 * len(list(groups(headline, DESIGN))))
            needle.plot_r2(headline, ax=ax)
            figures["r2_by_model"] = _with_legend(figure)
        for labels, own in designs:
            theirs = {name: _matching(table, labels) for name, table in {**tables, "headline": headline}.items()}
            theirs = {name: table for name, table in theirs.items() if not table.empty}
            theirs["published_gaps"] = tables.get("published_gaps", pd.DataFrame())
            title = describe(labels | {"model": Path(labels["model"]).name})
            for name, figure in (*_needle(own, theirs), *_interventions(theirs), *_positions(theirs)):
                figure.suptitle(
                    fill(", ".join(filter(None, [title, str(figure.get_label())])), int(14 * figure.get_figwidth()))
                )
                name += "--" + slug(title) if len(designs) > 1 else ""
                while name in figures:
                    name += "_"
                figures[name] = _with_legend(figure)
    return figures


def _matching(table: pd.DataFrame, labels: Labels) -> pd.DataFrame:
    for key, value in labels.items():
        if key in table and value is not None:
            table = table[table[key] == value]
    return table


def _canvas(width: float, height: float, rows: int = 1, columns: int = 1, about: str = "", **share: bool) -> Any:
    figure = Figure(figsize=(width, height), layout="constrained", label=about)
    return figure, figure.subplots(rows, columns, squeeze=False, **share).ravel()  # type: ignore[call-overload]


def _with_legend(figure: Figure) -> Figure:
    """One legend under the panels, where it can hide no data."""
    entries = {name: handle for ax in figure.axes for handle, name in zip(*ax.get_legend_handles_labels(), strict=True)}
    if entries:
        columns = max(int(figure.get_figwidth() * 17 // (max(map(len, entries)) + 7)), 1)
        figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns, columnspacing=1.2)
        figure.set_figheight(figure.get_figheight() + 0.15 * -(-len(entries) // columns))
    return figure


def _needle(trials: pd.DataFrame, tables: Tables) -> Drawn:
    trials = of_task(trials, "needle")
    if trials.empty:
        return
    if has(trials, "heads") and not isinstance(trials["heads"].dropna().iloc[0], str):
        figure, (ax,) = _canvas(COLUMN, 2.2)
        needle.plot_heads(trials, ax=ax)
        yield "heads", figure
    trials = plain(trials)
    trials = trials[trials["length"] > 0] if has(trials, "length") else trials
    if trials.empty:
        return
    several_lengths = has(trials, "length") and trials["length"].nunique() > 1
    if not several_lengths:
        log.warning(f"{trials['model'].iloc[0]}: figures over length are skipped, as they need two lengths or more.")
    if against := ["share"] * has(trials, "share") + ["length"] * several_lengths:
        figure, axes = _canvas(PAGE if len(against) > 1 else COLUMN, 2.6, columns=len(against), sharey=True)
        for name, ax in zip(against, axes, strict=True):
            needle.plot_loss(trials, tables.get("headline", pd.DataFrame({"predictor": []})), name, ax=ax).label_outer()
        yield "loss_by_share_and_length", figure
    if several_lengths and has(tables["lengths"], "accuracy"):
        figure, (ax,) = _canvas(COLUMN, 2.3)
        needle.plot_accuracy(tables["lengths"].query("length > 0"), ax=ax)
        yield "accuracy_by_length", figure
    if "rivals" in tables:
        figure, (ax,) = _canvas(COLUMN, 2.3)
        needle.plot_rivals(tables["rivals"], tables["rivals_by_length"], ax=ax)
        yield "loss_by_rivals", figure
    if several_lengths and has(trials, "depth"):
        conditions = [own for _, own in groups(trials, ["condition"])]
        means = pd.concat(map(needle.depth_grid, conditions))
        figure, axes = _canvas(PAGE if len(conditions) > 1 else COLUMN, 2.2, columns=len(conditions), sharey=True)
        for own, ax in zip(conditions, axes, strict=True):
            needle.plot_depth_map(own, (min(means.min().min(), 0), means.max().max()), ax=ax)
        axes[0].set_ylabel("Needle depth (% of filler)")
        yield "depth_by_length", figure


def _interventions(tables: Tables) -> Drawn:
    for labels, own in groups(tables.get("planted_rivals", pd.DataFrame()), ["condition", "filler", "length"]):
        figure, axes = _canvas(
            PAGE, 2.3, columns=3, about=f"{labels['condition']} filler of {labels['length']:,} tokens"
        )
        for measure, ax in zip(("loss", "surprise", "accuracy"), axes, strict=True):
            interventions.plot_planted_rivals(own, measure, ax=ax)
        yield f"planted_rivals_{slug(labels['condition'])}_{labels['length']}", figure
    for labels, own in groups(tables.get("doses", pd.DataFrame()), ["condition", "rival_style", "planted", "target"]):
        planted = "" if labels["planted"] is None else f", {labels['planted']:.0f} {labels['rival_style']} rivals"
        figure, axes = _canvas(PAGE, 2.3, columns=3, about=f"{labels['condition']} filler{planted}")
        for measure, ax in zip(("loss", "accuracy", "share"), axes, strict=True):
            interventions.plot_dose_response(own, measure, ax=ax)
        yield f"dose_response_{slug(labels['target'])}_{slug(labels['condition'] + planted)}", figure
    if "gaps" in tables:
        figure, axes = _canvas(PAGE, 2.3, columns=3)
        for measure, ax in zip(("accuracy", "loss", "share"), axes, strict=True):
            interventions.plot_gaps(tables["gaps"], measure, ax=ax)
        interventions.plot_published_gaps(tables["published_gaps"], tables["gaps"]["gap"].max(), ax=axes[0])
        yield "accuracy_by_gap", figure


def _positions(tables: Tables) -> Drawn:
    if "positions" in tables:
        swept = tables["positions"]["condition"].isin(SWEPT)
        for labels, own in groups(tables["positions"][swept], ["size"]):
            figure, axes = _canvas(COLUMN, 4.9, rows=3, sharex=True)
            for measure, ax in zip(("accuracy", "share", "loss"), axes, strict=True):
                position.plot_positions(own, tables["positions"][~swept], measure, ax=ax).label_outer()
            figure.align_ylabels()
            yield f"position_{labels['size']}_items", figure
    if "retrieved" in tables:
        figure, (ax,) = _canvas(COLUMN, 2.3)
        position.plot_retrieval(tables["retrieved"], ax=ax)
        yield "retriever_reader", figure
