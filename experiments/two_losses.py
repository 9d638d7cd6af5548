"""Compare the two losses on real text: that of the answer in the model's own words, and that of its whole reply.

python -m experiments.two_losses FOLDER
"""

import sys
from pathlib import Path
from typing import Any

import pandas as pd

import attnshare
from attnshare.analysis.statistics.fits import predictor
from attnshare.analysis.statistics.intervals import auroc, regress

UNLIKELY = -5  # nats


def two_losses(folder: Path) -> list[dict[str, Any]]:
    """Fit the padded trials of known questions whose answer stands in the gold."""
    trials = attnshare.read_trials(folder).query("condition == 'padded' and correct_short == True")
    unlikely = (trials.drop_duplicates("haystack")["lp_short"] < UNLIKELY).mean()
    trials = trials.dropna(subset=["share_words", "loss_reply"])
    questions = pd.factorize(trials["haystack"])[0]
    rows = []
    for name in ("loss", "loss_reply"):
        loss = trials[name].to_numpy(float)
        row: dict[str, Any] = {"model": Path(trials["model"].iloc[0]).name, "measure": name, "n": len(trials)}
        for column, on in (("r2_ratio", "log_share_ratio"), ("r2_length", "log_length")):
            if fitted := regress(loss, predictor(trials, on), questions):
                row |= fitted.r2.columns(column, (0, 1))
        if area := auroc(loss, ~trials["correct"].to_numpy(bool), questions):
            row |= area.columns("auroc", (0, 1))
        rows.append(row | {"accuracy": unlikely if name == "loss" else None})
    return rows


if __name__ == "__main__":
    print(pd.DataFrame(two_losses(Path(sys.argv[1]))).T)
