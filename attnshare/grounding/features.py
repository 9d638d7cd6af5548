"""The numbers by which a sentence is scored: its new words, its log-probabilities, and where each head looked."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float
from scipy.special import logit

from attnshare.grounding.documents import Documents
from attnshare.judging.rules import stems
from attnshare.judging.stop_words import STOP_WORDS
from attnshare.judging.terms import terms

if TYPE_CHECKING:
    from attnshare.grounding.reader import SentenceReading

SURPRISING = -6  # a token with a lower log-probability than this was not copied
SMALLEST_MASS = 1e-4


def of_words(sentence: str, question: str, documents: Documents) -> list[float]:
    """Describe how far a sentence's words stand in the documents. This needs no model."""
    said, asked = terms(sentence), {term.text for term in terms(question)}
    own = stems(sentence) - stems(question) or stems(sentence)
    n_own, new = max(len(own), 1), own - documents.n_with_stem.keys()
    unseen = [term for term in said if term.text not in documents.words and term.text not in asked]
    pairs = [f" {one.text} {other.text} " in documents.spelt for one, other in pairwise(said)] or [not unseen]
    nearest = [documents.stems[place] for place in documents.nearest(sentence)[:3]] or [set()]
    return [
        len(new) / n_own,
        math.log1p(len(new)),
        math.log1p(len(said)),
        math.log1p(sum(term.value is not None and term.value not in documents.values for term in unseen)),
        math.log1p(sum(term.is_capitalized and term.start > 0 and term.text not in STOP_WORDS for term in unseen)),
        float(np.mean(pairs)),
        len(own & nearest[0]) / n_own,
        len(own & set().union(*nearest)) / n_own,
    ]


def of_log_probs(reading: "SentenceReading") -> list[float]:
    log_probs = np.asarray(reading.log_probs, dtype=float)
    return [
        log_probs.mean(),
        log_probs.min(),
        np.sort(log_probs)[:3].mean(),
        np.median(log_probs),
        math.log1p((log_probs < SURPRISING).sum()),
    ]


def of_attention(reading: "SentenceReading") -> Float[np.ndarray, "head"]:
    """Give the log-odds of each head's mean attention on the documents."""
    mass = reading.on_documents.mean(axis=0, dtype=float).clip(SMALLEST_MASS, 1 - SMALLEST_MASS)
    return np.asarray(np.log(mass / (1 - mass)))


def of_sentence(sentence: str, question: str, documents: Documents, reading: "SentenceReading") -> np.ndarray:
    return np.concatenate([of_words(sentence, question, documents), of_log_probs(reading), of_attention(reading)])


def of_reply(risks: Sequence[float]) -> list[float]:
    """Describe a reply by its sentences' risks: the highest, and the chance of any if they were independent."""
    clipped = np.clip(risks, 1e-4, 1 - 1e-4)
    return [logit(clipped.max()), logit(min(1 - np.prod(1 - clipped), 1 - 1e-4))]
