"""In how many of ten seeds the demo's design tells the share from length. Its neutral trials play no part in that.

python -m experiments.demo_power OUT.csv
"""

import sys
from pathlib import Path
from typing import Any

import pandas as pd

import attnshare

DESIGN: dict[str, Any] = {"lengths": [256, 512], "conditions": ["competing"], "needles": 6, "trials": 60}
COLUMNS = ["r2_share", "r2_length", "r2_difference", "r2_difference_low", "r2_difference_high"]


def main(out: str) -> None:
    rows, model = pd.read_csv(out).to_dict("records") if Path(out).exists() else [], attnshare.Model()
    for seed in range(len(rows), 10):
        fits = attnshare.summarize(attnshare.probe(model, seed=seed, **DESIGN))["regression"]
        (fit,) = fits[COLUMNS].to_dict("records")
        rows.append({"seed": seed} | fit)
        pd.DataFrame(rows).round(4).to_csv(out, index=False)
    table = pd.DataFrame(rows)
    share, length = (table["r2_difference_low"] > 0).sum(), (table["r2_difference_high"] < 0).sum()
    print(f"The share wins in {share} of 10 seeds, and length in {length}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
