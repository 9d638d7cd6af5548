"""Decide what a profile measures next, from what it has measured and from the tokens that its time will buy.

1. A ladder: one neutral haystack at each length, out to the longest that a part of the budget reaches.
2. Several haystacks at one length, under all conditions, which gives the cost of each cause.
3. From then on, the condition whose usable length is least certain gets more haystacks near where its curve crosses.

Neutral filler is favoured, since its usable length is the one that people quote.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
import pandas as pd

from attnshare.analysis.statistics.intervals import FEWEST_FOR_FITS, FEWEST_FOR_MEANS, rate
from attnshare.analysis.statistics.usable_length import LEAST_BASE, Curve, curves
from attnshare.results.declarations import Declarations
from attnshare.tasks.needle.task import Needle
from attnshare.tasks.task import Unit

SHORTEST = 256  # of the ladder
SHORTER = (32, 64, 128)  # these are run only where a curve has already fallen by 256
SHORTEST_CONFLICT = 128  # a shorter filler may have no room for the rivals
FAVOURED = "neutral"
FAVOURED_WEIGHT = 6  # narrowing its interval is worth so many times as much as narrowing another's
LADDER_PART, CAUSES_PART, STEP_PART = 0.25, 0.15, 0.04  # of a kind's budget
AUDITED_COST = 3  # a length's first haystack costs so many times as much, since the audit runs it again
EVEN_PART = 0.4  # of a kind's budget: where the user sets the trials, a length whose haystack costs more is not run
MOST_STEP_TOKENS = 200_000
LONG_PART = 0.15  # of a kind's budget: one haystack that costs more is not worth its four trials
SETTLED = 0.5  # doublings; an interval that is narrower than this needs no more trials
MOST_HAYSTACKS = 512  # at one length and condition


@dataclass
class Schedule:
    """The schedule of one kind of needle. Costs are in tokens, as the units estimate them."""

    task: Needle
    kind: str
    lengths: Sequence[int]  # of the ladder
    most_haystacks: int | None  # if the user has set this, every length gets so many, under all conditions
    stored: Collection[str]  # the ids of the units that are done
    trials: pd.DataFrame  # those of this kind
    budget: float

    def next_units(self) -> list[Unit]:
        """Return a few seconds' work, or nothing once there is no more to learn."""
        if self.most_haystacks is None and self._cannot_do():
            return []
        is_doubtful = self.most_haystacks is None and len(self.trials) and self._base()["base"] < LEAST_BASE
        if is_doubtful:  # settle that cheaply, before any long prompt
            return self._missing(self.lengths[0], "masked", 2)
        return self._ladder() or self._for_causes() or self._evenly() or self._near_a_crossing()

    def _base(self) -> dict[str, float]:
        shorts = self.trials.drop_duplicates(["haystack", "needle_index"])
        return rate("base", shorts["correct_short"], shorts["haystack"])

    def _cannot_do(self) -> bool:
        if self.trials.empty:
            return False
        base = self._base()
        has_tried = self.trials["haystack"].nunique() >= 3 * FEWEST_FOR_FITS
        return base["base_high"] < LEAST_BASE or (has_tried and base["base"] < LEAST_BASE)

    def _cost(self, length: int, condition: str | None = None) -> float:
        return cost_of([self.task.unit(self.kind, length, 0, condition)])

    def _missing(self, length: int, condition: str, n: int) -> list[Unit]:
        """Give the first n haystacks that a condition still lacks at a length."""
        units = (unit for index in range(MOST_HAYSTACKS) for unit in self._lacking(length, index, [condition]))
        return list(islice(units, n))

    def _lacking(self, length: int, index: int, conditions: Sequence[str]) -> Iterator[Unit]:
        if self.task.unit(self.kind, length, index).id not in self.stored:  # `probe` stores all conditions as one unit
            units = (self.task.unit(self.kind, length, index, condition) for condition in conditions)
            yield from (unit for unit in units if unit.id not in self.stored)

    def _paired(self, length: int, n_haystacks: int) -> list[Unit]:
        """Give the next few haystacks, under all conditions, among the first so many of a length."""
        units: list[Unit] = []
        for index in range(n_haystacks):
            if sum(unit.tokens for unit in units) > min(STEP_PART * self.budget, MOST_STEP_TOKENS):
                break
            units += self._lacking(length, index, self.task.conditions)
        return units

    def _ladder(self) -> list[Unit]:
        """Give the next rung. The first has every condition, and so has each rung if the user set the trials."""
        conditions = self.task.conditions
        if self.most_haystacks is None and FAVOURED in conditions:
            conditions = (FAVOURED,)
        shortest, *longer = self.lengths
        if units := self._paired(shortest, 1):
            return units
        cost = self._cost(shortest)
        for length in longer:
            cost += AUDITED_COST * sum(self._cost(length, condition) for condition in conditions)
            if cost > LADDER_PART * self.budget:
                break
            if units := list(self._lacking(length, 0, conditions)):
                return units
        return []

    def _for_causes(self) -> list[Unit]:
        if self.most_haystacks is not None:
            return []
        affordable = [
            length for length in self.lengths if FEWEST_FOR_FITS * self._cost(length) <= CAUSES_PART * self.budget
        ]
        if affordable:
            return self._paired(max(affordable), FEWEST_FOR_FITS)
        return self._paired(self.lengths[0], FEWEST_FOR_MEANS)

    def _evenly(self) -> list[Unit]:
        """Bring every length that can be afforded to the user's number of haystacks, doubling their number in turn."""
        if self.most_haystacks is None:
            return []
        affordable = [length for length in self.lengths if self._cost(length) <= EVEN_PART * self.budget]
        for n_haystacks in (min(2**doubling, self.most_haystacks) for doubling in count()):
            for length in affordable:
                if units := self._paired(length, n_haystacks):
                    return units
            if n_haystacks == self.most_haystacks:
                break
        return []

    def _near_a_crossing(self) -> list[Unit]:
        if self.most_haystacks is not None:
            return []
        offers = [offer for curve in curves(self.trials, Declarations()) if (offer := self._offer(curve))]
        return max(offers, key=lambda offer: offer[0])[1] if offers else []

    def _offer(self, curve: Curve) -> tuple[float, list[Unit]] | None:
        """Propose more haystacks for one curve, and say how much they are worth."""
        condition = curve.labels["condition"]
        lengths = sorted({*SHORTER, *self.lengths})
        if condition == "conflict":
            lengths = [length for length in lengths if length >= SHORTEST_CONFLICT]
        affordable = [length for length in lengths if self._cost(length, condition) <= LONG_PART * self.budget]
        lengths = affordable or lengths[:1]
        fitted = curve.fitted()
        low, crossing, high = np.clip([fitted.low, fitted.crossing, fitted.high], lengths[0], lengths[-1])
        run = curve.long["length"]
        width = np.log2(high / low)
        if fitted.high == 0:  # it has clearly fallen before the shortest length that was run
            width, high = np.log2(run.min() / lengths[0]), run.min()
        elif fitted.low == np.inf:
            width, low = np.log2(lengths[-1] / run.max()), run.max()
        if width < SETTLED:
            return None

        n_trials = run.value_counts()
        spent = sum(n / self.task.needles * self._cost(length, condition) for length, n in n_trials.items())
        near = [length for length in lengths if low / 2 <= length <= 2 * high]
        centre = np.sqrt(crossing * np.sqrt(low * high))

        def worth(length: int) -> float:
            """Trials tell most near the crossing, where there are few of them, and where they are cheap."""
            closeness = np.exp(-0.5 * (np.log2(length / centre) / max(width / 2, 1)) ** 2)
            return float(closeness / (n_trials.get(length, 0) + 4) / np.sqrt(self._cost(length, condition)))

        length = max(near, key=worth)
        n_haystacks = min(STEP_PART * self.budget, MOST_STEP_TOKENS) // self._cost(length, condition)
        n_haystacks = min(n_haystacks, n_trials.get(length, 0) // self.task.needles + FEWEST_FOR_FITS)
        units = self._missing(length, condition, max(int(n_haystacks), 1))
        # An interval narrows with the root of what is spent on it, so this is what one more token would take off it.
        narrowing = min(width, 3) / spent
        if condition == FAVOURED:
            narrowing *= FAVOURED_WEIGHT
        return (narrowing, units) if units else None


def cost_of(units: Sequence[Unit]) -> float:
    """Estimate the work in tokens of a short prompt.

    Attention makes a token cost more in a long one, unless it is masked.
    """
    return sum(unit.tokens * (1 if unit.item[1] == ("masked",) else 1 + unit.length / 6000) for unit in units)
