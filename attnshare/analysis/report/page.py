"""One page for a set of trials: findings, figures, tables, and the record of the run."""

import base64
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from attnshare.analysis.plots.figures import Drawn
from attnshare.analysis.plots.style import paper_style
from attnshare.analysis.report.display import shown
from attnshare.analysis.report.findings import findings
from attnshare.analysis.tables.catalogue import Tables
from attnshare.folder import arm_name
from attnshare.output import write_page

PIXELS_AN_INCH = 135
OPEN_TABLES = 2  # the rest are folded, but for the worst questions
CONDITIONS = {
    "masked": "The filler is there, and hidden from attention: the needle is far away, and nothing competes with it.",
    "neutral": "The filler is visible, and looks nothing like the needle.",
    "lookalike": "The filler is records like the needle, about other keys.",
    "conflict": "Look-alike records, and one that gives the asked key another value. A perfect reader is right half "
    "the time, so the usable length accepts either value, and the cost leaves out ln 2 nats.",
    "competing": "The filler is records like the needle. About 1 in 51 gives the asked key another value: a rival.",
    "given": "Each row as it stands in the data.",
    "oracle": "The gold documents alone. This is the short prompt.",
    "closed_book": "The question with no documents.",
    "padded": "The row, with other rows' passages added up to the length.",
    "standard": "The gold item at each position among the others, with the question last.",
    "query_aware": "The same, with the question before the items too.",
    "retrieved": "The passages that a retriever ranks first, which may lack the answer.",
    "text": "The gap is visible, unrelated text.",
    "whitespace": "The gap is visible spaces.",
}


def write_report(
    trials: pd.DataFrame, tables: Tables, figures: Mapping[str, Drawn], records: Mapping[str, Any], out: Path
) -> Path:
    images: dict[str, list[dict[str, object]]] = {"": []}
    for drawn in figures.values():
        images.setdefault(drawn.arm, []).append(_image(drawn))
    every, present = list(shown(tables)), set(trials["condition"])
    return write_page(
        "report.html",
        out,
        n=len(trials),
        models=[arm_name(*arm) for arm in trials[["model", "variant"]].drop_duplicates().itertuples(index=False)],
        findings=findings(tables),
        conditions={name.replace("_", "-"): words for name, words in CONDITIONS.items() if name in present},
        figures=images,
        tables=[
            (table, i < OPEN_TABLES or table.name in ("questions", "usable", "regression"))
            for i, table in enumerate(every)
        ],
        records={Path(folder).name: _lines(record) for folder, record in records.items()},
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


def _lines(record: Mapping[str, Any]) -> list[tuple[str, str]]:
    flat = record["models"] | record["experiment"] | {key: record.get(key) for key in ("packages", "format_version")}
    return [(key, json.dumps(value, ensure_ascii=False)) for key, value in flat.items() if value is not None]
