"""Measure stored trials again, from their seeds or from their data file, or show their prompts."""

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, model_validator

from attnshare.defaults import BASE
from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Prompt, indices
from attnshare.results.column import Holds
from attnshare.results.folder import without_fix
from attnshare.results.migrations import settings_up_to_date
from attnshare.results.privacy import KEYED
from attnshare.results.task_designs import KIND_NAMES, LITERAL
from attnshare.rounds import run_to_end
from attnshare.sweep.model_variant import ModelVariant
from attnshare.tasks import TASKS
from attnshare.tasks.needle.filler import NEUTRAL_FILLERS
from attnshare.tasks.needle.recipe import CONDITION_NAMES, NEUTRAL, Recipe
from attnshare.tasks.needle.task import RIVAL_STYLES, Dose, Needle, Rivals
from attnshare.tasks.needle.trial import INTERVENTIONS, TARGETS, NeedleTrial, Steering, haystack_of, measure_trials
from attnshare.tasks.needle.wording import NeedleWording
from attnshare.tasks.settings import Count, Seed, Whole, choice, validate
from attnshare.tasks.task import Row, Task, Unit, ids_digest

log = logging.getLogger(__name__)
StoredRows = Mapping[str, Mapping[str, Any]]  # each under the words that say where it stands
OpenVariant = Callable[[str, str], ModelVariant]  # from a model's name and a variant's


class Replay(ABC):
    """Stored trials that are ready to be measured again. Every row is checked, and every model opened, beforehand."""

    task: Task

    def __init__(self, rows: StoredRows, open_variant: OpenVariant) -> None:
        self.stored = list(rows.values())
        self.numbers_by_variant: dict[tuple[str, str], list[int]] = {}
        for number, row in enumerate(self.stored):
            variant = without_fix(row.get("variant", BASE), row.get("fix"))
            self.numbers_by_variant.setdefault((row["model"], variant), []).append(number)
        self.model_variants = {names: open_variant(*names) for names in self.numbers_by_variant}

    @abstractmethod
    def _measure(self, model_variant: ModelVariant, numbers: Sequence[int]) -> Iterator[tuple[int, Row]]:
        """Measure the trials of one variant, and yield each with its number."""

    @abstractmethod
    def shown(self) -> Iterator[str]:
        """Yield each trial's long prompt as text, with its spans marked."""

    def measured(self) -> Iterator[Row]:
        """Yield the new rows in the order of the stored ones, though each model is loaded only once."""
        ready: dict[int, Row] = {}
        due = 0
        for names, model_variant in self.model_variants.items():
            for number, row in self._measure(model_variant, self.numbers_by_variant[names]):
                if not self.task.is_private:
                    _warn_if_changed(number, self.stored[number].get("ids_sha256"), row)
                ready[number] = row
                while due in ready:
                    yield ready.pop(due)
                    due += 1
            model_variant.model.unload()

    def _as_stored(self, rows: Sequence[Row], model_variant: ModelVariant) -> list[Row]:
        table = self.task.table(rows, model_variant.model_name, model_variant.variant_name)
        return list(table.drop_columns(["unit", "has_attention"]).to_pylist())


class StoredNeedle(BaseModel):
    """The columns that fix a needle trial."""

    task: Annotated[str, choice("needle")] = "needle"
    model: str
    variant: str = BASE
    kind: Annotated[str, choice(*KIND_NAMES)] = LITERAL
    seed: Seed
    length: Whole
    depth: Annotated[float, Field(ge=0, le=1)]
    distractors: Annotated[Whole, Field(le=100_000)]
    condition: Annotated[str, choice(*CONDITION_NAMES)]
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

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.condition in NEUTRAL) != (self.filler in NEUTRAL_FILLERS):
            fillers = ", ".join(NEUTRAL_FILLERS) if self.condition in NEUTRAL else "records"
            raise ValueError(f"the filler of the {self.condition} condition is one of: {fillers}; got {self.filler}")
        if self.needle_index >= self.needles:
            raise ValueError(f"needle_index {self.needle_index} is not among {self.needles} needles")
        if (
            self.rivals
            and self.rival_style == "none"
            and self.condition not in ("competing", "conflict")
            and self.kind == LITERAL
        ):
            raise ValueError(f"rivals in {self.condition} filler were planted, so rival_style must say how")
        return self

    @property
    def recipe(self) -> Recipe:
        recipe = Recipe(self.seed, self.length, self.condition, self.filler or "records", self.needles, kind=self.kind)
        if self.rival_style != "none":
            recipe = replace(recipe, rival_style=self.rival_style, planted=self.rivals)
        if self.needles == 1:
            recipe = replace(recipe, depth=self.depth, distractors=self.distractors)
        return recipe

    @property
    def steering(self) -> Steering:
        return Steering() if self.intervention == "none" else Steering(self.intervention, self.target, self.dose)


