"""probe, profile and run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from attnshare import defaults
from attnshare.cli.analyse import say_summary
from attnshare.cli.options import All, Config, Device, DeviceMap, Dtype, Model, Revision, Trust, listed
from attnshare.cli.terminal import progress, say, say_table, warn
from attnshare.model.options import Placement
from attnshare.readers.files import read_text

if TYPE_CHECKING:
    from attnshare.sweep.plan import Job
    from attnshare.sweep.run import Progress

OWN_DATA, VARIANTS = "Your own data", "Variants"
Out = Annotated[Path | None, Option(help="The result folder. By default, one under results/.")]
Seed = Annotated[int, Option(help="Fixes every haystack.")]
VariantName = Annotated[str | None, Option(help="Name this arm of the model.", rich_help_panel=VARIANTS)]


def _default(setting: str) -> str:
    value = defaults.PROBE[setting]
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def probe(
    model: Model = defaults.MODEL,
    lengths: Annotated[
        str | None, Option(help="Tokens of filler; with --data, of the prompt.", show_default=_default("lengths"))
    ] = None,
    conditions: Annotated[
        str | None,
        Option(help="Also lookalike, conflict; with --data, padded or masked.", show_default=_default("conditions")),
    ] = None,
    filler: Annotated[str | None, Option(help="words, numbers or sentence; with --data, random or bm25.")] = None,
    trials: Annotated[
        int | None,
        Option(help="For each length and condition; with --data, the first rows.", show_default=_default("trials")),
    ] = None,
    needles: Annotated[
        int | None, Option(help="In a haystack. 1 is as published.", show_default=_default("needles"))
    ] = None,
    rivals: Annotated[str | None, Option(help="Plant exactly this many for each needle, as in 0,1,4.")] = None,
    seed: Seed = 0,
    chat_template: Annotated[
        bool | None, Option(help="Ask in the model's chat format. On for questions in --data.")
    ] = None,
    attention: Annotated[bool, Option(help="Store every head's mass.")] = True,
    out: Out = None,
    everything: All = False,
    data: Annotated[
        Path | None, Option(help="Your rows or a benchmark's, or a RULER folder.", rich_help_panel=OWN_DATA)
    ] = None,
    template: Annotated[
        str | None, Option(help="A prompt with {documents} and {question}, or its file.", rich_help_panel=OWN_DATA)
    ] = None,
    max_new_tokens: Annotated[int | None, Option(help="The longest reply.", rich_help_panel=OWN_DATA)] = None,
    skip_long: Annotated[
        bool, Option("--skip-long", help="Leave out rows past the window.", rich_help_panel=OWN_DATA)
    ] = False,
    variant: VariantName = None,
    ablate: Annotated[
        str | None, Option(help="Silence these heads.", metavar="L.H,...", rich_help_panel=VARIANTS)
    ] = None,
    control: Annotated[bool, Option("--control", help="Also as many random heads.", rich_help_panel=VARIANTS)] = False,
    config: Config = None,
    revision: Revision = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    device_map: DeviceMap = None,
    trust_remote_code: Trust = False,
) -> None:
    """Measure a model on needle trials or on your data, say what they show, draw figures and write a report."""
    from attnshare.api.measure import plan_probe
    from attnshare.sweep.variant import Variant, config_changes
    from attnshare.tasks.probing import probe_task

    if template is not None and "{question}" not in template:
        template = read_text(Path(template)).removesuffix("\n")
    lists = {
        name: listed(own)
        for name, own in (("lengths", lengths), ("conditions", conditions), ("rivals", rivals))
        if own is not None
    }
    settings = {"filler": filler, "trials": trials, "needles": needles, "seed": seed, "chat_template": chat_template}
    task = probe_task(
        data,
        **lists,
        **settings,
        attention=attention,
        template=template,
        max_new_tokens=max_new_tokens,
        skip_long=skip_long or None,
    )
    arm = Variant.of(variant, ablate=ablate, control=control, config=config_changes(config or ()))
    planned = plan_probe(
        model, task, arm, Placement(device, dtype, device_map, trust_remote_code), out, revision=revision
    )
    with _measuring() as update:
        planned.run(progress=update)
    _say_results(planned.out, everything)


def profile(
    models: Annotated[list[str], Argument(help="Hub ids or folders.")],
    max_length: Annotated[int | None, Option(help="Stop at this many tokens.", show_default="the window")] = None,
    minutes: Annotated[
        float, Option(help="Of measuring, for each model, in all runs on this folder.")
    ] = defaults.MINUTES,
    trials: Annotated[int, Option(help="For each length and condition.")] = defaults.PROFILE_TRIALS,
    seed: Seed = 0,
    chat_template: Annotated[bool, Option("--chat-template", help="Ask in the model's chat format.")] = False,
    out: Out = None,
    everything: All = False,
    config: Config = None,
    revision: Revision = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    device_map: DeviceMap = None,
    trust_remote_code: Trust = False,
) -> None:
    """Find up to how many tokens a model can be trusted, and why it fails."""
    from attnshare.api.measure import run_profiles
    from attnshare.sweep.variant import config_changes

    settings = {"trials": trials, "seed": seed, "chat_template": chat_template}
    placement, opening = (
        Placement(device, dtype, device_map, trust_remote_code),
        {"revision": revision, "config": config_changes(config or ())},
    )
    with _measuring() as update:
        out, _ = run_profiles(models, max_length, minutes, settings, out, placement, update, **opening)
    _say_results(out, everything)


def _say_results(out: Path, everything: bool) -> None:
    from attnshare.api.analyse import open_results

    results = open_results([out])
    say_summary(results, everything, reserved=3)
    say(f"Trials:  {out / 'trials'}")
    if results.figures:
        results.save_figures(out / "figures")
        say(f"Figures: {out / 'figures'}")
    say(f"Report:  {results.write_report(out / 'report.html')}")


def run(
    experiment: Annotated[Path, Argument(help="A TOML file.")],
    out: Out = None,
    model: Annotated[str | None, Option(help="Run for this model alone: one of the file's, or another.")] = None,
    variant: Annotated[
        str | None, Option(help="Run this variant alone: one of the file's, or a name for these flags.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Estimate the work and its size. No weights are loaded.")
    ] = False,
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
    from attnshare.api.measure import plan_run

    planned = plan_run(
        experiment, out, model, shard, revision, variant, Placement(device, dtype, device_map, trust_remote_code)
    )
    if dry_run:
        _say_plan(planned.jobs)
        return
    with _measuring() as update:
        outcome = planned.run(workers=workers, scheduler=scheduler, progress=update)
    for job in planned.jobs:
        say(f"{job.name}: " + ("failed" if job.name in outcome.failures else f"{outcome.stored[job.name]:,} trials"))
    say(f"Results: {planned.out}")
    if outcome.failures:
        raise Exit(1)


@contextmanager
def _measuring() -> Iterator["Progress"]:
    try:
        with progress() as update:
            yield update
    except KeyboardInterrupt:
        warn("Stopped. Finished work is stored, and the same command resumes.")
        raise Exit(130) from None


def _say_plan(jobs: Sequence["Job"]) -> None:
    unknown = (float("nan"),) * 2
    counts = [
        (sum(u.trials for u in job.units), sum(u.tokens for u in job.units), *(job.estimate() or unknown))
        for job in jobs
    ]
    named = dict(zip((job.name for job in jobs), counts, strict=True))
    if len(jobs) > 1:
        named["total"] = tuple(map(sum, zip(*counts, strict=True)))  # type: ignore[assignment]
    rows = [
        (name, f"{trials:,}", f"{tokens:,}", _with_unit(flops, "FLOP"), _with_unit(size, "B"))
        for name, (trials, tokens, flops, size) in named.items()
    ]
    say_table("Planned work", ("model", "trials", "tokens, about", "arithmetic", "stored size"), rows)
    for job in jobs:
        if job.failure:
            warn(f"Note: {job.failure}")


def _with_unit(value: float, unit: str) -> str:
    power = sum(value >= 999.5 * 1000**i for i in range(6))
    return "unknown" if value != value else f"{value / 1000**power:.3g} {' kMGTPE'[power].strip()}{unit}"
