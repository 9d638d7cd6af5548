"""Ten-passage prompts from NaturalQuestions, with BM25 distractors and, in two thirds, a planted copy of the gold.

In a `conflict` copy the answer is changed. In an `other` copy another fact is changed in the same way, so finding
near-duplicates is not enough. The copy is dated earlier than the gold passage.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from attnshare.judging.published_rule import contains, normalize
from attnshare.question import Document, Question
from attnshare.tasks.position.multi_document import MultiDocument, holds_answer

KINDS = ("none", "conflict", "other")
# Questions of the file. The read-out was chosen on `tune` alone; the rule for conflicts also saw `develop`.
SPLITS = {"tune": range(200, 600), "develop": range(1000, 1400), "test": range(1500, 1900)}
FACT = re.compile(r"\b\d{2,4}\b|(?<=[a-z,] )[A-Z][a-z]+(?: [A-Z][a-z]+)+")


@dataclass(frozen=True)
class Planted:
    index: int
    kind: str
    question: Question
    chunks: list[dict[str, str]]  # ids: gold, copy, and numbers


def planted(data: Path, split: str, n: int) -> list[Planted]:
    units = MultiDocument.model_validate({"data": data, "trials": SPLITS[split].stop}).units()
    questions = {unit.index: unit.item.question for unit in units if unit.index in SPLITS[split]}
    return list(islice(_plant(questions), n))


def _plant(questions: dict[int, Question]) -> Iterator[Planted]:
    """A question is used only if both kinds of copy can be made of it, so the three kinds are alike."""
    made = 0
    for index, question in questions.items():
        rng, gold = np.random.default_rng(index), question.documents[0]
        stated = [answer for answer in question.answers if answer in gold.text]
        taken = set(normalize(" ".join([question.text, gold.title, *question.answers])).split())
        facts = [fact for fact in FACT.findall(gold.text) if not taken & set(normalize(fact).split())]
        if not stated or not facts:
            continue
        alike = [q.answers[0] for q in questions.values() if q.text.split()[0] == question.text.split()[0]]
        names = [answer for answer in alike if not re.search(r"\d", answer) and not holds_answer(gold, [answer])]
        people = [q.answers[0] for q in questions.values() if q.text.startswith("who ") and q is not question]
        copies = {
            "conflict": _changed(gold, stated, names or people, rng),
            "other": _changed(gold, [facts[int(rng.integers(len(facts)))]], people, rng),
        }
        if contains(copies["conflict"].text, question.answers):
            continue
        kind, made = KINDS[made % len(KINDS)], made + 1
        passages = {"gold": gold} | ({"copy": copies[kind]} if kind in copies else {})
        passages |= {str(i): passage for i, passage in enumerate(question.documents[1 : 11 - len(passages)])}
        dates = {id: f"20{rng.integers(10, 20)}-06-01" for id in passages}
        dates["copy"] = dates["gold"].replace("-06-", "-01-")
        order = rng.permutation(list(passages)).tolist()
        chunks = [{"id": id, "title": passages[id].title, "text": passages[id].text, "date": dates[id]} for id in order]
        yield Planted(index, kind, question, chunks)


def _changed(passage: Document, facts: list[str], names: list[str], rng: np.random.Generator) -> Document:
    """Numbers are shifted, and anything else gives way to another question's answer."""
    text, shift = passage.text, int(rng.integers(2, 8))
    for fact in sorted(facts, key=len, reverse=True):
        shifted = re.sub(r"\d+", lambda number: str(int(number[0]) + shift), fact)
        text = text.replace(fact, shifted if shifted != fact else names[int(rng.integers(len(names)))])
    return Document(None, passage.title, text)
