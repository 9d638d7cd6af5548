"""The public functions that run a task.

Their `model` is a Model, a Hub id, a folder, or a loaded transformers model.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd

from attnshare import defaults
from attnshare.defaults import BASE
from attnshare.errors import AttnshareError, SomeModelsFailed
from attnshare.hook_list import Hook
from attnshare.options import LoadOptions, as_recorded
from attnshare.output import slug
from attnshare.results.privacy import errors_without_quotes
from attnshare.results.sources import stored_trials
from attnshare.sweep.batches import Shard
from attnshare.sweep.experiment import RESULTS, Entry, Experiment, probe_folder, read_experiment
from attnshare.tasks.examples.own_rows import OwnRows
from attnshare.tasks.probing import probe_task
from attnshare.variant import Variant, variants_of

if TYPE_CHECKING:
    from attnshare.sweep.plan import Plan

# The commands pass this as `out`, to have a folder under results/ named for them.
DEFAULT_FOLDER: Any = object()


def probe(
    model: Any = defaults.MODEL,
    *,
    data: Any = None,
    fields: Mapping[str, str] | None = None,
    judge: str | Callable[..., bool] | None = None,
    kind: str | Sequence[str] | None = None,
    lengths: Sequence[int] | None = None,
    conditions: Sequence[str] | None = None,
    filler: str | None = None,
    trials: int | None = None,
    needles: int | None = None,
    rivals: Sequence[int] | None = None,
    seed: int = 0,
    chat_template: bool | None = None,
    template: Any = None,
    system: str | Path | None = None,
    document_template: str | None = None,
    show_prompt: bool = False,
    lead_in: str | None = None,
    evidence: str | None = None,
    fix: Any = None,
    keep_outputs: bool = True,
    keep_labels: Sequence[str] | None = None,
    max_new_tokens: int | None = None,
    check_sentences: bool = True,
    skip_long: bool = False,
    attention: bool = True,
    attribute: bool = False,
    audit: bool = True,
    variant: str | None = None,
    ablate: Any = (),
    control: bool = False,
    config: Mapping[str, Any] | None = None,
    hooks: Sequence[Hook] = (),
    cache: str | Sequence[str] | None = None,
    weights: str | Sequence[str] | None = None,
    checkpoint: str | Path | Sequence[str | Path] | None = None,
    think: int | Sequence[int] | None = None,
    chat_args: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> pd.DataFrame:
    """Measure needle trials, or the rows of `data`, and return the trials. With `out` they are stored, and it resumes.

    `fields` says which columns of the data hold what, and `judge` is "meaning", "words" or a function.
    `template` is text or messages, and `system` is a system message. Either may be a file. With `show_prompt`, nothing
    is measured, and the result has the first question's `prompt` for each variant.
    `lead_in` opens the model's reply, and `evidence` says whether the needle is a "sentence" or a "document".
    `fix` lists other ways to ask, such as "keep:3,sort", or functions from (question, documents, scores) to documents.
    Without `keep_outputs`, no text is stored, and only the labels that `keep_labels` names.
    `variant` names this version of the model, so that it can share a folder with others. `ablate` lists heads to
    silence, and `control` adds as many random ones. `hooks` are TransformerLens's (name, function) pairs.
    `cache`, `weights` and `checkpoint` list compressed versions of the model, each of which runs beside it.
    With `attribute`, needle trials also store what each head writes into the answer's logit.
    `think` lists budgets for a thought, in tokens, and each becomes a variant. `chat_args` go to the chat template.
    """
    options = LoadOptions(device, dtype, device_map, trust_remote_code, revision, tokenizer, as_recorded(config))
    variants = variants_of(
        variant=variant,
        control=control,
        ablate=ablate,
        hooks=hooks,
        think=think,
        chat_args=chat_args,
        cache=cache,
        weights=weights,
        checkpoint=checkpoint,
    )
    if chat_template is None and data is None and (think is not None or chat_args):
        chat_template = True  # so that every budget is asked in the same way
    if variants[0].hooks and out is not None and variants[0].name in (None, BASE):
        raise AttnshareError("Hooks change the model, so to store their trials, name them: pass variant= with out=.")
    with errors_without_quotes(not keep_outputs):
        task = probe_task(
            data,
            fields=fields or None,
            judge=judge,
            kind=kind,
            lengths=lengths,
            conditions=conditions,
            filler=filler,
            trials=trials,
            needles=needles,
            rivals=rivals,
            seed=seed,
            chat_template=chat_template,
            template=template,
            system=system,
            document_template=document_template,
            lead_in=lead_in,
            evidence=evidence,
            fix=fix or None,
            keep_outputs=None if keep_outputs else False,
            keep_labels=keep_labels or None,
            max_new_tokens=max_new_tokens,
            check_sentences=None if check_sentences else False,
            skip_long=skip_long or None,
            attribute=attribute or None,
            attention=attention and out is not None,
        )
    from attnshare.model.model import open_model
    from attnshare.sweep.plan import plan
    from attnshare.sweep.run import Sweep

    opened = open_model(model, options)
    if show_prompt:
        if not isinstance(task, OwnRows):
            raise AttnshareError("show_prompt is for your own questions and documents. Give those as data.")
        prompts = [task.first_prompt(opened.prompt_tokenizer.with_chat(one.think, one.chat_args)) for one in variants]
        return pd.DataFrame({"variant": [one.label(None) for one in variants], "prompt": prompts})
    entries = [
        Entry(opened.name, task, opened.revision, replace(one, config=opened.options.config)) for one in variants
    ]
    with TemporaryDirectory() as scratch, errors_without_quotes(not keep_outputs):
        folder = probe_folder(entries[0], dtype) if out is DEFAULT_FOLDER else Path(out or scratch)
        planned = plan(Experiment(task, tuple(entries)), options, folder, ready=opened)
        Sweep(audit=audit, keep_loaded=opened is model, is_scratch=out is None).run(planned)
        return stored_trials(folder, planned.full_names)


def plan_run(
    file: Path, out: str | Path | None, model: Any, variant: str | None, shard: str | None, options: LoadOptions
) -> "Plan":
    """Read an experiment file, narrow it as `run`'s arguments say, and plan its jobs. A dry run ends here."""
    experiment, part = read_experiment(file), Shard.parse(shard)
    from attnshare.model.model import open_model
    from attnshare.sweep.plan import plan

    folder = Path(out) if out else RESULTS / file.stem
    with errors_without_quotes(experiment.task.is_private):
        if model is None or isinstance(model, str | Path):
            name = None if model is None else str(model)
            return plan(experiment.only(name, options.revision, Variant.of(variant)), options, folder, part)
        ready = open_model(model, options)
        chosen = experiment.only(ready.name, ready.revision, Variant.of(variant, config=ready.options.config))
        return plan(chosen, options, folder, part, ready)


