"""Write the report of a run, which opens with the findings that matter most, and lets a reader explore the trials."""

import base64
import io
import json
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from matplotlib.figure import Figure
from PIL import Image

from attnshare.analysis.analysis import Results
from attnshare.analysis.display.numbers import short_names
from attnshare.analysis.finding import CODE, RUN, Finding, heading_of
from attnshare.analysis.plots.layout import Drawn
from attnshare.analysis.plots.style import COLUMN, paper_style
from attnshare.analysis.profile_answer import profile_answers
from attnshare.analysis.statistics.groups import unfixed
from attnshare.grounding.fitted import fitted
from attnshare.output import require_output
from attnshare.pages.explorer import SCRIPTS, packed, packed_trials, plotting_library
from attnshare.pages.html import render_page, script_hash, script_named, write_page
from attnshare.results.column import Holds
from attnshare.results.contents import holds
from attnshare.results.folder import RunRecord, full_name

PIXELS_AN_INCH = 135
MOST_HEADLINES = 4  # on the first screen, unless there are more models
PHONE_INCHES = 3.0  # a figure that is drawn so wide has type of about 11 pixels on a phone
MOST_BYTES = 9_900_000  # of the page
LEAST_ROOM = 500_000  # for the trials


class Linked(NamedTuple):
    words: str
    address: str = ""  # of the trials that the words count


class Picture(NamedTuple):
    name: str
    caption: str
    width: int  # in pixels
    png: str
    narrow: str | None


def write_report(results: Results, out: Path) -> Path:
    require_output(out, (".html", ".htm"))
    trials, declared = results.trials, results.declared
    heading = heading_of(results.findings)
    models = short_names(trials["model"].unique())
    findings = [finding for finding in results.findings if finding.table not in (RUN, CODE)]
    headlines = _headlines(findings, list(models.values()))
    first_figure = _leading_figure(headlines, results.figures.values())
    images = _images(results)
    images_by_subject: dict[str, list[Picture]] = {}
    for drawn in sorted(results.figures.values(), key=lambda drawn: bool(drawn.model_variant)):
        if drawn is not first_figure:
            images_by_subject.setdefault(drawn.model_variant, []).append(images[drawn.name])
    present = sorted(trials[["task", "condition"]].drop_duplicates().to_dict("records"), key=declared.place)
    conditions = [declared.condition(row) for row in present]
    model_variants = unfixed(trials)[["model", "variant"]].drop_duplicates().itertuples(index=False)
    others = [_linked(finding, heading) for finding in findings if finding not in headlines]
    values = dict(
        **_scripts(),
        code="\n".join(finding.sentence for finding in results.findings if finding.table == CODE),
        n=len(trials),
        heading=", ".join(heading),
        models=[full_name(models[model], variant) for model, variant in model_variants],
        warnings=[finding.sentence for finding in results.findings if finding.table == RUN],
        profiles=profile_answers(results),
        headlines=[_linked(finding, heading) for finding in headlines],
        first_figure=first_figure and images[first_figure.name],
        findings=[*others, *map(Linked, results.audit_findings())],
        support_rates=fitted().rates if holds(trials, Holds.SUPPORT) else "",
        conditions={condition.in_table: condition.description for condition in conditions if condition.description},
        figures=images_by_subject,
        tables=results.summary_tables(),
        records={Path(folder).name: _record_lines(record) for folder, record in results.records.items()},
    )
    room = max(MOST_BYTES - len(render_page("report.html", trials="", **values).encode()), LEAST_ROOM)
    return write_page("report.html", out, trials=packed_trials(results, room), **values)


@cache
def _scripts() -> dict[str, object]:
    script, library = "\n".join(map(script_named, SCRIPTS)), plotting_library()
    return {"script": script, "library": packed(library), "script_hashes": [script_hash(script), script_hash(library)]}


def _headlines(findings: Sequence[Finding], models: Sequence[str]) -> list[Finding]:
    """Choose what the first screen says. Every model gets a line, and then each gets more while there is room."""
    each = max(MOST_HEADLINES // len(models), 1)
    chosen = []
    for model in models:
        about_it = [finding for finding in findings if finding.is_about(model) or len(models) == 1]
        first_of_each_kind = {finding.table: finding for finding in reversed(about_it)}.values()
        chosen += sorted(about_it, key=lambda finding: finding not in first_of_each_kind)[:each]
    return [finding for finding in findings if finding in chosen] or list(findings[:MOST_HEADLINES])


def _leading_figure(headlines: Sequence[Finding], figures: Collection[Drawn]) -> Drawn | None:
    """Find the figure of the first headline that has one. A figure of all models is preferred."""
    fitting = [drawn for finding in headlines for drawn in figures if drawn.kind == finding.figure]
    return min(fitting, key=lambda drawn: bool(drawn.model_variant), default=None)


def _linked(finding: Finding, heading: Sequence[str]) -> Linked:
    return Linked(finding.without(heading), urlencode(finding.opens))


def _images(results: Results) -> dict[str, Picture]:
    """Render each figure. A wide one is drawn again for a phone, with its panels under one another."""
    wide = [name for name, drawn in results.figures.items() if drawn.figure.get_figwidth() > COLUMN]
    narrow = results.drawn(PHONE_INCHES) if wide else {}
    return {
        name: Picture(
            name.replace("_", " "),
            drawn.caption,
            round(drawn.figure.get_figwidth() * PIXELS_AN_INCH),
            _png(drawn.figure),
            _png(narrow[name].figure) if name in wide else None,
        )
        for name, drawn in results.figures.items()
    }


def _png(figure: Figure) -> str:
    png = io.BytesIO()
    with paper_style():
        figure.savefig(png, format="png", dpi=round(1.5 * PIXELS_AN_INCH))
    small = io.BytesIO()  # with 256 colours, a figure takes a third of the room
    Image.open(png).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(small, "png")
    return base64.b64encode(small.getvalue()).decode()


def _record_lines(record: RunRecord) -> list[tuple[str, str]]:
    others = {key: record.get(key) for key in ("audit", "packages", "format_version")}
    lines = record["models"] | record["experiment"] | others
    return [(key, json.dumps(value, ensure_ascii=False)) for key, value in lines.items() if value is not None]
