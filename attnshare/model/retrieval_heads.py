"""Find a model's retrieval heads, which serve where no needle is known, and the heads that must keep their cache.

They are chosen on generated passages, among which the right one is known. The passages are about invented places, so
no model can answer from memory.
"""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from attnshare import share
from attnshare.engine.engine import Engine
from attnshare.errors import AttnshareError
from attnshare.model.head_needs import HeadNeeds
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.output import cache_folder, write_file
from attnshare.prompt import Prompt, Reads
from attnshare.reading import Read
from attnshare.share import Head
from attnshare.text import Part, Text, joined

log = logging.getLogger(__name__)

METHOD = 4  # raise this with any change here, so that cached heads are chosen again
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


class Generated(NamedTuple):
    """Some passages and one question."""

    text: Text
    gold: str  # the span that answers it
    answer: str


def _generated(tokenizer: PromptTokenizer, n_passages: int) -> Iterator[Generated]:
    rng = np.random.default_rng(0)
    names = [(first + second).title() for first in SYLLABLES for second in SYLLABLES if first != second]
    for _ in range(ROUNDS):
        drawn = iter(rng.permutation(names).tolist())
        passages: list[Part] = []
        questions = []
        for number, text in enumerate(rng.permutation([*SUBJECTS, *SUBJECTS]).tolist()[:n_passages], 1):
            facts = {"place": next(drawn), "person": f"{next(drawn)} {next(drawn)}", "year": rng.integers(1700, 2000)}
            passages.append((f"Document [{number}](Title: {facts['place']}) {text.format(**facts)}", str(number)))
            asked = int(rng.integers(2))
            questions.append((SUBJECTS[text][asked].format(**facts), str(facts["year" if asked else "person"])))
        for number, (question, answer) in enumerate(questions, 1):
            parts = [INSTRUCTION, *joined(passages, "\n"), "\n\nQuestion: ", (question, "question"), "\nAnswer:"]
            yield Generated(tokenizer.framed(parts, tokenizer.uses_chat(None)), str(number), answer)


def _read_at_question(tokenizer: PromptTokenizer, one: Generated) -> Prompt:
    tokens = tokenizer.tokens(one.text)
    rows = tokens.spans["question"][0]
    return Prompt("The prompt", tokens.ids, {"gold": tokens.spans[one.gold]}, reads=Reads(rows))


def _answered(tokenizer: PromptTokenizer, one: Generated) -> Prompt:
    tokens = tokenizer.tokens(one.text, [tokenizer.gap(one.text, tokenizer.uses_chat(None)) + one.answer])
    prompt = Prompt("The prompt", tokens.ids, answers=tokens.answers)
    return prompt.with_changes(context_end=tokens.spans["question"][0].start)


def rank_heads(tokenizer: PromptTokenizer, read: Read) -> tuple[Head, ...]:
    """Order all of a model's heads by their attention on the right passage, from the question. The best is first."""
    readings = read(_prompts(tokenizer, _read_at_question))
    masses = [reading.mass["gold"] for reading in readings]
    return tuple(share.retrieval_heads(masses, readings[0].layers, k=masses[0].size))


def cache_scores(tokenizer: PromptTokenizer, engine: Engine) -> list[list[float]]:
    """Score each head by its need of the passages while it reads a question and answers it. The best has 1."""
    needs = HeadNeeds(engine.layers, engine.heads)
    engine.read([needs.measuring(one, one.changes.context_end or 0) for one in _prompts(tokenizer, _answered)])
    return list((needs.totals / needs.totals.max()).tolist())


def _prompts(tokenizer: PromptTokenizer, prompt_of: Callable[[PromptTokenizer, Generated], Prompt]) -> list[Prompt]:
    window = tokenizer.window
    for n_passages in PASSAGE_COUNTS:
        prompts = [prompt_of(tokenizer, one) for one in _generated(tokenizer, n_passages)]
        if window is None or max(prompt.n_tokens for prompt in prompts) <= window:
            return prompts
    raise WindowTooSmall(
        f"The {window:,}-token window of {tokenizer.name} is too small to choose its retrieval heads. "
        "Name some with heads=."
    )


def cached_ranking(tokenizer: PromptTokenizer, identity: str, read: Read) -> tuple[Head, ...]:
    return _cached("heads", partial(rank_heads, tokenizer, read), int, tokenizer, identity)


def cached_scores(
    tokenizer: PromptTokenizer, identity: str, engine: Callable[[], Engine]
) -> tuple[tuple[float, ...], ...]:
    return _cached("cache-scores", lambda: cache_scores(tokenizer, engine()), float, tokenizer, identity)


def _cached(name: str, measure: Callable[[], Any], kind: type, tokenizer: PromptTokenizer, identity: str) -> Any:
    """Measure a table of numbers once, and keep it on disk under the model's identity. A failure only costs time."""
    key = repr((METHOD, identity, tokenizer.surrounding(tokenizer.uses_chat(None))))
    path = cache_folder() / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"
    with suppress(OSError, ValueError, TypeError):
        if table := tuple(tuple(map(kind, row)) for row in json.loads(path.read_text())):
            return table
    log.warning(f"Choosing the heads of {tokenizer.name}. This is done once.")
    table = tuple(map(tuple, measure()))
    with suppress(AttnshareError):
        write_file(path, json.dumps(table))
    return table
