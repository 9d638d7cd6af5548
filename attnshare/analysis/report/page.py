"""Write the report: one page with the findings, the figures, the tables and the record of the run."""

import base64
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from attnshare.analysis.plots.layout import Drawn
from attnshare.analysis.plots.style import paper_style
from attnshare.analysis.report.display import ShownTable
from attnshare.analysis.results.declarations import Declarations
from attnshare.folder import RunRecord, arm_name
from attnshare.output import write_page

PIXELS_AN_INCH = 135
FIRST_OPEN = 2  # so many tables are open on the page, and the others are folded
ALWAYS_OPEN = ("questions", "usable", "regression")


def write_report(
    trials: pd.DataFrame,
    declared: Declarations,
    findings: Sequence[str],
    tables: Sequence[ShownTable],
    figures: Mapping[str, Drawn],
    records: Mapping[str, RunRecord],
    out: Path,
) -> Path:
    images_by_arm: dict[str, list[dict[str, object]]] = {"": []}
    for drawn in figures.values():
        images_by_arm.setdefault(drawn.arm, []).append(_image(drawn))
    present = sorted(trials[["task", "condition"]].drop_duplicates().to_dict("records"), key=declared.place)
    conditions = [declared.condition(row) for row in present]
    return write_page(
        "report.html",
        out,
        n=len(trials),
        models=[arm_name(*names) for names in trials[["model", "variant"]].drop_duplicates().itertuples(index=False)],
        findings=findings,
        conditions={condition.in_table: condition.description for condition in conditions if condition.description},
        figures=images_by_arm,
        tables=[(table, number < FIRST_OPEN or table.name in ALWAYS_OPEN) for number, table in enumerate(tables)],
        records={Path(folder).name: _record_lines(record) for folder, record in records.items()},
    )


def _image(drawn: Drawn) -> dict[str, object]:
    png = io.BytesIO()
    with paper_style():
        drawn.figure.savefig(png, format="png", dpi=round(1.5 * PIXELS_AN_INCH))
    return {
        "name": drawn.name.replace("_", " "),
        "caption": drawn.caption,
        "width": round(drawn.figure.get_figwidth() * PIXELS_AN_INCH),
        "png": base64.b64encode(png.getvalue()).decode(),
    }


def _record_lines(record: RunRecord) -> list[tuple[str, str]]:
    others = {key: record.get(key) for key in ("audit", "packages", "format_version")}
    lines = record["models"] | record["experiment"] | others
    return [(key, json.dumps(value, ensure_ascii=False)) for key, value in lines.items() if value is not None]
