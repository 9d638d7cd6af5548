"""The rules that compare a reply with one answer, where words and numbers settle the matter.

A small model of meaning is unreliable on numbers, codes and names, so these rules come first under every judge.
"""

from collections.abc import Iterator
from itertools import pairwise

import regex

from attnshare.judging import matching, replies
from attnshare.judging.stop_words import STOP_WORDS
from attnshare.judging.terms import Term, terms
from attnshare.judging.units import is_unit

LONGEST_ITEM = 4  # terms, in one item of an answer that is a list
LONGEST_PHRASE = 8  # terms; a longer answer may have a number that is beside its point
STEM_LETTERS = 5
ITEM_SEPARATOR = regex.compile(r",? (?:and|&) |[,;] |\n")
TITLES = {"mr", "mrs", "ms", "dr", "prof", "professor", "sir", "president", "king", "queen", "general", "saint", "st"}


def ruling(question: str, answer: str, reply: str) -> bool | None:
    """Tell whether a plain reply gives an answer. Return None where that depends on what the two mean."""
    if not reply:
        return False
    if replies.refuses(answer) and not replies.yes_or_no(answer):
        return replies.refuses(reply) or matching.states(reply, [answer])
    if wanted := opening_yes_or_no(answer):
        said = replies.yes_or_no(reply)
        if said not in (None, wanted):
            return False
        if said and len(terms(answer)) == 1:
            return True
    elif found := matching.places(reply, answer):
        may_deny = not replies.is_negative(question) and not replies.is_negative(answer)
        return not (may_deny and all(replies.is_denied(reply, place) for place in found))
    wanted_terms, said_terms = matching.answer_terms(answer), terms(reply)
    if len(wanted_terms) == 1 and len(wanted_terms[0].text) == 1:  # no other words mean a lone letter
        return False
    if len(wanted_terms) == 2 and is_unit(wanted_terms[1].text) and len(said_terms) == 1:  # the unit goes unsaid
        return said_terms[0].value is not None and matching.states(answer, [reply])
    if (listed := _ruling_on_list(question, answer, reply)) is not None:
        return listed
    if has_other_value(question, answer, reply) or _has_other_name(question, answer, reply):
        return False
    if replies.refuses(reply) and coverage(question, answer, reply) < 1:
        return False
    return None


def opening_yes_or_no(answer: str) -> str | None:
    """Give the "yes" or the "no" with which an answer opens, if it does."""
    match = regex.match(r"\W*(yes|no)\s*(?:[,.!;:—–]|- |\Z)(?! ?\d)", answer, regex.IGNORECASE)
    return match and match[1].lower()


def items_of(answer: str) -> list[str]:
    """Split an answer such as "Visa, Mastercard and PayPal" into its items. Any other answer has none."""
    items = [item for item in ITEM_SEPARATOR.split(answer) if terms(item)]
    is_list = len(items) > 2 or (len(items) == 2 and bool(regex.search(r" (?:and|&) |;", answer)))
    are_short = all(len(matching.answer_terms(item)) <= LONGEST_ITEM for item in items)
    return items if is_list and are_short and not opening_yes_or_no(answer) else []


def _ruling_on_list(question: str, answer: str, reply: str) -> bool | None:
    """A list is given if all of its items are, in any order. It is not if one item is wholly absent."""
    items = items_of(answer)
    rulings = [ruling(question, item, reply) for item in items]
    if not any(rulings):
        return None
    if all(rulings):
        return True
    absent = [item for item, given in zip(items, rulings, strict=True) if not coverage("", item, reply) and not given]
    return False if absent or False in rulings else None


def _is_value(term: Term) -> bool:
    """Tell whether a term is a number or a code, which a reply must give exactly."""
    return term.text[-1] in "+-#" or any(character.isdigit() for character in term.text)


def has_other_value(question: str, answer: str, reply: str) -> bool:
    """Tell whether a reply lacks a number or a code of the answer, and either has another one or needs that one."""
    asked = {term.text for term in terms(question)}
    wanted = matching.answer_terms(answer)
    given_at: list[tuple[int, int]] = []
    n_missing = 0
    for index, term in enumerate(wanted):
        if not _is_value(term) or term.text in asked:
            continue
        has_unit = term.value is not None and index + 1 < len(wanted) and is_unit(wanted[index + 1].text)
        found = list(matching.places_of_terms(reply, wanted[index : index + 1 + has_unit]))
        if has_unit and not found and terms(reply) and terms(reply)[-1].value == term.value:
            found = [(terms(reply)[-1].start, terms(reply)[-1].stop)]  # the unit goes without saying
        if bound := matching.bound_before(answer, term.start):
            allowed = (bound,) if answer.lstrip()[0] in "<>≤≥" else (bound, None)
            found = [place for place in found if matching.bound_before(reply, place[0]) in allowed]
        given_at += found
        n_missing += not found
    if not n_missing:
        return False
    others = [term for term in terms(reply) if _is_value(term) and term.text not in asked]
    given_characters = {character for place in given_at for character in range(*place)}
    others = [term for term in others if term.start not in given_characters]
    return bool(others) or (not given_at and len(wanted) <= LONGEST_PHRASE)


def is_name(answer: str) -> bool:
    return all(term.is_capitalized or term.text in STOP_WORDS for term in terms(answer))


def _has_other_name(question: str, answer: str, reply: str) -> bool:
    """Tell whether a reply has another name where the answer has one, as "Colm Dunmow" has for "Rhea Dunmow"."""
    wanted, said = matching.answer_terms(answer), terms(reply)
    known = {term.text for term in (*wanted, *terms(question))} | TITLES
    said_words = {term.text for term in said}
    is_in_lower_case = answer.islower()
    for side in (-1, 1):
        standing_by: dict[str, dict[object, tuple[Term, Term]]] = {}  # each distinct pair, by its second term
        for other, beside in _pairs(said, reply, side):
            if other.is_capitalized and other.text not in known:
                standing_by.setdefault(beside.text, {})[other.text, beside.is_capitalized] = other, beside
        for name, neighbour in _pairs(wanted, answer, side):
            is_proper = name.is_capitalized and (name.start > 0 or len(wanted) <= LONGEST_ITEM)
            if name.text in said_words or name.text in TITLES or neighbour.text in STOP_WORDS:
                continue
            for other, beside in standing_by.get(neighbour.text, {}).values():
                is_new = other.text not in STOP_WORDS or len(other.text) == 1
                is_initial = other.text == name.text[0] or name.text == other.text[0]
                are_names = is_proper or (beside.is_capitalized and is_in_lower_case)
                if are_names and is_new and not is_initial:
                    return True
    return False


def _pairs(found: tuple[Term, ...], text: str, side: int) -> Iterator[tuple[Term, Term]]:
    """Pair each term with its neighbour on one side, where only a space or a hyphen parts them."""
    for one, after in pairwise(found):
        if text[one.stop : after.start] in " -":
            yield (one, after) if side > 0 else (after, one)


def stems(text: str) -> set[str]:
    """Give the first letters of each word that carries meaning, so that "refunds" and "refunded" are one."""
    words = [term.text for term in terms(text) if term.text not in STOP_WORDS]
    return {(word.rstrip("es") or word)[:STEM_LETTERS] if word.isalpha() else word for word in words}


def coverage(question: str, answer: str, text: str) -> float:
    """Give the part of an answer's words that a text has. Words that the question has too do not count."""
    wanted = stems(answer) - stems(question) or stems(answer)
    return len(wanted & stems(text)) / len(wanted) if wanted else 0.0
