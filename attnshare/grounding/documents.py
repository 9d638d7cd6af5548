"""Documents as sentences and words, to be set against a reply's. The rules and the features both go by these."""

import textwrap
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from itertools import groupby

from attnshare.judging.rules import stems
from attnshare.judging.terms import Term, terms
from attnshare.sentences import sentences

LONGEST_PIECE = 600  # characters; a longer sentence, such as a JSON record, is cut into pieces


def _pieces(text: str) -> Iterator[str]:
    for start, stop in sentences(text):
        yield from textwrap.wrap(text[start:stop], LONGEST_PIECE, break_on_hyphens=False)


def spelt(found: Sequence[Term]) -> str:
    """Write terms so that `in` finds a run of whole ones."""
    return f" {' '.join(term.text for term in found)} "


class Documents:
    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = tuple(texts)
        pieces = [(number, piece) for number, text in enumerate(texts) for piece in _pieces(text)]
        self.owners = [number for number, _ in pieces]
        self.sentences = [piece for _, piece in pieces]
        self.terms = list(map(terms, self.sentences))
        self.stems = list(map(stems, self.sentences))
        self.spelt = spelt([term for found in self.terms for term in found])
        self.words = set(self.spelt.split())
        self.values = {term.value for found in self.terms for term in found}
        self.n_with_stem = Counter(stem for found in self.stems for stem in found)

    def nearest(self, sentence: str) -> list[int]:
        """Order the documents' sentences by the words that they share with this one. Rare words count most."""
        weights = {stem: 1 / self.n_with_stem[stem] ** 0.5 for stem in stems(sentence) if stem in self.n_with_stem}
        scores = [sum(weights[stem] for stem in sorted(weights.keys() & found)) for found in self.stems]
        return sorted(range(len(scores)), key=lambda place: -scores[place])

    def narrowed(self, wanted: Sequence[str], count_tokens: Callable[[str], int], most_tokens: int) -> tuple[str, ...]:
        """Keep the sentences nearest each wanted one, with their neighbours. The wanted ones take turns."""
        kept: set[int] = set()
        for place in (place for turn in zip(*map(self.nearest, wanted), strict=True) for place in turn):
            for near in (place, place - 1, place + 1):
                if 0 <= near < len(self.sentences) and near not in kept and self.owners[near] == self.owners[place]:
                    most_tokens -= count_tokens(self.sentences[near]) + 1
                    if most_tokens < 0:
                        return self._joined(kept)
                    kept.add(near)
        return self._joined(kept)

    def _joined(self, places: Collection[int]) -> tuple[str, ...]:
        by_document = groupby(sorted(places), key=self.owners.__getitem__)
        return tuple(" ".join(self.sentences[place] for place in some) for _, some in by_document)


@lru_cache(maxsize=16)
def documents_of(texts: tuple[str, ...]) -> Documents:
    return Documents(texts)