def run(
    experiment: str | Path,
    *,
    out: str | Path | None = None,
    model: Any = None,
    variant: str | None = None,
    shard: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    audit: bool = True,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> pd.DataFrame:
    """Run or resume an experiment file, and return its trials.

    If a model fails, the others run and are stored first, and then the failure is raised.
    """
    options = LoadOptions(device, dtype, device_map, trust_remote_code, revision)
    planned = plan_run(Path(experiment), out, model, variant, shard, options)
    from attnshare.sweep.run import Sweep

    is_users_model = model is not None and not isinstance(model, str | Path)
    with errors_without_quotes(planned.task.is_private):
        failures = Sweep(workers, scheduler, audit, keep_loaded=is_users_model).run(planned)
    if failures:
        raise SomeModelsFailed("\n".join([*failures.values(), f"The other models' trials are in {planned.out}."]))
    return stored_trials(planned.out, planned.full_names)


def profile(
    *models: Any,
    max_length: int | None = None,
    minutes: float = defaults.PROFILE_MINUTES,
    kind: str | Sequence[str] = "literal",
    trials: int | None = None,
    seed: int = 0,
    chat_template: bool | None = None,
    think: int | Sequence[int] | None = None,
    chat_args: Mapping[str, Any] | None = None,
    cache: str | Sequence[str] | None = None,
    weights: str | Sequence[str] | None = None,
    checkpoint: str | Path | Sequence[str | Path] | None = None,
    audit: bool = True,
    config: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> pd.DataFrame:
    """Find each model's usable length for each `kind` of needle, in `minutes` a model, and return the trials.

    The time goes where it narrows the estimate. With `trials`, every length gets that many instead.
    `summarize(trials)["usable"]` has the usable lengths, and `["causes"]` has what each cause costs.
    """
    options = LoadOptions(device, dtype, device_map, trust_remote_code, revision, tokenizer, as_recorded(config))
    if not minutes > 0 or not models:
        raise AttnshareError(f"Give a model or more, and minutes above 0; got {len(models)} and {minutes}.")
    from attnshare.model.model import open_model
    from attnshare.sweep.profile import Profile

    opened = [open_model(model, options) for model in models]
    if out is DEFAULT_FOLDER:
        out = RESULTS / "-".join(["profile", *(slug(Path(model.name).name) for model in opened)])[:120]
    variants = variants_of(think=think, chat_args=chat_args, cache=cache, weights=weights, checkpoint=checkpoint)
    if chat_template is None and (think is not None or chat_args):
        chat_template = True
    settings: dict[str, Any] = {"kind": kind, "seed": seed, "chat_template": chat_template}
    if trials is not None:
        settings["trials"] = trials
    with TemporaryDirectory() as scratch:
        folder = Path(out or scratch)
        profiles = [[Profile(model, one, max_length, settings, folder) for one in variants] for model in opened]
        for given, model, of_model in zip(models, opened, profiles, strict=True):  # all have been checked by now
            for of_variant in of_model:
                of_variant.run(minutes / len(variants), audit)
                if of_variant.model is not model:
                    of_variant.model.unload()
            if model is not given:
                model.unload()
        return stored_trials(folder, [of_variant.name for of_model in profiles for of_variant in of_model])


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
    """Say which engine path a model gets and why, how exact it is, which tokens are scored, and its memory."""
    options = LoadOptions(device, dtype, device_map, trust_remote_code, revision, tokenizer, as_recorded(config))
    if length is not None and length < 1:
        raise AttnshareError(f"The length must be 1 or more; got {length}.")
    from attnshare.model.description import describe_tokenizer
    from attnshare.model.model import open_model

    opened = open_model(model, options)
    window = opened.checkpoint.window
    if length and window and length > window:
        raise AttnshareError(f"{opened.name} has a {window:,}-token window; length {length:,} does not fit. Lower it.")
    tokens = describe_tokenizer(opened.prompt_tokenizer)
    return opened.engine.describe(length) | {"revision": opened.checkpoint.revision} | tokens
