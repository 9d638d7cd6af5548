"""Measure stored trials again, from their seeds or their data file, or show their prompts."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, model_validator

from attnshare.errors import AttnshareError
from attnshare.folder import BASE
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Prompt, indices
from attnshare.sweep.arm import Arm
from attnshare.sweep.experiment import settings_of
from attnshare.tasks import TASKS
from attnshare.tasks.needle.filler import NEUTRAL_FILLERS
from attnshare.tasks.needle.haystack import CONDITIONS, NEUTRAL, Haystack, Recipe, require_possible
from attnshare.tasks.needle.task import RIVAL_STYLES, Dose, Needle, Rivals
from attnshare.tasks.needle.trial import INTERVENTIONS, TARGETS, NeedleTrial, Steering, measure_trials
from attnshare.tasks.needle.wording import Wording
from attnshare.tasks.settings import Count, Seed, Whole, choice, validate
from attnshare.tasks.task import Row, Task

log = logging.getLogger(__name__)
Rows = Mapping[str, Mapping[str, Any]]  # by where each stands
Open = Callable[[str, str], Arm]  # from a model and a variant


class Stored(BaseModel):
    """The columns that fix a trial."""

    task: Annotated[str, choice("needle")] = "needle"
    model: str
    variant: str = BASE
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
        if self.rivals and self.rival_style == "none" and self.condition not in ("competing", "conflict"):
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


class NeedleReplay:
    """Every row is checked, and every model opened, before the first is measured."""

    def __init__(self, rows: Rows, settings: Mapping[str, Any], open_arm: Open) -> None:
        self.wording = validate(Wording, {key: settings[key] for key in Wording.model_fields if key in settings})
        self.rows = [validate(Stored, row, where) for where, row in rows.items()]
        for where, row in zip(rows, self.rows, strict=True):
            if row.wording != self.wording.label:
                raise AttnshareError(f"{where} has a wording of its own, which is in run.json. Replay its folder.")
            try:
                require_possible(row.recipe, self.wording)
            except ValueError as error:
                raise AttnshareError(f"{where}: {error}.") from None
        self.arms = {key: open_arm(*key) for key in dict.fromkeys((row.model, row.variant) for row in self.rows)}
        for key in self.arms:
            self._trials(
                [max((row for row in self.rows if (row.model, row.variant) == key), key=lambda row: row.length)]
            )

    def _trials(self, rows: Sequence[Stored]) -> list[NeedleTrial]:
        tokenizer = self.arms[rows[0].model, rows[0].variant].model.prompt_tokenizer
        haystack = cache(lambda recipe, chat: Haystack(tokenizer, self.wording, recipe, tokenizer.chats(chat)))
        return [
            NeedleTrial.each(haystack(row.recipe, row.chat_template), row.needle_index, [row.steering])[0]
            for row in rows
        ]

    def measured(self) -> Iterator[Row]:
        return _in_order(self._measured())

    def _measured(self) -> Iterator[tuple[int, Row]]:
        for key, arm in self.arms.items():
            own = [i for i, row in enumerate(self.rows) if (row.model, row.variant) == key]
            for _, neighbours in groupby(own, key=lambda i: self.rows[i].seed):
                numbers = list(neighbours)
                rows = measure_trials(self._trials([self.rows[i] for i in numbers]), arm.read)
                for i, row in zip(numbers, _as_stored(Needle(), rows, arm), strict=True):
                    _warn_if_changed(i, self.rows[i].ids_sha256, row)
                    yield i, row
            arm.model.unload()

    def shown(self) -> Iterator[str]:
        """Each long prompt, with its spans marked."""
        for row in self.rows:
            (trial,) = self._trials([row])
            names = {"filler": "masked" if trial.long.masked else "filler", "distractors": "distractor"}
            yield _marked(
                row.model, trial.long, trial.haystack.tokenizer, names | {"rivals": "rival", "needle": "needle"}
            )


class QuestionReplay:
    """The task is built again from its settings and its data, and each row's question is run."""

    def __init__(self, rows: Rows, settings: Mapping[str, Any], open_arm: Open, data: Any) -> None:
        self.rows, where = list(rows.values()), next(iter(rows))
        if len({(row.get("task"), row.get("settings")) for row in self.rows}) > 1:
            raise AttnshareError("These rows come from different experiments. Replay those one at a time.")
        kind = TASKS.get(self.rows[0]["task"])
        if kind is None or not all("question" in row and "condition" in row for row in self.rows):
            raise AttnshareError(f"{where} is not a whole row of one of attnshare's tasks.")
        if not settings and "settings" not in self.rows[0]:
            raise AttnshareError(f"{where} needs the settings in its run.json. Replay its folder.")
        own = {key: value for key, value in (settings or json.loads(self.rows[0]["settings"])).items() if key != "task"}
        if own.get("only") or (data is None and (own.get("data") or "settings" in self.rows[0])):
            needs = (
                "its experiment file, for the list in `only`: run that" if own.get("only") else "its data: pass --data"
            )
            raise AttnshareError(f"{where} needs {needs}.")
        trials = None if data is not None else max(int(row["question"]) for row in self.rows) + 1
        self.task = validate(kind, own | {"data": data, "trials": trials})
        if own.get("data") not in (None, settings_of(self.task)["data"]):
            raise AttnshareError(f"That is not the data on which {where} was measured: its SHA-256 differs.")
        self.units = {unit.index: unit for unit in self.task.units()}
        if absent := {int(row["question"]) for row in self.rows} - self.units.keys():
            raise AttnshareError(f"The data has no question {min(absent)}, so it is not that of {where}.")
        self.arms = {key: open_arm(*key) for key in dict.fromkeys(map(_arm_of, self.rows))}

    def measured(self) -> Iterator[Row]:
        return _in_order(self._measured())

    def _measured(self) -> Iterator[tuple[int, Row]]:
        axes = ("condition", *self.task.axes)
        for key, arm in self.arms.items():
            own = [i for i, row in enumerate(self.rows) if _arm_of(row) == key]
            for question, numbers in groupby(own, key=lambda i: int(self.rows[i]["question"])):
                rows = self.task.measure(arm.model.prompt_tokenizer, [self.units[question]], arm.read)
                found = {tuple(map(row.get, axes)): row for row in _as_stored(self.task, rows, arm)}
                for i in numbers:
                    row = found.get(tuple(map(self.rows[i].get, axes)))
                    if row is None or self.rows[i].get("haystack", row["haystack"]) != row["haystack"]:
                        raise AttnshareError(f"The data does not give trial {i + 1}. Is it the same file?")
                    _warn_if_changed(i, self.rows[i].get("ids_sha256"), row)
                    yield i, row
            arm.model.unload()

    def shown(self) -> Iterator[str]:
        raise AttnshareError("--show is for needle trials. A question's prompt is its row of the data file.")


