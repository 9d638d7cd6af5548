"""Write the report of a run, which opens with the findings that matter most, and lets a reader explore the trials."""

import base64
import io
import json
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from pathlib import Path

from PIL import Image

from attnshare.analysis.analysis import Results
from attnshare.analysis.display.numbers import short_names
from attnshare.analysis.finding import CODE, RUN, Finding, heading_of
from attnshare.analysis.plots.layout import Drawn
from attnshare.analysis.plots.style import paper_style
from attnshare.analysis.profile_answer import profile_answers
from attnshare.analysis.statistics.groups import unfixed
from attnshare.output import require_output
from attnshare.pages.explorer import packed, packed_trials, plotting_library
from attnshare.pages.html import render_page, script_hash, script_named, write_page
from attnshare.results.folder import RunRecord, full_name

PIXELS_AN_INCH = 135
MOST_LEADS, MOST_BESIDE = 3, 5  # figures that open the page, and findings beside each
MOST_BYTES = 9_900_000  # of the page
LEAST_ROOM = 500_000  # for the trials
FIRST_OPEN = 2  # so many tables are open on the page, and the others are folded
ALWAYS_OPEN = ("questions", "usable", "regression")


def write_report(results: Results, out: Path) -> Path:
    require_output(out, (".html", ".htm"))
    trials, declared = results.trials, results.declared
    heading = heading_of(results.findings)
    profiles = profile_answers(results)
    figures = list(results.figures.values())
    first_figure = _pop_figure(figures, "usable") if profiles else None
    warnings = [finding.sentence for finding in results.findings if finding.table == RUN]
    findings = [finding for finding in results.findings if finding.table not in (RUN, CODE)]
    leads, others = _leading(findings, figures, 0 if profiles else MOST_LEADS)

    images_by_variant: dict[str, list[dict[str, object]]] = {"": []}
    for drawn in figures:
        images_by_variant.setdefault(drawn.model_variant, []).append(_image(drawn))
    present = sorted(trials[["task", "condition"]].drop_duplicates().to_dict("records"), key=declared.place)
    conditions = [declared.condition(row) for row in present]
    tables = results.summary_tables()
    models = short_names(trials["model"].unique())
    model_variants = unfixed(trials)[["model", "variant"]].drop_duplicates().itertuples(index=False)
    values = dict(
        **_scripts(),
        code="\n".join(finding.sentence for finding in results.findings if finding.table == CODE),
        n=len(trials),
        heading=", ".join(heading),
        models=[full_name(models[model], variant) for model, variant in model_variants],
        warnings=warnings,
        profiles=profiles,
        first_figure=first_figure and _image(first_figure),
        leads=[([finding.without(heading) for finding in found], drawn and _image(drawn)) for found, drawn in leads],
        findings=[*(finding.without(heading) for finding in others), *results.audit_findings()],
        conditions={condition.in_table: condition.description for condition in conditions if condition.description},
        figures=images_by_variant,
        tables=[(table, number < FIRST_OPEN or table.name in ALWAYS_OPEN) for number, table in enumerate(tables)],
        records={Path(folder).name: _record_lines(record) for folder, record in results.records.items()},
    )
    room = max(MOST_BYTES - len(render_page("report.html", trials="", **values).encode()), LEAST_ROOM)
    return write_page("report.html", out, trials=packed_trials(trials, declared, room), **values)


@cache
def _scripts() -> dict[str, object]:
    script, library = script_named("explorer.js"), plotting_library()
    return {"script": script, "library": packed(library), "script_hashes": [script_hash(script), script_hash(library)]}


def _pop_figure(figures: list[Drawn], kind: str) -> Drawn | None:
    found = next((drawn for drawn in figures if drawn.kind == kind), None)
    if found:
        figures.remove(found)
    return found


def _leading(
    findings: Sequence[Finding], figures: list[Drawn], most: int
) -> tuple[list[tuple[list[Finding], Drawn | None]], list[Finding]]:
    """Pair the first few kinds of finding with their figures, which leave the list. Return the other findings too."""
    leads: list[tuple[list[Finding], Drawn | None]] = []
    others: list[Finding] = []
    for kind, alike in groupby(findings, key=lambda finding: finding.figure):
        found = list(alike)
        drawn = _pop_figure(figures, kind) if len(leads) < most else None
        if (
            drawn and drawn.model_variant
        ):  # the figure shows one model of several, so only that model's findings go beside it
            others += [finding for finding in found if ", ".join(finding.about) != drawn.model_variant]
            found = [finding for finding in found if finding not in others]
        if drawn or (most and not leads):
            leads.append((found[:MOST_BESIDE], drawn))
            found = found[MOST_BESIDE:]
        others += found
    return leads, others


def _image(drawn: Drawn) -> dict[str, object]:
    png = io.BytesIO()
    with paper_style():
        drawn.figure.savefig(png, format="png", dpi=round(1.5 * PIXELS_AN_INCH))
    small = io.BytesIO()  # with 256 colours, a figure takes a third of the room
    Image.open(png).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(small, "png")
    return {
        "name": drawn.name.replace("_", " "),
        "caption": drawn.caption,
        "width": round(drawn.figure.get_figwidth() * PIXELS_AN_INCH),
        "png": base64.b64encode(small.getvalue()).decode(),
    }


def _record_lines(record: RunRecord) -> list[tuple[str, str]]:
    others = {key: record.get(key) for key in ("audit", "packages", "format_version")}
    lines = record["models"] | record["experiment"] | others
    return [(key, json.dumps(value, ensure_ascii=False)) for key, value in lines.items() if value is not None]
