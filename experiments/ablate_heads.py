"""Silence the heads that write most, those that attend most, or random ones, and measure what the answer loses.

The heads are chosen for each needle in its short prompt. They are silenced in its long one,
from the last query token on.

python -m experiments.ablate_heads OUT.csv MODEL...
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import attnshare
from attnshare.analysis.statistics.intervals import mean
from attnshare.prompt import Prompt
from attnshare.share import TOP_K, Head
from attnshare.tasks.needle.task import Needle

LENGTH, NEEDLES, HAYSTACKS = 512, 4, 8
CHOICES = ("writing", "attending", "random")


def _chosen(model: attnshare.Model, shorts: list[Prompt], rng: np.random.Generator) -> Iterator[list[list[Head]]]:
    shorts = [replace(short, spans={"needle": short.spans["needle"]}) for short in shorts]
    for reading, parts in zip(model.read(shorts), model.attribute(shorts), strict=True):
        writing = parts[parts["span"] == "needle"].nlargest(TOP_K, "logit")[["layer", "head"]].to_numpy(int).tolist()
        ranked = reading.top_heads("needle", reading.mass["needle"].size)
        at_random = [ranked[index] for index in rng.choice(len(ranked), TOP_K, replace=False)]
        yield [[(layer, head) for layer, head in writing], ranked[:TOP_K], at_random]


def trials_of(name: str) -> Iterator[dict[str, Any]]:
    model, rng = attnshare.Model(name), np.random.default_rng(0)
    task = Needle(lengths=(LENGTH,), needles=NEEDLES, trials=NEEDLES * HAYSTACKS)
    for unit in task.units():
        (haystack,) = task.haystacks(model.prompt_tokenizer, unit)
        with model.engine.keeping_prefill():
            chosen = list(_chosen(model, [haystack.short(needle) for needle in range(NEEDLES)], rng))
            for needle, choices in enumerate(chosen):
                long = haystack.long(needle)
                plain, *ablated = (model.read(long, ablate=heads).log_probs[0] for heads in ([], *choices))
                row = {"model": name, "haystack": unit.index, "needle": needle}
                row["in_common"] = len(set(choices[0]) & set(choices[1]))
                yield row | {choice: plain - log_prob for choice, log_prob in zip(CHOICES, ablated, strict=True)}


def summary(trials: pd.DataFrame) -> pd.DataFrame:
    """Give the nats that each ablation costs, with intervals clustered by haystack."""
    rows = []
    for name, group in trials.groupby("model"):
        row: dict[str, Any] = {"model": name, "n": len(group), "in_common": round(group["in_common"].mean(), 1)}
        for choice in CHOICES:
            row |= mean(f"loss_{choice}", group[choice], group["haystack"])
        rows.append(row)
    return pd.DataFrame(rows)


if __name__ == "__main__":
    measured = pd.DataFrame(row for name in sys.argv[2:] for row in trials_of(name)).round(4)
    measured.to_csv(sys.argv[1], index=False)
    print(summary(measured).T)
