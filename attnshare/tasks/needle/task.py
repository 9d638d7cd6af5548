"""The needle task: a fact hidden in filler, at several lengths, under paired conditions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PlainSerializer, ValidationInfo, model_validator

from attnshare.model.tokenizer import PromptTokenizer
from attnshare.readers.files import read_text
from attnshare.readers.templates import FILE_NAME
from attnshare.results.column import Holds
from attnshare.results.task_designs import KIND_NAMES, LITERAL, NEEDLE_CONDITIONS
from attnshare.rounds import Step
from attnshare.tasks.needle.filler import NEUTRAL_FILLERS
from attnshare.tasks.needle.recipe import CONDITION_NAMES, MOST_NEUTRAL_NEEDLES, NEUTRAL, Recipe
from attnshare.tasks.needle.trial import (
    INTERVENTIONS,
    TARGETS,
    AnyHaystack,
    NeedleTrial,
    Steering,
    haystack_of,
    measure_trials,
)
from attnshare.tasks.needle.wording import PUBLISHED_NEEDLE, NeedleWording
from attnshare.tasks.settings import MOST_TRIALS, Count, Several, Whole, choice
from attnshare.tasks.task import Measure, Reader, Row, Task, Unit, haystack_number

GROUP_TOKENS = 4096
SERIES_STEP = 10**7  # this is above every length
RIVAL_STYLES = ("plain", "outdated")


def _dose(dose: float) -> float:
    if not (abs(dose) <= 100 or dose == -math.inf):
        raise ValueError(f"a dose is from -100 to 100, or -inf for a knock-out; got {dose}")
    return dose + 0.0  # -0.0 is the same dose as 0.0


Dose = Annotated[float, AfterValidator(_dose)]
Rivals = Annotated[Whole, Field(le=1000)]


class Needle(NeedleWording, Task):
    name = "needle"
    holds = (Holds.NEEDLES,)
    identity = ("length", "needles", "needle_index", "rival_style", "intervention", "target", "dose")
    axes = ("length",)
    known_conditions = NEEDLE_CONDITIONS
    growing_settings = ("trials", "total_trials", "lengths", "kind")

    kind: Several[Annotated[str, choice(*KIND_NAMES)]] = (LITERAL,)
    lengths: Several[Whole] = (512, 1024, 2048)
    conditions: Several[Annotated[str, choice(*CONDITION_NAMES)]] = ("competing",)
    filler: Annotated[str, choice(*NEUTRAL_FILLERS)] = "words"
    trials: Count = 32  # for each length and condition
    total_trials: Count | None = None  # in place of `trials`: so many for each condition, spread over the lengths
    needles: Count = 1
    rivals: Several[Rivals] | None = None
    rival_styles: Several[Annotated[str, choice(*RIVAL_STYLES)]] = ("plain",)
    doses: Several[Dose] | None = None
    targets: Several[Annotated[str, choice(*TARGETS)]] = ("needle",)
    attribute: bool = False  # whether to store what each head writes into the answer's logit
    # Left unset, it is off, as in the study, unless the model needs its template. Each trial has what was used.
    chat_template: Annotated[bool | None, PlainSerializer(bool)] = None

    @model_validator(mode="before")
    @classmethod
    def _read_filler_file(cls, values: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        values = dict(values)
        filler = values.get("filler")
        if isinstance(filler, Path) or FILE_NAME.fullmatch(Path(str(filler)).name.replace(" ", "_")):
            values["filler_file"] = values.pop("filler")
        if "filler_file" in values:
            if "filler_text" in values:
                raise ValueError("give filler_file or filler_text, not both")
            values["filler_text"] = read_text((info.context or Path()) / str(values.pop("filler_file")))
        if values.get("filler_text") is not None:
            values.setdefault("filler", "text")
        return values

    @model_validator(mode="after")
    def _possible(self) -> Self:
        for kind in self.kind:
            for recipe in self._recipes(0, 0, kind, self.conditions):
                recipe.require_possible(self)
        if self.rivals is None and self.rival_styles != ("plain",):
            raise ValueError("rival_styles needs rivals")
        if self.doses is None and self.targets != ("needle",):
            raise ValueError("targets needs doses")
        has_rivals = "competing" in self.conditions if self.rivals is None else any(self.rivals)
        if "rivals" in self.targets and not has_rivals:
            raise ValueError("there are no rivals to steer: set rivals, or use the competing condition")
        if self.needle != PUBLISHED_NEEDLE:
            if "question" not in self.model_fields_set:
                raise ValueError("your own needle needs a question to match")
            if "outdated" in self.rival_styles and "outdated" not in self.model_fields_set:
                raise ValueError("your own needle needs an outdated wording to match")
        if self.filler_text is not None and not (self.filler == "text" and set(self.conditions) & set(NEUTRAL)):
            raise ValueError("filler text serves the neutral and masked conditions, with filler = 'text'")
        if len(self.kind) * sum(self._haystack_counts()) > MOST_TRIALS:
            raise ValueError(f"that is over the limit of {MOST_TRIALS:,} haystacks a model")
        return self

    @model_validator(mode="after")
    def _attribution_is_stored(self) -> Self:
        if self.attribute and not self.attention:
            raise ValueError("attribute stores its parts beside the attention, so it needs out, and attention left on")
        return self

    def settings(self) -> dict[str, Any]:
        """Leave `attribute` out where it is off, so that it does not tell such a run from one that never had it."""
        return {key: value for key, value in super().settings().items() if key != "attribute" or value}

    def _haystack_counts(self) -> list[int]:
        """Give the number of haystacks at each length."""
        n = len(self.lengths)
        trials = [(self.total_trials + n - 1 - i) // n for i in range(n)] if self.total_trials else [self.trials] * n
        return [math.ceil(count / self.needles) for count in trials]

    def _recipes(self, seed: int, length: int, kind: str, conditions: Sequence[str]) -> list[Recipe]:
        """List the haystacks of one unit. They share a seed, so their trials are paired."""
        plantings = list(product(self.rival_styles, self.rivals)) if self.rivals else [("none", 0)]
        recipes = []
        for condition, (style, planted) in product(conditions, plantings):
            filler = self.filler if condition in NEUTRAL else "records"
            recipe = Recipe(seed, length, condition, filler, self.needles)
            recipes.append(replace(recipe, rival_style=style, planted=planted, kind=kind))
        return recipes

    def _steerings(self) -> list[Steering]:
        steered = product(INTERVENTIONS[1:], self.targets, self.doses or ())
        return [Steering(), *(Steering(intervention, target, dose) for intervention, target, dose in steered)]

    def units(self) -> list[Unit]:
        units = []
        for kind, (length, count) in product(self.kind, zip(self.lengths, self._haystack_counts(), strict=True)):
            first = self.unit(kind, length, 0)
            units += [replace(first, index=index) for index in range(count)]
        return units

    def unit(self, kind: str, length: int, index: int, condition: str | None = None) -> Unit:
        """Make the unit of one haystack, under all the conditions or only one. Either way it has the same seed."""
        conditions = self.conditions if condition is None else (condition,)
        recipes = self._recipes(0, length, kind, conditions)
        n_steerings = len(self._steerings())
        # These are rough sizes in tokens: a record has 13, a question 20, an answer 5, a short prompt's body 45.
        bodies = sum(45 if recipe.condition == "masked" else 45 + length for recipe in recipes)
        questions = self.needles * len(recipes) * (13 + 20 + 5 * n_steerings)
        short_prompts = self.needles * (70 if self.needles > MOST_NEUTRAL_NEEDLES else 40)
        tokens = bodies + questions + short_prompts
        trials = self.needles * len(recipes) * n_steerings
        # The series of a literal needle under all conditions is its length, as in every stored folder.
        code = 10 * KIND_NAMES.index(kind) + (0 if condition is None else 1 + CONDITION_NAMES.index(condition))
        series = code * SERIES_STEP + length
        return Unit(series, index, trials, tokens, (kind, conditions), max(GROUP_TOKENS // tokens, 1), length)

    def haystacks(self, tokenizer: PromptTokenizer, unit: Unit) -> list[AnyHaystack]:
        kind, conditions = unit.item
        seed = haystack_number(self.seed, unit.length, unit.index)
        chat = tokenizer.uses_chat_only_if_needed(self.chat_template)
        recipes = self._recipes(seed, unit.length, kind, conditions)
        return [haystack_of(tokenizer, self, recipe, chat) for recipe in recipes]

    def check(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Sequence[Unit]:
        for unit in units:
            crowded = self.rivals or ("conflict" in self.conditions and unit.length < 64 * self.needles)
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
            for trial in NeedleTrial.for_each(haystack, index, steerings)
        ]

        def measure(read: Reader) -> Step[list[Row]]:
            rows = yield from measure_trials([trial for _, trial in trials], read, self.attribute)
            return [{**row, "unit": unit.id} for (unit, _), row in zip(trials, rows, strict=True)]

        return measure
