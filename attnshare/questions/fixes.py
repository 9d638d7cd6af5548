"""Fixes: other ways to ask a question. A fix sees the question, the documents and their scores, and nothing else.

A document's score is its relevance, by the method of QRRetriever (github.com/princeton-pli/QRHead). `sort` follows
attention sorting (Peysakhovich and Lerer, arXiv 2310.01427).
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from attnshare.defaults import BASE
from attnshare.errors import AttnshareError, first_line, suggest
from attnshare.judging.helper_models import RERANKER
from attnshare.question import Document, Question, spaced
from attnshare.questions import reranking
from attnshare.questions.highlighting import highlighted
from attnshare.questions.pool import Pool
from attnshare.questions.relevance import relevance
from attnshare.questions.style import Style
from attnshare.rounds import Step
from attnshare.share import Head

KEEP, BM25, RANDOM, SORT, SHARPEN = "keep", "keep-bm25", "keep-random", "sort", "sharpen"
HIGHLIGHT, RERANK = "highlight", "keep-rerank"
CONTROLS = (BM25, RANDOM)  # these join each keep:N unasked, since they need no download
FORMS = {KEEP: "keep:3", SORT: "sort", SHARPEN: "sharpen:1.2", BM25: "keep-bm25:3", RANDOM: "keep-random:3"}
FORMS |= {HIGHLIGHT: "highlight", RERANK: "keep-rerank:3"}
LARGEST_FACTOR = 10
MOST_FIXES = 32
Function = Callable[[str, list[str], list[float]], Any]


@dataclass(frozen=True)
class Fix:
    name: str  # as the user typed it
    method: str = ""  # one of FORMS, or nothing for a user's function
    amount: float = 0
    function: Function | None = None

    @property
    def reads_question(self) -> bool:
        """Whether the documents are scored by the attention from the question's tokens."""
        return self.method not in (*CONTROLS, RERANK, SHARPEN, HIGHLIGHT)

    @property
    def needs_pass(self) -> bool:
        """Whether the model must read the plain prompt first."""
        return self.reads_question or self.method == HIGHLIGHT

    @property
    def sharpens_by(self) -> float | None:
        return self.amount if self.method == SHARPEN else None

    def prepare(self) -> None:
        """Load whatever the fix needs besides the model, so that a failure comes before any work."""
        if self.method == RERANK:
            RERANKER.load()

    def apply(self, question: Question, style: Style, heads: Sequence[Head], seed: Sequence[int]) -> Step[Question]:
        """Give the question as this fix asks it. The documents are scored in `heads`, if the fix needs that."""
        if self.method == SHARPEN:
            return replace(question, sharpening=self.amount)
        if self.method == HIGHLIGHT:
            return question.with_documents((yield from highlighted(question, style)))
        scores = (yield from relevance(question, style, heads)) if self.reads_question else None
        return self.with_scores(question, scores, seed)

    def with_scores(self, question: Question, scores: np.ndarray | None, seed: Sequence[int]) -> Question:
        chosen = self._choose(question, scores, seed)
        return question if chosen == list(question.documents) else question.with_documents(spaced(chosen))

    def _choose(self, question: Question, scores: np.ndarray | None, seed: Sequence[int]) -> list[Document]:
        documents = question.documents
        if self.method == BM25:
            scores = Pool(documents).scores(question.text_with_options)
        elif self.method == RERANK:
            scores = reranking.rerank_scores(question)
        elif self.method == RANDOM:
            scores = np.random.default_rng(seed).random(len(documents))
        assert scores is not None
        if self.function:
            return self._by_function(self.function, question, scores)
        if self.method == SORT:
            return [documents[place] for place in np.argsort(scores, kind="stable")]
        # The kept documents stay in their order, so that keeping and sorting are measured apart.
        return [documents[place] for place in sorted(np.argsort(-scores, kind="stable")[: int(self.amount)])]

    def _by_function(self, function: Function, question: Question, scores: np.ndarray) -> list[Document]:
        texts: list[str] = [_PlacedText(document.text, place) for place, document in enumerate(question.documents)]
        place_of = {text: place for place, text in enumerate(texts)}
        try:
            returned = function(question.text_with_options, texts, scores.tolist())
            is_collection = isinstance(returned, Iterable) and not isinstance(returned, str)
            returned_texts = list(returned) if is_collection else []
        except Exception as error:  # a user's code may fail in any way
            raise AttnshareError(
                f"The fix {self.name} failed on {question.text[:60]!r}: {first_line(error)}"
            ) from error
        if not is_collection or not all(isinstance(text, str) and text.strip() for text in returned_texts):
            raise AttnshareError(f"The fix {self.name} must return a list of texts; it returned {returned!r:.60}.")

        chosen: list[Document] = []
        for text in returned_texts:
            place = text.place if isinstance(text, _PlacedText) else place_of.get(text)
            document = Document(None, "", str(text)) if place is None else question.documents[place]
            is_repeated_gold = document.is_gold and document in chosen  # only its first copy is the needle
            chosen.append(replace(document, role="distractor") if is_repeated_gold else document)
        return chosen


