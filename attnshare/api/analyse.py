"""From trials to fits, tables, figures and a report."""

from pathlib import Path

import pandas as pd

from attnshare.analysis import sources
from attnshare.analysis.sources import Source


def read_trials(*results: Source) -> pd.DataFrame:
    """Trials from result folders, Parquet, CSV, JSON Lines, hf:// paths or DataFrames, in attnshare's columns."""
    return sources.read_trials(results)


def fit(*results: Source) -> pd.DataFrame:
    """The regressions of loss on share and on length: one row for each group and predictor."""
    from attnshare.analysis import fits

    return fits.fit(sources.read_trials(results, without=["heads"]))


def summarize(*results: Source) -> dict[str, pd.DataFrame]:
    """Every table that the trials support, by name: the fits, and outcomes by length, rivals, dose or position."""
    from attnshare.analysis import summaries

    return summaries.summarize(sources.read_trials(results, without=["heads"]))


def figures(*results: Source, out: str | Path) -> list[Path]:
    """Write every figure that the trials support into a folder, as PDF, SVG and PNG."""
    from attnshare.analysis.study import Study

    return Study(results).save_figures(Path(out))


def report(*results: Source, out: str | Path) -> Path:
    """Write one self-contained HTML page."""
    from attnshare.analysis.study import Study

    return Study(results).write_report(Path(out))
