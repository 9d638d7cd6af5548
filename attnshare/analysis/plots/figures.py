"""Draw every figure that a set of trials supports. Models and variants share a figure where they can."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from attnshare.analysis.display.numbers import short_names
from attnshare.analysis.findings.phrases import headline, large_enough
from attnshare.analysis.plots import curves, maps, profile, questions, regression
from attnshare.analysis.plots.layout import Drawn, canvas, finished
from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.style import as_text, paper_style
from attnshare.analysis.renaming import as_measured
from attnshare.analysis.statistics.groups import (
    ARM,
    DESIGN,
    SETUP,
    Labels,
    describe,
    given,
    groups,
    has,
    of_known_questions,
    unfixed,
    untreated,
    varying,
    with_planted,
)
from attnshare.analysis.statistics.variant_names import numbered
from attnshare.analysis.tables import usable
from attnshare.analysis.tables.catalogue import further_axes
from attnshare.analysis.tables.lengths import with_chance_rivals
from attnshare.output import slug
from attnshare.results.declarations import Declarations

WIDE_PANEL = 2.2  # inches, for a panel with words along its y axis
MOST_PANELS = 12  # in a figure that has one for each design
Plot = Callable[[pd.DataFrame, str, Panel], None]  # it is given the trials and a measure


class FigureSet:
    def __init__(
        self, trials: pd.DataFrame, table: Callable[[str], pd.DataFrame], declared: Declarations, width: float | None
    ) -> None:
        """`table` gives a table by its name, and `width` is that of every figure, in inches."""
        self.trials, self.table, self.declared, self.width = trials, table, declared, width
        self.models = short_names(trials["model"].unique())
        self.arms = [tuple(labels.values()) for labels, _ in groups(trials, ARM)]
        self._found: dict[str, Drawn] = {}

    def draw(self) -> dict[str, Drawn]:
        """Draw the figures, and return them by the names of their files."""
        with paper_style():
            setups = [group for _, group in groups(self.trials, [key for key in SETUP if key != "chat_template"])]
            for setup in setups:
                setup = setup.dropna(axis=1, how="all")
                self._add(self._of_all_arms(setup), _common(setup), len(setups) > 1)
            plain = unfixed(self.trials)
            self._add(self._by_design(), _common(plain))
            self._add(self._r2_by_model(), {})
            designs = list(groups(plain, DESIGN))
            for labels, design in designs:
                drawings = self._of_one_arm(design.dropna(axis=1, how="all"), _rows_with(self.table("heads"), labels))
                self._add(drawings, labels, len(designs) > 1, is_one_arm=True)
        return self._found

    def _described(self, labels: Labels) -> str:
        if labels.get("task") == "examples" and not varying(self.trials, ["chat_template"]):
            labels = labels | {"chat_template": None}  # it is the default there
        return describe(labels | {"model": self.models[labels["model"]]} if "model" in labels else labels)

    def _add(
        self, drawings: Iterable[Drawn], labels: Labels, is_one_of_several: bool = False, is_one_arm: bool = False
    ) -> None:
        design = self._described(labels)
        for drawn in drawings:
            name = f"{drawn.name}--{slug(design)}" if is_one_of_several and design else drawn.name
            while name in self._found:
                name += "_"
            figure = finished(drawn.figure, ", ".join(filter(None, [design, drawn.about])))
            arm = design if is_one_of_several and is_one_arm else ""
            self._found[name] = replace(drawn, name=name, figure=figure, arm=arm)

    def _canvas(self, n_panels: int, height: float = 2.3, **options: Any) -> tuple[Figure, list[Axes]]:
        figure, axes = canvas(n_panels, height, self.width, **options)
        return figure, axes

    def _panel(self, ax: Axes, hue: str | None = None) -> Panel:
        return Panel(ax, self.declared, hue, self.arms)

    def _by_measure(self, trials: pd.DataFrame, plot: Plot, *measures: str) -> Figure:
        """Make a figure with a panel for each of these measures that the trials have."""
        present = [measure for measure in measures if has(trials, curves.COLUMN_OF[measure])]
        figure, axes = self._canvas(len(present))
        for measure, ax in zip(present, axes, strict=True):
            plot(trials, measure, self._panel(ax))
        figure.align_ylabels()
        return figure

    def _by_condition(self, trials: pd.DataFrame, plot: Plot, measure: str) -> Figure:
        """Make a figure of one measure. Several models are overlaid, and then each condition gets a panel."""
        if not varying(trials, ARM):
            return self._by_measure(trials, plot, measure)
        conditions = sorted(groups(trials, ["task", "condition"]), key=lambda pair: self.declared.place(pair[0]))
        figure, axes = self._canvas(len(conditions), sharey=True)
        for (labels, group), ax in zip(conditions, axes, strict=True):
            plot(group, measure, self._panel(ax, hue="model"))
            ax.set_title(as_text(self.declared.condition(labels).in_table))
        _label_left_only(axes)
        return figure

    def _of_all_arms(self, trials: pd.DataFrame) -> Iterator[Drawn]:
        """Draw the figures in which the models and variants of one setup stand together."""
        plain = unfixed(trials)
        with_length = untreated(plain[plain["length"] > 0]) if "length" in plain else plain.iloc[:0]
        if has(with_length, "correct") and with_length["length"].nunique() > 1:
            yield Drawn("accuracy_by_length", "accuracy", self._by_condition(with_length, curves.length, "accuracy"))
        if numbered(as_measured(plain)["variant"].unique())[1] and has(untreated(plain), "loss"):
            figure = self._by_measure(plain, curves.checkpoints, "share", "loss", "accuracy")
            yield Drawn("across_variants", "checkpoints", figure)
        if has(plain, "rivals"):
            yield from self._rival_figures(plain)
        if "gap" in plain:
            figure = self._by_measure(plain, curves.gap, "accuracy", "loss", "share")
            if has(plain, "correct"):
                curves.published_gaps(self.table("published_gaps"), plain["gap"].max(), figure.axes[0])
            yield Drawn("accuracy_by_gap", "gap", figure)
        is_swept = self.declared.has_role(trials, "swept") & given(trials, "position")
        for labels, of_size in groups(trials[is_swept & given(trials, "size")], ["size"]):
            with_baselines = pd.concat([of_size, trials[~is_swept]])
            figure = self._by_measure(with_baselines, curves.position, "accuracy", "share", "loss")
            yield Drawn(f"position_{labels['size']}_items", "position", figure)
        if has(trials, "recall", "correct", "size"):
            figure, (ax,) = self._canvas(1)
            curves.retrieval(trials, self._panel(ax))
            yield Drawn("retriever_reader", "retrieval", figure)
        for axis, column in further_axes(trials, self.declared).items():
            figure = self._by_measure(trials, partial(curves.along_axis, x=column), "accuracy", "loss", "share")
            yield Drawn(f"accuracy_by_{slug(axis)}", "axis", figure)

    def _rival_figures(self, trials: pd.DataFrame) -> Iterator[Drawn]:
        rivals, by_length = with_chance_rivals(trials), self.table("rivals_by_length")
        if not rivals.empty:
            # Rivals grow with length, so the study compares them within its longest. So do we, for its own models.
            about = ""
            published = by_length[given(by_length, "published_loss")]
            if not published.empty and rivals["model"].isin(published["model"]).all():
                at_longest = rivals[rivals["length"] == published["length"].max()]
                if not at_longest.empty:
                    rivals, about = at_longest, f"{published['length'].max():,.0f} tokens"
            yield Drawn("loss_by_rivals", "rivals", self._by_condition(rivals, curves.rivals, "loss"), about)
        for labels, planted in groups(curves.with_planted_rivals(trials), ["task", "condition", "filler", "length"]):
            about = self.declared.condition(labels).in_sentence
            if labels.get("length"):
                about += f" of {labels['length']:,} tokens"
            figure = self._by_measure(planted, curves.planted_rivals, "loss", "surprise", "accuracy")
            yield Drawn(f"planted_rivals_{slug(labels['condition'])}_{labels.get('length')}", "planted", figure, about)

    def _by_design(self) -> Iterator[Drawn]:
        """Draw the figures that have a panel for each design, such as each model."""
        with_base = []
        for labels, design in groups(unfixed(untreated(self.trials)), DESIGN):
            found = [curve for curve in usable.curves(design, self.declared) if curve.is_worth_drawing]
            if found:
                with_base.append((labels, found))
        yield from self._panels("usable_length", "usable", profile.usable, with_base, 2.2, sharey=True)

        causes = list(groups(self.table("causes"), DESIGN))
        if has(self.table("usable"), "bound"):  # a cost means little for needles that the model cannot do at all
            doable = self.table("usable").query("bound != 'none'")
            causes = [(labels, rows) for labels, rows in causes if len(_rows_with(doable, labels))]
        yield from self._panels("causes", "causes", profile.causes, causes, 2.2)
        diagnoses = list(groups(unfixed(self.table("diagnoses")), DESIGN))
        yield from self._panels("diagnoses", "diagnoses", questions.diagnoses, diagnoses, 1.5)
        thoughts = self.table("thoughts")
        if has(thoughts, "accuracy"):
            by_model = list(groups(thoughts.dropna(subset="accuracy"), [key for key in DESIGN if key != "variant"]))
            height = 0.8 + 0.45 * max(len(rows) for _, rows in by_model)
            yield from self._panels("thoughts", "thoughts", questions.thoughts, by_model, height)
        written = list(groups(self.table("written"), [*DESIGN, "condition"]))
        yield from self._panels("written", "written", regression.written, written, 2.2, sharey=True)

        fixes = self.table("fixes")
        if len(fixes):
            panels = list(groups(fixes.assign(variant=fixes["reference"]), [*DESIGN, "condition", "size"]))
            height = 0.9 + 0.2 * fixes["fix"].nunique()
            yield from self._panels("fixes", "fixes", questions.fixes, panels, height)

    def _panels(
        self,
        name: str,
        kind: str,
        plot: Callable[[Any, Panel], None],
        panels: Sequence[tuple[Labels, Any]],
        height: float,
        **share: Any,
    ) -> Iterator[Drawn]:
        """Draw one panel for each pair of labels and data. Its title says what sets it apart from the others."""
        common = _common(unfixed(self.trials))
        differing = varying(pd.DataFrame(labels for labels, _ in panels), ["condition", "size"])
        for start in range(0, len(panels), MOST_PANELS):
            some = panels[start : start + MOST_PANELS]
            figure, axes = self._canvas(len(some), height, narrowest=WIDE_PANEL, **share)
            for (labels, data), ax in zip(some, axes, strict=True):
                plot(data, self._panel(ax))
                own = {key: value for key, value in labels.items() if key not in common}
                of_kind = own.pop("kind", None)
                words = [self._described(own) or own.get("variant"), *(labels[key] for key in differing)]
                words.append(of_kind and f"{of_kind.replace('_', '-')} needles")
                ax.set_title(as_text(", ".join(map(str, filter(None, words)))))
            _label_left_only(axes)
            yield Drawn(name, kind, figure)

    def _r2_by_model(self) -> Iterator[Drawn]:
        fits = self.table("regression")
        fits = large_enough(headline(fits[~given(fits, "size")], self.declared))
        if has(fits, "r2_length"):
            figure, (ax,) = self._canvas(1, 1.0 + 0.5 * len(fits))
            regression.r2(fits, self._panel(ax))
            yield Drawn("r2_by_model", "r2", figure)

    def _of_one_arm(self, trials: pd.DataFrame, heads: pd.DataFrame) -> Iterator[Drawn]:
        """Draw the figures that have room for only one model or variant."""
        known = of_known_questions(trials)
        fitted = regression.fitted_trials(known if len(known) else trials, self.declared)
        predictors = ["share"] if has(fitted, "share") else []
        if has(fitted, "length") and fitted["length"].nunique() > 1:
            predictors.append("length")
        if predictors:
            figure, axes = self._canvas(len(predictors), 2.6, sharey=True)
            for predictor, ax in zip(predictors, axes, strict=True):
                regression.loss(fitted, predictor, self._panel(ax))
            _label_left_only(axes)
            yield Drawn("loss_by_share_and_length", "loss", figure, "known questions" if len(known) else "")
        if has(trials, "target"):
            yield from self._dose_figures(trials)
        if not heads.empty:
            figure, (ax,) = self._canvas(1, 2.2)
            maps.chosen_heads(heads, ax)
            yield Drawn("heads", "heads", figure)
        deep = untreated(trials[given(trials, "depth") & given(trials, "length")])
        if has(deep, "loss") and 1 < deep["length"].nunique() <= 12 and deep["depth"].between(0, 1).all():
            yield Drawn("depth_by_length", "depth", self._depth_figure(deep))

    def _dose_figures(self, trials: pd.DataFrame) -> Iterator[Drawn]:
        for labels, group in groups(with_planted(trials), ["task", "condition", "rival_style", "planted"]):
            rivals = "" if labels["planted"] is None else f", {labels['planted']} {labels['rival_style']} rivals"
            for target in group["target"].dropna().unique():
                if target == "rivals" and "rivals" in group and not group["rivals"].any():
                    continue
                on_target = group[group["target"].isna() | (group["target"] == target)]
                figure = self._by_measure(on_target, curves.dose, "loss", "accuracy", "share")
                name = f"dose_response_{slug(target)}_{slug(labels['condition'] + rivals)}"
                yield Drawn(name, "dose", figure, self.declared.condition(labels).in_sentence + rivals)

    def _depth_figure(self, trials: pd.DataFrame) -> Figure:
        """Draw a heat map for each condition, all on one scale."""
        conditions = [group for _, group in groups(trials, ["condition"])]
        means = pd.concat(map(maps.depth_grid, conditions))
        limits = min(means.min().min(), 0), means.max().max()
        figure, axes = self._canvas(len(conditions), 2.2, narrowest=0.9 + 0.3 * trials["length"].nunique())
        for group, ax in zip(conditions, axes, strict=True):
            maps.depth(group, ax, limits, colour_bar=ax is axes[-1])
            ax.set_title(as_text(group["condition"].iloc[0]))
        _label_left_only(axes)
        return figure


def _common(trials: pd.DataFrame) -> Labels:
    """Give the part of the design that all these trials share."""
    differing = varying(trials, DESIGN)
    return {key: trials[key].iloc[0] for key in DESIGN if key in trials and key not in differing}


def _rows_with(table: pd.DataFrame, labels: Labels) -> pd.DataFrame:
    for key, value in labels.items():
        if key in table:
            table = table[table[key].isna() if value is None else table[key] == value]
    return table


def _label_left_only(axes: Sequence[Axes]) -> None:
    for ax in axes:
        place = ax.get_subplotspec()
        if place and not place.is_first_col():
            ax.set_ylabel("")
