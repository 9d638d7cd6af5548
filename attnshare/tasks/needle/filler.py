"""The filler of a haystack: text drawn from `default_rng([seed, 1])`, tokenized, and cut to length."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain

import numpy as np

from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Ids
from attnshare.tasks.needle.wording import PUBLISHED_NEEDLE, SENTENCE, Wording

NEUTRAL_FILLERS = ("words", "numbers", "sentence", "text")
VALUES = (1000, 9999)
Half = Callable[..., Ids]


@dataclass(frozen=True)
class Filler:
    """Its records are those that the cut leaves a key and the start of a value."""

    ids: Ids
    keys: Sequence[str] = ()
    values: Sequence[int] = ()
    starts: Sequence[int] = ()  # each record's first token
    stops: Sequence[int] = ()

    def records(self) -> Iterable[tuple[str, int, int, int]]:
        return zip(self.keys, self.values, self.starts, self.stops, strict=False)


def draw_value(rng: np.random.Generator) -> int:
    return int(rng.integers(*VALUES))


def draw_key(rng: np.random.Generator, keys: Sequence[str]) -> str:
    return keys[int(rng.integers(len(keys)))]


def neutral_filler(tokenizer: PromptTokenizer, wording: Wording, kind: str, seed: int, n: int) -> Filler:
    rng = np.random.default_rng([seed, 1])
    if kind == "words":
        text = " ".join(wording.keys[i] for i in rng.choice(len(wording.keys), size=n).tolist())
    elif kind == "numbers":
        text = " ".join(map(str, rng.integers(0, 10000, size=n).tolist()))
    elif kind == "sentence":
        text = SENTENCE * (n // 10 + 1)
    else:  # from a random word on, so that two seeds differ, and round again if it runs out
        words = wording.filler_words()
        start = int(rng.integers(len(words)))
        text = "".join(words[i % len(words)] for i in range(start, start + n))
    return Filler(tokenizer.alone(text)[:n])


def record_filler(tokenizer: PromptTokenizer, wording: Wording, choices: Sequence[str], seed: int, n: int) -> Filler:
    # The published count falls short of n on some tokenizers, and is kept. A user's record may be far shorter.
    count = n // (12 if wording.needle == PUBLISHED_NEEDLE else 3) + 1
    # A key, then a value, record after record: the same stream as a draw for each.
    drawn = np.random.default_rng([seed, 1]).integers((0, VALUES[0]), (len(choices), VALUES[1]), (count, 2))
    keys, values = [choices[i] for i in drawn[:, 0].tolist()], drawn[:, 1].tolist()
    halves = _halves(tokenizer, wording.needle, wording.keys)
    if not n or halves is None:
        return _tokenized_whole(tokenizer, wording.needle, keys, values, n)
    head, tail = halves
    records = [head(key) + tail(value) for key, value in zip(keys, values, strict=True)]
    records[0] = head(keys[0], 1) + tail(values[0])  # the filler starts without a space
    edges = np.minimum(np.cumsum([0, *map(len, records)]), n).tolist()
    last = min(bisect_left(edges, n), count) - 1  # the record in which the cut falls
    text = wording.needle.format(key=keys[last], value=values[last])[last == 0 :]
    left = edges[last + 1] - edges[last]
    read = len(text) if left == len(records[last]) else tokenizer.with_offsets(text)[1][left - 1, 1]
    edges = edges[: last + 1 + int(_readable(text, keys[last], values[last]) <= read)]
    return Filler(tuple(chain.from_iterable(records))[:n], keys, values, edges[:-1], edges[1:])


@lru_cache(maxsize=16)
def _halves(tokenizer: PromptTokenizer, needle: str, keys: tuple[str, ...]) -> tuple[Half, Half] | None:
    """The tokens of a record up to its value, and from there on, if a word ends with each half.

    Then a half's tokens are its own wherever it stands, and since halves recur, most filler needs no tokenizer.
    """
    head, value, rest = needle.partition(" {value}")
    if not value or "{key}" in rest or "{value}" in head or len(keys) > 1000:
        return None
    tail = value + rest
    pieces = [
        half
        for i, key in enumerate(keys)
        for half in (head.format(key=key), tail.format(value=VALUES[1] - 97 * i % 8999))
    ]
    if not tokenizer.separates((pieces[0][1:], pieces[1], *pieces)):
        return None
    return (
        cache(lambda key, start=0: tokenizer.alone(head.format(key=key)[start:])),
        cache(lambda value: tokenizer.alone(tail.format(value=value))),
    )


def _readable(text: str, key: str, value: int) -> int:
    """How much of a record must be left, for it to count."""
    return max(text.rindex(key) + len(key), text.rindex(str(value)) + 1)


def _tokenized_whole(tokenizer: PromptTokenizer, needle: str, keys: list[str], values: list[int], n: int) -> Filler:
    texts = [needle.format(key=key, value=value) for key, value in zip(keys, values, strict=True)]
    ids, offsets = tokenizer.with_offsets("".join(texts)[1:])
    offsets = offsets[:n]
    if not len(offsets):
        return Filler(())
    edges = np.cumsum([-1, *map(len, texts)])
    last = min(int(np.searchsorted(edges, offsets[-1, 1])), len(texts)) - 1
    edges = edges[: last + 1 + int(edges[last] + _readable(texts[last], keys[last], values[last]) <= offsets[-1, 1])]
    starts, stops = np.searchsorted(offsets[:, 1], edges[:-1], "right"), np.searchsorted(offsets[:, 0], edges[1:])
    return Filler(ids[:n], keys, values, starts.tolist(), stops.tolist())
