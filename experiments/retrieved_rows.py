"""Make rows in which a NaturalQuestions question has its gold among the passages that BM25 finds for it.

    python -m experiments.retrieved_rows known inputs     # the first questions that the default model knows
    python -m experiments.retrieved_rows brief inputs     # those that SmolLM2-360M knows after a lead-in
    python -m experiments.retrieved_rows logged inputs    # with replies that other systems wrote

No other passage states the answer. The logged replies are EVOUNA's, and only those that people accepted.
"""

import gzip
import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import attnshare
from attnshare.judging.judge import JUDGES
from attnshare.judging.matching import states
from attnshare.question import Question
from attnshare.questions.ask import ask
from attnshare.questions.padding import pool_of
from attnshare.questions.style import Style
from attnshare.readers.data.source import Data
from attnshare.rounds import run_to_end, together

DISTRACTORS, KNOWN, LOGGED = 4, 160, 120
AT_ONCE, REPLY_TOKENS = 64, 64
TUNING_REPLIES = 120  # the rule for a logged reply's source was chosen on the first ones, so they are left out
WRITERS = ("chatgpt", "gpt4")  # these write whole sentences


def known(questions: list[Question], inputs: Path) -> Iterator[Question]:
    return _answered(questions, attnshare.Model(), max_new_tokens=REPLY_TOKENS)


def brief(questions: list[Question], inputs: Path) -> Iterator[Question]:
    model = attnshare.Model("HuggingFaceTB/SmolLM2-360M-Instruct", dtype="bfloat16")
    return _answered(questions, model, max_new_tokens=16, lead_in="The answer is:")


def _answered(questions: list[Question], model: attnshare.Model, **settings: Any) -> Iterator[Question]:
    style = Style(model.prompt_tokenizer, chat=True, **settings)
    for start in range(0, len(questions), AT_ONCE):
        some = questions[start : start + AT_ONCE]
        answers = run_to_end(together([ask(replace(one, answers=()), style) for one in some]), model.engine.read)
        verdicts = JUDGES["meaning"].verdicts([(one, answer.reply) for one, answer in zip(some, answers, strict=True)])
        yield from (question for question, is_right in zip(some, verdicts, strict=True) if is_right)


def logged(questions: list[Question], inputs: Path) -> Iterator[Question]:
    with gzip.open(inputs / "judged-replies.jsonl.gz") as file:
        accepted = [row for row in map(json.loads, file) if row["accepted"] and row["set"] == "evouna-nq"]
    replies = {(row["question"].lower().strip("? "), row["system"]): row["reply"] for row in accepted}
    for question in questions:
        reply = replies.get((question.text.lower().strip("? "), WRITERS[question.id % 2]))
        if reply and states(reply, question.answers):
            yield replace(question, reply=reply)


def main(kind: str, folder: str) -> None:
    inputs = Path(folder)
    (questions,) = Data(inputs / "nq-open-oracle-first-2000.jsonl.gz").questions()
    pool = pool_of(questions)
    choose, first, count, n_distractors = {
        "known": (known, 0, KNOWN, DISTRACTORS),
        "brief": (brief, 0, 100, 2),
        "logged": (logged, TUNING_REPLIES, LOGGED, DISTRACTORS),
    }[kind]
    with (inputs / f"nq-{kind}.jsonl").open("w") as file:
        for question in islice(choose(questions, inputs), first, first + count):
            (gold,) = question.documents
            others = (
                one for one in pool.ordered(question.text) if not states(f"{one.title} {one.text}", question.answers)
            )
            documents = list(islice((one for one in others if one.text != gold.text), n_distractors))
            documents.insert(int(np.random.default_rng(question.id).integers(n_distractors + 1)), gold)
            row: dict[str, Any] = {"question": question.text, "answers": question.answers, "reply": question.reply}
            row["documents"] = [{"title": one.title, "text": one.text, "gold": one is gold} for one in documents]
            print(json.dumps(row), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
