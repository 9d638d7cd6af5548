"""`make figures`: redraw paper_figs/ from data/, with the main table as CSV and LaTeX. No model, no network."""

import logging
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from attnshare.analysis.display import cell
from attnshare.analysis.findings import headline_fits
from attnshare.analysis.study import Study
from attnshare.analysis.summaries import Tables

ROOT = Path(__file__).parents[1]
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


def main() -> None:
    logging.getLogger("attnshare").setLevel(logging.ERROR)
    out, tables = ROOT / "paper_figs", {}
    for folder in FOLDERS:
        study = Study([folder])
        shutil.rmtree(out / folder.name, ignore_errors=True)
        print(f"{folder.name}: {len(study.save_figures(out / folder.name))} files")
        tables[folder.name] = study.tables
    table = main_table(tables)
    table = table.loc[:, table.ne("").any()]
    table.to_csv(out / "main_table.csv", index=False)
    latex = table.to_latex(index=False, escape=True)
    (out / "main_table.tex").write_text(latex.replace("R2", "$R^2$"))


if __name__ == "__main__":
    main()
