"""The fitted numbers, and the error rates that were measured with them.

`python -m experiments.support.fit` writes both.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy.special import expit

FILE = Path(__file__).with_name("fitted.json")


@dataclass(frozen=True)
class Logistic:
    weights: Sequence[float]
    intercept: float

    def __call__(self, features: Sequence[float] | np.ndarray) -> float:
        return float(expit(np.dot(self.weights, features) + self.intercept))


@dataclass(frozen=True)
class Fitted:
    sentence: Logistic
    reply: Logistic
    threshold: float  # from this risk on, a sentence is called unsupported
    risk_by_rule: Mapping[str, float]  # how often people marked the sentences that each rule settled
    found: float  # of the held-out replies to questions that people marked, the part that we flag
    false_alarms: float  # and of those that they did not mark

    @property
    def rates(self) -> str:
        return (
            f"On RAGTruth's questions, this check flags {self.found:.0%} of the replies that people found unsupported, "
            f"and {self.false_alarms:.0%} of the faithful ones."
        )


@cache
def fitted() -> Fitted:
    values = json.loads(FILE.read_text(encoding="utf-8"))
    del values["credit"]
    return Fitted(**values | {name: Logistic(**values[name]) for name in ("sentence", "reply")})
