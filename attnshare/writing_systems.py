"""Words in any writing system.

Chinese, Japanese, Thai and their neighbours put no space between words.
"""

import re

_UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u2e80-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
)
_COMBINING_MARKS = "\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0970-\u0dff"
_LETTER = rf"[^\W_{_UNSPACED}]"  # or a digit, in a script with spaces
UNSPACED = re.compile(f"[{_UNSPACED}]")  # one character of a script without spaces
SURROGATE = re.compile(r"[\ud800-\udfff]")  # half of a pair, which is not valid text
# One character of a script without spaces, or else a word. A number is whole, with its sign and its separators.
WORD = re.compile(
    rf"[{_UNSPACED}](?<=\w)|(?:(?<!\S)-(?=\d))?(?:{_LETTER}|[{_COMBINING_MARKS}])+(?:[.,/:'’-]{_LETTER}+)*"
)


def words(text: str) -> list[str]:
    """Split a text into lower-case words. A possessive ending is dropped, and a hyphen separates two words."""
    found = WORD.findall(re.sub(r"['’]s\b", "", text.casefold()))
    return " ".join(found).replace("-", " ").split()


def space_after(text: str) -> str:
    """Return what separates a text from its next word: one space, or nothing where none is written."""
    if not text or text[-1].isspace() or text[-1] in "([{=" or UNSPACED.match(text[-1]):
        return ""
    return " "
