"""Find a model's retrieval heads, which serve where no needle is known.

They are chosen on generated passages, among which the right one is known. The passages are about invented places, so
no model can answer from memory.
"""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from attnshare import share
from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.output import cache_folder, write_file
from attnshare.prompt import Prompt, Read
from attnshare.share import Head
from attnshare.text import Part, joined

log = logging.getLogger(__name__)

METHOD = 3  # raise this with any change here, so that cached heads are chosen again
ROUNDS = 3
# The words of *Lost in the Middle*. They stay as they are whatever a run asks in, since the ranking is cached.
INSTRUCTION = (
    "Write a high-quality answer for the given question using only the provided search results "
    "(some of which might be irrelevant).\n\n"
)
PASSAGE_COUNTS = (8, 4, 2)  # the first that fits the model's window serves
SYLLABLES = ("bel", "cor", "dan", "fen", "gar", "hol", "kes", "lor", "mar", "nev", "pol", "ras", "tor", "vel", "win")
SUBJECTS = {
    "{place} is a market town in a wide valley. It was founded in {year} by {person}, a wool merchant.": (
        "who founded the town of {place}",
        "when was {place} founded",
    ),
    "The {place} Bridge carries a railway over a gorge. {person} designed it, and it opened in {year}.": (
        "who designed the {place} bridge",
        "what year did the {place} bridge open",
    ),
    "{place} Nights is a novel by {person} about two sisters at sea. It was first published in {year}.": (
        "who wrote the novel {place} nights",
        "when did {place} nights come out",
    ),
    "The {place} Cup is a yearly rowing race, held since {year}. {person} has won it more often than anyone.": (
        "who has the most wins in the {place} cup",
        "when was the first {place} cup held",
    ),
}


class WindowTooSmall(AttnshareError):
    """The model's window has no room for the generated passages."""


def _generated_prompts(tokenizer: PromptTokenizer, n_passages: int) -> Iterator[tuple[Prompt, str]]:
    """Yield prompts of some passages and one question, each with the name of the span that answers it."""
    rng = np.random.default_rng(0)
    names = [(first + second).title() for first in SYLLABLES for second in SYLLABLES if first != second]
    for _ in range(ROUNDS):
        drawn = iter(rng.permutation(names).tolist())
        passages: list[Part] = []
        questions = []
        for number, text in enumerate(rng.permutation([*SUBJECTS, *SUBJECTS]).tolist()[:n_passages], 1):
            facts = {"place": next(drawn), "person": f"{next(drawn)} {next(drawn)}", "year": rng.integers(1700, 2000)}
            passages.append((f"Document [{number}](Title: {facts['place']}) {text.format(**facts)}", str(number)))
            questions.append(SUBJECTS[text][int(rng.integers(2))].format(**facts))
        for number, question in enumerate(questions, 1):
            parts = [INSTRUCTION, *joined(passages, "\n"), "\n\nQuestion: ", (question, "question"), "\nAnswer:"]
            tokens = tokenizer.tokens(tokenizer.framed(parts, tokenizer.uses_chat(None)))
            rows = tokens.spans.pop("question")[0]
            yield Prompt("The prompt", tokens.ids, tokens.spans, rows=rows), str(number)


def rank_heads(tokenizer: PromptTokenizer, read: Read) -> tuple[Head, ...]:
    """Order all of a model's heads by their attention on the right passage, the best first."""
    window = tokenizer.window
    for n_passages in PASSAGE_COUNTS:
        prompts, golds = zip(*_generated_prompts(tokenizer, n_passages), strict=True)
        if window is None or max(prompt.n_tokens for prompt in prompts) <= window:
            readings = read(prompts)
            masses = [reading.mass[gold] for reading, gold in zip(readings, golds, strict=True)]
            return tuple(share.retrieval_heads(masses, readings[0].layers, k=masses[0].size))
    raise WindowTooSmall(
        f"The {window:,}-token window of {tokenizer.name} is too small to choose its retrieval heads. "
        "Name some with heads=."
    )


def cached_ranking(tokenizer: PromptTokenizer, identity: str, read: Read) -> tuple[Head, ...]:
    """Rank a model's heads once, and keep them on disk under its identity. A cache that fails only costs time."""
    key = repr((METHOD, identity, tokenizer.surrounding(tokenizer.uses_chat(None))))
    path = cache_folder() / f"heads-{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"
    with suppress(OSError, ValueError, TypeError):
        if heads := tuple((int(layer), int(head)) for layer, head in json.loads(path.read_text())):
            return heads
    log.warning(f"Choosing the heads of {tokenizer.name}. This is done once.")
    heads = rank_heads(tokenizer, read)
    with suppress(AttnshareError):
        write_file(path, json.dumps(heads))
    return heads
