"""Does the choice of heads matter, and do the rivals add to the share? From a format 2 folder of one model.

python -m experiments.head_choice FOLDER
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import attnshare
from attnshare.analysis.statistics.fits import SHARE_FLOOR
from attnshare.analysis.statistics.intervals import Estimate, mean_of, regress
from attnshare.results.attention import stored_masses
from attnshare.results.folder import mass_column
from attnshare.share import READ_AT, TOP_K, ranked, share


def _held_out_errors(loss: np.ndarray, predictors: list[np.ndarray], haystacks: np.ndarray) -> Estimate:
    """Give the mean squared error when each haystack is predicted by a fit on the others."""
    x, errors = np.column_stack([np.ones(len(loss)), *predictors]), np.empty(len(loss))
    for haystack in set(haystacks):
        held_out = haystacks == haystack
        coefficients = np.linalg.lstsq(x[~held_out], loss[~held_out])[0]
        errors[held_out] = loss[held_out] - x[held_out] @ coefficients
    return mean_of(pd.Series(errors**2), pd.Series(haystacks))


def head_choice(folder: Path) -> pd.DataFrame:
    """`r2_fixed` has one set of heads, chosen on the other haystacks. `r2_rivals_gain` is a rise in held-out R²."""
    columns = [mass_column(*kind) for kind in product(("short", "long"), READ_AT, ("needle", "rivals"))]
    parts = list(stored_masses(folder, columns))
    trials = attnshare.read_trials(folder).set_index("trial").loc[[trial for part in parts for trial in part.trials]]
    loss, haystacks, rows = trials["loss"].to_numpy(), pd.factorize(trials["haystack"])[0], []
    for read_at in READ_AT:
        short, needle, rivals = (
            np.concatenate([part.masses[mass_column(prompt, read_at, span)] for part in parts])
            for prompt, span in (("short", "needle"), ("long", "needle"), ("long", "rivals"))
        )
        chosen = ranked(short)[:, :TOP_K]
        fixed = ranked(np.stack([short[haystacks != i].mean(axis=0) for i in range(haystacks.max() + 1)]))
        kept, kept_fixed = (share(needle, heads).clip(SHARE_FLOOR) for heads in (chosen, fixed[haystacks, :TOP_K]))
        fits = [regress(loss, -np.log(values), haystacks) for values in (kept, kept_fixed)]
        assert fits[0] and fits[1]
        row = fits[0].r2.columns("r2", (0, 1)) | fits[1].r2.columns("r2_fixed", (0, 1))
        row |= (fits[1].r2 - fits[0].r2).columns("r2_fixed_gain")
        against = np.log1p(share(rivals, chosen) / kept)
        none, alone, both = (
            _held_out_errors(loss, predictors, haystacks)
            for predictors in ([], [-np.log(kept)], [-np.log(kept), against])
        )
        row |= ((none - alone) / none).columns("r2_held_out") | ((alone - both) / none).columns("r2_rivals_gain")
        rows.append({"read_at": read_at, "n": len(loss)} | row)
    return pd.DataFrame(rows)


if __name__ == "__main__":
    print(head_choice(Path(sys.argv[1])).set_index("read_at").T.round(3))
