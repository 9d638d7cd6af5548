"""The needle task: a fact hidden in filler, at several lengths, under paired conditions."""

import math
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Read
from attnshare.readers.files import read_text
from attnshare.tasks.needle.filler import NEUTRAL_FILLERS
from attnshare.tasks.needle.haystack import (
    CONDITIONS,
    MOST_NEUTRAL_NEEDLES,
    NEUTRAL,
    Haystack,
    Recipe,
    require_possible,
)
from attnshare.tasks.needle.trial import INTERVENTIONS, TARGETS, NeedleTrial, Steering, measure_trials
from attnshare.tasks.needle.wording import Wording
from attnshare.tasks.settings import MOST_TRIALS, Count, Several, Whole, choice
from attnshare.tasks.task import REAL, TEXT, WHOLE, Measure, Row, Task, Unit, haystack_number

GROUP_TOKENS = 4096
RIVAL_STYLES = ("plain", "outdated")


def _dose(dose: float) -> float:
    if not (abs(dose) <= 100 or dose == -math.inf):
        raise ValueError(f"a dose is from -100 to 100, or -inf for a knock-out; got {dose}")
    return dose + 0.0  # -0.0 is the same dose as 0.0


Dose = Annotated[float, AfterValidator(_dose)]
Rivals = Annotated[Whole, Field(le=1000)]


class Needle(Wording, Task):
    name = "needle"
    columns = {
        **dict.fromkeys(["filler", "key", "value", "wording", "rival_style", "prefers", "intervention"], TEXT),
        **dict.fromkeys(["seed", "length", "distractors", "needles", "needle_index", "needle_start", "rivals"], WHOLE),
        **dict.fromkeys(["depth", "dose", "lp_rival", "share_rivals", "share_distractors", "share_filler"], REAL),
        "target": TEXT,
    }
    identity = ("length", "needles", "needle_index", "rival_style", "intervention", "target", "dose")
    axes = ("length",)
    growing = ("trials", "total_trials", "lengths")

    lengths: Several[Whole] = (512, 1024, 2048)
    conditions: Several[Annotated[str, choice(*CONDITIONS)]] = ("competing",)
    filler: Annotated[str, choice(*NEUTRAL_FILLERS)] = "words"
    trials: Count = 32  # for each length and condition
    total_trials: Count | None = None  # instead: for each condition, spread evenly over the lengths
    needles: Count = 1
    rivals: Several[Rivals] | None = None
    rival_styles: Several[Annotated[str, choice(*RIVAL_STYLES)]] = ("plain",)
    doses: Several[Dose] | None = None
    targets: Several[Annotated[str, choice(*TARGETS)]] = ("needle",)
    chat_template: bool = False

    @model_validator(mode="before")
    @classmethod
    def _own_filler(cls, values: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        values = dict(values)
        if "filler_file" in values:
            if "filler_text" in values:
                raise ValueError("give filler_file or filler_text, not both")
            values["filler_text"] = read_text((info.context or Path()) / str(values.pop("filler_file")))
        return {"filler": "text", **values} if values.get("filler_text") is not None else values

    @model_validator(mode="after")
    def _possible(self) -> Self:
        for recipe in self._recipes(0, 0):
            require_possible(recipe, self)
        accidental = self.rivals is None and "competing" in self.conditions
        faults = {
            "rival_styles needs rivals": self.rivals is None and self.rival_styles != ("plain",),
            "targets needs doses": self.doses is None and self.targets != ("needle",),
            "there are no rivals to steer: set rivals, or use the competing condition": "rivals" in self.targets
            and not (accidental or any(self.rivals or ())),
            "your own needle needs a question to match": self.needle != Wording().needle
            and "question" not in self.model_fields_set,
            "your own needle needs an outdated wording to match": self.needle != Wording().needle
            and "outdated" in self.rival_styles
            and "outdated" not in self.model_fields_set,
            "filler text serves the neutral and masked conditions, with filler = 'text'": self.filler_text is not None
            and not (self.filler == "text" and set(self.conditions) & set(NEUTRAL)),
            f"that is over the limit of {MOST_TRIALS:,} haystacks a model": sum(self._haystacks()) > MOST_TRIALS,
        }
        for fault, found in faults.items():
            if found:
                raise ValueError(fault)
        return self

    def _haystacks(self) -> list[int]:
        """How many at each length."""
        n = len(self.lengths)
        trials = [(self.total_trials + n - 1 - i) // n if self.total_trials else self.trials for i in range(n)]
        return [math.ceil(count / self.needles) for count in trials]

    def _recipes(self, seed: int, length: int) -> list[Recipe]:
        plantings = list(product(self.rival_styles, self.rivals)) if self.rivals else [("none", 0)]
        return [
            Recipe(seed, length, condition, filler, self.needles, rival_style=style, planted=planted)
            for condition in self.conditions
            for filler in [self.filler if condition in NEUTRAL else "records"]
            for style, planted in plantings
        ]

    def _steerings(self) -> list[Steering]:
        return [Steering(), *(Steering(*own) for own in product(INTERVENTIONS[1:], self.targets, self.doses or ()))]

    def units(self) -> list[Unit]:
        units = []
        for length, count in zip(self.lengths, self._haystacks(), strict=True):
            recipes, steerings = self._recipes(0, length), len(self._steerings())
            # Rough sizes in tokens: a record 13, a question 20, an answer 5, a short prompt's body 45.
            visible = sum((recipe.condition != "masked") * length + 45 for recipe in recipes)
            asked = self.needles * len(recipes) * (13 + 20 + 5 * steerings)
            tokens = visible + asked + self.needles * (70 if self.needles > MOST_NEUTRAL_NEEDLES else 40)
            trials, per_group = self.needles * len(recipes) * steerings, max(GROUP_TOKENS // tokens, 1)
            units += [Unit(length, index, trials, tokens, None, per_group, length) for index in range(count)]
        return units

    def haystacks(self, tokenizer: PromptTokenizer, unit: Unit) -> list[Haystack]:
        seed, chat = haystack_number(self.seed, unit.series, unit.index), tokenizer.chats(self.chat_template)
        return [Haystack(tokenizer, self, recipe, chat) for recipe in self._recipes(seed, unit.series)]

    def check(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Sequence[Unit]:
        for unit in units:
            crowded = self.rivals or ("conflict" in self.conditions and unit.series < 64 * self.needles)
            if unit.index == 0 or crowded:  # whether rivals fit depends on the seed
                for haystack in self.haystacks(tokenizer, unit):
                    haystack.long(0).require_fit(tokenizer.name, tokenizer.window)
        return units

    def prepare(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Measure:
        steerings = self._steerings()
        trials = [
            (unit, trial)
            for unit in units
            for haystack in self.haystacks(tokenizer, unit)
            for index in range(self.needles)
            for trial in NeedleTrial.each(haystack, index, steerings)
        ]

        def measure(read: Read) -> list[Row]:
            rows = measure_trials([trial for _, trial in trials], read)
            return [{**row, "unit": unit.id} for (unit, _), row in zip(trials, rows, strict=True)]

        return measure
