"""Make the one file of questions that the experiments on real text and on fixes read.

    python -m experiments.real_text_rows inputs

NaturalQuestions, XQuAD and HotpotQA take turns, so that any first part of the file has as many of each. The rows that
are not run serve as padding. XQuAD is shuffled, since its first hundred questions are about two articles.
"""

import gzip
import json
import sys
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

CORPORA = ("NaturalQuestions", "XQuAD", "HotpotQA")


def rows_of(inputs: Path) -> list[dict[str, Any]]:
    with gzip.open(inputs / "nq-open-oracle-first-2000.jsonl.gz") as file:
        natural = [
            {"question": row["question"], "answers": row["answers"], "context": row["ctxs"]}
            for row in map(json.loads, file)
        ]
    with gzip.open(inputs / "xquad-en-39-articles.json.gz") as file:
        xquad = [
            {"question": asked["question"], "answers": asked["answers"], "context": paragraph["context"]}
            for article in json.load(file)["data"]
            for paragraph in article["paragraphs"]
            for asked in paragraph["qas"]
        ]
    xquad = [xquad[index] for index in np.random.default_rng(0).permutation(len(xquad))]
    with gzip.open(inputs / "hotpotqa-train-100.json.gz") as file:
        hotpot = [
            {"question": row["question"], "answers": [row["answer"]]}
            | {key: row[key] for key in ("context", "supporting_facts")}
            for row in json.load(file)
        ]
    corpora = dict(zip(CORPORA, (natural, xquad, hotpot), strict=True))
    labelled = [[row | {"corpus": name} for row in rows] for name, rows in corpora.items()]
    return [row for in_turn in zip_longest(*labelled) for row in in_turn if row]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "real-text.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows_of(folder)))
