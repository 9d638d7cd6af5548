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
from typing import TYPE_CHECKING

import numpy as np

from attnshare import share
from attnshare.prompt import Prompt, Read
from attnshare.questions.prompts import Questioner
from attnshare.questions.wording import as_items
from attnshare.readers.data.example import Passage
from attnshare.share import Head

if TYPE_CHECKING:
    from attnshare.model.model import Model

log = logging.getLogger(__name__)

METHOD = 2  # raise this with any change here, so that cached heads are chosen again
ROUNDS = 3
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


def _generated_prompts(questioner: Questioner) -> Iterator[tuple[Prompt, str]]:
    """Yield prompts of eight passages and one question, each with the name of the span that answers it."""
    rng = np.random.default_rng(0)
    names = [(first + second).title() for first in SYLLABLES for second in SYLLABLES if first != second]
    for _ in range(ROUNDS):
        drawn = iter(rng.permutation(names).tolist())
        passages, questions = [], []
        for text in rng.permutation([*SUBJECTS, *SUBJECTS]).tolist():
            facts = {"place": next(drawn), "person": f"{next(drawn)} {next(drawn)}", "year": rng.integers(1700, 2000)}
            passages.append(Passage(str(facts["place"]), text.format(**facts)))
            questions.append(SUBJECTS[text][int(rng.integers(2))].format(**facts))
        items = as_items(passages)
        for question, gold in zip(questions, items, strict=True):
            yield questioner.relevance_prompt(questioner.text(question, items)), gold.span


def find_heads(questioner: Questioner, read: Read) -> tuple[Head, ...]:
    """Measure which heads attend most to the right passage."""
    prompts, golds = zip(*_generated_prompts(questioner), strict=True)
    readings = read(prompts)
    masses = [reading.mass[gold] for reading, gold in zip(readings, golds, strict=True)]
    return tuple(share.retrieval_heads(masses, readings[0].layers))


def cached_heads(model: "Model") -> tuple[Head, ...]:
    """Find a model's retrieval heads once, and keep them on disk. A cache that cannot be used only costs time."""
    from huggingface_hub.constants import HF_ASSETS_CACHE

    tokenizer = model.prompt_tokenizer
    questioner = Questioner(tokenizer, tokenizer.uses_chat(None))
    key = repr((METHOD, model.identity()["identity"], tokenizer.surrounding(questioner.chat)))
    path = Path(HF_ASSETS_CACHE) / "attnshare" / f"heads-{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"
    with suppress(OSError, ValueError, TypeError):
        if heads := tuple((int(layer), int(head)) for layer, head in json.loads(path.read_text())):
            return heads
    log.warning(f"Choosing the heads of {model.name}. This is done once.")
    heads = find_heads(questioner, model.engine.read)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(heads))
    return heads
