"""Draw every figure that a set of trials supports. Models and variants share a figure where they can."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from math import ceil
from textwrap import fill

import pandas as pd
from matplotlib.figure import Figure

from attnshare.analysis.plots import curves, maps, regression
from attnshare.analysis.plots.layout import Drawn, canvas, with_legend
from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.style import COLUMN, PAGE, as_text, paper_style
from attnshare.analysis.report.numbers import short_names
from attnshare.analysis.report.phrases import headline
from attnshare.analysis.results.declarations import Declarations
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
    with_planted,
)
from attnshare.analysis.tables.catalogue import Tables, further_axes
from attnshare.analysis.tables.fits import fittable, with_share
from attnshare.analysis.tables.lengths import with_chance_rivals
from attnshare.output import slug

TABLES = ("regression", "heads", "rivals_by_length", "published_gaps")  # all that `draw` reads
MOST_IN_A_ROW = 4  # panels
Plot = Callable[[pd.DataFrame, str, Panel], None]  # it is given the trials and a measure


def draw(trials: pd.DataFrame, tables: Tables, declared: Declarations) -> dict[str, Drawn]:
    """Draw the figures, and return them by the names of their files."""
    models = short_names(trials["model"].unique())
    found: dict[str, Drawn] = {}

    def add(
        drawings: Iterable[Drawn], labels: Labels, is_one_of_several: bool = False, is_one_arm: bool = False
    ) -> None:
        title = describe(labels | {"model": models[labels["model"]]} if "model" in labels else labels)
        for drawn in drawings:
            if words := ", ".join(filter(None, [title, drawn.about])):
                drawn.figure.suptitle(fill(as_text(words), int(14 * drawn.figure.get_figwidth())))
            name = f"{drawn.name}--{slug(title)}" if is_one_of_several and title else drawn.name
            while name in found:
                name += "_"
            arm = title if is_one_of_several and is_one_arm else ""
            found[name] = replace(drawn, name=name, figure=with_legend(drawn.figure), arm=arm)

    with paper_style():
        setups = [group for _, group in groups(trials, [key for key in SETUP if key != "chat_template"])]
        for setup in setups:
            setup = setup.dropna(axis=1, how="all")
            common = {key: setup[key].iloc[0] for key in DESIGN if key in setup and key not in varying(setup, DESIGN)}
            add(_of_all_arms(setup, tables, declared), common, len(setups) > 1)
        add(_r2_by_model(tables.get("regression", pd.DataFrame()), declared), {})
        designs = list(groups(trials, DESIGN))
        for labels, design in designs:
            heads = _rows_with(tables.get("heads", pd.DataFrame()), labels)
            add(
                _of_one_arm(design.dropna(axis=1, how="all"), heads, declared),
                labels,
                len(designs) > 1,
                is_one_arm=True,
            )
    return found


def _rows_with(table: pd.DataFrame, labels: Labels) -> pd.DataFrame:
    for key, value in labels.items():
        if key in table:
            table = table[table[key].isna() if value is None else table[key] == value]
    return table


def _by_measure(
    trials: pd.DataFrame, plot: Plot, declared: Declarations, *measures: str, stacked: bool = False
) -> Figure:
    """Make a figure with a panel for each of these measures that the trials have."""
    present = [measure for measure in measures if has(trials, curves.COLUMN_OF[measure])]
    if stacked:
        figure, axes = canvas(COLUMN, 0.4 + 1.5 * len(present), rows=len(present), sharex=True)
    else:
        figure, axes = canvas(PAGE if len(present) > 1 else COLUMN, 2.3, columns=len(present))
    for measure, ax in zip(present, axes, strict=True):
        plot(trials, measure, Panel(ax, declared))
        if stacked and ax is not axes[-1]:
            ax.set_xlabel("")
    figure.align_ylabels()
    return figure


def _by_condition(trials: pd.DataFrame, plot: Plot, declared: Declarations, measure: str) -> Figure:
    """Make a figure of one measure. Several models are overlaid, and then each condition gets a panel."""
    if not varying(trials, ARM):
        figure, (ax,) = canvas(COLUMN, 2.3)
        plot(trials, measure, Panel(ax, declared))
        return figure
    conditions = sorted(groups(trials, ["task", "condition"]), key=lambda pair: declared.place(pair[0]))
    n_rows = ceil(len(conditions) / MOST_IN_A_ROW)
    width = PAGE if len(conditions) > 1 else COLUMN
    figure, axes = canvas(width, 2.3 * n_rows, n_rows, ceil(len(conditions) / n_rows), sharey=True)
    for (labels, group), ax in zip(conditions, axes, strict=False):
        plot(group, measure, Panel(ax, declared, hue="model"))
        ax.set_title(as_text(declared.condition(labels).in_table))
        if not ax.get_subplotspec().is_first_col():
            ax.set_ylabel("")
        if len(conditions) > 2:
            ax.tick_params(axis="x", labelrotation=45)
    for unused in axes[len(conditions) :]:
        unused.remove()
    return figure


def _of_all_arms(trials: pd.DataFrame, tables: Tables, declared: Declarations) -> Iterator[Drawn]:
    """Draw the figures in which the models and variants of one setup stand together."""
    with_length = untreated(trials[trials["length"] > 0]) if "length" in trials else trials.iloc[:0]
    if has(with_length, "correct") and with_length["length"].nunique() > 1:
        yield Drawn("accuracy_by_length", "accuracy", _by_condition(with_length, curves.length, declared, "accuracy"))
    if has(trials, "rivals"):
        yield from _rival_figures(trials, tables.get("rivals_by_length", pd.DataFrame()), declared)
    if "gap" in trials:
        figure = _by_measure(trials, curves.gap, declared, "accuracy", "loss", "share")
        if has(trials, "correct"):
            curves.published_gaps(tables["published_gaps"], trials["gap"].max(), figure.axes[0])
        yield Drawn("accuracy_by_gap", "gap", figure)
    is_swept = declared.has_role(trials, "swept") & given(trials, "position")
    for labels, of_size in groups(trials[is_swept & given(trials, "size")], ["size"]):
        with_baselines = pd.concat([of_size, trials[~is_swept]])
        figure = _by_measure(with_baselines, curves.position, declared, "accuracy", "share", "loss", stacked=True)
        yield Drawn(f"position_{labels['size']}_items", "position", figure)
    if has(trials, "recall", "correct", "size"):
        figure, (ax,) = canvas(COLUMN, 2.3)
        curves.retrieval(trials, Panel(ax, declared))
        yield Drawn("retriever_reader", "retrieval", figure)
    for axis, column in further_axes(trials, declared).items():
        figure = _by_measure(trials, partial(curves.along_axis, x=column), declared, "accuracy", "loss", "share")
        yield Drawn(f"accuracy_by_{slug(axis)}", "axis", figure)


def _rival_figures(trials: pd.DataFrame, by_length: pd.DataFrame, declared: Declarations) -> Iterator[Drawn]:
    rivals = with_chance_rivals(trials)
    if not rivals.empty:
        # Rivals grow with length, so the study compares them within its longest. So do we, for its own models.
        about = ""
        published = by_length[given(by_length, "published_loss")]
        if not published.empty and rivals["model"].isin(published["model"]).all():
            at_longest = rivals[rivals["length"] == published["length"].max()]
            if not at_longest.empty:
                rivals, about = at_longest, f"{published['length'].max():,.0f} tokens"
        yield Drawn("loss_by_rivals", "rivals", _by_condition(rivals, curves.rivals, declared, "loss"), about)
    for labels, planted in groups(curves.with_planted_rivals(trials), ["task", "condition", "filler", "length"]):
        about = declared.condition(labels).in_sentence
        if labels.get("length"):
            about += f" of {labels['length']:,} tokens"
        figure = _by_measure(planted, curves.planted_rivals, declared, "loss", "surprise", "accuracy")
        yield Drawn(f"planted_rivals_{slug(labels['condition'])}_{labels.get('length')}", "planted", figure, about)


def _r2_by_model(fits: pd.DataFrame, declared: Declarations) -> Iterator[Drawn]:
    fits = fits[~given(fits, "size")]
    if has(fits, "r2_length"):
        figure, (ax,) = canvas(COLUMN, 1.0 + 0.5 * len(headline(fits, declared)))
        regression.r2(fits, Panel(ax, declared))
        yield Drawn("r2_by_model", "r2", figure)


def _of_one_arm(trials: pd.DataFrame, heads: pd.DataFrame, declared: Declarations) -> Iterator[Drawn]:
    """Draw the figures that have room for only one model or variant."""
    fitted = with_share(untreated(fittable(trials, declared)))
    predictors = ["share"] if has(fitted, "share") else []
    if has(fitted, "length") and fitted["length"].nunique() > 1:
        predictors.append("length")
    if predictors:
        figure, axes = canvas(PAGE if len(predictors) > 1 else COLUMN, 2.6, columns=len(predictors), sharey=True)
        for predictor, ax in zip(predictors, axes, strict=True):
            regression.loss(fitted, predictor, Panel(ax, declared))
            ax.label_outer()
        yield Drawn("loss_by_share_and_length", "loss", figure)
    if has(trials, "target"):
        yield from _dose_figures(trials, declared)
    if not heads.empty:
        figure, (ax,) = canvas(COLUMN, 2.2)
        maps.chosen_heads(heads, ax)
        yield Drawn("heads", "heads", figure)
    with_depth = untreated(trials[given(trials, "depth") & given(trials, "length")])
    if has(with_depth, "loss") and 1 < with_depth["length"].nunique() <= 12 and with_depth["depth"].between(0, 1).all():
        yield Drawn("depth_by_length", "depth", _depth_figure(with_depth))


def _dose_figures(trials: pd.DataFrame, declared: Declarations) -> Iterator[Drawn]:
    for labels, group in groups(with_planted(trials), ["task", "condition", "rival_style", "planted"]):
        rivals = "" if labels["planted"] is None else f", {labels['planted']} {labels['rival_style']} rivals"
        for target in group["target"].dropna().unique():
            if target == "rivals" and "rivals" in group and not group["rivals"].any():
                continue
            on_target = group[group["target"].isna() | (group["target"] == target)]
            figure = _by_measure(on_target, curves.dose, declared, "loss", "accuracy", "share")
            name = f"dose_response_{slug(target)}_{slug(labels['condition'] + rivals)}"
            yield Drawn(name, "dose", figure, declared.condition(labels).in_sentence + rivals)


def _depth_figure(trials: pd.DataFrame) -> Figure:
    """Draw a heat map for each condition, all on one scale."""
    conditions = [group for _, group in groups(trials, ["condition"])]
    means = pd.concat(map(maps.depth_grid, conditions))
    limits = min(means.min().min(), 0), means.max().max()
    figure, axes = canvas(PAGE if len(conditions) > 1 else COLUMN, 2.2, columns=len(conditions))
    for group, ax in zip(conditions, axes, strict=True):
        maps.depth(group, ax, limits, colour_bar=ax is axes[-1])
        ax.set_title(as_text(group["condition"].iloc[0]))
        ax.label_outer()
    return figure
