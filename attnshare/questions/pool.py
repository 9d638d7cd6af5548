"""A pool of passages from which distractors and padding are drawn, at random or by BM25."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from attnshare.question import Document
from attnshare.writing_systems import UNSPACED

WORD_PATTERN = r"(?u)\b\w\w+\b"


class Pool:
    def __init__(self, passages: Iterable[Document]) -> None:
        self.passages = list(passages)
        self._indexes: dict[bool, Any] = {}  # one for questions with spaces between their words, one for the others

    def scores(self, question: str) -> np.ndarray:
        """Give each passage its BM25 score for the question."""
        by_characters = bool(UNSPACED.search(question))
        (terms,) = _terms([question], by_characters)
        index = self._index(by_characters)
        if not terms or index is None:
            return np.zeros(len(self.passages))
        return np.asarray(index.get_scores(terms))

    def _index(self, by_characters: bool) -> Any:
        import bm25s  # it brings scipy, which most commands do without

        if by_characters not in self._indexes:
            corpus = _terms((f"{passage.title} {passage.text}" for passage in self.passages), by_characters)
            index = None
            if any(corpus):
                index = bm25s.BM25()
                index.index(corpus, show_progress=False)
            self._indexes[by_characters] = index
        return self._indexes[by_characters]

    def ordered(self, question: str, seed: Sequence[int] | None = None) -> Iterator[Document]:
        """Yield the passages with the most relevant first, or at random if a seed is given."""
        if seed is None:
            order = np.argsort(-self.scores(question), kind="stable")
        else:
            order = np.random.default_rng(seed).permutation(len(self.passages))
        return (self.passages[index] for index in order)


def _terms(texts: Iterable[str], by_characters: bool) -> list[list[str]]:
    """Cut texts into the terms of BM25. A script without spaces is matched by its characters and their pairs."""
    import bm25s

    pattern = WORD_PATTERN
    if by_characters:
        texts = (re.sub(f"{UNSPACED.pattern}+", _characters_and_pairs, text) for text in texts)
        pattern += f"|{UNSPACED.pattern}+"
    return list(
        bm25s.tokenize(list(texts), token_pattern=pattern, stopwords="en", return_ids=False, show_progress=False)
    )


def _characters_and_pairs(run: re.Match[str]) -> str:
    letters = [letter for letter in run[0] if unicodedata.category(letter)[0] in "LMN"]
    return f" {' '.join([*letters, *map(''.join, pairwise(letters))])} "
