"""Passages for question answering: the published prompt and scoring, and a pool to draw distractors from."""

import re
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from attnshare.tasks.encoding import Part
from attnshare.tasks.position import joined

INSTRUCTION = (
    "Write a high-quality answer for the given question using only the provided search results "
    "(some of which might be irrelevant).\n\n"
)
NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


@dataclass(frozen=True)
class Passage:
    title: str
    text: str

    @cached_property
    def normal(self) -> str:
        return normalize(f"{self.title} {self.text}")

    def contains(self, answers: Iterable[str]) -> bool:
        return any(answer in self.normal for answer in map(normalize, answers) if answer)


def normalize(text: str) -> str:
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(NO_PUNCTUATION)).split())


def qa_parts(question: str, passages: Sequence[tuple[Passage, str]], query_aware: bool = False) -> list[Part]:
    """Each passage comes with the name of its span. Without any, this is the closed-book prompt."""
    if not passages:
        return [f"Question: {question}\nAnswer:"]
    documents = [(f"Document [{i}](Title: {p.title}) {p.text}", span) for i, (p, span) in enumerate(passages, 1)]
    first = f"Question: {question}\n\n" if query_aware else ""
    return [INSTRUCTION, first, *joined(documents, "\n"), "\n\nQuestion: ", (question, "question"), "\nAnswer:"]


class Pool:
    def __init__(self, passages: Iterable[Passage]) -> None:
        import bm25s  # brings scipy, which most commands do without

        self.passages, self._tokenize = list(passages), bm25s.tokenize
        self._index = bm25s.BM25()
        self._index.index(self._words([f"{p.title} {p.text}" for p in self.passages]), show_progress=False)

    def _words(self, texts: list[str]) -> list[list[str]]:
        words: list[list[str]] = self._tokenize(texts, stopwords="en", return_ids=False, show_progress=False)
        return words

    def scores(self, question: str) -> np.ndarray:
        (words,) = self._words([question])
        return np.asarray(self._index.get_scores(words)) if words else np.zeros(len(self.passages))

    def ranked(self, question: str) -> list[Passage]:
        """By BM25, the most relevant first."""
        return [self.passages[i] for i in np.argsort(-self.scores(question), kind="stable")]
