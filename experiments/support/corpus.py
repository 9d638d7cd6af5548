"""RAGTruth's replies, cut into sentences with their labels, and the reader's readings of them.

RAGTruth is by Niu et al. and their annotators (github.com/ParticleMedia/RAGTruth, MIT).
"""

import gzip
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from attnshare.grounding.reader import Passage, SentenceReading, read_passages
from attnshare.judging.said import said
from attnshare.output import replacing

HELD_OUT_IN_TEN = 3  # sources


@dataclass(frozen=True)
class Labelled:
    kind: str
    source: str
    passage: Passage
    is_unsupported: list[bool]  # for each sentence: whether people marked any of it

    @property
    def is_held_out(self) -> bool:
        return hashlib.sha256(self.source.encode()).digest()[0] % 10 < HELD_OUT_IN_TEN


def labelled(path: Path) -> list[Labelled]:
    with gzip.open(path) as file:
        return [_labelled(json.loads(line)) for line in file]


def _labelled(row: dict[str, Any]) -> Labelled:
    places = said(row["reply"]).sentence_places
    marks = [
        [one["type"] for one in row["unsupported"] if one["start"] < stop and start < one["end"]]
        for start, stop in places
    ]
    words = tuple(said(row["reply"][start:stop]).words or row["reply"][start:stop] for start, stop in places)
    passage = Passage(row["question"], tuple(row["documents"]), words)
    return Labelled(row["kind"], str(row["source_id"]), passage, list(map(bool, marks)))


def readings_of(replies: Sequence[Labelled], folder: Path) -> list[list[SentenceReading]]:
    """Read every reply. Each source's readings are kept in a folder, since all of them take half an hour on a CPU."""
    folder.mkdir(parents=True, exist_ok=True)
    by_source: dict[str, list[int]] = {}
    for place, reply in enumerate(replies):
        by_source.setdefault(reply.source, []).append(place)
    found: dict[int, list[SentenceReading]] = {}
    for source, places in by_source.items():
        path = folder / f"{source}.npz"
        if not path.exists():
            _save([one for read in read_passages([replies[place].passage for place in places]) for one in read], path)
        sentences = iter(_loaded(path))
        found |= {place: [next(sentences) for _ in replies[place].passage.sentences] for place in places}
    return [found[place] for place in range(len(replies))]


def _save(sentences: Sequence[SentenceReading], path: Path) -> None:
    log_probs, on_documents, tokens = map(np.concatenate, zip(*sentences, strict=True))
    starts = np.cumsum([len(one.tokens) for one in sentences])[:-1]
    with replacing(path) as file:
        np.savez(file, log_probs=log_probs, on_documents=on_documents.astype(np.float16), tokens=tokens, starts=starts)


def _loaded(path: Path) -> list[SentenceReading]:
    with np.load(path) as file:
        columns = [np.split(file[name], file["starts"]) for name in SentenceReading._fields]
    return [SentenceReading(log_probs, mass, tokens.tolist()) for log_probs, mass, tokens in zip(*columns, strict=True)]
