"""Which score of a document keeps both of HotpotQA's gold passages most often? It uses the file's last questions.

python -m experiments.fix_scores inputs/hotpotqa-train-100.json.gz 24 data/fix-scores.csv
"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import attnshare
from attnshare.prompt import indices
from attnshare.question import Question
from attnshare.questions.ask import ask
from attnshare.questions.pool import Pool
from attnshare.questions.relevance import relevance
from attnshare.questions.style import LEAD_IN, Style
from attnshare.readers.data.source import Data
from attnshare.rounds import Step, run_to_end, together
from attnshare.share import TOP_K, Head

SCORES = ("question", "reply", "both", "bm25")


def worst_ranks(row: Question, style: Style, heads: tuple[Head, ...]) -> Step[dict[str, int]]:
    """Give, under each score, how many documents must be kept to have all of the gold."""
    steps: list[Step[Any]] = [relevance(row, style, heads[:TOP_K]), ask(replace(row, answers=()), style, heads)]
    question, answer = yield from together(steps)
    attention = answer.replied.steps.watched.mean(axis=0)
    drawn = np.array([attention[indices(answer.span_of(place))].sum() for place in range(len(row.documents))])
    reply = drawn / drawn.sum()
    scores = (question, reply, question + reply, Pool(row.documents).scores(row.text))
    is_gold = np.array([document.is_gold for document in row.documents])
    ranks = (1 + int(np.flatnonzero(is_gold[np.argsort(-score, kind="stable")]).max()) for score in scores)
    return dict(zip(SCORES, ranks, strict=True))


def summary(ranks: pd.DataFrame) -> pd.DataFrame:
    """Count the questions that keep all of their gold among the first few documents."""
    return pd.DataFrame({f"keep:{n}": (ranks <= n).sum() for n in (2, 3, 5)})


def main(data: str, count: str, out: str) -> None:
    if not Path(out).exists():
        model = attnshare.Model(dtype="bfloat16")
        style = Style(model.prompt_tokenizer, chat=True, lead_in=LEAD_IN, max_new_tokens=8, stop=("\n",))
        heads = tuple(model.retrieval_heads())
        steps = [worst_ranks(row, style, heads) for row in Data(data).questions()[0][-int(count) :]]
        pd.DataFrame(run_to_end(together(steps), model.engine.read)).to_csv(out, index=False)
    print(summary(pd.read_csv(out)))


if __name__ == "__main__":
    main(*sys.argv[1:])
