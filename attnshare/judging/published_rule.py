"""The scoring rules of *Lost in the Middle* and of RULER: an answer counts even inside a longer word.

Their tasks keep these rules, so that their numbers can stand beside the published ones.
"""

import re
import string
from collections.abc import Iterable
from functools import lru_cache

from attnshare.judging.said import said
from attnshare.question import Question

NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


@lru_cache(maxsize=2**15)
def normalize(text: str) -> str:
    """Lower a text's case, and strip its ASCII punctuation, its articles and its extra spaces."""
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(NO_PUNCTUATION)).split())


def contains(text: str, answers: Iterable[str]) -> bool:
    return any(answer in normalize(text) for answer in map(normalize, answers) if answer)


def ruler_score(question: Question, reply: str) -> float:
    """Give the part of a RULER question's outputs that a reply contains. In the `qa` tasks, any one is enough."""
    assert question.ruler
    found = [output.lower() in said(reply).without_thought.lower() for output in question.answers]
    return float(any(found)) if question.ruler.kind == "qa" else sum(found) / len(found)
