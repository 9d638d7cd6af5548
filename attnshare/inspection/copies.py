"""Whether near-copies differ in the answer. A model's free reply often misses the few words that tell them apart.

So those words are scored as the answer, with their chunk alone. They count if they are likely, and likely because of
the question: their log-probability, plus what it gains over a blank question. A copy that changes another fact fails.
"""

from collections.abc import Collection, Mapping, Sequence

from attnshare.questions.prompts import BLANK, Asker, Step
from attnshare.questions.wording import Passage
from attnshare.writing_systems import WORD, words

MOST_CHANGES = 8
Pair = tuple[int, int]


def changed(text: str, known: Collection[str]) -> list[str]:
    """How each stretch of new words begins; and the same from a word earlier, as for a date whose day alone changed."""
    found = list(WORD.finditer(text))
    new = [any(word not in known for word in words(match[0])) for match in found]
    starts = [i for i in range(len(found)) if new[i] and not (i and new[i - 1])]
    pairs = dict.fromkeys((found[i][0], text[found[max(i - 1, 0)].start() : found[i].end()]) for i in starts)
    return [phrase for pair in list(pairs)[:MOST_CHANGES] for phrase in pair]


def answering(
    asker: Asker, question: str, passages: Sequence[Passage], phrases: Mapping[Pair, list[str]]
) -> Step[dict[Pair, float]]:
    """For a pair (i, j), the best score as the answer among the phrases that i has, and j lacks."""
    tried: dict[int, dict[str, None]] = {}
    for (i, _), own in phrases.items():
        if own:
            tried.setdefault(i, {}).update(dict.fromkeys(own))
    readings = yield [
        asker.scoring(asker.text(text, [passages[i]], lead_in=True), list(own), asker.chat)
        for i, own in tried.items()
        for text in (question, BLANK)
    ]
    scores = {
        (i, phrase): 2 * log_prob - prior
        for (i, own), asked, blank in zip(tried.items(), readings[::2], readings[1::2], strict=True)
        for phrase, log_prob, prior in zip(own, asked.log_probs, blank.log_probs, strict=True)
    }
    return {(i, j): max(scores[i, phrase] for phrase in own) for (i, j), own in phrases.items() if own}
