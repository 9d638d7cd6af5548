"""The rules that settle a sentence before the reader is asked, and the test of whether a text is English."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

import regex
from bm25s import stopwords

from attnshare.grounding.documents import Documents, spelt
from attnshare.judging.replies import refuses, yes_or_no
from attnshare.judging.stop_words import STOP_WORDS
from attnshare.judging.terms import Term, terms

SUPPORTED, UNSUPPORTED, CONTRADICTED, NO_CLAIM = "supported", "unsupported", "contradicted", "no_claim"
ANNOUNCES = regex.compile(r"\A#|[:?][*_\"”]*\Z")  # a heading, a line that leads up to a list, or a question
COURTESY = regex.compile(
    r"\A\W*(?:(?:sure|certainly|of course|okay|good luck|enjoy|thanks?(?: you)?)\W*\Z"
    r"|(?:sure\W+)?(?:(?:I )?hope th(?:is|at) helps|(?:please )?let me know|feel free|I'd be happy"
    r"|I apologi[sz]e\W*\Z))",
    regex.IGNORECASE,
)
GOES_ON = regex.compile(r"\b(?:but|however|although|because|as|only|except|though)\b|;", regex.IGNORECASE)
UNANSWERABLE = regex.compile(r"\A\W*unable to answer\b", regex.IGNORECASE)
LONGEST_ANNOUNCEMENT = 20  # words; a longer one may claim something on its way
NEAREST = 5  # so many of the documents' sentences may be the one that was copied
FEWEST_SHARED, LEAST_PART_SHARED = 3, 0.7  # of a sentence's terms, for it to be a copy

ENGLISH = frozenset(stopwords.STOPWORDS_EN_PLUS)
OTHER_LANGUAGES = [
    frozenset(getattr(stopwords, f"STOPWORDS_{name}")) - ENGLISH
    for name in ("GERMAN", "DUTCH", "FRENCH", "SPANISH", "PORTUGUESE", "ITALIAN", "SWEDISH", "NORWEGIAN", "TURKISH")
]


class Copy(NamedTuple):
    n_shared: int  # terms
    changed: list[Term]  # the numbers and names that it puts in place of the document's own


def ruling(sentence: str, documents: Documents) -> str | None:
    """Give a sentence's verdict where that is sure, and otherwise None."""
    said = terms(sentence)
    if _claims_nothing(sentence, said):
        return NO_CLAIM
    if spelt(said) in documents.spelt and not (len(said) == 1 and yes_or_no(sentence)):
        return SUPPORTED
    copies = [
        copy for place in documents.nearest(sentence)[:NEAREST] if (copy := _as_copy(said, documents.terms[place]))
    ]
    # Another sentence may have the changed value by chance. It counts only if it is as close a copy.
    closest = max(copies, key=lambda copy: (copy.n_shared, not copy.changed), default=None)
    return CONTRADICTED if closest and closest.changed else None


def _claims_nothing(sentence: str, said: Sequence[Term]) -> bool:
    if not said or COURTESY.match(sentence):
        return True
    if len(said) > LONGEST_ANNOUNCEMENT:
        return False
    declines = (refuses(sentence) or UNANSWERABLE.match(sentence)) and not GOES_ON.search(sentence)
    return bool(declines or ANNOUNCES.search(sentence))


def _as_copy(said: Sequence[Term], written: Sequence[Term]) -> Copy | None:
    """Say how a sentence copies a document's, or return None if it is no copy of it."""
    matcher = SequenceMatcher(None, list(map(_key, said)), list(map(_key, written)), autojunk=False)
    n_shared = sum(block.size for block in matcher.get_matching_blocks())
    steps = [step for step in matcher.get_opcodes() if step[0] == "replace"]
    changed = [
        said[first]
        for _, first, last, start, stop in steps
        if last - first <= 3 and _is_other_value(said[first:last], written[start:stop], written)
    ]
    n_changed = sum(last - first for _, first, last, *_ in steps if said[first] in changed)
    is_copy = n_shared >= max(FEWEST_SHARED, LEAST_PART_SHARED * (len(said) - n_changed))
    return Copy(n_shared, changed) if is_copy else None


def _key(term: Term) -> object:
    return term.text if term.value is None else term.value


def _is_other_value(ours: Sequence[Term], theirs: Sequence[Term], written: Sequence[Term]) -> bool:
    if len(ours) != len(theirs) or set(map(_key, ours)) & set(map(_key, written)):
        return False
    both = [*ours, *theirs]
    if all(any(map(str.isdigit, term.text)) for term in both):
        return True
    are_names = all(term.is_capitalized and term.text not in STOP_WORDS for term in both)
    # Any word has a capital at the start of a sentence. There a name shows by having two.
    is_mid_sentence = ours[0].start > 0 and theirs[0].start > 0
    return are_names and (len(ours) > 1 or is_mid_sentence) and ours[0].text[:3] != theirs[0].text[:3]


def is_english(text: str) -> bool:
    """Tell by its letters and its commonest words whether a text is English. A few words alone count as English."""
    words = regex.findall(r"\p{L}+", text[:20_000].lower())
    letters = "".join(words)
    if len(regex.findall(r"\P{Latin}", letters)) > 0.2 * len(letters):
        return False
    n_english = sum(word in ENGLISH for word in words)
    if max(sum(word in other for word in words) for other in OTHER_LANGUAGES) > max(n_english, 1):
        return False
    has_accents = sum(not word.isascii() for word in words) > 0.15 * len(words)
    return not (
        len(words) >= 6 and n_english < 0.05 * len(words) and (has_accents or len(words) >= 25 and '":' not in text)
    )
