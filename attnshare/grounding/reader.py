"""The reader: a small language model that reads a reply once after its documents, as if it had written it.

For each token it gives the log-probability, and each head's attention on the documents. This is the idea of Chuang et
al.'s Lookback Lens. The reader runs in float32 on the CPU, so no verdict depends on the device.
"""

import re
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from torch import Tensor

from attnshare.engine.engine import Engine
from attnshare.engine.hook_points import PATTERN
from attnshare.judging.helper_models import SENTENCE_READER, encodable
from attnshare.prompt import Changes, Ids, Prompt

# The fitted weights hold for these words alone.
OPENING = "<|im_start|>user\nAnswer from these documents alone.\n\n"
ASKING = "\n\n{question}<|im_end|>\n<|im_start|>assistant\n"
SPECIAL_TOKEN = re.compile(r"(<\|im_\w+\|>)")
LONGEST_QUESTION = 1000  # characters; of a longer question, the end is kept


class Passage(NamedTuple):
    """What the reader is given at once."""

    question: str
    documents: tuple[str, ...]
    sentences: tuple[str, ...]


class SentenceReading(NamedTuple):
    log_probs: Float[np.ndarray, "token"]
    on_documents: Float[np.ndarray, "token head"]
    tokens: list[str]


@cache
def _engine(model: Any) -> Engine:
    return Engine(model, SENTENCE_READER.name)


def count_tokens(text: str) -> int:
    return len(_ids(text))


def _ids(text: str) -> Ids:
    tokenizer, _ = SENTENCE_READER.load()
    return tuple(tokenizer.encode(encodable(text), add_special_tokens=False, verbose=False))


def _framing_ids(template: str, **values: str) -> Ids:
    """Tokenize our own words, in which a special token's name is that token. In the values it stays text."""
    tokenizer, _ = SENTENCE_READER.load()
    ids: list[int] = []
    for number, piece in enumerate(SPECIAL_TOKEN.split(template)):
        ids += [tokenizer.convert_tokens_to_ids(piece)] if number % 2 else _ids(piece.format(**values))
    return tuple(ids)


def read_passages(passages: Sequence[Passage]) -> list[list[SentenceReading]]:
    """Read each passage's sentences. Passages with the same documents share their prefill."""
    tokenizer, model = SENTENCE_READER.load()
    engine = _engine(model)
    by_sentence = [[_ids(" " * bool(place) + text) for place, text in enumerate(one.sentences)] for one in passages]
    prompts, masses = zip(*map(partial(_prompt, engine), passages, by_sentence), strict=True)
    result = []
    for sentences, reading, mass in zip(by_sentence, engine.read(prompts), masses, strict=True):
        starts = np.cumsum(list(map(len, sentences)))[:-1]
        log_probs, on_documents = (
            np.split(reading.token_log_probs, starts),
            np.split(mass.reshape(len(mass), -1), starts),
        )
        tokens = [tokenizer.convert_ids_to_tokens(ids) for ids in sentences]
        result.append(list(map(SentenceReading, log_probs, on_documents, tokens)))
    return result


def _prompt(
    engine: Engine, passage: Passage, sentences: Sequence[Ids]
) -> tuple[Prompt, Float[np.ndarray, "token layer head"]]:
    """Make the prompt that scores a reply, and the array that its hooks fill with the attention on the documents."""
    opening, documents = _framing_ids(OPENING), _ids("\n\n".join(passage.documents))
    ids = opening + documents + _framing_ids(ASKING, question=passage.question[-LONGEST_QUESTION:])
    reply = tuple(token for sentence in sentences for token in sentence)
    mass = np.zeros((len(reply), len(engine.layers), engine.heads), dtype=np.float32)

    def note(layer: int, pattern: Float[Tensor, "head row key"], rows: range) -> None:
        steps = slice(rows.start - len(ids) + 1, rows.stop - len(ids) + 1)
        mass[steps, layer] = pattern[..., len(opening) : len(opening) + len(documents)].sum(-1).T.numpy()

    hooks = tuple((PATTERN.format(layer), partial(note, layer)) for layer in engine.layers)
    return Prompt("A reply", ids, answers=(reply,), changes=Changes(hooks=hooks)), mass
