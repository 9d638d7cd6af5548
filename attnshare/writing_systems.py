"""Words and sentences in any script. Chinese, Japanese, Thai and their neighbours put no space between words."""

import re

_UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u2e80-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
)
UNSPACED = re.compile(f"[{_UNSPACED}]")
# A word, or one character of a script without spaces. A number is whole, with its sign and its separators.
WORD = re.compile(
    rf"[{_UNSPACED}](?<=\w)|(?:(?<!\S)-(?=\d))?(?:[^\W_{_UNSPACED}]|[\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0970-\u0dff])+"
    rf"(?:[.,/:'’-][^\W_{_UNSPACED}]+)*"
)
SENTENCE_END = re.compile(r"""(?<!\b[A-Z])(?<!\b(?:Mr|Dr|St|Jr|No|vs))[.!?؟।]+["'”’)\]]*(?=\s)|[。！？]+[”」』]*|\n""")


def words(text: str) -> list[str]:
    """Without case, possessives or hyphens."""
    return " ".join(WORD.findall(re.sub(r"['’]s\b", "", text.casefold()))).replace("-", " ").split()


def sentences(text: str) -> list[tuple[int, int]]:
    """Where each sentence or line starts and stops, without the white space around it."""
    places, start = [], 0
    for stop in [*(match.end() for match in SENTENCE_END.finditer(text)), len(text)]:
        own = text[start:stop]
        if own.strip():
            places.append((stop - len(own.lstrip()), start + len(own.rstrip())))
        start = stop
    return places
