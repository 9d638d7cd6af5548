"""Find where a text states an answer: where the answer's terms stand in the text in a row."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import regex

from attnshare.judging.terms import Term, spelling, terms
from attnshare.judging.units import CURRENCIES, are_same_amount, differ_by_case, is_unit
from attnshare.text import Characters

ARTICLE = regex.compile(r"\A\W*(?:an?|the) (?=\W*\w)", regex.IGNORECASE)
# Arabic and Hebrew join words such as "in" and "and" to the word after them.
JOINED_PREFIX = regex.compile(r"[وف]?[بكل]?|ו?[בכלמשה]{0,2}")
BOUNDS = {
    "<": regex.compile(r"(?:<=?|\b(?:(?:less|fewer) than|under|below|at most|up to)) ?\Z", regex.IGNORECASE),
    ">": regex.compile(r"(?:>=?|\b(?:(?:more|greater) than|over|above|at least)) ?\Z", regex.IGNORECASE),
}
NOTHING = Term("", 0, 0)


@lru_cache(maxsize=1024)
def answer_terms(answer: str) -> tuple[Term, ...]:
    """Give an answer's terms, without its leading article."""
    found = terms(answer)
    return found[1:] if len(found) > 1 and ARTICLE.match(answer) else found


def states(text: str, answers: Iterable[str]) -> bool:
    """Tell whether a text states any of these answers. "1990" does not state 19, and "3.5" does not state 35."""
    return any(places(text, answer) for answer in answers)


def places(text: str, answer: str) -> list[Characters]:
    """Find the (start, stop) of each place where a text states an answer."""
    wanted = answer_terms(answer)
    if not wanted or [term.text for term in wanted] == ["a"]:
        # A lone sign such as "+", or a letter that is also a word, must stand as it is.
        alone = rf"(?<![^\s(*]){regex.escape(answer.strip())}(?=[.,;:)*]*(?!\S))"
        return [match.span() for match in regex.finditer(alone, text)] if answer.strip() else []
    if not _may_hold(text, wanted):
        return []
    return [place for place in places_of_terms(text, wanted) if _bounds_agree(answer, wanted[0], text, place[0])]


def _may_hold(text: str, wanted: Sequence[Term]) -> bool:
    """Pass over a text that lacks one of an answer's long words, since cutting it into terms is slow."""
    if any(term.text[-1].isdigit() or term.text[0].isdigit() for term in wanted):
        return True
    long_words = [term.text for term in wanted if len(term.text) > 7 or (term.is_capitalized and len(term.text) > 3)]
    spelt = text.lower() if text.isascii() else spelling(text)
    return all(word in spelt.replace(".", "") for word in long_words if word.isalpha() and word.isascii())


def places_of_terms(text: str, wanted: Sequence[Term]) -> Iterator[Characters]:
    found = terms(text)
    start = 0
    while start < len(found):
        stop = _end_of_match(wanted, found, start, text)
        if stop is None:
            start += 1
            continue
        matched = found[start:stop]
        yield min(term.start for term in matched), max(term.stop for term in matched)
        start = stop


def _end_of_match(wanted: Sequence[Term], found: Sequence[Term], start: int, text: str) -> int | None:
    """Return the index after the last of `found` that matches, if the wanted terms stand there from `start` on."""
    ours, theirs = 0, start
    while ours < len(wanted):
        term, other = wanted[ours], _at(found, theirs)
        if term.value is None or other.value is None:
            step = (1, 1) if _is_same_word(term, other, text) else None
        else:
            step = _match_of_numbers(term, _at(wanted, ours + 1), other, _at(found, theirs + 1))
        if step is None:
            return None
        ours += step[0]
        theirs += step[1]
    return theirs


def _at(found: Sequence[Term], index: int) -> Term:
    return found[index] if index < len(found) else NOTHING


def _is_same_word(term: Term, other: Term, text: str) -> bool:
    if term.text == other.text:
        return True
    if not term.text.isascii():
        written = other.text.replace("لل", "لال", 1)  # after ل, the Arabic article loses its first letter
        return written.endswith(term.text) and bool(JOINED_PREFIX.fullmatch(written.removesuffix(term.text)))
    # A footnote's number may be joined to the last word of a clause.
    is_plain_word = len(term.text) > 3 and term.text.isalpha()
    return is_plain_word and other.text.rstrip("123456789") == term.text and text[other.stop :][:1] in (".", ",")


def _match_of_numbers(number: Term, unit: Term, other: Term, other_unit: Term) -> tuple[int, int] | None:
    """Compare two numbers, each with the word after it. If they match, give how many terms of each that took."""
    assert number.value is not None and other.value is not None
    after, other_after = unit.text, other_unit.text
    if unit.as_unit != other_unit.as_unit and are_same_amount(
        number.value, unit.as_unit, other.value, other_unit.as_unit
    ):
        return 2, 2
    if number.value != other.value or differ_by_case(unit.as_unit, other_unit.as_unit):
        return None
    # Version 3.10 is not version 3.1, but $3.50 is $3.5. The code 007 is not 7.
    is_whole = number.value == number.value.to_integral_value() and not any(
        map(_has_leading_zero, (number.text, other.text))
    )
    is_amount = number.text != other.text and (is_unit(after) or is_unit(other_after) or "0." in f"0{number.text}"[:3])
    if number.text != other.text and not is_whole and not is_amount:
        return None
    if (after in CURRENCIES) != (other_after in CURRENCIES) and "pound" not in (after, other_after):
        if after not in CURRENCIES:
            return 1, 2
        return (
            None if is_unit(other_after) else (2, 1)
        )  # the currency may go without saying, and no unit may replace it
    return 1, 1


def _has_leading_zero(digits: str) -> bool:
    return bool(regex.match(r"0\d", digits))


def _bounds_agree(answer: str, first: Term, text: str, start: int) -> bool:
    """Tell whether a number has the answer's bound, such as "<" or "more than", where the answer has one."""
    wanted = bound_before(answer, first.start)
    return first.value is None or wanted is None or bound_before(text, start) == wanted


def bound_before(text: str, start: int) -> str | None:
    before = text[max(start - 20, 0) : start].replace("≤", "<").replace("≥", ">")
    return next((bound for bound, pattern in BOUNDS.items() if pattern.search(before)), None)
