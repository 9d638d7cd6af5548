"""Find which texts support an answer. This goes by words alone, so a question's gold is the same under any judge."""

from collections.abc import Sequence

from attnshare.judging import matching, replies, rules
from attnshare.question import Question
from attnshare.text import Characters

FEWEST_WORDS = 3  # an answer with so many words that carry meaning may be supported in other words than its own
ENOUGH_WORDS = 0.6  # the part of them that the text must then have
NEARLY_AS_APT = 0.6  # of several texts that state the answer, those count that have this part of the best one's aptness


def _findable(question: Question) -> list[str]:
    """List the answers that a text could support. A bare yes or no stands in none, and neither does a refusal."""
    answers = question.answers_in_words
    return [one for one in answers if one.strip(" .!").lower() not in ("yes", "no") and not replies.refuses(one)]


def answer_places(text: str, question: Question) -> list[Characters]:
    """Find where a text states one of a question's answers."""
    return [place for answer in _findable(question) for place in matching.places(text, answer)]


def supporting(texts: Sequence[str], question: Question, titles: Sequence[str] = ()) -> list[int]:
    """List the places of the texts that support an answer: by stating it, or else its items, or else its words."""
    headed = [f"{title}\n{text}" for title, text in zip(titles, texts, strict=True)] if titles else texts

    def aptness(place: int) -> int:
        return len(rules.stems(question.text) & rules.stems(headed[place]))

    def stating(answers: Sequence[str]) -> list[int]:
        holders = [place for place, text in enumerate(texts) if matching.states(text, answers)]
        if len(holders) < 2:
            return holders
        least = NEARLY_AS_APT * max(map(aptness, holders))
        return [place for place in holders if aptness(place) >= least]

    answers = _findable(question)
    if found := stating(answers):
        return found
    for answer in answers:
        by_item = [stating([item]) for item in rules.items_of(answer)]
        if by_item and all(by_item):
            return sorted(set.intersection(*map(set, by_item)) or set().union(*by_item))
        if len(rules.stems(answer)) >= FEWEST_WORDS and not rules.is_name(answer):
            coverages = [_coverage(question, answer, text) for text in headed]
            if max(coverages, default=0) >= ENOUGH_WORDS:
                return [max(range(len(texts)), key=lambda place: (coverages[place], aptness(place)))]
    return []


def _coverage(question: Question, answer: str, text: str) -> float:
    """Give the part of an answer's words that a text has. It is 0 if the text lacks one of the answer's numbers."""
    if rules.has_other_value(question.text, answer, text) or not rules.coverage(question.text, answer, text):
        return 0
    return max(rules.coverage("", answer, text), rules.coverage(question.text, answer, text))