class NeedleReplay(Replay):
    """Rebuilds each needle trial from its own row."""

    task = Needle()

    def __init__(self, rows: StoredRows, settings: Mapping[str, Any], open_variant: OpenVariant) -> None:
        wording = {key: settings[key] for key in NeedleWording.model_fields if key in settings}
        self.wording = validate(NeedleWording, wording)
        self.rows = [validate(StoredNeedle, row, where) for where, row in rows.items()]
        for where, row in zip(rows, self.rows, strict=True):
            if row.wording != self.wording.label:
                raise AttnshareError(f"{where} has a wording of its own, which is in run.json. Replay its folder.")
            try:
                row.recipe.require_possible(self.wording)
            except ValueError as error:
                raise AttnshareError(f"{where}: {error}.") from None
        super().__init__(rows, open_variant)
        for names, numbers in self.numbers_by_variant.items():  # building the longest trial shows whether all fit
            self._trials(self.model_variants[names], [max(numbers, key=lambda number: self.rows[number].length)])

    def _trials(self, model_variant: ModelVariant, numbers: Sequence[int]) -> list[NeedleTrial]:
        tokenizer = model_variant.tokenizer
        haystack = cache(lambda recipe, chat: haystack_of(tokenizer, self.wording, recipe, tokenizer.uses_chat(chat)))
        trials = []
        for row in (self.rows[number] for number in numbers):
            trials += NeedleTrial.for_each(haystack(row.recipe, row.chat_template), row.needle_index, [row.steering])
        return trials

    def _measure(self, model_variant: ModelVariant, numbers: Sequence[int]) -> Iterator[tuple[int, Row]]:
        for _, neighbours in groupby(numbers, key=lambda number: self.rows[number].seed):
            of_seed = list(neighbours)
            read = model_variant.read
            rows = run_to_end(measure_trials(self._trials(model_variant, of_seed), read), read)
            yield from zip(of_seed, self._as_stored(rows, model_variant), strict=True)

    def prompts(self, number: int) -> dict[str, Prompt]:
        """Give one trial's prompts, for `trial_prompts`."""
        row = self.rows[number]
        model_variant = self.model_variants[row.model, row.variant]
        (trial,) = self._trials(model_variant, [number])
        ids = trial.long.ids + trial.long.answers[0]
        if self.stored[number].get("ids_sha256") not in (None, ids_digest(ids)):
            raise AttnshareError(f"{model_variant.model.name} gives this trial other tokens than its row records.")
        return trial.prompts(model_variant.read)

    def shown(self) -> Iterator[str]:
        for number, row in enumerate(self.rows):
            model_variant = self.model_variants[row.model, row.variant]
            (trial,) = self._trials(model_variant, [number])
            marks = {"filler": "masked" if trial.long.masked else "filler", "distractors": "distractor"}
            marks |= {"rivals": "rival", "needle": "needle"}
            yield f"# {row.model}, {trial.long.name}\n{_marked(trial.long, model_variant.tokenizer, marks)}\n"


