"""A prompt while it is still text: its characters, its named spans, and which of it the user wrote."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from attnshare.prompt import Ids, Span

Characters = tuple[int, int]  # start, stop
Part = str | tuple[str, str]  # some text, or some text and the name of its span


class Literal(str):
    """Words from a user's data. The name of a special token in them stays plain text."""


def text_of(parts: Sequence[Part]) -> str:
    return "".join(part if isinstance(part, str) else part[0] for part in parts)


def joined(parts: Sequence[Part], separator: str) -> list[Part]:
    """Put a separator between parts, as `str.join` does."""
    return [piece for part in parts for piece in (separator, part)][1:]


@dataclass(frozen=True)
class Text:
    text: str
    spans: Mapping[str, Sequence[Characters]] = field(default_factory=dict)
    literal: Sequence[Characters] = ()  # the user's words; in those, the name of a special token stays plain text
    opening: Ids = ()  # special tokens that go before the text
    closing: Ids = ()  # and after it

    @classmethod
    def of(cls, parts: Sequence[Part], before: str = "", after: str = "", whole_is_literal: bool = True) -> "Text":
        """Join parts, and note where each named one lies. `before` and `after` are a chat template's words.

        If the parts are not literal as a whole, only those of the class Literal are, and parts in a row that have one
        name make one place.
        """
        spans: dict[str, list[Characters]] = {}
        literal = []
        start = len(before)
        for part in parts:
            words, name = (part, None) if isinstance(part, str) else part
            stop = start + len(words)
            if isinstance(words, Literal):
                literal.append((start, stop))
            if name is not None:
                places = spans.setdefault(name, [])
                goes_on = not whole_is_literal and places and places[-1][1] == start
                places.append((places.pop()[0] if goes_on else start, stop))
            start = stop
        return cls(before + text_of(parts) + after, spans, [(len(before), start)] if whole_is_literal else literal)

    def without_spans(self) -> "Text":
        return replace(self, spans={})

    def replaced(self, place: Characters, words: str) -> "Text":
        """Put other words in one place, and move the spans that lie after it."""
        start, stop = place
        shift = len(words) - (stop - start)

        def moved(position: int) -> int:
            return position + shift if position >= stop else position

        def all_moved(places: Sequence[Characters]) -> list[Characters]:
            return [(moved(first), moved(last)) for first, last in places]

        return replace(
            self,
            text=self.text[:start] + words + self.text[stop:],
            spans={name: all_moved(places) for name, places in self.spans.items()},
            literal=all_moved(self.literal),
        )


@dataclass(frozen=True)
class Tokens:
    """A Text once it is tokenized."""

    ids: Ids
    spans: dict[str, Span]
    answers: tuple[Ids, ...]
    offsets: np.ndarray  # the (start, stop) of each token of the text
    first: int  # the index in `ids` of the text's first token

    def span_at(self, place: Characters) -> Span:
        return token_span(self.offsets, [place], self.first)


def token_span(offsets: np.ndarray, places: Sequence[Characters], first: int = 0) -> Span:
    """Find the tokens that have a character in one of these places. The text starts at token `first` of its prompt."""
    span: list[range] = []
    for start, stop in sorted(places):
        low = first + int(offsets[:, 1].searchsorted(start, "right"))
        high = first + int(offsets[:, 0].searchsorted(stop, "left"))
        if span:
            low = max(low, span[-1].stop)  # a token counts once
        if low < high:
            span.append(range(low, high))
    return tuple(span)
