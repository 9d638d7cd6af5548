"""`make figures`: redraw paper_figs/ from data/, with the main table as CSV and LaTeX. No model, no network."""

import logging
import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

from attnshare.analysis.display import cell
from attnshare.analysis.findings import headline_fits
from attnshare.analysis.results import Results
from attnshare.analysis.summaries import Tables

ROOT = Path(__file__).parents[1]
OUT = ROOT / "paper_figs"
FOLDERS = sorted(path.parent for path in (ROOT / "data").glob("*/run.json"))


def main_table(tables: Mapping[str, Tables]) -> pd.DataFrame:
    """The headline regression of each folder and model that has one."""
    return pd.DataFrame(
        row for name, own in tables.items() if "fits" in own for row in _rows(name, own["fits"])
    ).fillna("")


def _rows(folder: str, fits: pd.DataFrame) -> Iterator[dict[str, str]]:
    for model, own in headline_fits(fits).query("condition == 'competing'").groupby("model"):
        by = {row["predictor"]: row for row in own.to_dict("records")}
        share, length = by["log_inverse_share"], by.get("log_length", {})
        yield {
            "data": folder,
            "model": Path(model).name,
            "needles": cell(share, "needles"),
            "trials": cell(share, "n"),
            "haystacks": cell(share, "haystacks"),
            "R2, log(1/share)": cell(share, "r2"),
            "published R2, log(1/share)": cell(share, "published_r2"),
            "R2, log length": cell(length, "r2"),
            "published R2, log length": cell(length, "published_r2"),
            "difference": cell(share, "r2_difference"),
            "slope": cell(share, "slope"),
            "published slope": cell(share, "published_slope"),
        }


def redraw(folder: Path) -> Tables:
    logging.getLogger("attnshare").setLevel(logging.ERROR)
    study = Results([folder])
    shutil.rmtree(OUT / folder.name, ignore_errors=True)
    print(f"{folder.name}: {len(study.save_figures(OUT / folder.name))} files", flush=True)
    return study.tables


def main() -> None:
    with ProcessPoolExecutor() as pool:
        table = main_table(dict(zip((folder.name for folder in FOLDERS), pool.map(redraw, FOLDERS), strict=True)))
    table = table.loc[:, table.ne("").any()]
    table.to_csv(OUT / "main_table.csv", index=False)
    latex = table.to_latex(index=False, escape=True)
    (OUT / "main_table.tex").write_text(latex.replace("R2", "$R^2$"))


if __name__ == "__main__":
    main()
