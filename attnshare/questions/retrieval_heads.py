"""Choose a model's heads without a known needle: on generated passages, where the right one is known.

The passages are about invented places, so that no model can answer from memory.
"""

import hashlib
import json
import logging
from contextlib import suppress
from pathlib import Path

import numpy as np

from attnshare.model.model import Model
from attnshare.prompt import Prompt, Read, Reading
from attnshare.questions.prompts import Asker
from attnshare.questions.wording import Passage
from attnshare.share import Head

log = logging.getLogger(__name__)

METHOD = 2  # raise it with any change here, so that cached heads are chosen again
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


def calibrate(asker: Asker, read: Read) -> tuple[Head, ...]:
    """The top heads, by its mean attention on the right passage."""
    rng = np.random.default_rng(0)
    prompts: list[Prompt] = []
    golds: list[int] = []
    for _ in range(ROUNDS):
        names = [(a + b).title() for a in SYLLABLES for b in SYLLABLES if a != b]
        drawn = iter(rng.permutation(names).tolist())
        passages, questions = [], []
        for text in rng.permutation([*SUBJECTS, *SUBJECTS]).tolist():
            facts = {"place": next(drawn), "person": f"{next(drawn)} {next(drawn)}", "year": rng.integers(1700, 2000)}
            passages.append(Passage(str(facts["place"]), text.format(**facts)))
            questions.append(SUBJECTS[text][int(rng.integers(2))].format(**facts))
        prompts += [asker.looking(asker.text(question, passages)) for question in questions]
        golds += range(len(questions))
    readings = read(prompts)
    mass = np.mean([reading.mass[str(gold)] for reading, gold in zip(readings, golds, strict=True)], axis=0)
    return tuple(Reading((), (), {"needle": mass}, readings[0].layers).top_heads("needle"))


def cached_heads(asker: Asker, model: Model) -> tuple[Head, ...]:
    """Calibrated once for each model. A cache that cannot be read or written only costs time."""
    from huggingface_hub.constants import HF_ASSETS_CACHE

    key = hashlib.sha256(
        repr((METHOD, model.identity()["identity"], asker.tokenizer.frame(asker.chat))).encode()
    ).hexdigest()[:24]
    path = Path(HF_ASSETS_CACHE) / "attnshare" / f"heads-{key}.json"
    with suppress(OSError, ValueError, TypeError):
        if heads := tuple((int(layer), int(head)) for layer, head in json.loads(path.read_text())):
            return heads
    log.warning(f"Choosing the heads of {asker.tokenizer.name}. This is done once.")
    heads = calibrate(asker, model.engine.read)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(heads))
    return heads
