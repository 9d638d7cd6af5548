"""Write the page that sets the replies of two runs side by side."""

from pathlib import Path
from typing import Any

import pandas as pd

from attnshare.analysis.comparing import Comparison
from attnshare.judging.diagnosis import DIAGNOSES
from attnshare.judging.said import said
from attnshare.pages.html import write_page

MOST_SHOWN = 500  # questions in a section


def write_comparison(comparison: Comparison, names: tuple[str, str], out: Path) -> Path:
    pairs = comparison.pairs
    still_wrong = pairs[~pairs["old_correct"] & ~pairs["new_correct"]]
    sections = []
    for title, rows in (("Broken", comparison.broken), ("Mended", comparison.mended), ("Still wrong", still_wrong)):
        replies = {run: rows[run].map(_as_read, na_action="ignore") for run in ("old_output", "new_output")}
        sections.append((title, len(rows), _records(rows.assign(**replies))))
    counts = comparison.diagnoses.to_dict("records")
    values = {"findings": comparison.findings, "counts": counts, "sections": sections, "words": DIAGNOSES}
    values["missing"] = _records(comparison.missing)
    return write_page("comparison.html", out, names=dict(zip(("old", "new"), names, strict=True)), **values)


def _as_read(reply: str) -> str:
    return said(reply).without_thought.strip()


def _records(rows: pd.DataFrame) -> list[dict[str, Any]]:
    shown = rows.head(MOST_SHOWN)
    return list(shown.astype(object).where(shown.notna(), None).to_dict("records"))
