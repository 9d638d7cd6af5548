"""The scoring rule of *Lost in the Middle*: a reply is right if it contains an answer, even inside a longer word.

The position tasks keep this rule, so that their numbers can stand beside the published ones.
"""

import re
import string
from collections.abc import Iterable
from functools import lru_cache

NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


@lru_cache(maxsize=2**15)
def normalize(text: str) -> str:
    """Lower a text's case, and strip its ASCII punctuation, its articles and its extra spaces."""
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(NO_PUNCTUATION)).split())


def contains(text: str, answers: Iterable[str]) -> bool:
    return any(answer in normalize(text) for answer in map(normalize, answers) if answer)
