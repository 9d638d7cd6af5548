"""Read what a reply does apart from naming things: it may refuse, deny, say yes or no, or pick an option."""

from collections.abc import Sequence
from string import ascii_uppercase

import regex

from attnshare.judging import denials, matching
from attnshare.judging.denials import NOT
from attnshare.judging.said import said
from attnshare.judging.stop_words import STOP_WORDS
from attnshare.judging.terms import terms
from attnshare.readers.messages.values import unescaped
from attnshare.sentences import ENDS_SENTENCE, sentences
from attnshare.text import Characters

MARKUP = regex.compile(
    r"\\(?:boxed|text\w*|math\w+)\b|\\[()\[\],!]|\\(?=[%$])|(?<!\d)\*\*|\*\*(?!\d)|(?<=\d)\{(?=,\})|(?<=\d\{,)\}"
)
COPIED_DOCUMENT = regex.compile(r"^ *Document \[\d+\] ?\(Title:.*", regex.MULTILINE)
FORMULA = regex.compile(r"\${1,2}(\\[^$]{1,200}|[^$\s]{1,200})\${1,2}")

_SOURCE = r"(?:documents?|texts?|context|passages?|results?|information|sources?|articles?|help cent(?:re|er)|they)"
REFUSAL = regex.compile(
    rf"""
      \b(?:I|we)\b [^.,;]{{0,12}}? {NOT} [^.,;]{{0,20}}?
        \b(?:know|find|answer|tell|determine|say|sure|see|help|provide|have\ (?:\w+\ ){{0,2}}(?:information|access))\b
    | \b{_SOURCE}\b [^.,;]{{0,24}}? {NOT} \ (?:\w+ly\ )?
        (?:say|state|mention|specify|tell|answer|cover|(?:provide|contain|give|include|have)\ [^.,;]{{0,24}}?
           (?:information|answer|details?))\b
    | \b(?:no|not\ enough|insufficient)\ (?:\w+\ )?(?:information|idea|mention|answer)\b
    | \bnone\ of\ the\ (?:\w+\ ){{0,2}}{_SOURCE}\b
    | {NOT}\ (?:be\ )?(?:\w+ly\ )?
        (?:mentioned|stated|specified|determined|answered|(?:given|provided|found)\ in\ the)\b
    | \A\W*(?:unknown|unanswerable|n/a|not\ sure)\W*\Z
    """,
    regex.VERBOSE | regex.IGNORECASE,
)
NEGATION = regex.compile(rf"{NOT}(?! only| until| just)|\b(?:no|neither|nor)\b(?![.,])", regex.IGNORECASE)
CLAUSE_END = regex.compile(
    r"[,;:!?\n，。；、]|\.(?=\s)|\b(?:but|however|although|though|mais|sondern|aber|sino|pero|mas|ma|maar|а)\b|而是",
    regex.IGNORECASE,
)
YES_OR_NO = regex.compile(
    r"(?:\A\W*|[,:;.\n]\W{0,12}|\banswer is\W{1,12})"
    r"(?:(yes)\b|(no)(?=\s*(?:[,.!;:\n—–(]|- |\Z)| (?:it|they|he|she|you|we|the)\b))",
    regex.IGNORECASE,
)

# "A" and "I" are also English words, so those count as options only before a word that no article could precede.
_LETTER = r"(?<![A-Za-z0-9'-])(?![AI] (?!(?:is|or|and|because)\b)[a-z])([A-Z])(?![A-Za-z0-9'-]|\.\w)"
_ALONE = r"(?!\)?,? (?:or|and) \(?[A-Z]\b)"
ANNOUNCED_LETTER = regex.compile(
    rf"(?i:(?:answer|(?:correct|right|best) (?:option|choice))(?: is| would be)?|答案[是为為]?)"
    rf"[\s:：*({{\"']*(?i:option )?{_LETTER}{_ALONE}"
)
ANNOUNCED_SMALL_LETTER = regex.compile(
    r"(?i:answer|option|choice)(?: is|:)[ :*(]{0,6}([a-z])(?=\)|[.*]{0,3} ?(?:\n|\Z))"
)
OPENING_LETTER = regex.compile(rf"\A\W*([A-Za-z]){_ALONE}(?:[):\]*}}]|\.(?!\w)|\s*\Z|\n)")
MARKED_LETTER = regex.compile(rf"(?i:option |choice |letter |\(){_LETTER}")
BARE_LETTER = regex.compile(_LETTER)


