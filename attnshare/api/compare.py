"""The public function that compares two runs on the same questions."""

import math
from pathlib import Path

import pandas as pd

from attnshare.analysis.comparing import Comparison, compared
from attnshare.errors import AttnshareError
from attnshare.output import require_output
from attnshare.pages.comparison import write_comparison
from attnshare.results.sources import Source, read_trials


def compare(
    old: Source,
    new: Source,
    *,
    fail_if_worse: float | None = None,
    allow_missing: bool = False,
    out: str | Path | None = None,
) -> Comparison:
    """Pair two runs of `probe --data` by question, and say what changed. `out` is a page with the replies side by side.

    The result's `failed` is true if accuracy fell by more than `fail_if_worse` points. Unless `allow_missing` is set,
    it is true too if the new run lacks a question that the old one judged.
    """
    if fail_if_worse is not None and not 0 <= fail_if_worse < math.inf:
        raise AttnshareError(f"fail_if_worse is a number of points of accuracy, 0 or more; got {fail_if_worse}.")
    if out is not None:
        require_output(Path(out), (".html", ".htm"))
    names = ("OLD" if isinstance(old, pd.DataFrame) else str(old), "NEW" if isinstance(new, pd.DataFrame) else str(new))
    comparison = compared(read_trials([old])[0], read_trials([new])[0], names, fail_if_worse, allow_missing)
    if out is not None:
        write_comparison(comparison, names, Path(out))
    return comparison
