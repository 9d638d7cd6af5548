"""Where two texts differ, word by word. Case and punctuation do not count."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property

from bm25s.stopwords import STOPWORDS_EN_PLUS

WORD = re.compile(r"(?:(?<!\S)-(?=\d))?[^\W_]+(?:[.,/:'’-][^\W_]+)*")
MOST_CHANGES = 24


@dataclass(frozen=True)
class Words:
    text: str

    @cached_property
    def found(self) -> list[re.Match[str]]:
        return list(WORD.finditer(self.text))

    @cached_property
    def plain(self) -> list[str]:
        return [match[0].lower() for match in self.found]

    @cached_property
    def content(self) -> set[str]:
        """Without the words that say nothing alone. A yes or a no can be a whole answer."""
        return set(self.plain) - (set(STOPWORDS_EN_PLUS) - {"no", "not", "on", "off"})

    def phrase(self, start: int, stop: int) -> str:
        return self.text[self.found[start].start() : self.found[stop - 1].end()]

    def marked(self, differing: set[int]) -> list[tuple[str, bool]]:
        """The whole text in pieces, with a flag on those that differ."""
        pieces, done = [], 0
        for start in sorted(i for i in differing if i - 1 not in differing):
            stop = next(i for i in range(start, len(self.found) + 1) if i not in differing)
            pieces += [(self.text[done : self.found[start].start()], False), (self.phrase(start, stop), True)]
            done = self.found[stop - 1].end()
        return [*pieces, (self.text[done:], False)]


def overlap(one: Words, other: Words) -> float:
    """The fraction of the two vocabularies that they have in common."""
    return 2 * len(set(one.plain) & set(other.plain)) / max(len(set(one.plain)) + len(set(other.plain)), 1)


def changes(one: Words, other: Words) -> list[tuple[range, range]]:
    opcodes = SequenceMatcher(None, one.plain, other.plain, autojunk=len(other.plain) > 2000).get_opcodes()
    return [(range(a, b), range(c, d)) for tag, a, b, c, d in opcodes if tag != "equal"]


def replacements(one: Words, other: Words, question: Words) -> list[str]:
    """How each phrase begins that `one` has where `other` has another. Any of them could be a changed answer."""
    every = changes(one, other)
    elsewhere = {other.plain[i] for _, theirs in every for i in theirs}
    phrases = []
    for own, theirs in every:
        new = ({one.plain[i] for i in own} & one.content) - question.content
        moved = new <= elsewhere and not len(own) == len(theirs) == 1  # two values may have swapped places
        if new and theirs and not moved:
            # The answer may begin a word earlier, as in a date whose day alone changed.
            starts = {own.start, max(own.start - 1, 0)}
            phrases.append([one.phrase(start, min(own.stop, own.start + 2)) for start in sorted(starts)])
    return list(dict.fromkeys(phrase for pair in phrases[:MOST_CHANGES] for phrase in pair))


def has_digit(word: str) -> bool:
    return any(map(str.isdigit, word))


def candidates(text: Words, question: Words) -> list[str]:
    """Words of a text that could begin its answer: numbers and names first."""
    words = dict.fromkeys(match[0] for match in text.found if match[0].lower() in text.content - question.content)
    return sorted(words, key=lambda word: (not has_digit(word), word.islower()))[:MOST_CHANGES]
