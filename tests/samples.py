"""Small made-up inputs."""

import base64
import gzip
import json
import re
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from attnshare.questions.ask import answer_prompt

DATA = Path(__file__).parents[1] / "data"
ASKED, ANSWER = "Who repaired the Dunlin ferry?", "Mira Oskel"
GOLD, OTHER = "Mira Oskel repaired the Dunlin ferry.", "Jon Tarrow repaired the Avocet tug."


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def gold_only(folder):
    """Twelve questions with their gold passages. Each builder is the answer to two of them."""
    builders = ["Ada", "Bram", "Cleo", "Dov", "Eli", "Fay"] * 2
    places = product(["red", "green", "blue", "grey"], ["castle", "bridge", "tunnel"])
    rows = [
        {
            "question": f"who built the {colour} {thing}",
            "answers": [builder],
            "ctxs": [{"title": thing, "text": f"{builder} built the {colour} {thing}.", "isgold": True}],
        }
        for builder, (colour, thing) in zip(builders, places, strict=True)
    ]
    return write_lines(folder / "gold.jsonl", rows)


def simulated(seed=0, haystacks=21, needles=12, slope=1.5):
    """Trials in which a haystack moves both the share and the loss of all its needles."""
    rng = np.random.default_rng(seed)
    haystack = np.repeat(np.arange(haystacks), needles)
    length = 512 * 2 ** (haystack % 3)
    x = 3 + 0.5 * np.log(length / 512) + rng.normal(0, 0.3, haystacks)[haystack] + rng.normal(0, 0.6, len(haystack))
    loss = slope * (x - 3) + rng.normal(0, 0.5, haystacks)[haystack] + rng.normal(0, 1, len(haystack))
    columns = {"haystack": haystack, "length": length, "share": np.exp(-x), "loss": loss, "correct": loss < 0}
    return pd.DataFrame({"model": "m", "condition": "competing", "rivals": rng.poisson(length / 600), **columns})


def prompts_of(task, tokenizer, index=0):
    """Each version of one of a task's questions, with its text and the prompt that scores its answer."""
    item = task.with_padding(task.units()[index]).item
    for question in task.in_each_condition(tokenizer, item):
        style = task.style(tokenizer, question)
        yield question, style.write(question), answer_prompt(question, style)


def verdicts(task, question, replies):
    return task.verdicts([SimpleNamespace(question=question, reply=reply) for reply in replies])


def unpacked(report):
    """A report's text with its packed trials spelt out, and without its images and its plotting library."""
    page = re.sub(r'(base64,|data-library=")[^"]*', "", Path(report).read_text(encoding="utf-8"))
    return re.sub(r'data-trials="([^"]*)', lambda found: gzip.decompress(base64.b64decode(found[1])).decode(), page)
