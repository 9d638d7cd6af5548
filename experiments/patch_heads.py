"""Copy the top heads' outputs from the short prompt into the long one, and measure how much of the loss goes.

The outputs are copied from the last query token on. The control copies those of as many random other heads.

python -m experiments.patch_heads MODEL HAYSTACKS OUT.csv
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

import attnshare
from attnshare.analysis.statistics.intervals import mean_of
from attnshare.prompt import Prompt
from attnshare.share import TOP_K, Head
from attnshare.tasks.needle.task import Needle

LENGTH, NEEDLES = 512, 4


def _is_output(name: str) -> bool:
    return name.endswith("hook_z")


def patched_trial(model: attnshare.Model, short: Prompt, long: Prompt, rng: np.random.Generator) -> dict[str, float]:
    """Give a trial's loss as it is, with the top heads patched, and with random heads patched."""
    outputs: dict[int, Tensor] = {}

    def keep(z: Tensor, hook: Any) -> None:
        outputs[hook.layer()] = z.clone()

    def loss_with(heads: Sequence[Head]) -> float:
        def patch(z: Tensor, hook: Any) -> None:
            in_layer = [head for layer, head in heads if layer == hook.layer()]
            assert z.shape == outputs[hook.layer()].shape, "both prompts must have the answer's rows in one call"
            z[:, :, in_layer] = outputs[hook.layer()][:, :, in_layer]

        return in_short.log_probs[0] - model.read(long, hooks=[(_is_output, patch)]).log_probs[0]

    in_short = model.read(short, hooks=[(_is_output, keep)])
    ranked = in_short.top_heads("needle", in_short.mass["needle"].size)
    others = [ranked[index] for index in rng.choice(range(TOP_K, len(ranked)), TOP_K, replace=False)]
    return {"loss": loss_with([]), "loss_top": loss_with(ranked[:TOP_K]), "loss_random": loss_with(others)}


def summary(trials: pd.DataFrame) -> pd.DataFrame:
    """Give the mean loss, and the part of it that each patch removes, with intervals clustered by haystack."""
    loss = mean_of(trials["loss"], trials["haystack"])
    rows = {"loss, nats": loss.columns("value")}
    for heads in ("top", "random"):
        removed = mean_of(trials["loss"] - trials[f"loss_{heads}"], trials["haystack"])
        rows[f"part removed by {heads} heads"] = (removed / loss).columns("value")
    return pd.DataFrame(rows).T


def main(name: str, haystacks: str, out: str) -> None:
    model, rng = attnshare.Model(name), np.random.default_rng(0)
    task = Needle(lengths=(LENGTH,), needles=NEEDLES, trials=NEEDLES * int(haystacks))
    rows = []
    for unit in task.units():
        (haystack,) = task.haystacks(model.prompt_tokenizer, unit)
        with model.engine.keeping_prefill():
            for needle in range(NEEDLES):
                losses = patched_trial(model, haystack.short(needle), haystack.long(needle), rng)
                rows.append({"haystack": unit.index, "needle": needle} | losses)
    trials = pd.DataFrame(rows).round(4)
    trials.to_csv(out, index=False)
    print(summary(trials).round(2))


if __name__ == "__main__":
    main(*sys.argv[1:])
