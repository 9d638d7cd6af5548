"""Sheet: makes the empty figures of one set, and fills their panels. A model keeps one colour in all of them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from attnshare.analysis.display.numbers import short_names
from attnshare.analysis.plots.curves import COLUMN_OF
from attnshare.analysis.plots.layout import canvas, label_left_only
from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.style import as_text
from attnshare.analysis.statistics.groups import (
    MODEL_VARIANT,
    Labels,
    common_design,
    describe,
    groups,
    unfixed,
    varying,
)
from attnshare.analysis.study import Study
from attnshare.results.column_types import has

WIDE_PANEL = 2.2  # inches, for a panel with words along its y axis
MOST_PANELS = 12  # in a figure that has one for each design

Plot = Callable[[pd.DataFrame, str, Panel], None]  # it is given the trials and a measure


class Sheet:
    def __init__(self, study: Study, trials: pd.DataFrame, width: float | None) -> None:
        """`trials` have the names that the user chose, and `width` is that of every figure, in inches."""
        self.study, self.trials, self.width = study, trials, width
        self._models = short_names(trials["model"].unique())
        self._model_variants = [tuple(labels.values()) for labels, _ in groups(trials, MODEL_VARIANT)]

    def described(self, labels: Labels) -> str:
        if labels.get("task") == "examples" and not varying(self.trials, ["chat_template"]):
            labels = labels | {"chat_template": None}  # it is the default there
        return describe(labels | {"model": self._models[labels["model"]]} if "model" in labels else labels)

    def canvas(self, n_panels: int, height: float = 2.3, **options: Any) -> tuple[Figure, list[Axes]]:
        figure, axes = canvas(n_panels, height, self.width, **options)
        return figure, axes

    def panel(self, ax: Axes, hue: str | None = None) -> Panel:
        return Panel(ax, self.study.declared, hue, self._model_variants)

    def by_measure(self, trials: pd.DataFrame, plot: Plot, *measures: str) -> Figure:
        """Make a figure with a panel for each of these measures that the trials have."""
        present = [measure for measure in measures if has(trials, COLUMN_OF[measure])]
        figure, axes = self.canvas(len(present))
        for measure, ax in zip(present, axes, strict=True):
            plot(trials, measure, self.panel(ax))
        figure.align_ylabels()
        return figure

    def by_condition(self, trials: pd.DataFrame, plot: Plot, measure: str) -> Figure:
        """Make a figure of one measure. Several models are overlaid, and then each condition gets a panel."""
        if not varying(trials, MODEL_VARIANT):
            return self.by_measure(trials, plot, measure)
        declared = self.study.declared
        conditions = sorted(groups(trials, ["task", "condition"]), key=lambda pair: declared.place(pair[0]))
        figure, axes = self.canvas(len(conditions), sharey=True)
        for (labels, group), ax in zip(conditions, axes, strict=True):
            plot(group, measure, self.panel(ax, hue="model"))
            ax.set_title(as_text(declared.condition(labels).in_table))
        label_left_only(axes)
        return figure

    def panels(
        self, plot: Callable[[Any, Panel], None], panels: Sequence[tuple[Labels, Any]], height: float, **share: Any
    ) -> Iterator[Figure]:
        """Draw one panel for each pair of labels and data. Its title says what sets it apart from the others."""
        common = common_design(unfixed(self.trials))
        differing = varying(pd.DataFrame(labels for labels, _ in panels), ["condition", "size"])
        for start in range(0, len(panels), MOST_PANELS):
            some = panels[start : start + MOST_PANELS]
            figure, axes = self.canvas(len(some), height, narrowest=WIDE_PANEL, **share)
            for (labels, data), ax in zip(some, axes, strict=True):
                plot(data, self.panel(ax))
                own = {key: value for key, value in labels.items() if key not in common}
                of_kind = own.pop("kind", None)
                variant = own.get("variant") if len(panels) > 1 else None
                words = [self.described(own) or variant, *(labels[key] for key in differing)]
                words.append(of_kind and f"{of_kind.replace('_', '-')} needles")
                ax.set_title(as_text(", ".join(map(str, filter(None, words)))))
            label_left_only(axes)
            yield figure
