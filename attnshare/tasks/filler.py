"""The filler of a haystack: text drawn from `default_rng([seed, 1])`, tokenized, and cut to length."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from attnshare.prompt import Ids
from attnshare.tasks.encoding import Encoder, overlapping
from attnshare.tasks.wording import SENTENCE, Wording

NEUTRAL_FILLERS = ("words", "numbers", "sentence", "text")


@dataclass(frozen=True)
class Record:
    key: str
    value: int
    tokens: range


@dataclass(frozen=True)
class Filler:
    ids: Ids
    records: tuple[Record, ...] = ()  # those that the cut leaves a key and the start of a value


def draw_value(rng: np.random.Generator) -> int:
    return int(rng.integers(1000, 9999))


def draw_key(rng: np.random.Generator, keys: Sequence[str]) -> str:
    return keys[int(rng.choice(len(keys)))]


def neutral_filler(encoder: Encoder, wording: Wording, kind: str, seed: int, n: int) -> Filler:
    rng = np.random.default_rng([seed, 1])
    if kind == "words":
        text = " ".join(wording.keys[i] for i in rng.choice(len(wording.keys), size=n))
    elif kind == "numbers":
        text = " ".join(map(str, rng.integers(0, 10000, size=n)))
    elif kind == "sentence":
        text = SENTENCE * (n // 10 + 1)
    else:  # from a random word on, so that two seeds differ, and round again if it runs out
        words = wording.filler_words()
        start = int(rng.integers(len(words)))
        text = "".join(words[i % len(words)] for i in range(start, start + n))
    return Filler(encoder.piece(text)[:n])


def record_filler(encoder: Encoder, wording: Wording, keys: Sequence[str], seed: int, n: int) -> Filler:
    rng = np.random.default_rng([seed, 1])
    # The published count falls short of n on some tokenizers, and is kept. A user's record may be far shorter.
    count = n // (12 if wording.needle == Wording().needle else 3) + 1
    drawn = [(draw_key(rng, keys), draw_value(rng)) for _ in range(count)]
    texts = [wording.needle.format(key=key, value=value) for key, value in drawn]
    ids, offsets = encoder.with_offsets("".join(texts)[1:])
    offsets = offsets[:n]
    records, start = [], -1
    for (key, value), text in zip(drawn, texts, strict=True):
        readable = max(text.rindex(key) + len(key), text.rindex(str(value)) + 1)
        if len(offsets) and start + readable <= offsets[-1, 1]:
            tokens = np.flatnonzero(overlapping(offsets, start, start + len(text)))
            records.append(Record(key, value, range(int(tokens[0]), int(tokens[-1]) + 1)))
        start += len(text)
    return Filler(ids[:n], tuple(records))
