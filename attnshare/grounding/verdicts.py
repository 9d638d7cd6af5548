"""Give each sentence of a reply its verdict and its risk. The rules come first, and the reader scores the rest."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from attnshare.errors import AttnshareError
from attnshare.grounding import features
from attnshare.grounding.documents import documents_of
from attnshare.grounding.fitted import fitted
from attnshare.grounding.reader import Passage, count_tokens, read_passages
from attnshare.grounding.rules import CONTRADICTED, SUPPORTED, UNSUPPORTED, is_english, ruling
from attnshare.judging.helper_models import SENTENCE_READER

log = logging.getLogger(__name__)

# The reader's window, in tokens. Its weights were fitted on documents and replies of up to about these sizes.
DOCUMENT_TOKENS, REPLY_TOKENS = 2600, 800
LONGEST_SENTENCE = 2000  # characters that the reader is given of one


class Claims(NamedTuple):
    """A reply to be checked."""

    question: str
    documents: tuple[str, ...]
    sentences: tuple[str, ...]  # its words alone; one that only points elsewhere is empty


@dataclass(frozen=True)
class Grounding:
    verdicts: list[str]
    risks: list[float]  # that people would call each sentence unsupported or contradicted
    nearest: list[str | None]  # for each such sentence, the documents' nearest one
    risk: float  # of the whole reply
    is_narrowed: bool  # the reader saw only the parts of the documents that are nearest the reply

    @property
    def n_unsupported(self) -> int:
        return sum(verdict in (UNSUPPORTED, CONTRADICTED) for verdict in self.verdicts)


@cache
def has_reader() -> bool:
    try:
        SENTENCE_READER.load()
    except AttnshareError as error:
        log.warning(str(error))
        return False
    return True


def groundings(replies: Sequence[Claims]) -> list[Grounding | None]:
    """Check some replies. One gets None if it is not in English, or if the reader cannot be had."""
    found = {reply: _grounding(reply) for reply in dict.fromkeys(replies)} if replies and has_reader() else {}
    return [found.get(reply) for reply in replies]


def _grounding(reply: Claims) -> Grounding | None:
    if not is_english(" ".join([reply.question, *reply.sentences])) or not is_english(" ".join(reply.documents)):
        log.warning("Replies or documents that are not in English get no verdict: its error rate is unmeasured there.")
        return None
    documents, model = documents_of(reply.documents), fitted()
    rulings = [ruling(sentence, documents) for sentence in reply.sentences]
    risks = [model.risk_by_rule.get(verdict or "", math.nan) for verdict in rulings]
    is_narrowed = False
    for places in _parts(reply.sentences):
        if any(rulings[place] is None for place in places):
            passage = _passage(reply, places)
            is_narrowed |= passage.documents != reply.documents
            for place, reading in zip(places, read_passages([passage])[0], strict=True):
                if rulings[place] is None:
                    values = features.of_sentence(reply.sentences[place], reply.question, documents, reading)
                    risks[place] = model.sentence(values)
    if is_narrowed:
        log.warning(
            f"Some documents exceed the {DOCUMENT_TOKENS:,} tokens that the reader of sentences takes, so it reads the "
            "parts nearest each sentence. `documents_narrowed` marks those replies."
        )
    verdicts = [
        verdict or (UNSUPPORTED if risk >= model.threshold else SUPPORTED)
        for verdict, risk in zip(rulings, risks, strict=True)
    ]
    nearest = [
        next((documents.sentences[place] for place in documents.nearest(sentence)), None)
        if verdict in (UNSUPPORTED, CONTRADICTED)
        else None
        for sentence, verdict in zip(reply.sentences, verdicts, strict=True)
    ]
    return Grounding(verdicts, risks, nearest, model.reply(features.of_reply(risks)), is_narrowed)


def _parts(sentences: Sequence[str]) -> Iterator[list[int]]:
    """Divide the sentences that have words into runs that fit the reader."""
    places: list[int] = []
    n_tokens = 0
    for place, sentence in enumerate(sentences):
        size = count_tokens(sentence[:LONGEST_SENTENCE])
        if places and n_tokens + size > REPLY_TOKENS:
            yield places
            places, n_tokens = [], 0
        if size:
            places.append(place)
            n_tokens += size
    yield places


def _passage(reply: Claims, places: Sequence[int]) -> Passage:
    sentences = tuple(reply.sentences[place][:LONGEST_SENTENCE] for place in places)
    text = "\n\n".join(reply.documents)
    if len(text) < 20 * DOCUMENT_TOKENS and count_tokens(text) <= DOCUMENT_TOKENS:
        return Passage(reply.question, reply.documents, sentences)
    return Passage(
        reply.question, documents_of(reply.documents).narrowed(sentences, count_tokens, DOCUMENT_TOKENS), sentences
    )