class _PlacedText(str):
    """A document's text that remembers its place, since two documents may have the same words."""

    place: int

    def __new__(cls, text: str, place: int = 0) -> "_PlacedText":
        placed = super().__new__(cls, text)
        placed.place = place
        return placed


def fixes_of(given: Any) -> tuple[Fix, ...]:
    """Turn a user's `fix=` into Fixes. It is names with commas between them, a function, or a list of either."""
    fixes: list[Fix] = []
    for one in given if isinstance(given, list | tuple) else [given]:
        if isinstance(one, Fix):
            fixes.append(one)
        elif callable(one):
            fixes.append(_of_function(one))
        else:
            fixes += [_named(name.strip()) for name in str(one).split(",") if name.strip()]
    distinct: dict[object, Fix] = {}
    for fix in fixes:
        distinct.setdefault((fix.method, fix.amount, fix.function), fix)
    if len({fix.name for fix in distinct.values()}) < len(distinct):
        raise AttnshareError("two fixes have the same name. Rename one")
    if len(distinct) > MOST_FIXES:
        raise AttnshareError(f"that is over the limit of {MOST_FIXES} fixes")
    return tuple(distinct.values())


def with_controls(fixes: Sequence[Fix]) -> tuple[Fix, ...]:
    """Add, for each keep:N, the two controls that keep as many documents without the model's help."""
    counts = [int(fix.amount) for fix in fixes if fix.method == KEEP]
    return fixes_of([*fixes, *(f"{control}:{count}" for count in counts for control in CONTROLS)])


def method_of(name: str) -> str:
    """Give the method in the name of a fix, such as "keep" in "Keep:3"."""
    return name.partition(":")[0].strip().lower().replace("_", "-")


def _named(name: str) -> Fix:
    method, amount = method_of(name), name.partition(":")[2].strip()
    if method not in FORMS:
        raise AttnshareError(f"there is no fix named {name!r:.40}. {suggest(method, FORMS.values())}")
    if method in (SORT, HIGHLIGHT):
        if amount:
            raise AttnshareError(f"{method} takes no number; got {name!r:.40}")
        return Fix(name, method)
    if method == SHARPEN:
        if not amount.replace(".", "", 1).isdecimal() or not 0 < float(amount) <= LARGEST_FACTOR:
            raise AttnshareError(
                f"sharpen takes a factor above 0 and up to {LARGEST_FACTOR}, as in sharpen:1.2; got {name!r:.40}"
            )
    elif not amount.isdecimal() or not 0 < float(amount) < 10**9:
        raise AttnshareError(f"{method} takes a number of documents, as in {FORMS[method]}; got {name!r:.40}")
    return Fix(name, method, float(amount))


def _of_function(function: Function) -> Fix:
    name = getattr(function, "__name__", "")
    if not name.isidentifier() or name == BASE or method_of(name) in FORMS:
        raise AttnshareError(
            f"a fix's variant is named after its function, so define it under a name of its own: {name!r} will not do"
        )
    return Fix(name, function=function)
