"""Write the page that sets the replies of two runs side by side."""

from pathlib import Path

from attnshare.analysis.comparing import Comparison
from attnshare.judging.diagnosis import DIAGNOSES
from attnshare.pages.html import write_page

MOST_SHOWN = 500  # questions in a section


def write_comparison(comparison: Comparison, names: tuple[str, str], out: Path) -> Path:
    pairs = comparison.pairs
    still_wrong = pairs[~pairs["old_correct"] & ~pairs["new_correct"]]
    sections = []
    for title, rows in (("Broken", comparison.broken), ("Mended", comparison.mended), ("Still wrong", still_wrong)):
        shown = rows.head(MOST_SHOWN)
        sections.append((title, len(rows), shown.astype(object).where(shown.notna(), None).to_dict("records")))
    counts = comparison.diagnoses.to_dict("records")
    values = {"findings": comparison.findings, "counts": counts, "sections": sections, "words": DIAGNOSES}
    return write_page("comparison.html", out, names=dict(zip(("old", "new"), names, strict=True)), **values)
