"""Run `inspect` on planted prompts, one row each. It resumes.

python -m experiments.inspection.evaluate NQ_FILE OUT_FOLDER tune|develop|test COUNT
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from attnshare.analysis.intervals import rate, rate_change
from attnshare.defaults import MODEL
from attnshare.documents.asking import Asker
from attnshare.documents.chunks import read_chunks
from attnshare.documents.inspection import inspect_chunks
from attnshare.model.placement import Placement
from attnshare.model.model import Model
from attnshare.tasks.passages import Passage, Pool
from attnshare.tasks.task import Row
from experiments.inspection.prompts import Planted, planted

KEEP = 3


def measure(asker: Asker, revision: str, case: Planted) -> Row:
    chunks, question = read_chunks(case.chunks), case.question
    found = inspect_chunks(asker, revision, chunks, question.text, keep=KEEP, prefer="date")
    (after,) = asker.read([asker.answering(question.text, [chunk.passage for chunk in read_chunks(found.cleaned)])])
    right = np.array([chunk.id in ("gold", "copy") for chunk in chunks])
    scores = {"rank": found.chunks["share"], "bm25_rank": Pool(chunk.passage for chunk in chunks).scores(question.text)}
    return {
        "question": case.index,
        "kind": case.kind,
        **{name: 1 + int(right[np.argsort(-np.array(own), kind="stable")].argmax()) for name, own in scores.items()},
        "alarm": bool(found.conflicts),
        "found": any({"gold", "copy"} <= set(ids) for ids in found.conflicts),
        "correct_before": Passage("", found.answer).contains(question.answers),
        "correct_after": Passage("", asker.said(after)).contains(question.answers),
    }


def stored_rates(folder: Path, split: str = "test") -> pd.DataFrame:
    """The ranks of `test` are pooled with those of `develop`, since the read-out was tuned on neither."""
    ranked = rows = pd.read_csv(folder / f"{split}.csv")
    if split == "test" and (develop := folder / "develop.csv").exists():
        ranked = pd.concat([pd.read_csv(develop), rows], ignore_index=True)
    calm, planted_ = ranked[ranked["kind"] != "conflict"], rows[rows["kind"] == "conflict"]
    flags = {
        "first, by share": calm["rank"] == 1,
        "first, by BM25": calm["bm25_rank"] == 1,
        "top three, by share": calm["rank"] <= 3,
        "top three, by BM25": calm["bm25_rank"] <= 3,
        "conflict found": planted_["found"],
        "false alarm": rows[rows["kind"] != "conflict"]["alarm"],
        "accuracy before": rows["correct_before"],
        "accuracy after": rows["correct_after"],
    }
    table = {name: {"n": len(own)} | rate("rate", own, own.index.to_series()) for name, own in flags.items()}
    change = rows["correct_after"].astype(float) - rows["correct_before"]
    table["paired change"] = {"n": len(rows)} | rate_change("rate", change, rows["question"])
    return pd.DataFrame(table).T


def main(data: str, out: str, split: str, count: str) -> None:
    path, worker = Path(out) / f"{split}.csv", Model(MODEL)
    rows = pd.read_csv(path).to_dict("records") if path.exists() else []
    for case in planted(Path(data), split, int(count))[len(rows) :]:
        rows.append(measure(Asker(worker.prompt_tokenizer, worker.engine.read), worker.checkpoint.revision, case))
        path.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(rows).to_csv(path, index=False)
    print(stored_rates(Path(out), split).round(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
