"""Measure stored needle trials again from their seeds, or show their prompts."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, model_validator

from attnshare.errors import AttnshareError
from attnshare.prompt import indices
from attnshare.sweep.worker import Worker
from attnshare.tasks.filler import NEUTRAL_FILLERS
from attnshare.tasks.haystack import CONDITIONS, NEUTRAL, Haystack, Recipe, require_possible
from attnshare.tasks.needle import RIVAL_STYLES, Dose, Needle, Rivals
from attnshare.tasks.needle_trial import INTERVENTIONS, TARGETS, NeedleTrial, Steering, measure_trials
from attnshare.tasks.settings import Count, Seed, Whole, choice, validate
from attnshare.tasks.task import Row
from attnshare.tasks.wording import Wording

log = logging.getLogger(__name__)


class Stored(BaseModel):
    """The columns that fix a trial."""

    task: Annotated[str, choice("needle")] = "needle"
    model: str
    seed: Seed
    length: Whole
    depth: Annotated[float, Field(ge=0, le=1)]
    distractors: Annotated[Whole, Field(le=100_000)]
    condition: Annotated[str, choice(*CONDITIONS)]
    filler: Annotated[str, choice(*NEUTRAL_FILLERS, "records")] | None = None
    needles: Count = 1
    needle_index: Whole = 0
    rivals: Rivals = 0
    rival_style: Annotated[str, choice("none", *RIVAL_STYLES)] = "none"
    intervention: Annotated[str, choice(*INTERVENTIONS)] = "none"
    target: Annotated[str, choice(*TARGETS)] = "needle"
    dose: Dose = 0.0
    wording: str = "published"
    chat_template: bool = False
    ids_sha256: str | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.condition in NEUTRAL) != (self.filler in NEUTRAL_FILLERS):
            fillers = ", ".join(NEUTRAL_FILLERS) if self.condition in NEUTRAL else "records"
            raise ValueError(f"the filler of the {self.condition} condition is one of: {fillers}; got {self.filler}")
        if self.needle_index >= self.needles:
            raise ValueError(f"needle_index {self.needle_index} is not among {self.needles} needles")
        if self.rivals and self.rival_style == "none" and self.condition != "competing":
            raise ValueError(f"rivals in {self.condition} filler were planted, so rival_style must say how")
        return self

    @property
    def recipe(self) -> Recipe:
        planted = self.rivals * (self.rival_style != "none")
        recipe = Recipe(self.seed, self.length, self.condition, self.filler or "records", self.needles)
        recipe = replace(recipe, rival_style=self.rival_style, planted=planted)
        return replace(recipe, depth=self.depth, distractors=self.distractors) if self.needles == 1 else recipe

    @property
    def steering(self) -> Steering:
        return Steering() if self.intervention == "none" else Steering(self.intervention, self.target, self.dose)


class Replay:
    """Every row is checked, and every model opened, before the first is measured."""

    def __init__(
        self, rows: Mapping[str, Mapping[str, Any]], settings: Mapping[str, Any], open_model: Callable[[str], Worker]
    ) -> None:
        self.wording = validate(Wording, {key: settings[key] for key in Wording.model_fields if key in settings})
        self.rows = [validate(Stored, row, where) for where, row in rows.items()]
        for where, row in zip(rows, self.rows, strict=True):
            if row.wording != self.wording.label:
                raise AttnshareError(f"{where} has a wording of its own, which is in run.json. Replay its folder.")
            try:
                require_possible(row.recipe, self.wording)
            except ValueError as error:
                raise AttnshareError(f"{where}: {error}.") from None
        self.workers = {name: open_model(name) for name in dict.fromkeys(row.model for row in self.rows)}
        for name in self.workers:
            self._trials([max((row for row in self.rows if row.model == name), key=lambda row: row.length)])

    def _trials(self, rows: Sequence[Stored]) -> list[NeedleTrial]:
        encoder = self.workers[rows[0].model].encoder
        haystack = cache(lambda recipe, chat: Haystack(encoder, self.wording, recipe, encoder.chats(chat)))
        return [NeedleTrial(haystack(row.recipe, row.chat_template), row.needle_index, row.steering) for row in rows]

    def measured(self) -> Iterator[Row]:
        """In the rows' order, though each model is loaded once."""
        ready: dict[int, Row] = {}
        due = 0
        for name, worker in self.workers.items():
            own = [i for i, row in enumerate(self.rows) if row.model == name]
            for _, neighbours in groupby(own, key=lambda i: self.rows[i].seed):
                numbers = list(neighbours)
                rows = measure_trials(self._trials([self.rows[i] for i in numbers]), worker.engine.read)
                for i, row in zip(numbers, Needle().table(rows, name).drop_columns("unit").to_pylist(), strict=True):
                    if self.rows[i].ids_sha256 not in (None, row["ids_sha256"]):
                        log.warning(f"Trial {i + 1} has other tokens than its row records. Has the tokenizer changed?")
                    ready[i] = row
                while due in ready:
                    yield ready.pop(due)
                    due += 1
            worker.unload()

    def shown(self) -> Iterator[str]:
        """Each long prompt, with its spans marked."""
        for row in self.rows:
            (trial,) = self._trials([row])
            prompt, tokenizer = trial.long, trial.haystack.encoder.tokenizer
            names = {"filler": "masked" if prompt.hidden else "filler", "distractors": "distractor"}
            names |= {"rivals": "rival", "needle": "needle"}
            marks = {i: mark for span, mark in names.items() for i in indices(prompt.spans.get(span, ())).tolist()}
            pieces = []
            for mark, tokens in groupby(range(len(prompt.ids)), key=marks.get):
                text = tokenizer.decode([prompt.ids[i] for i in tokens])
                pieces.append(f"[{mark}:{text}]" if mark else text)
            answer = tokenizer.decode(list(prompt.answers[0]))
            yield f"# {row.model}, {prompt.name}\n{''.join(pieces)}[answer:{answer}]\n"
