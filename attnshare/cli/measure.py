"""probe, run, replay and check."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import attnshare
from attnshare import defaults
from attnshare.cli.analyse import say_summary
from attnshare.cli.options import Device, DeviceMap, Dtype, Json, Model, Revision, Trust, listed
from attnshare.cli.terminal import progress, say, say_json, say_table, warn
from attnshare.engine.placement import Placement

if TYPE_CHECKING:
    from attnshare.sweep.run import Job
    from attnshare.tasks.task import Task

Out = Annotated[Path | None, Option(help="The result folder. By default, one under results/.")]


def probe(
    model: Model = defaults.MODEL,
    lengths: Annotated[str, Option(help="Tokens of filler.")] = ",".join(map(str, defaults.LENGTHS)),
    conditions: Annotated[str, Option(help="Among these and lookalike.")] = ",".join(defaults.CONDITIONS),
    filler: Annotated[str, Option(help="For neutral and masked: words, numbers or sentence.")] = "words",
    trials: Annotated[int, Option(help="For each length and condition, in whole haystacks.")] = defaults.TRIALS,
    needles: Annotated[int, Option(help="In each haystack. 1 is the published protocol.")] = defaults.NEEDLES,
    rivals: Annotated[str | None, Option(help="Plant exactly this many for each needle, as in 0,1,4.")] = None,
    seed: Annotated[int, Option(help="Fixes every haystack.")] = 0,
    chat_template: Annotated[bool, Option("--chat-template", help="Ask in the model's chat format.")] = False,
    out: Out = None,
    revision: Revision = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    device_map: DeviceMap = None,
    trust_remote_code: Trust = False,
) -> None:
    """Measure a model on needle trials, then fit the regression, draw the figures and write a report."""
    from attnshare.sweep.experiment import Entry, Experiment, model_name, probe_folder
    from attnshare.tasks.needle import Needle
    from attnshare.tasks.settings import validate

    settings = {"lengths": listed(lengths), "conditions": listed(conditions), "filler": filler, "trials": trials}
    settings |= {"needles": needles, "seed": seed, "chat_template": chat_template}
    task = validate(Needle, settings | ({} if rivals is None else {"rivals": listed(rivals)}))
    entry, placement = Entry(model_name(model), task, revision), Placement(device, dtype, device_map, trust_remote_code)
    out = out or probe_folder(entry, dtype)

    from attnshare.sweep.run import plan

    _sweep(task, plan(Experiment(task, (entry,)), placement), out)

    from attnshare.analysis.study import Study

    study = Study([out])
    say_summary(study.tables)
    say(f"\nTrials:  {out / 'trials'}")
    study.save_figures(out / "figures")
    say(f"Figures: {out / 'figures'}\nReport:  {study.write_report(out / 'report.html')}")


def run(
    experiment: Annotated[Path, Argument(help="A TOML file.")],
    out: Out = None,
    model: Annotated[str | None, Option(help="Run for this model alone: one of the file's, or another.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print trials and tokens. No weights are loaded.")] = False,
    shard: Annotated[str | None, Option(help="Do part I of N, counting from 0 or from 1.", metavar="I/N")] = None,
    workers: Annotated[int | None, Option(help="Start a local Dask cluster, one worker a GPU.")] = None,
    scheduler: Annotated[str | None, Option(help="Join the Dask cluster at this address.")] = None,
    revision: Revision = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    device_map: DeviceMap = None,
    trust_remote_code: Trust = False,
) -> None:
    """Run an experiment file. The same command resumes."""
    from attnshare.sweep.batches import Shard
    from attnshare.sweep.experiment import default_folder, read_experiment

    chosen, part = read_experiment(experiment).only(model, revision), Shard.parse(shard)
    placement, out = Placement(device, dtype, device_map, trust_remote_code), out or default_folder(experiment)

    from attnshare.sweep.run import plan

    jobs = plan(chosen, placement, part)
    if dry_run:
        _say_plan(jobs)
        return
    failures = _sweep(chosen.task, jobs, out, workers, scheduler)
    for job in jobs:
        outcome = "failed" if job.entry.name in failures else f"{sum(unit.trials for unit in job.units):,} trials"
        say(f"{job.entry.name}: {outcome}")
    say(f"Results: {out}")
    if failures:
        raise Exit(1)


def _sweep(
    task: "Task", jobs: Sequence["Job"], out: Path, workers: int | None = None, scheduler: str | None = None
) -> dict[str, str]:
    from attnshare.sweep.run import run

    try:
        with progress() as update:
            return run(task, jobs, out, workers, scheduler, update)
    except KeyboardInterrupt:
        warn(f"Stopped. Finished work is in {out}, and the same command resumes.")
        raise Exit(130) from None


def _say_plan(jobs: Sequence["Job"]) -> None:
    counts = [(job.entry.name, sum(u.trials for u in job.units), sum(u.tokens for u in job.units)) for job in jobs]
    if len(jobs) > 1:
        counts.append(("total", sum(count[1] for count in counts), sum(count[2] for count in counts)))
    rows = [(name, f"{trials:,}", f"{tokens:,}") for name, trials, tokens in counts]
    say_table("Planned work", ("model", "trials", "tokens, about"), rows)
    for job in jobs:
        if job.failure:
            warn(f"Note: {job.failure}")


def replay(
    trials: Annotated[str, Argument(help="A result folder, or a table of needle trials.")],
    show: Annotated[bool, Option("--show", help="Print each prompt with its spans marked instead.")] = False,
    device: Device = "auto",
    dtype: Dtype = "auto",
    device_map: DeviceMap = None,
    trust_remote_code: Trust = False,
) -> None:
    """Measure stored trials again from their seeds, and print one JSON line each."""
    from attnshare.api.measure import open_replay

    opened = open_replay(trials, Placement(device, dtype, device_map, trust_remote_code))
    if show:
        for text in opened.shown():
            say(text)
    else:
        for row in opened.measured():
            say_json(row)


def check(
    model: Model,
    length: Annotated[int | None, Option(help="Give the memory for this many tokens. Default: the window.")] = None,
    as_json: Json = False,
    revision: Revision = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    device_map: DeviceMap = None,
    trust_remote_code: Trust = False,
) -> None:
    """Say which engine path a model gets and why, how exact it is, and what memory a length needs."""
    facts = attnshare.check(
        model,
        length=length,
        revision=revision,
        device=device,
        dtype=dtype,
        device_map=device_map,
        trust_remote_code=trust_remote_code,
    )
    if as_json:
        say_json(facts, indent=2)
        return
    say("Model:     {model} ({architecture}), revision {revision}".format(**facts))
    say("Runs on:   {device}, {dtype}; {attention_layers} attention layers of {heads} heads".format(**facts))
    say("Path:      {path}, because {reason}".format(**facts))
    if facts["attention_error"] is not None:
        say("Read-out:  within {attention_error:.1e} of eager attention, and {log_prob_error:.1e} nats".format(**facts))
    say(f"Window:    {facts['window']:,} tokens" if facts["window"] else "Window:    none (relative positions)")
    memory, weights = facts["memory_bytes"] / 1e9, facts["weight_bytes"] / 1e9
    say(f"Memory:    up to about {memory:.1f} GB at {facts['length']:,} tokens, of which the weights are {weights:.1f}")