def plain(reply: str, answers: tuple[str, ...] = ()) -> str:
    """Give the words of a reply that are judged, without the marks of Markdown, LaTeX and JSON.

    A reply that copies out several documents has chosen none of them, so those lines do not count.
    """
    if len(COPIED_DOCUMENT.findall(reply)) > 1:
        reply = COPIED_DOCUMENT.sub("", reply)
    words = unescaped(said(reply, answers).last_answer)
    return MARKUP.sub("", FORMULA.sub(r"\1", words)).replace("’", "'").strip()


def refuses(reply: str) -> bool:
    """Tell whether a reply says that it cannot answer."""
    return bool(REFUSAL.search(reply))


def has_answered(question: str, reply: str) -> bool:
    """Tell whether a reply that was cut off had answered: a whole sentence has a new name or number, or comes twice."""
    whole = [reply[start:stop] for start, stop in sentences(reply) if ENDS_SENTENCE.search(reply[start:stop])]
    known = {term.text for term in terms(question)} | STOP_WORDS
    new = [term for sentence in whole for term in terms(sentence) if term.text not in known]
    names_something = any(term.value is not None or (term.is_capitalized and term.start > 0) for term in new)
    return names_something or len(set(whole)) < len(whole)


def is_negative(text: str) -> bool:
    return bool(NEGATION.search(text))


def is_denied(reply: str, place: Characters) -> bool:
    """Tell whether the clause around some words of a reply denies them, or says that they are not known."""
    clause = CLAUSE_END.split(reply[max(place[0] - 200, 0) : place[0]])[-1]
    is_doubted = refuses(clause) and bool(regex.search(r"\b(?:whether|if|that)\b", clause))
    return is_doubted or bool(denials.BEFORE.search(clause[-80:]) or denials.AFTER.match(reply, place[1]))


def yes_or_no(text: str) -> str | None:
    """Find the first "yes" or "no" that stands as an answer. The "no" of "no idea" does not."""
    match = YES_OR_NO.search(text)
    return match and (match[1] or match[2]).lower()


def picked_option(reply: str, options: Sequence[str]) -> int | None:
    """Find which option a reply picks, by its letter or else by its text. Return None if it picks none, or several."""
    letters = ascii_uppercase[: len(options)]

    def named_by(pattern: regex.Pattern) -> list[int]:
        matches = [match for match in pattern.finditer(reply) if not is_denied(reply, match.span(1))]
        return [letters.index(match[1].upper()) for match in matches if match[1].upper() in letters]

    if surest := named_by(ANNOUNCED_LETTER) or named_by(ANNOUNCED_SMALL_LETTER) or named_by(OPENING_LETTER):
        return surest[-1]
    stated = [index for index, option in enumerate(options) if _states_option(reply, option)]
    # Of "York" and "New York", a reply that says "New York" picks the second alone.
    longest = [i for i in stated if not any(i != j and matching.states(options[j], [options[i]]) for j in stated)]
    is_hedged = regex.search(r"\b[A-Z]\)? or (?i:option )?\(?[A-Z]\b", reply)
    picked = set(named_by(MARKED_LETTER) or longest or named_by(BARE_LETTER))
    return picked.pop() if len(picked) == 1 and not is_hedged else None


def _states_option(reply: str, option: str) -> bool:
    if option.strip(" .").lower() in ("yes", "no"):
        return yes_or_no(reply) == option.strip(" .").lower()
    return any(not is_denied(reply, place) for place in matching.places(reply, option))
