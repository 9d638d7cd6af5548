"""Cut a text into sentences. sentencex knows where they end, and this module knows what a line break means."""

import re
from collections.abc import Iterator
from itertools import pairwise

from sentencex import get_sentence_boundaries

from attnshare.text import Characters

PARAGRAPH = re.compile(r"^[^\S\n]*\S.*(?:\n[^\S\n]*\S.*)*", re.MULTILINE)
# A line that opens so is a heading, an item of a list, a row of a table, or a field such as "name: value".
OWN_LINE = re.compile(r"\s*(?:[#|>{}]|[-*+•] |\d+[.)] |\[\d+\]|\"?[\w-]+\"?(?:: | ?= ?)|Document \S+)")
ENDS_SENTENCE = re.compile(r"[.!?؟।。！？][\"'”’)\]]*\s*\Z")
NARROWEST_WRAP = 30  # characters
# English would end a sentence after "approx." and after the day in "am 9. März".
GOES_ON = re.compile(r"(?<=\d\. )[JFMASOND]|(?<=[a-z]\. )[a-z\d]")


def sentences(text: str) -> list[Characters]:
    """Find where each sentence starts and stops, without the white space around it.

    A line break ends a sentence, unless it only wraps running text. A row of a table is one sentence.
    """
    places = []
    for start, stop in _unwrapped_lines(text):
        line = re.sub(r"\s", " ", text[start:stop])
        for first, last in pairwise([*_starts(line), len(line)]):
            sentence = line[first:last]
            if sentence.strip():
                places.append((start + last - len(sentence.lstrip()), start + first + len(sentence.rstrip())))
    return places


def is_table_row(sentence: str) -> bool:
    return sentence.lstrip().startswith("|")


def _starts(line: str) -> list[int]:
    if is_table_row(line):
        return [0]
    line = line.encode(errors="replace").decode()  # sentencex refuses half of a surrogate pair
    starts = sorted({0, *(sentence["start_index"] for sentence in get_sentence_boundaries("en", line))})
    doubtful = {start for start in starts if GOES_ON.match(line, start)}
    if doubtful:  # its German rules know both of those, and are asked for a second opinion
        doubtful -= {sentence["start_index"] for sentence in get_sentence_boundaries("de", line)}
    return [start for start in starts if start not in doubtful]


def _unwrapped_lines(text: str) -> Iterator[Characters]:
    for paragraph in PARAGRAPH.finditer(text):
        lines = paragraph[0].split("\n")
        is_running_text = bool(ENDS_SENTENCE.search(lines[-1][-20:]))
        width = max(map(len, lines))
        start = stop = paragraph.start()
        for line, next_line in pairwise(lines):
            stop += len(line) + 1
            if not (is_running_text and _is_wrapped(line, next_line, width)):
                yield start, stop
                start = stop
        yield start, paragraph.end()


def _is_wrapped(line: str, next_line: str, width: int) -> bool:
    """Tell whether a line of running text ends only because the next word had no room on it."""
    if OWN_LINE.match(next_line) or line.lstrip()[0] in "#|":
        return False
    next_word = next_line.split()[0]
    is_full = len(line) >= NARROWEST_WRAP and len(line) + len(next_word) >= 0.8 * width
    return is_full or (next_word[0].islower() and not ENDS_SENTENCE.search(line[-20:]))
