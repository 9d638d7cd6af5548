"""The needles that are harder than the published one. Each kind says how its records and its question are worded.

A riddle is one needle: a subject to ask about, an answer, and the records that tie the two together.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from attnshare.tasks.needle.filler import VALUES
from attnshare.tasks.needle.links import LINKS, NAMES
from attnshare.tasks.needle.wording import KEYS

CODES = tuple(map(str, range(*VALUES)))
HOP_DISTANCE = 0.45  # between the two records of a two-hop needle, as a part of the filler


@dataclass(frozen=True)
class Statement:
    text: str
    depth: float
    role: Literal["needle", "rivals"] = "needle"
    value: str = ""  # what a rival gives in place of the answer


@dataclass(frozen=True)
class Riddle:
    subject: str
    answer: str
    depth: float
    helper: str  # a name that no other riddle has, for a kind that needs one
    earlier: Sequence[str]  # values that no other riddle has, likewise


@dataclass(frozen=True)
class Kind:
    subjects: Sequence[str]
    answers: Sequence[str]
    question: str
    lead_in: str
    record: str  # the statement that gives the answer; look-alikes and rivals are worded the same
    earlier_statements: Callable[["Kind", Riddle], list[Statement]] = lambda kind, riddle: []
    depths: tuple[float, float] = (0.1, 0.9)

    def stated(self, riddle: Riddle, value: str) -> str:
        return self.record.format(
            subject=riddle.subject, deed=LINKS.get(riddle.subject), helper=riddle.helper, value=value
        )

    def statements(self, riddle: Riddle) -> list[Statement]:
        return [*self.earlier_statements(self, riddle), Statement(self.stated(riddle, riddle.answer), riddle.depth)]

    def draw_depth(self, rng: np.random.Generator) -> float:
        return round(float(rng.uniform(*self.depths)), 3)


def _first_hop(kind: Kind, riddle: Riddle) -> list[Statement]:
    return [Statement(f" The owner of the {riddle.subject} is {riddle.helper}.", max(riddle.depth - HOP_DISTANCE, 0))]


def _earlier_settings(kind: Kind, riddle: Riddle) -> list[Statement]:
    step = riddle.depth / (len(riddle.earlier) + 1)
    return [
        Statement(kind.stated(riddle, value), number * step, "rivals", value)
        for number, value in enumerate(riddle.earlier, 1)
    ]


KINDS = {
    "latent": Kind(
        subjects=tuple(LINKS),
        answers=NAMES,
        # Without "most likely", tuned models often reply that the document does not say.
        question="which person is most likely the {subject}?",
        lead_in="The {subject} is most likely",
        record=" {value} {deed}.",
    ),
    "two_hop": Kind(
        subjects=KEYS,
        answers=CODES,
        question="what is the secret code of the owner of the {subject}?",
        lead_in="The secret code of the owner of the {subject} is",
        record=" The secret code of {helper} is {value}.",
        earlier_statements=_first_hop,
        depths=(0.1 + HOP_DISTANCE, 0.9),
    ),
    "updated": Kind(
        subjects=KEYS,
        answers=CODES,
        question="after the last change, what is the secret code of the {subject}?",
        lead_in="The secret code of the {subject} is now",
        record="\nUser: Set the secret code of the {subject} to {value}.\nAssistant: Done.",
        earlier_statements=_earlier_settings,
        depths=(0.3, 0.9),
    ),
}
MOST_RIDDLES = 24  # in one haystack; the other subjects and names are left for its look-alikes
