"""Which score of a document keeps both of HotpotQA's gold passages most often? It uses the file's last questions.

python -m experiments.fix_scores inputs/hotpotqa-train-100.json.gz 24 data/fix-scores.csv
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import attnshare
from attnshare.prompt import indices
from attnshare.question import Example
from attnshare.questions.padding import Pool
from attnshare.questions.prompts import Questioner, ReplyRule, document_spans
from attnshare.questions.relevance import relevance
from attnshare.questions.rounds import Step, run_to_end, together
from attnshare.questions.wording import LEAD_IN, as_items
from attnshare.readers.data.source import Data
from attnshare.share import TOP_K, Head

SCORES = ("question", "reply", "both", "bm25")


def worst_ranks(questioner: Questioner, heads: tuple[Head, ...], example: Example) -> Step[dict[str, int]]:
    """Give, under each score, how many documents must be kept to have all of the gold."""
    text = questioner.text(example.question, as_items(example.documents), LEAD_IN)

    def of_reply() -> Step[np.ndarray]:
        (reading,) = yield [replace(questioner.reply_prompt(text, ReplyRule(8)), watched=heads)]
        assert reading.steps
        spans, attention = questioner.tokenizer.tokens(text).spans, reading.steps.watched.mean(axis=0)
        drawn = np.array([attention[indices(spans[name])].sum() for name in document_spans(spans)])
        return np.asarray(drawn / drawn.sum())

    question, reply = yield from together([relevance(questioner, text, heads[:TOP_K]), of_reply()])
    scores = (question, reply, question + reply, Pool(example.documents).scores(example.question))
    is_gold = np.array(example.is_gold, dtype=bool)
    ranks = (1 + int(np.flatnonzero(is_gold[np.argsort(-score, kind="stable")]).max()) for score in scores)
    return dict(zip(SCORES, ranks, strict=True))


def summary(ranks: pd.DataFrame) -> pd.DataFrame:
    """Count the questions that keep all of their gold among the first few documents."""
    return pd.DataFrame({f"keep:{n}": (ranks <= n).sum() for n in (2, 3, 5)})


def main(data: str, count: str, out: str) -> None:
    if not Path(out).exists():
        model = attnshare.Model(dtype="bfloat16")
        questioner, heads = Questioner(model.prompt_tokenizer, chat=True), tuple(model.retrieval_heads())
        steps = [worst_ranks(questioner, heads, example) for example in Data(data).examples()[0][-int(count) :]]
        pd.DataFrame(run_to_end(together(steps), model.engine.read)).to_csv(out, index=False)
    print(summary(pd.read_csv(out)))


if __name__ == "__main__":
    main(*sys.argv[1:])
