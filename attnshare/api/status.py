"""The public function that says how far some runs have come."""

from pathlib import Path

import pandas as pd

from attnshare.errors import AttnshareError
from attnshare.results.status import status_table


def status(*folders: str | Path) -> pd.DataFrame:
    """Say, for each model and shard, how many trials are done, at what rate, and how long is left.

    `state` is running, finished, stopped, not started, or unknown where a run left no status. No model is loaded, and
    it is safe during a run.
    """
    if not folders:
        raise AttnshareError("Name at least one result folder.")
    return status_table(dict.fromkeys(map(Path, folders)))
