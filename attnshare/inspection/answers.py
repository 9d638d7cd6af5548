"""A chunk's answer is the first new words of the model's reply that stand in the chunk. Made-up words do not count."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from attnshare.judging.stop_words import STOP_WORDS
from attnshare.question import Document
from attnshare.writing_systems import words

# These two were chosen on the tuning rows of experiments/inspection.
ANSWER_WORDS = 3
NEAR_COPY = 0.7  # the part of their words that two near-copies share
ABOUT_THE_PROMPT = {"based", "provided", "search", "results", "information", "document", "answer", "question"}
ABOUT_THE_PROMPT |= {"approximately", "given", "relevant", "according", "title", "list"}
EMPTY_WORDS = (STOP_WORDS | ABOUT_THE_PROMPT) - {"on", "off"}  # these answer nothing


@dataclass(frozen=True)
class ChunkAnswer:
    reply: str
    words: list[str]  # the words of the reply that count
    vocabulary: set[str]  # all the words of the chunk

    def absent_from(self, other: "ChunkAnswer") -> list[str]:
        """List this answer's words that the other chunk lacks."""
        return [word for word in self.words if word not in other.vocabulary]

    def is_near_copy_of(self, other: "ChunkAnswer") -> bool:
        """Tell whether two chunks have much the same words, with some replaced and not merely added."""
        ours, theirs = self.vocabulary, other.vocabulary
        if ours <= theirs or theirs <= ours:
            return False
        return 2 * len(ours & theirs) >= NEAR_COPY * (len(ours) + len(theirs))

    def opposes(self, other: "ChunkAnswer") -> bool:
        """Tell whether each chunk lacks the other's answer. Between near-copies, one side is enough."""
        ours, theirs = self.absent_from(other), other.absent_from(self)
        if ours and theirs and _has_number(ours) == _has_number(theirs):  # a year and a name can both be right
            return True
        return bool(ours or theirs) and self.is_near_copy_of(other)


def answer_of(question: str, passage: Document, replies: Sequence[str]) -> ChunkAnswer:
    """Find what the replies name in a passage: the words that they all share, or else those of the last reply.

    A passage that has a single number needs no reply.
    """
    asked = set(words(question))
    vocabulary = set(words(f"{passage.title} {passage.text}"))
    named = {reply: found for reply in replies if (found := _named_words(reply, asked, vocabulary))}
    if named:
        reply, found = named.popitem()
        shared = [word for word in found if all(word in others for others in named.values())]
        return ChunkAnswer(reply, shared or found, vocabulary)
    numbers = [word for word in set(words(passage.text)) - asked if _has_number([word])]
    if len(numbers) == 1:
        return ChunkAnswer(f"(nothing clear; its one number is {numbers[0]})", numbers, vocabulary)
    return ChunkAnswer("(nothing that stands in it)", [], vocabulary)


def _named_words(reply: str, asked: set[str], vocabulary: set[str]) -> list[str]:
    """Take the first new words of a reply's first sentence. They count if at least half of them stand in the chunk."""
    first_sentence = re.split(r"(?<=[a-z0-9]{2})\. ", reply)[0]
    asked_stems = {word[:5] for word in asked if not _has_number([word])}
    new = [
        word
        for word in dict.fromkeys(words(first_sentence))
        if word not in EMPTY_WORDS and word not in asked and word[:5] not in asked_stems
    ][:ANSWER_WORDS]
    found = [word for word in new if word in vocabulary]
    return found if 2 * len(found) >= len(new) else []


def _has_number(some_words: Sequence[str]) -> bool:
    return any(word.lstrip("-")[:1].isdigit() for word in some_words)
