"""Passages for question answering: the published prompt and scoring, and a pool to draw distractors from."""

import re
import string
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from attnshare.model.tokenizer import Part, text_of
from attnshare.writing_systems import UNSPACED, words

INSTRUCTION = (
    "Write a high-quality answer for the given question using only the provided search results "
    "(some of which might be irrelevant).\n\n"
)
TEMPLATE = INSTRUCTION + "{documents}\n\nQuestion: {question}\nAnswer:"
QUERY_AWARE = TEMPLATE.replace("{documents}", "Question: {question}\n\n{documents}")
DOCUMENT = "Document [{index}](Title: {title}) {text}"
FIELD = re.compile(r"\{(documents|context|question|index|title|text)\}")  # any other brace is text
NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


@dataclass(frozen=True, slots=True)
class Passage:
    title: str
    text: str

    def contains(self, answers: Iterable[str]) -> bool:
        """As the published scoring does it."""
        normal = _normal(self)
        return any(answer in normal for answer in map(normalize, answers) if answer)

    def states(self, answers: Iterable[str]) -> bool:
        """In whole words, so that 1990 does not hold 19."""
        text, wanted = self.text.casefold(), filter(None, map(_answer_words, answers))
        return any(own[0] in text and f" {' '.join(own)} " in f" {' '.join(words(text))} " for own in wanted)


_answer_words = lru_cache(maxsize=256)(words)


@lru_cache(maxsize=2**15)
def _normal(passage: Passage) -> str:
    return normalize(f"{passage.title} {passage.text}")


def normalize(text: str) -> str:
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(NO_PUNCTUATION)).split())


def filled(template: str, values: Mapping[str, Sequence[Part]]) -> list[Part]:
    pieces = FIELD.split(template)
    return [part for i, own in enumerate(pieces) for part in (values.get(own, [f"{{{own}}}"]) if i % 2 else [own])]


def document(index: int, passage: Passage, span: str | Sequence[Part], template: str = DOCUMENT) -> list[Part]:
    """The whole document under one span's name; or with its text in parts that have their own."""
    text = [passage.text] if isinstance(span, str) else span
    parts = filled(template, {"index": [str(index)], "title": [passage.title], "text": text})
    return [(text_of(parts), span)] if isinstance(span, str) else parts


def qa_parts(question: str, documents: Sequence[Sequence[Part]], template: str = TEMPLATE) -> list[Part]:
    """Without documents, the published template gives way to the published closed-book prompt."""
    if not documents and template in (TEMPLATE, QUERY_AWARE):
        return [f"Question: {question}\nAnswer:"]
    body = [part for own in documents for part in ("\n", *own)][1:]
    return filled(template, {"documents": body, "context": body, "question": [(question, "question")]})


class Pool:
    def __init__(self, passages: Iterable[Passage]) -> None:
        self.passages = list(passages)
        self._indexes: dict[bool, Any] = {}

    def scores(self, question: str) -> np.ndarray:
        import bm25s  # brings scipy, which most commands do without

        # A question with no spaces between its words is matched by characters and their pairs.
        unspaced = bool(UNSPACED.search(question))

        def terms(texts: Iterable[str]) -> list[list[str]]:
            split = [_in_characters(text) if unspaced else text for text in texts]
            pattern = r"(?u)\b\w\w+\b" + f"|{UNSPACED.pattern}+" * unspaced
            return list(
                bm25s.tokenize(split, token_pattern=pattern, stopwords="en", return_ids=False, show_progress=False)
            )

        if unspaced not in self._indexes:
            corpus, self._indexes[unspaced] = terms(f"{p.title} {p.text}" for p in self.passages), None
            if any(corpus):
                self._indexes[unspaced] = bm25s.BM25()
                self._indexes[unspaced].index(corpus, show_progress=False)
        (asked,), index = terms([question]), self._indexes[unspaced]
        return np.asarray(index.get_scores(asked)) if asked and index else np.zeros(len(self.passages))

    def ordered(self, question: str, seed: Sequence[int] | None = None) -> Iterator[Passage]:
        """By BM25, the most relevant first; or at random, from a seed."""
        if seed is None:
            order = np.argsort(-self.scores(question), kind="stable")
        else:
            order = np.random.default_rng(seed).permutation(len(self.passages))
        return (self.passages[i] for i in order)


def _in_characters(text: str) -> str:
    def apart(run: re.Match[str]) -> str:
        letters = [letter for letter in run[0] if unicodedata.category(letter)[0] in "LMN"]
        return f" {' '.join([*letters, *map(''.join, pairwise(letters))])} "

    return re.sub(f"{UNSPACED.pattern}+", apart, text)
