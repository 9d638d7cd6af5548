"""Everything that runs a task. `model` is a Model, a Hub id, a folder, or a loaded transformers model.

Each public function plans a `Planned` and runs it. The commands do the same, with a progress bar.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd

from attnshare import defaults
from attnshare.analysis.results import sources
from attnshare.errors import AttnshareError
from attnshare.folder import BASE, arm_name, parts
from attnshare.model.options import Placement
from attnshare.readers.files import slug
from attnshare.sweep.variant import Variant

if TYPE_CHECKING:
    from attnshare.sweep.plan import Job
    from attnshare.sweep.run import Outcome, Progress
    from attnshare.tasks.task import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Planned:
    task: "Task"
    jobs: Sequence["Job"]
    out: Path
    keep_loaded: bool = False  # the Model is the user's

    def run(self, **options: Any) -> "Outcome":
        from attnshare.sweep.run import Sweep

        return Sweep(self.task, self.out, keep_loaded=self.keep_loaded, **options).run(self.jobs)

    def trials(self) -> pd.DataFrame:
        return _stored(self.out, [job.name for job in self.jobs])


def _stored(folder: Path, arms: Sequence[str]) -> pd.DataFrame:
    if not parts(folder):  # a shard may have no work
        return pd.DataFrame()
    trials = sources.read_parquet(folder)
    trials["variant"] = trials["variant"].fillna(BASE) if "variant" in trials else BASE
    own = [arm_name(*arm) in arms for arm in zip(trials["model"], trials["variant"], strict=True)]
    return trials[own].reset_index(drop=True)


def plan_probe(
    model: Any, task: "Task", variant: Variant, placement: Placement, out: Path | None, **opening: Any
) -> Planned:
    from attnshare.model.model import open_model
    from attnshare.sweep.experiment import Entry, Experiment, probe_folder
    from attnshare.sweep.plan import plan

    opened = open_model(model, placement, config=variant.config, **opening)
    entry = Entry(opened.name, task, opened.revision, variant.of_model(opened.changes))
    out = out or probe_folder(entry, placement.dtype)
    return Planned(task, plan(Experiment(task, (entry,)), placement, out, ready=opened), out, opened is model)


def probe(
    model: Any = defaults.MODEL,
    *,
    data: Any = None,
    lengths: Sequence[int] | None = None,
    conditions: Sequence[str] | None = None,
    filler: str | None = None,
    trials: int | None = None,
    needles: int | None = None,
    rivals: Sequence[int] | None = None,
    seed: int = 0,
    chat_template: bool | None = None,
    template: str | None = None,
    max_new_tokens: int | None = None,
    skip_long: bool = False,
    attention: bool = True,
    variant: str | None = None,
    ablate: Any = (),
    control: bool = False,
    config: Mapping[str, Any] | None = None,
    hooks: Sequence[tuple[str | Callable[[str], bool], Callable[..., Any]]] = (),
    out: str | Path | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> pd.DataFrame:
    """Measure needle trials, or the rows of `data`, and return the trials. With `out` they are stored, and it resumes.

    `variant` names this arm of the model, so that it can share a folder with others. `ablate` lists heads to silence,
    and `control` adds as many random ones. `hooks` are TransformerLens's (name, function) pairs.
    """
    from attnshare.tasks.probing import probe_task

    if hooks and out is not None and variant in (None, BASE):
        raise AttnshareError("Hooks change the model, so to store their trials, name them: pass variant= with out=.")
    settings = {"lengths": lengths, "conditions": conditions, "filler": filler, "trials": trials, "needles": needles}
    settings |= {"rivals": rivals, "seed": seed, "chat_template": chat_template, "template": template}
    task = probe_task(
        data,
        **settings,
        max_new_tokens=max_new_tokens,
        skip_long=skip_long or None,
        attention=attention and out is not None,
    )
    arm = Variant.of(variant, ablate=ablate, control=control, config=config, hooks=hooks)
    placement = Placement(device, dtype, device_map, trust_remote_code)
    with TemporaryDirectory() as scratch:
        planned = plan_probe(model, task, arm, placement, Path(out or scratch), revision=revision, tokenizer=tokenizer)
        planned.run(scratch=out is None)
        return planned.trials()


def plan_run(
    file: Path,
    out: Path | None,
    model: Any,
    shard: str | None,
    revision: str | None,
    variant: str | None,
    placement: Placement,
) -> Planned:
    from attnshare.sweep.batches import Shard
    from attnshare.sweep.experiment import default_folder, read_experiment

    experiment, part, out = read_experiment(file), Shard.parse(shard), out or default_folder(file)

    from attnshare.model.model import open_model
    from attnshare.sweep.plan import plan

    ready = None if model is None or isinstance(model, str | Path) else open_model(model, placement, revision=revision)
    arm = Variant.of(variant).of_model(ready.changes if ready else {})
    chosen = experiment.only(ready.name if ready else model, ready.revision if ready else revision, arm)
    return Planned(chosen.task, plan(chosen, placement, out, part, ready), out, ready is not None)


def run(
    experiment: str | Path,
    *,
    out: str | Path | None = None,
    model: Any = None,
    variant: str | None = None,
    shard: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> pd.DataFrame:
    """Run or resume an experiment file, and return its trials.

    If a model fails, the others run and are stored first, and then the failure is raised.
    """
    placement = Placement(device, dtype, device_map, trust_remote_code)
    planned = plan_run(Path(experiment), Path(out) if out else None, model, shard, revision, variant, placement)
    if failures := planned.run(workers=workers, scheduler=scheduler).failures:
        raise AttnshareError("\n".join([*failures.values(), f"The other models' trials are in {planned.out}."]))
    return planned.trials()


def run_profiles(
    models: Sequence[Any],
    max_length: int | None,
    minutes: float,
    settings: Mapping[str, Any],
    out: Path | None,
    placement: Placement,
    progress: "Progress" = lambda *_: None,
    **opening: Any,
) -> tuple[Path, list[str]]:
    """The folder, and the names in it of the models. All are opened and checked before the first is measured."""
    if not minutes > 0 or not models:
        raise AttnshareError(f"Give a model or more, and minutes above 0; got {len(models)} and {minutes}.")
    from attnshare.model.model import open_model
    from attnshare.sweep.profile import Profile

    opened = [open_model(model, placement, **opening) for model in models]
    out = out or Path("results") / "-".join(["profile", *(slug(Path(model.name).name) for model in opened)])[:120]
    profiles = [Profile(model, max_length, settings, out) for model in opened]
    for given, own in zip(models, profiles, strict=True):
        own.run(minutes, progress)
        if own.model is not given:
            own.model.unload()
    return out, [own.name for own in profiles]


def profile(
    *models: Any,
    max_length: int | None = None,
    minutes: float = defaults.MINUTES,
    trials: int = defaults.PROFILE_TRIALS,
    seed: int = 0,
    chat_template: bool = False,
    out: str | Path | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> pd.DataFrame:
    """Double the length toward each model's window, for `minutes` a model, and return the trials.

    `summarize(trials)["usable"]` has the usable lengths, and `["causes"]` what each cause costs.
    """
    settings = {"trials": trials, "seed": seed, "chat_template": chat_template}
    placement = Placement(device, dtype, device_map, trust_remote_code)
    with TemporaryDirectory() as scratch:
        folder = Path(out or scratch)
        return _stored(
            *run_profiles(
                models, max_length, minutes, settings, folder, placement, revision=revision, tokenizer=tokenizer
            )
        )


def check(
    model: Any,
    *,
    length: int | None = None,
    config: Mapping[str, Any] | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> dict[str, Any]:
    """A model's path and why, its distance from eager attention, the tokens that it is scored on, and its memory."""
    if length is not None and length < 1:
        raise AttnshareError(f"The length must be 1 or more; got {length}.")
    from attnshare.model.description import describe_tokenizer
    from attnshare.model.model import open_model

    placement = Placement(device, dtype, device_map, trust_remote_code)
    opened = open_model(model, placement, revision=revision, tokenizer=tokenizer, config=config)
    if length and (window := opened.checkpoint.window) and length > window:
        raise AttnshareError(f"{opened.name} has a {window:,}-token window; length {length:,} does not fit. Lower it.")
    tokens = describe_tokenizer(opened.prompt_tokenizer)
    return opened.engine.describe(length) | {"revision": opened.checkpoint.revision} | tokens
