"""Where does the filler do its harm? Each repair is made from the last query token on, in the long prompt.

The masked prompt has the same positions and no competition, so it is the goal. The analysis was fixed before the run:
each repair's summed gain in log-probability, as a part of the summed loss against the masked prompt, over all trials,
with a jackknife over haystacks.

python -m experiments.filler_harm OUT.csv MODEL...
"""

import math
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

import attnshare
from attnshare.analysis.statistics.intervals import mean_of
from attnshare.engine.hook_points import KEYS, VALUES
from attnshare.model.inside import Donor
from attnshare.prompt import Edit, Prompt, indices
from attnshare.tasks.needle.task import Needle
from attnshare.tasks.needle.trial import NeedleTrial, Steering

TASK = Needle(lengths=(1024,), conditions=("competing",), needles=4, trials=96)
REPAIRS = {
    "hidden": "hide the filler",
    "needle": "the needle's keys and values",
    "question": "the question's keys and values",
    "all": "all three",
}


def repaired(model: attnshare.Model, long: Prompt, masked: Prompt) -> dict[str, float]:
    """Give the answer's log-probability in both prompts, and under each repair."""
    points = [kind.format(layer) for layer in model.engine.layers for kind in (KEYS, VALUES)]
    # The last query token makes its own keys and values, since it is the first row to be changed.
    needle, question = Donor(indices(long.spans["needle"])), Donor(indices(long.spans["question"])[:-1])
    goal, _ = model.read([donor.noting(masked, points) for donor in (needle, question)])
    hiding = long.with_changes(edits=(Edit(None, "filler", -math.inf),))
    prompts = {
        "long": long,
        "hidden": hiding,
        "needle": needle.giving(long, points),
        "question": question.giving(long, points),
        "all": question.giving(needle.giving(hiding, points), points),
    }
    readings = zip(prompts, model.read(list(prompts.values())), strict=True)
    return {"masked": goal.log_probs[0]} | {name: reading.log_probs[0] for name, reading in readings}


def measured(name: str) -> Iterator[dict[str, Any]]:
    model = attnshare.Model(name, dtype="bfloat16")
    for unit in TASK.units():
        (haystack,) = TASK.haystacks(model.prompt_tokenizer, unit)
        with model.engine.keeping_prefill():
            for index in range(TASK.needles):
                (trial,) = NeedleTrial.for_each(haystack, index, [Steering()])
                prompts = trial.prompts(model.read)
                long, masked = (replace(prompts[one], answers=trial.long.answers[:1]) for one in ("long", "masked"))
                labels = {
                    "model": name,
                    "haystack": unit.index,
                    "index": index,
                    "rivals": haystack.columns(index)["rivals"],
                }
                yield labels | repaired(model, long, masked)


def summary(trials: pd.DataFrame) -> pd.DataFrame:
    """Make a row for each model and repair, with the loss and the part of it that the repair wins back."""
    rows = []
    for model, group in trials.groupby("model", sort=False):
        loss = mean_of(group["masked"] - group["long"], group["haystack"])
        for repair, words in REPAIRS.items():
            won = mean_of(group[repair] - group["long"], group["haystack"])
            labels = {"model": Path(model).name, "n": len(group), "repair": words}
            rows.append(labels | loss.columns("loss") | (won / loss).columns("recovered"))
    return pd.DataFrame(rows)


def main(out: str, *names: str) -> None:
    rows: list[dict[str, Any]] = []
    for name in names:
        rows += measured(name)
        pd.DataFrame(rows).round(4).to_csv(out, index=False)
    print(summary(pd.DataFrame(rows)).round(2).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
