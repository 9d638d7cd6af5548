"""From trials to fits, tables, figures and a report."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from attnshare.analysis.results import attention, sources
from attnshare.analysis.results.sources import Source

if TYPE_CHECKING:
    from attnshare.analysis.results.results import Results


def read_trials(*results: Source) -> pd.DataFrame:
    """Trials from result folders, Parquet, CSV, JSON Lines, hf:// paths or DataFrames, in attnshare's columns."""
    return sources.read_trials(results)


def read_attention(*results: str | Path, trials: Iterable[str] | None = None) -> pd.DataFrame:
    """Every head's stored mass: trial, prompt, read_at, span, layer, head, mass. `trials` keeps those ids alone."""
    sources.require_some(results)
    return attention.read_attention(
        results, None if trials is None else [trials] if isinstance(trials, str) else list(trials)
    )


def open_results(
    results: Iterable[Source],
    top_k: Any = None,
    heads: Any = None,
    read_at: str = "query",
    by: str | None = None,
    with_heads: bool = True,
) -> "Results":
    selection = attention.Selection.of(top_k, heads, read_at)
    from attnshare.analysis.results.results import Results

    return Results(list(results), selection, by, with_heads)


def fit(
    *results: Source,
    top_k: int | Iterable[int] | None = None,
    heads: Any = None,
    read_at: str = "query",
    by: str | None = None,
) -> pd.DataFrame:
    """The regressions of loss on share and on length: one row for each group and predictor.

    `top_k` takes the share from other numbers of heads, and `heads` from a fixed list or its file. `read_at` is "query"
    or "answer". `by` names a label to group on.
    """
    return open_results(results, top_k, heads, read_at, by, with_heads=False).table("fits")


def summarize(
    *results: Source,
    top_k: int | Iterable[int] | None = None,
    heads: Any = None,
    read_at: str = "query",
    by: str | None = None,
) -> dict[str, pd.DataFrame]:
    """Every table that the trials support, by name. The options are those of `fit`."""
    return open_results(results, top_k, heads, read_at, by).tables


def figures(*results: Source, out: str | Path) -> list[Path]:
    """Write every figure that the trials support into a folder, as PDF, SVG and PNG."""
    return open_results(results).save_figures(Path(out))


def report(*results: Source, out: str | Path) -> Path:
    """Write one self-contained HTML page."""
    return open_results(results).write_report(Path(out))
