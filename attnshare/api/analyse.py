"""The public functions that turn trials into fits, tables, figures and a report."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from attnshare.analysis.selection import Selection
from attnshare.api.summary import Summary
from attnshare.errors import AttnshareError
from attnshare.results import attention, sources
from attnshare.results.sources import Source

if TYPE_CHECKING:
    from attnshare.analysis.analysis import Results

NARROWEST, WIDEST = 2, 30


def read_trials(*results: Source) -> pd.DataFrame:
    """Read trials from result folders, Parquet, CSV, JSON Lines, hf:// paths or DataFrames, in attnshare's columns."""
    return sources.trials_for_user(results)


def read_attention(*results: str | Path, trials: Iterable[str] | None = None) -> pd.DataFrame:
    """Read every head's stored mass, as trial, prompt, read_at, span, layer, head and mass. `trials` picks some ids."""
    sources.require_some(results)
    if isinstance(trials, str):
        trials = [trials]
    return attention.read_attention(results, None if trials is None else list(trials))


def open_results(
    results: Iterable[Source],
    top_k: Any = None,
    heads: Any = None,
    read_at: str = "query",
    by: str | None = None,
    with_heads: bool = True,
    reference: str | None = None,
    rename: Mapping[str, str] | None = None,
) -> "Results":
    """Check the options of `fit`, and then read the trials. Tables and figures are made when they are asked for."""
    selection = Selection.of(top_k, heads, read_at)
    from attnshare.analysis.analysis import Results

    return Results(list(results), selection, by, with_heads, reference, rename)


def fit(
    *results: Source,
    top_k: int | Iterable[int] | None = None,
    heads: Any = None,
    read_at: str = "query",
    by: str | None = None,
    rename: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Regress the loss on the share and on length, and return one row for each group and predictor.

    `top_k` takes the share from other numbers of heads, and `heads` from a fixed list or its file. `read_at` is "query"
    or "answer". `by` names a label to group on, and `rename` gives models and variants other names.
    """
    return open_results(results, top_k, heads, read_at, by, with_heads=False, rename=rename).table("fits")


def summarize(
    *results: Source,
    top_k: int | Iterable[int] | None = None,
    heads: Any = None,
    read_at: str = "query",
    by: str | None = None,
    reference: str | None = None,
    rename: Mapping[str, str] | None = None,
) -> dict[str, pd.DataFrame]:
    """Make every table that the trials support, and return them by name.

    `reference` is the variant that the others are compared with. The other options are those of `fit`.
    """
    opened = open_results(results, top_k, heads, read_at, by, reference=reference, rename=rename)
    return Summary(opened.tables, lambda: [finding.without() for finding in opened.findings])


def figures(
    *results: Source, out: str | Path, width: float | None = None, rename: Mapping[str, str] | None = None
) -> list[Path]:
    """Write every figure that the trials support into a folder, as PDF, SVG and PNG. `width` is in inches."""
    if width is not None and not NARROWEST <= width <= WIDEST:
        raise AttnshareError(f"The width is in inches, from {NARROWEST} to {WIDEST}; got {width}.")
    return open_results(results, rename=rename).save_figures(Path(out), width)


def report(*results: Source, out: str | Path, card: bool = False) -> Path:
    """Write the findings, the figures and the tables as one self-contained HTML page.

    With `card`, write a section for a model card in Markdown instead. Its figure goes beside it, as NAME-figure.png.
    """
    from attnshare.pages.card import write_card
    from attnshare.pages.report import write_report

    write = write_card if card else write_report
    return write(open_results(results), Path(out))
