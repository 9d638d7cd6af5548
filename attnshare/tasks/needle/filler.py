"""The filler of a haystack. Its text is drawn from `default_rng([seed, 1])`, tokenized, and cut to length."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate, chain, cycle, islice
from operator import add

import numpy as np

from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Ids
from attnshare.tasks.needle.wording import PUBLISHED_NEEDLE, SENTENCE, NeedleWording

NEUTRAL_FILLERS = ("words", "numbers", "sentence", "text")
VALUES = (1000, 9999)


@dataclass(frozen=True)
class Filler:
    """Filler tokens. If they are records, the other fields describe each record of which the cut leaves enough."""

    ids: Ids
    keys: Sequence[str] = ()
    values: Sequence[int] = ()
    starts: Sequence[int] = ()  # each record's first token
    stops: Sequence[int] = ()
    is_prose: bool = False  # then `starts` has each sentence's first token, and nothing may be put elsewhere

    def records(self) -> Iterable[tuple[str, int, int, int]]:
        return zip(self.keys, self.values, self.starts, self.stops, strict=False)


@dataclass(frozen=True)
class RecordHalves:
    """Cached tokenizers for the two halves of a record: up to its value, and from its value on."""

    of_key: Callable[[str], Ids]
    of_first_key: Callable[[str], Ids]  # the filler starts without a space
    of_value: Callable[[int], Ids]


def draw_value(rng: np.random.Generator) -> int:
    return int(rng.integers(*VALUES))


def draw_key(rng: np.random.Generator, keys: Sequence[str]) -> str:
    return keys[int(rng.integers(len(keys)))]


def neutral_filler(tokenizer: PromptTokenizer, wording: NeedleWording, kind: str, seed: int, n: int) -> Filler:
    """Make n tokens of filler that looks nothing like the needle."""
    rng = np.random.default_rng([seed, 1])
    if kind == "words":
        text = " ".join(wording.keys[i] for i in rng.choice(len(wording.keys), size=n).tolist())
    elif kind == "numbers":
        text = " ".join(map(str, rng.integers(0, 10000, size=n).tolist()))
    elif kind == "sentence":
        text = SENTENCE * (n // 10 + 1)
    else:
        return _prose_filler(tokenizer, neutral_pieces(wording, kind, seed), n)
    return Filler(tokenizer.alone(text)[:n])


def _prose_filler(tokenizer: PromptTokenizer, sentences: Iterator[str], n: int) -> Filler:
    """Take n tokens of sentences. If that would cut a character in two, take a little less."""
    ids: list[int] = []
    starts = []
    while len(ids) < n:
        sentence, offsets = tokenizer.with_offsets(next(sentences))
        n_taken = n - len(ids)
        starts.append(len(ids))
        if n_taken >= len(sentence):
            ids += sentence
            continue
        while n_taken and offsets[n_taken, 0] < offsets[n_taken - 1, 1]:
            n_taken -= 1
        ids += sentence[:n_taken]
        break
    return Filler(tuple(ids), starts=[start for start in starts if start < len(ids)], is_prose=True)


def neutral_pieces(wording: NeedleWording, kind: str, seed: int) -> Iterator[str]:
    """Yield neutral filler without end, a word or a sentence at a time. Each piece starts with its own space."""
    rng = np.random.default_rng([seed, 1])
    if kind == "text":  # it starts at a random sentence, so that two seeds differ, and it repeats if it runs out
        sentences = wording.filler_sentences()
        yield from islice(cycle(sentences), int(rng.integers(len(sentences))), None)
    while True:
        if kind == "words":
            yield from (f" {wording.keys[index]}" for index in rng.integers(len(wording.keys), size=256).tolist())
        elif kind == "numbers":
            yield from (f" {number}" for number in rng.integers(10000, size=256).tolist())
        else:
            yield SENTENCE


def record_filler(
    tokenizer: PromptTokenizer, wording: NeedleWording, choices: Sequence[str], seed: int, n: int
) -> Filler:
    """Make up to n tokens of records that are worded like the needle, with keys from `choices`."""
    # The published count falls short of n on some tokenizers, and is kept. A user's record may be far shorter.
    count = n // (12 if wording.needle == PUBLISHED_NEEDLE else 3) + 1
    # One draw of pairs gives the same numbers as drawing a key and then a value, record after record.
    drawn = np.random.default_rng([seed, 1]).integers((0, VALUES[0]), (len(choices), VALUES[1]), (count, 2))
    keys = [choices[i] for i in drawn[:, 0].tolist()]
    values = drawn[:, 1].tolist()
    halves = _halves(tokenizer, wording.needle, wording.keys)
    if not n or halves is None:
        return _tokenized_whole(tokenizer, wording.needle, keys, values, n)

    records = list(map(add, map(halves.of_key, keys), map(halves.of_value, values)))
    records[0] = halves.of_first_key(keys[0]) + halves.of_value(values[0])
    edges = [0, *accumulate(map(len, records))]
    last = min(bisect_left(edges, n), count) - 1  # the record in which the cut falls
    n_records = last + 1
    if edges[last + 1] > n:
        text = wording.needle.format(key=keys[last], value=values[last])
        text = text if last else text[1:]
        is_cut_before_value = edges[last + 1] - n >= len(halves.of_value(values[last]))
        edges[last + 1] = n
        if is_cut_before_value:
            n_records -= 1
        else:
            characters_left = tokenizer.with_offsets(text)[1][n - edges[last] - 1, 1]
            if characters_left < _characters_needed(text, keys[last], values[last]):
                n_records -= 1
    return Filler(tuple(chain.from_iterable(records))[:n], keys, values, edges[:n_records], edges[1 : n_records + 1])


@lru_cache(maxsize=16)
def _halves(tokenizer: PromptTokenizer, needle: str, keys: tuple[str, ...]) -> RecordHalves | None:
    """Prepare to tokenize records half by half, or return None if a half's tokens depend on what stands beside it.

    Halves recur, so with this most filler needs no tokenizer at all.
    """
    head, value, rest = needle.partition(" {value}")
    if not value or "{key}" in rest or "{value}" in head or len(keys) > 1000:
        return None
    tail = value + rest
    samples = []
    for number, key in enumerate(keys):
        samples += [head.format(key=key), tail.format(value=VALUES[1] - 97 * number % 8999)]
    if not tokenizer.separates((samples[0][1:], samples[1], *samples)):
        return None
    return RecordHalves(
        of_key=cache(lambda key: tokenizer.alone(head.format(key=key))),
        of_first_key=cache(lambda key: tokenizer.alone(head.format(key=key)[1:])),
        of_value=cache(lambda value: tokenizer.alone(tail.format(value=value))),
    )


def _characters_needed(text: str, key: str, value: int) -> int:
    """Say how much of a record must be left for it to count: its key, and the start of its value."""
    return max(text.rindex(key) + len(key), text.rindex(str(value)) + 1)


def _tokenized_whole(tokenizer: PromptTokenizer, needle: str, keys: list[str], values: list[int], n: int) -> Filler:
    """Tokenize all the records as one text, and find each record's tokens from the offsets."""
    texts = [needle.format(key=key, value=value) for key, value in zip(keys, values, strict=True)]
    ids, offsets = tokenizer.with_offsets("".join(texts)[1:])
    offsets = offsets[:n]
    if not len(offsets):
        return Filler(())
    cut = offsets[-1, 1]
    edges = np.cumsum([-1, *map(len, texts)])  # in characters
    last = min(int(np.searchsorted(edges, cut)), len(texts)) - 1
    last_counts = edges[last] + _characters_needed(texts[last], keys[last], values[last]) <= cut
    edges = edges[: last + 2 if last_counts else last + 1]
    starts = np.searchsorted(offsets[:, 1], edges[:-1], "right")
    stops = np.searchsorted(offsets[:, 0], edges[1:])
    return Filler(ids[:n], keys, values, starts.tolist(), stops.tolist())
