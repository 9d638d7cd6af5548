"""On the tuning questions: which model answers from a passage, and which read-out finds the right one.

python -m experiments.inspection.choices NQ_FILE OUT_FOLDER models|readouts MODEL...
"""

import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from attnshare.documents.asking import BLANK, Asker
from attnshare.documents.attribution import excess
from attnshare.documents.calibration import cached_heads
from attnshare.model.placement import Placement
from attnshare.model.model import Model
from attnshare.tasks.passages import Passage
from attnshare.tasks.share import share
from attnshare.tasks.task import Row
from experiments.inspection.prompts import Planted, planted

QUESTIONS = {"models": 24, "readouts": 48}


def models(asker: Asker, revision: str, cases: list[Planted]) -> Iterator[Row]:
    start = time.process_time()
    readings = asker.read([asker.answering(case.question.text, [case.question.gold]) for case in cases])
    seconds = round((time.process_time() - start) / len(cases), 2)
    for case, reading in zip(cases, readings, strict=True):
        correct = Passage("", asker.said(reading)).contains(case.question.answers)
        yield {"question": case.index, "correct": correct, "cpu_seconds": seconds}


def readouts(asker: Asker, revision: str, cases: list[Planted]) -> Iterator[Row]:
    ranked = cached_heads(asker, revision)
    for case in cases:
        passages = [Passage(chunk["title"], chunk["text"]) for chunk in case.chunks]
        right = [chunk["id"] in ("gold", "copy") for chunk in case.chunks]
        asked, blank = (asker.looking(asker.parts(text, passages)) for text in (case.question.text, BLANK))
        readings = asker.read([asked, replace(asked, rows=None), blank, replace(blank, rows=None)])
        tokens = np.array([len(span[0]) for span in asked.spans.values()])
        for (i, rows), k in product(enumerate(("question", "last token")), (8, 16, len(ranked))):
            own, prior = (np.array([share(r, ranked[:k], span) for span in asked.spans]) for r in readings[i::2])
            scores = {
                "none": own,
                "per token": own / tokens,
                "minus blank": excess(own, prior),
                "over blank": own / prior,
            }
            for correction, score in scores.items():
                rank = 1 + int(np.argmax(np.array(right)[np.argsort(-score)]))
                yield {"question": case.index, "rows": rows, "heads": k, "correction": correction, "rank": rank}


def main(data: str, out: str, study: str, *names: str) -> None:
    cases, rows = planted(Path(data), "tune", QUESTIONS[study]), []
    for name in names:
        worker = Model(name)
        asker = Asker(worker.prompt_tokenizer, worker.engine.read)
        measure = {"models": models, "readouts": readouts}[study]
        rows += [{"model": name} | row for row in measure(asker, worker.checkpoint.revision, cases)]
        Path(out).mkdir(parents=True, exist_ok=True)
        pd.DataFrame(rows).to_csv(Path(out) / f"{study}.csv", index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
