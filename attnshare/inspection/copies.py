"""Tell whether near-copies differ in the answer. A reader often misses the few words that tell them apart.

So those words are scored as the answer, with their chunk alone. They count if they are likely, and likely because of
the question. Their score is their log-probability, plus what it gains over a blank question. A copy that changes some
other fact fails this test.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from attnshare.judging.stop_words import STOP_WORDS
from attnshare.question import Document, Question
from attnshare.questions.prompts import scoring_prompt
from attnshare.questions.style import BLANK_QUESTION, LEAD_IN, Style
from attnshare.rounds import Step
from attnshare.writing_systems import WORD, words

NEAR_COPY = 0.7  # the part of their words that two near-copies share
EMPTY_WORDS = STOP_WORDS - {"on", "off"}  # these answer nothing
MOST_CHANGES = 8
Pair = tuple[int, int]  # the indices of two passages


def changes_between(question: str, one: Document, other: Document) -> list[str]:
    """List the phrases that one chunk has in place of another's, if the two are near-copies."""
    ours, theirs = (set(words(f"{chunk.title} {chunk.text}")) for chunk in (one, other))
    if ours <= theirs or theirs <= ours or 2 * len(ours & theirs) < NEAR_COPY * (len(ours) + len(theirs)):
        return []
    return _changed_phrases(one.text, theirs | EMPTY_WORDS | set(words(question)))


def _changed_phrases(text: str, known: Collection[str]) -> list[str]:
    """List the first word of each stretch of a text that is not among the known words.

    Each is also listed with the word before it, for a date such as "4 June" in which only the month has changed.
    """
    found = list(WORD.finditer(text))
    is_new = [any(word not in known for word in words(match[0])) for match in found]
    changes: dict[tuple[str, str], None] = {}
    for index, match in enumerate(found):
        if is_new[index] and (index == 0 or not is_new[index - 1]):
            changes[match[0], text[found[max(index - 1, 0)].start() : match.end()]] = None
    return [phrase for change in list(changes)[:MOST_CHANGES] for phrase in change]


def scores_as_answer(question: Question, style: Style, phrases: Mapping[Pair, list[str]]) -> Step[dict[Pair, float]]:
    """For each pair (i, j), give the best score as the answer among the phrases that passage i has and j lacks."""
    phrases = {pair: of_pair for pair, of_pair in phrases.items() if of_pair}
    tried: dict[int, list[str]] = {}
    for (index, _), of_pair in phrases.items():
        tried[index] = list(dict.fromkeys([*tried.get(index, ()), *of_pair]))
    readings = yield [
        scoring_prompt(Question(asked, (question.documents[index],)), replace(style, lead_in=LEAD_IN), answers)
        for index, answers in tried.items()
        for asked in (question.text, BLANK_QUESTION)
    ]
    scores = {}
    for (index, answers), asked, blank in zip(tried.items(), readings[::2], readings[1::2], strict=True):
        for phrase, log_prob, prior in zip(answers, asked.log_probs, blank.log_probs, strict=True):
            scores[index, phrase] = log_prob + (log_prob - prior)
    return {pair: max(scores[pair[0], phrase] for phrase in of_pair) for pair, of_pair in phrases.items()}