def _arm_of(row: Mapping[str, Any]) -> tuple[str, str]:
    return row["model"], row.get("variant", BASE)


def _as_stored(task: Task, rows: Sequence[Row], arm: Arm) -> list[Row]:
    table = task.table(rows, arm.model_name, arm.variant.name or BASE)
    return list(table.drop_columns(["unit", "has_attention"]).to_pylist())


def _warn_if_changed(number: int, digest: str | None, row: Row) -> None:
    if row["retokenized"] and digest != row["ids_sha256"]:
        log.warning(
            f"Trial {number + 1} was stored with its answer or its opening wrongly tokenized. This corrects it."
        )
    elif digest not in (None, row["ids_sha256"]):
        log.warning(f"Trial {number + 1} has other tokens than its row records. Has the tokenizer changed?")


def _in_order(numbered: Iterator[tuple[int, Row]]) -> Iterator[Row]:
    """In the rows' order, though each model is loaded once."""
    ready: dict[int, Row] = {}
    due = 0
    for number, row in numbered:
        ready[number] = row
        while due in ready:
            yield ready.pop(due)
            due += 1


def _marked(model: str, prompt: Prompt, tokenizer: PromptTokenizer, names: Mapping[str, str]) -> str:
    marks = {i: mark for span, mark in names.items() for i in indices(prompt.spans.get(span, ())).tolist()}
    pieces = []
    for mark, tokens in groupby(range(len(prompt.ids)), key=marks.get):
        text = tokenizer.tokenizer.decode([prompt.ids[i] for i in tokens])
        pieces.append(f"[{mark}:{text}]" if mark else text)
    return (
        f"# {model}, {prompt.name}\n{''.join(pieces)}[answer:{tokenizer.tokenizer.decode(list(prompt.answers[0]))}]\n"
    )
