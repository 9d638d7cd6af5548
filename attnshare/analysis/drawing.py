"""Draw every figure that some subjects give. Models and variants share a figure where they can."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from attnshare.analysis.plots.layout import Drawn, finished
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.plots.style import paper_style
from attnshare.analysis.statistics.groups import DESIGN, SETUP, Labels, common_design, groups, unfixed
from attnshare.analysis.topic import Topic
from attnshare.output import slug
from attnshare.results.column_types import given


def drawn_figures(topics: Sequence[Topic], sheet: Sheet) -> dict[str, Drawn]:
    """Return the figures by the names of their files."""
    found: dict[str, Drawn] = {}

    def add(drawings: Iterable[Drawn], labels: Labels, is_one_of_several: bool, is_one_variant: bool = False) -> None:
        design = sheet.described(labels)
        for drawn in drawings:
            name = f"{drawn.name}--{slug(design)}" if is_one_of_several and design else drawn.name
            while name in found:
                name += "_"
            figure = finished(drawn.figure, ", ".join(filter(None, [design, drawn.about])))
            found[name] = replace(
                drawn, name=name, figure=figure, model_variant=design if is_one_of_several and is_one_variant else ""
            )

    plain = unfixed(sheet.trials)
    setups = [group for _, group in groups(sheet.trials, [key for key in SETUP if key != "chat_template"])]
    designs = list(groups(plain[~given(plain, "compressed_by")], DESIGN))  # those have one figure together
    with paper_style():
        for setup in setups:
            setup = setup.dropna(axis=1, how="all")
            for topic in topics:
                add(topic.figures_of_setup(sheet, setup), common_design(setup), len(setups) > 1)
        for topic in topics:
            add(topic.figures_of_all(sheet), common_design(plain), is_one_of_several=False)
        for labels, design in designs:
            design = design.dropna(axis=1, how="all")
            for topic in topics:
                add(topic.figures_of_design(sheet, design, labels), labels, len(designs) > 1, is_one_variant=True)
    return found
