"""Tell whether a text states an answer, in whole words and whole numbers.

Both are cut into terms, and the answer's terms must stand in the text in a row. A term is a word, a number with its
sign and decimal point, or one character of a script that puts no spaces between its words.
"""

import unicodedata
from bisect import bisect_left
from collections.abc import Iterable
from functools import lru_cache

import regex

from attnshare.writing_systems import UNSPACED

SAME_MARKS = str.maketrans(dict.fromkeys("‘’ʼ`´", "'") | dict.fromkeys("‐‑‒–−", "-") | {"٫": ".", "٬": ","})
ARTICLES = ("a", "an", "the")
# Korean joins particles to its words, so its syllables count one by one too.
_ONE_BY_ONE = rf"[{UNSPACED.pattern}\p{{Hangul}}]"
_ALPHANUMERIC = r"[\p{L}\p{M}\p{N}]"
_LETTER = rf"[{_ALPHANUMERIC}--{_ONE_BY_ONE}]"
TERM = regex.compile(
    rf"""
    [{_ALPHANUMERIC}&&{_ONE_BY_ONE}]
    | (?: (?<![{_LETTER})%-]) - \p{{Sc}}? (?=\.?\d) )?     # a sign, unless it joins two words or numbers
      (?: (?<![{_LETTER}.]) \. (?=\d) )?                   # the point of .5
      {_LETTER}+
      (?: (?<=\d) [.,:/] \d {_LETTER}* | (?<=n) 't\b )*    # 3.5 and 1,000 are one term, and so is don't
      (?: (?<=\p{{L}}) [+\#]+ (?!{_LETTER}) )?             # C++ and C# are not C
    """,
    regex.VERBOSE | regex.V1,
)
INITIALS = regex.compile(r"\b\p{L}\.(?: ?\p{L}\.)+|\b(?:\p{L}\.)+\p{L}\b")
POSSESSIVE = regex.compile(r"'s\b")
INVISIBLE = regex.compile(r"\p{Cf}")
THOUSANDS = regex.compile(r"-?\d{1,3}(?:,\d{3})+(?:\.\d+)?")
DECIMAL = regex.compile(r"(-?)(\d*)\.(\d+)")


def folded(text: str) -> str:
    """Give a text one spelling: in Unicode's compatible form, in lower case, and with one kind of quote and dash."""
    if not text.isascii():
        text = INVISIBLE.sub("", unicodedata.normalize("NFKC", text.translate(SAME_MARKS))).translate(SAME_MARKS)
        text = regex.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0])), text)
    return text.casefold()


def terms(text: str) -> list[str]:
    """Cut a text into the terms by which it is compared. "U.S." becomes "us", and "1,000.50" becomes "1000.5"."""
    text = INITIALS.sub(lambda initials: initials[0].replace(".", "").replace(" ", ""), folded(text))
    return [term for found in TERM.findall(POSSESSIVE.sub("", text)) for term in _plain_numbers(found)]


def _plain_numbers(term: str) -> list[str]:
    if term.isalnum():
        return [term]
    term = regex.sub(r"\p{Sc}", "", term)
    if THOUSANDS.fullmatch(term):
        term = term.replace(",", "")
    elif term.count(",") > 1 or term.count("/") > 1:  # a list without spaces, or a date
        return list(regex.split("[,/]", term))
    if number := DECIMAL.fullmatch(term):
        sign, whole, decimals = number.groups()
        return [f"{sign}{whole or 0}.{decimals}".rstrip("0").removesuffix(".")]
    return [term]


@lru_cache(maxsize=1024)
def _answer_terms(answer: str) -> list[str]:
    found = terms(answer)
    return found[1:] if len(found) > 1 and found[0] in ARTICLES else found


@lru_cache(maxsize=1024)
def _sure_parts(answer: str) -> list[str]:
    """List the runs of letters and of digits that every spelling of an answer has, apart from its separators."""
    return [part.lstrip("0") for part in regex.findall(r"\p{L}+|\d+", " ".join(_answer_terms(answer)))]


def states(text: str, answers: Iterable[str]) -> bool:
    """Tell whether a text states any of these answers. "1990" does not state 19, and "3.5" does not state 35."""
    return any(_states_one(text, answer) for answer in answers)


def places(text: str, answer: str) -> list[tuple[int, int]]:
    """Find the (start, stop) of each place where a text states an answer."""
    edges = [match.span() for match in regex.finditer(rf"{TERM.pattern}|\S", text, TERM.flags)]
    found = []
    while edges and _states_one(text[edges[0][0] :], answer):
        last = bisect_left(edges, True, key=lambda edge: _states_one(text[edges[0][0] : edge[1]], answer))
        stop = edges[last][1]
        first = bisect_left(edges, True, hi=last + 1, key=lambda edge: not _states_one(text[edge[0] : stop], answer))
        found.append((edges[first - 1][0], stop))
        edges = edges[last + 1 :]
    return found


def _states_one(text: str, answer: str) -> bool:
    wanted = _answer_terms(answer)
    if not wanted or wanted == ["a"]:  # a lone sign such as "+", or a letter that is also a word, must stand as it is
        return answer.strip() in (word.strip(".,;:()*") or word for word in text.split())
    # Cutting a text into terms is slow. Most passages can be passed over, since they lack some part of the answer.
    squeezed = folded(text).replace(".", "").replace(",", "").replace(" ", "")
    if not all(part in squeezed for part in _sure_parts(answer)):
        return False
    return f" {' '.join(wanted)} " in f" {' '.join(terms(text))} "
