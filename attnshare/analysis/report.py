"""One page for a set of trials: findings, figures, tables, and the record of the run."""

import base64
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from attnshare.analysis.display import shown
from attnshare.analysis.findings import findings
from attnshare.analysis.plots.style import paper_style
from attnshare.analysis.summaries import Tables
from attnshare.page import write_page

PIXELS_AN_INCH = 140


def write_report(
    trials: pd.DataFrame, tables: Tables, figures: Mapping[str, Figure], records: Mapping[str, Any], out: Path
) -> Path:
    widest_first = sorted(figures.items(), key=lambda item: -item[1].get_figwidth())
    return write_page(
        "report.html",
        out,
        n=len(trials),
        models=trials["model"].unique().tolist(),
        findings=findings(tables),
        figures=[_image(name, figure) for name, figure in widest_first],
        tables=list(shown(tables)),
        records={Path(folder).name: _lines(record) for folder, record in records.items()},
    )


def _image(name: str, figure: Figure) -> dict[str, object]:
    png = io.BytesIO()
    with paper_style():
        figure.savefig(png, format="png", dpi=2 * PIXELS_AN_INCH)
    width = round(figure.get_figwidth() * PIXELS_AN_INCH)
    return {"name": name.replace("_", " "), "width": width, "png": base64.b64encode(png.getvalue()).decode()}


def _lines(record: Mapping[str, Any]) -> list[tuple[str, str]]:
    flat = record["models"] | record["experiment"] | {key: record.get(key) for key in ("packages", "format_version")}
    return [(key, json.dumps(value, ensure_ascii=False)) for key, value in flat.items() if value is not None]