class QuestionReplay(Replay):
    """Builds the task again from its settings and its data, and runs the question of each row."""

    def __init__(self, rows: StoredRows, settings: Mapping[str, Any], open_variant: OpenVariant, data: Any) -> None:
        where = next(iter(rows))
        self.task = _task_of(list(rows.values()), settings, data, where)
        self.units = {_question_id(unit): unit for unit in self.task.units()}
        if absent := {int(row["question"]) for row in rows.values()} - self.units.keys():
            raise AttnshareError(f"The data has no question {min(absent)}, so it is not that of {where}.")
        super().__init__(rows, open_variant)

    def _measure(self, model_variant: ModelVariant, numbers: Sequence[int]) -> Iterator[tuple[int, Row]]:
        cell = ["condition", *self.task.axes]
        if Holds.FIXES in self.task.contents():
            cell.append("fix")
        for question, of_question in groupby(numbers, key=lambda number: int(self.stored[number]["question"])):
            rows = self.task.measure(model_variant.tokenizer, [self.units[question]], model_variant.read)
            by_cell = {tuple(map(row.get, cell)): row for row in self._as_stored(rows, model_variant)}
            for number in of_question:
                row = by_cell.get(tuple(map(self.stored[number].get, cell)))
                if row is None or not self._is_same_question(self.stored[number], row):
                    raise AttnshareError(f"The data does not give trial {number + 1}. Is it the same file?")
                yield number, row

    def _is_same_question(self, stored: Mapping[str, Any], row: Row) -> bool:
        """Where no text was kept, the digests rest on a key that this machine may lack, so only the size can tell."""
        column = "n_tokens" if self.task.is_private else "haystack"
        return bool(stored.get(column, row[column]) == row[column])

    def shown(self) -> Iterator[str]:
        raise AttnshareError("--show is for needle trials. A question's prompt is its row of the data file.")


def _question_id(unit: Unit) -> int:
    return int(getattr(unit.item, "question", unit.item).id)


def _task_of(rows: Sequence[Mapping[str, Any]], settings: Mapping[str, Any], data: Any, where: str) -> Task:
    """Build the task that made these rows, from the folder's settings or else from those in the rows themselves."""
    if len({(row.get("task"), row.get("settings")) for row in rows}) > 1:
        raise AttnshareError("These rows come from different experiments. Replay those one at a time.")
    kind = TASKS.get(rows[0]["task"])
    if kind is None or not all({"model", "question", "condition"} <= row.keys() for row in rows):
        raise AttnshareError(f"{where} is not a whole row of one of attnshare's tasks.")
    if not settings and "settings" not in rows[0]:
        raise AttnshareError(f"{where} needs the settings in its run.json. Replay its folder.")
    stored = settings_up_to_date(kind.name, settings or json.loads(rows[0]["settings"]))
    stored.pop("task", None)
    is_keyed = str(stored.get("data")).startswith(KEYED)
    for name, value in stored.items():
        if name != "data" and str(value).startswith(KEYED):
            raise AttnshareError(f"{where} was run with a {name} of its own, which was not kept. Run it again.")
    if str(stored.get("judge")).startswith("function "):
        raise AttnshareError(f"{where} was judged by a function, which a folder cannot hold. Run its own code again.")
    if any(name.startswith("function ") for name in stored.get("fix", ())):
        raise AttnshareError(
            f"{where} was run with a fix of its own, which a folder cannot hold. Run its own code again."
        )
    if stored.get("only"):
        raise AttnshareError(f"{where} needs its experiment file, for the list in `only`: run that.")
    if data is None and (stored.get("data") or kind.model_fields["data"].is_required()):
        raise AttnshareError(f"{where} needs its data: pass --data.")
    trials = None if data is not None else max(int(row["question"]) for row in rows) + 1
    task = validate(kind, stored | {"data": data, "trials": trials})
    if not is_keyed and stored.get("data") not in (None, task.settings()["data"]):
        raise AttnshareError(f"That is not the data on which {where} was measured: its SHA-256 differs.")
    return task


def _warn_if_changed(number: int, stored_digest: str | None, row: Row) -> None:
    if stored_digest not in (None, row["ids_sha256"]):
        log.warning(f"Trial {number + 1} has other tokens than its row records. Has the tokenizer changed?")


def _marked(prompt: Prompt, tokenizer: PromptTokenizer, marks: Mapping[str, str]) -> str:
    """Write a prompt and its answer as text, with each of these spans in brackets under its mark."""
    mark_of = {token: mark for span, mark in marks.items() for token in indices(prompt.spans.get(span, ())).tolist()}
    pieces = []
    for mark, tokens in groupby(range(len(prompt.ids)), key=mark_of.get):
        text = tokenizer.tokenizer.decode([prompt.ids[token] for token in tokens])
        pieces.append(f"[{mark}:{text}]" if mark else text)
    return f"{''.join(pieces)}[answer:{tokenizer.tokenizer.decode(list(prompt.answers[0]))}]"
