"""Mark the evidence in a prompt: the answer's own words in the gold, and the sentences that hold them.

A whole passage draws attention for many reasons, most of which have nothing to do with the answer. So by default only
those sentences are the needle.
"""

from collections.abc import Sequence
from dataclasses import replace

from attnshare.judging.judge import BY_WORDS
from attnshare.questions.wording import ANSWER_WORDS, Item
from attnshare.text import Characters, Text
from attnshare.writing_systems import sentences

EVIDENCE = ("sentence", "document")


def with_evidence(text: Text, items: Sequence[Item], answers: Sequence[str], evidence: str) -> Text:
    """Add the spans of the evidence to the text of these items. If no gold holds an answer, nothing is added."""
    words: list[Characters] = []
    needle: list[Characters] = []
    for item in (item for item in items if item.is_gold):
        passage = item.passage.text
        shift = text.text.rindex(passage, *text.spans[item.span][0])
        found = [place for answer in answers for place in BY_WORDS.places(passage, answer)]
        words += [(shift + start, shift + stop) for start, stop in found]
        for first, last in sentences(passage):
            if any(start < last and first < stop for start, stop in found):
                needle.append((shift + first, shift + last))
    if not words:
        return text
    spans = {**text.spans, ANSWER_WORDS: words}
    if evidence == "sentence":
        spans["needle"] = needle
    return replace(text, spans=spans)
