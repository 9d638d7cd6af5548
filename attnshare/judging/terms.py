"""Cut a text into terms, the pieces by which a reply is compared with an answer.

A term is a word, a whole number, or one character of a script without spaces. Different spellings of one thing give the
same terms: "twenty-two" and "22", "$40" and "40 dollars", "March 9, 1931" and "9 March 1931". Each term knows where it
stands in the text.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache

import regex
from dateutil.parser import parserinfo
from text_to_num import Token, find_numbers

from attnshare.judging.units import CURRENCIES, is_unit
from attnshare.writing_systems import UNSPACED

SAME_MARKS = dict.fromkeys("‘’ʼ`´", "'") | dict.fromkeys("‐‑‒–−", "-") | {"٫": ".", "٬": ",", "≤": "<", "≥": ">"}
SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
LONGEST_SCALED = 16  # digits, in a number that a scale may follow
MONTHS = parserinfo()
MONTH_NAMES = [names[-1].lower() for names in MONTHS.MONTHS]
DEGREES = dict.fromkeys(["celsius", "centigrade", "c"], "°c") | dict.fromkeys(["fahrenheit", "f"], "°f")
SIGN_WORDS = {"positive": "+", "negative": "-", "plus": "+", "minus": "-"}
BEFORE_PRONOUN = ("no", "the", "which", "any", "that", "this", "each", "every")  # after these, "one" is no number

# Korean joins particles to its words, so its syllables count one by one too.
_ONE_BY_ONE = rf"[{UNSPACED.pattern}\p{{Hangul}}]"
_ALPHANUMERIC = r"[\p{L}\p{M}\p{N}]"
_LETTER = rf"[{_ALPHANUMERIC}--{_ONE_BY_ONE}]"
TERM = regex.compile(
    rf"""
      (?P<citation> \[\^?\d{{1,3}}(?:[,-]\ ?\d{{1,3}})*\] | \b(?i:document|passage)s?\ \[?\d{{1,3}}\b\]? )
    | (?P<iso_date> \b\d{{4}}[-/](?:0[1-9]|1[012])[-/][0-3]\d\b )
    | (?P<sign> (?<![{_LETTER})%\-]) - )?                    # a sign, unless it joins two words or numbers
      (?: (?P<currency> \p{{Sc}} ) \ ? )?
      (?P<number> (?: \d{{1,3}} (?: (?:,\d{{3}})+ (?!,\d) | (?:\ \d{{3}})+ ) (?!\d) | \d+ ) (?:\.\d+)?
                | (?<![{_LETTER}.]) \.\d+ )
      (?! \d | [.:/]\d | ,\d{{1,2}}\b(?!,) ) (?P<suffix> {_LETTER}* )
    | (?P<initials> \b\p{{L}}\.(?:\ ?\p{{L}}\.)+ | \b(?:\p{{L}}\.)+\p{{L}}\b )
    | [零〇一二两三四五六七八九十百千万亿]+                   # a number in Chinese characters
    | [{_ALPHANUMERIC}&&{_ONE_BY_ONE}]
    | \b[A-Z]{{1,2}}- (?!{_LETTER}|-)                        # the blood group O- is not O
    | {_LETTER} [{_LETTER}\p{{Cf}}]*
      (?: (?<=\d) [.,:] \d {_LETTER}* | (?<=\b\d+) /\d+\b (?!/) (?<!/\d+/\d+) | (?<=n) 't\b )*   # 1.2.3, 1/2, don't
      (?: (?<=\p{{L}}) [+\#]+ (?!{_LETTER}) )?               # C++ and C# are not C
      (?: 's\b )?
    | °[CF]\b | [%&\p{{Sc}}]
    """,
    regex.VERBOSE | regex.V1,
)
NUMBERED_LINE = regex.compile(r"^[ \t]*\d{1,2}[.)](?=[ \t]+\S)", regex.MULTILINE)
NOT_SPELLING = regex.compile(r"\p{Cf}|(?<=\p{Latin})\p{M}+|'s$")  # what is invisible, an accent, or a possessive
DAY = regex.compile(r"([12]?\d|3[01])(?:st|nd|rd|th)?")


@dataclass(frozen=True, slots=True)
class Term:
    text: str  # in lower case; a number has digits alone, with the decimals that were written
    start: int
    stop: int
    value: Decimal | None = None  # if it is a number
    is_capitalized: bool = False
    written: str = ""  # a word in its own letter case, which tells some units apart

    @property
    def as_unit(self) -> str:
        return self.written if self.written.lower() == self.text else self.text


@lru_cache(maxsize=256)
def terms(text: str) -> tuple[Term, ...]:
    plain = _in_plain_characters(text)
    if len(NUMBERED_LINE.findall(plain)) > 1:  # the numbers of a list's items say nothing
        plain = NUMBERED_LINE.sub(lambda number: " " * len(number[0]), plain)
    found = [term for match in TERM.finditer(plain) for term in _terms_of(match)]
    return tuple(_with_dates_in_order(_with_pairs_joined(_with_numbers_in_digits(found, plain))))


def _in_plain_characters(text: str) -> str:
    """Give each character one form, with one kind of quote, dash and digit. Every character keeps its place."""
    return text if text.isascii() else "".join(map(_plain_character, text))


@lru_cache(maxsize=2**14)
def _plain_character(character: str) -> str:
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    compatible = unicodedata.normalize("NFKC", SAME_MARKS.get(character, character))
    return SAME_MARKS.get(compatible, compatible) if len(compatible) == 1 else character


@lru_cache(maxsize=2**14)
def spelling(text: str) -> str:
    """Give a word the one spelling under which it is compared."""
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    return unicodedata.normalize("NFC", NOT_SPELLING.sub("", decomposed))


def _terms_of(match: regex.Match) -> list[Term]:
    start, stop = match.span()
    if match["citation"]:
        return []
    if match["iso_date"]:
        year, month, day = map(int, regex.split("[-/]", match[0]))
        return [
            _number(str(day), start, stop),
            Term(MONTH_NAMES[month - 1], start, stop),
            _number(str(year), start, stop),
        ]
    if match["number"]:
        return _number_with_unit(match)
    word = spelling(match[0])
    if match["initials"]:
        word = word.replace(".", "").replace(" ", "")
    word = {"%": "percent", "&": "and"}.get(word) or CURRENCIES.get(word, word)
    return [Term(word, start, stop, is_capitalized=match[0][0].isupper(), written=match[0])]


def _number(digits: str, start: int, stop: int) -> Term:
    return Term(digits, start, stop, Decimal(digits))


def _number_with_unit(match: regex.Match) -> list[Term]:
    """Read a number, and then the unit that is joined to it. A number with any other letters is a code, as 12b is."""
    start, stop = match.span()
    digits = (match["sign"] or "") + match["number"].replace(",", "").replace(" ", "")
    suffix = match["suffix"]
    if suffix and suffix.lower() not in ("am", "pm") and not is_unit(suffix, is_joined=True):
        return [Term(digits + spelling(suffix), start, stop)]
    number = _number(digits, start, match.end("number"))
    if suffix:
        return [number, Term(spelling(suffix), number.stop, stop, written=suffix)]
    if symbol := match["currency"]:
        return [number, Term(CURRENCIES.get(symbol, symbol), start, stop)]
    return [number]


class _Word(Token):
    """A term as text2num takes it. Words that are parted by more than a space or a hyphen are never one number."""

    def __init__(self, word: str, stands_apart: bool) -> None:
        self.word, self.stands_apart = word, stands_apart

    def text(self) -> str:
        return self.word

    def nt_separated(self, previous: Token) -> bool:
        return self.stands_apart

    def not_a_number_part(self) -> bool:
        return self.word == "o"  # text2num would read this letter as a zero


def _with_numbers_in_digits(found: list[Term], text: str) -> list[Term]:
    """Turn the numbers that are written in English words into digits."""
    stops = [0, *(term.stop for term in found)]
    words = [_Word(term.text, text[stop : term.start] not in " -") for stop, term in zip(stops, found, strict=False)]
    result: list[Term] = []
    done = 0
    for number in find_numbers(words, "en", 0):
        first, last = found[number.start], found[number.end - 1]
        before = found[number.start - 1].text if number.start else ""
        after = found[number.end].text if number.end < len(found) else ""
        is_pronoun = first is last and first.text == "one" and (before in BEFORE_PRONOUN or after == "of")
        follows_digits = text[max(first.start - 2, 0)].isdigit() and first.text in (*SCALES, "second")
        if is_pronoun or follows_digits:
            continue
        value = Decimal(number.text) if number.text.replace(".", "", 1).isdecimal() else None
        result += [*found[done : number.start], Term(number.text, first.start, last.stop, value)]
        done = number.end
    return result + found[done:]


def _with_pairs_joined(found: Sequence[Term]) -> list[Term]:
    """Make one term of "1.5 million", of "per cent", of "degrees Celsius", and of "O negative"."""
    result: list[Term] = []
    for term in found:
        previous = result[-1] if result else Term("", 0, 0)
        # A currency's sign stands before its number, and its term follows the number's.
        place = -2 if len(result) > 1 and previous.start == result[-2].start else -1
        value = result[place].value if result else None
        if term.text in SCALES and value is not None and len(result[place].text) < LONGEST_SCALED:
            result[place] = _number(f"{(value * SCALES[term.text]).normalize():f}", result[place].start, term.stop)
        elif (previous.text, term.text) == ("per", "cent"):
            result[-1] = Term("percent", previous.start, term.stop)
        elif previous.text in ("degree", "degrees") and term.text in DEGREES:
            result[-1] = Term(DEGREES[term.text], previous.start, term.stop)
        elif term.text in SIGN_WORDS and previous.is_capitalized and previous.text in ("a", "b", "ab", "o"):
            result[-1] = replace(previous, text=previous.text + SIGN_WORDS[term.text], stop=term.stop)
        else:
            result.append(term)
    return result


def _with_dates_in_order(found: Sequence[Term]) -> Iterator[Term]:
    """Write each date as its day and then its month's full name."""
    index = 0
    while index < len(found):
        three = found[index : index + 3]
        first, second, third = [*(term.text for term in three), "", ""][:3]
        if DAY.fullmatch(first) and MONTHS.month(third if second == "of" else second):
            n_terms = 3 if second == "of" else 2
            yield from _date(three[0], three[n_terms - 1])
        elif MONTHS.month(first) and DAY.fullmatch(second):
            n_terms = 2
            yield from _date(three[1], three[0])
        else:
            n_terms = 1
            yield three[0]
        index += n_terms


def _date(day: Term, month: Term) -> list[Term]:
    name = MONTH_NAMES[MONTHS.month(month.text) - 1]
    return [_number(day.text.rstrip("stndrh"), day.start, day.stop), replace(month, text=name)]
