"""Find a model's retrieval heads, which serve where no needle is known.

They are chosen on generated passages, among which the right one is known. The passages are about invented places, so
no model can answer from memory.
"""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from attnshare import share
from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Prompt, Read
from attnshare.question import Passage
from attnshare.questions.prompts import Questioner
from attnshare.questions.wording import as_items
from attnshare.share import Head

log = logging.getLogger(__name__)

METHOD = 3  # raise this with any change here, so that cached heads are chosen again
ROUNDS = 3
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


def _generated_prompts(questioner: Questioner, n_passages: int) -> Iterator[tuple[Prompt, str]]:
    """Yield prompts of some passages and one question, each with the name of the span that answers it."""
    rng = np.random.default_rng(0)
    names = [(first + second).title() for first in SYLLABLES for second in SYLLABLES if first != second]
    for _ in range(ROUNDS):
        drawn = iter(rng.permutation(names).tolist())
        passages, questions = [], []
        for text in rng.permutation([*SUBJECTS, *SUBJECTS]).tolist()[:n_passages]:
            facts = {"place": next(drawn), "person": f"{next(drawn)} {next(drawn)}", "year": rng.integers(1700, 2000)}
            passages.append(Passage(str(facts["place"]), text.format(**facts)))
            questions.append(SUBJECTS[text][int(rng.integers(2))].format(**facts))
        items = as_items(passages)
        for question, gold in zip(questions, items, strict=True):
            yield questioner.relevance_prompt(questioner.text(question, items)), gold.span


def rank_heads(questioner: Questioner, read: Read) -> tuple[Head, ...]:
    """Order all of a model's heads by their attention on the right passage, the best first."""
    window = questioner.tokenizer.window
    for n_passages in PASSAGE_COUNTS:
        prompts, golds = zip(*_generated_prompts(questioner, n_passages), strict=True)
        if window is None or max(prompt.n_tokens for prompt in prompts) <= window:
            readings = read(prompts)
            masses = [reading.mass[gold] for reading, gold in zip(readings, golds, strict=True)]
            return tuple(share.retrieval_heads(masses, readings[0].layers, k=masses[0].size))
    raise WindowTooSmall(
        f"The {window:,}-token window of {questioner.tokenizer.name} is too small to choose its retrieval heads. "
        "Name some with heads=."
    )


def cached_ranking(tokenizer: PromptTokenizer, identity: str, read: Read) -> tuple[Head, ...]:
    """Rank a model's heads once, and keep them on disk under its identity. A cache that fails only costs time."""
    from huggingface_hub.constants import HF_ASSETS_CACHE

    questioner = Questioner(tokenizer, tokenizer.uses_chat(None))
    key = repr((METHOD, identity, tokenizer.surrounding(questioner.chat)))
    path = Path(HF_ASSETS_CACHE) / "attnshare" / f"heads-{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"
    with suppress(OSError, ValueError, TypeError):
        if heads := tuple((int(layer), int(head)) for layer, head in json.loads(path.read_text())):
            return heads
    log.warning(f"Choosing the heads of {tokenizer.name}. This is done once.")
    heads = rank_heads(questioner, read)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(heads))
    return heads
