"""The commands `probe`, `profile` and `run`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import attnshare
from attnshare import defaults
from attnshare.cli.analyse import say_summary
from attnshare.cli.options import (
    FIELD_HELP,
    SYSTEM_HELP,
    TEMPLATE_HELP,
    All,
    ChatArg,
    JudgeName,
    Loading,
    Model,
    Think,
    chat_args,
    field_mapping,
    listed,
    with_change_options,
    with_loading_options,
)
from attnshare.cli.terminal import progress_bar, say, say_table, warn
from attnshare.errors import SomeModelsFailed
from attnshare.options import LoadOptions
from attnshare.results.folder import read_record
from attnshare.sweep.watcher import Watcher, watching

Out = Annotated[Path | None, Option(help="Store the results in this folder.", show_default="one under results/")]
Seed = Annotated[int, Option(help="The seed from which every haystack is drawn.")]
Kind = Annotated[
    str | None,
    Option(help="Kinds of needle: literal, latent, two_hop, updated.", metavar="KIND,...", show_default="literal"),
]
Audit = Annotated[
    bool, Option(help="Measure a sample of the trials again by an ordinary pass, and stop if they differ.")
]


def _probe_option(text: str, setting: str) -> Any:
    """Make an option whose default, which is that of needle trials, is only shown."""
    default = defaults.PROBE[setting]
    return Option(help=text, show_default=",".join(map(str, default)) if isinstance(default, tuple) else str(default))


def _data_option(text: str, *flags: str, **more: Any) -> Any:
    return Option(*flags, help=text, rich_help_panel="Your own data", **more)


def _variant_option(text: str, *flags: str, **more: Any) -> Any:
    return Option(*flags, help=text, rich_help_panel="Variants", **more)


@with_loading_options()
@with_change_options()
def probe(
    loading: Loading,
    changes: dict[str, Any],
    model: Model = defaults.MODEL,
    kind: Kind = None,
    lengths: Annotated[
        str | None, _probe_option("Tokens of filler, or with --data of the whole prompt.", "lengths")
    ] = None,
    conditions: Annotated[
        str | None,
        _probe_option("Kinds of filler; also lookalike and conflict. With --data, padded or masked.", "conditions"),
    ] = None,
    filler: Annotated[
        str | None,
        Option(
            help="Neutral filler: words, numbers, sentence, or a file of your own text. With --data, random or bm25."
        ),
    ] = None,
    trials: Annotated[
        int | None, _probe_option("Trials for each length and condition. With --data, the rows to run.", "trials")
    ] = None,
    needles: Annotated[int | None, _probe_option("Needles in each haystack. The study has 1.", "needles")] = None,
    rivals: Annotated[str | None, Option(help="Plant exactly so many rivals for each needle, as in 0,1,4.")] = None,
    seed: Seed = 0,
    chat_template: Annotated[
        bool | None, Option(help="Ask in the model's chat format. With --data, this is the default.")
    ] = None,
    think: Think = None,
    chat_arg: ChatArg = None,
    attention: Annotated[bool, Option(help="Store every head's mass, so that other heads can be tried later.")] = True,
    attribute: Annotated[bool, Option("--attribute", help="Store what each head writes into the answer too.")] = False,
    audit: Audit = True,
    out: Out = None,
    everything: All = False,
    data: Annotated[Path | None, _data_option("Run your own rows, a benchmark's file, or a folder of RULER's.")] = None,
    field: Annotated[list[str] | None, _data_option(FIELD_HELP, metavar="NAME=COLUMN")] = None,
    template: Annotated[str | None, _data_option(TEMPLATE_HELP)] = None,
    system: Annotated[str | None, _data_option(SYSTEM_HELP)] = None,
    document_template: Annotated[
        str | None, _data_option("How each document is written, with {text}, {title} and {index}.")
    ] = None,
    show_prompt: Annotated[
        bool, _data_option("Only print the first question as the model will see it.", "--show-prompt")
    ] = False,
    judge: JudgeName = None,
    lead_in: Annotated[str | None, _data_option("Words that open the model's reply, such as 'The answer is:'.")] = None,
    evidence: Annotated[
        str | None, _data_option("The needle: the answer's sentence, or the whole document.", show_default="sentence")
    ] = None,
    fix: Annotated[
        str | None,
        _data_option("Also ask in these ways: keep:N, sort, highlight, sharpen:X, keep-rerank:N.", metavar="NAME,..."),
    ] = None,
    keep_outputs: Annotated[bool, _data_option("Store the questions, the replies and the failures' prompts.")] = True,
    keep_labels: Annotated[
        str | None, _data_option("With --no-keep-outputs, store these labels all the same.", metavar="NAME,...")
    ] = None,
    max_new_tokens: Annotated[
        int | None, _data_option("The most tokens that a reply may have.", show_default="256")
    ] = None,
    check_sentences: Annotated[bool, _data_option("Say which sentences the documents do not support.")] = True,
    skip_long: Annotated[bool, _data_option("Leave out rows that do not fit the window.", "--skip-long")] = False,
    variant: Annotated[str | None, _variant_option("Store the trials under this name, beside the model's.")] = None,
    control: Annotated[bool, _variant_option("Also run with as many random heads silenced.", "--control")] = False,
) -> None:
    """Measure a model on needle trials or on your data, say what they show, draw figures and write a report."""
    from attnshare.api.measure import DEFAULT_FOLDER

    with _measuring() as watcher:
        found = attnshare.probe(
            model,
            data=data,
            fields=field_mapping(field),
            judge=judge,
            kind=listed(kind),
            lengths=listed(lengths),
            conditions=listed(conditions),
            filler=filler,
            trials=trials,
            needles=needles,
            rivals=listed(rivals),
            seed=seed,
            chat_template=chat_template,
            template=template,
            system=system,
            document_template=document_template,
            show_prompt=show_prompt,
            lead_in=lead_in,
            evidence=evidence,
            fix=fix,
            keep_outputs=keep_outputs,
            keep_labels=keep_labels and keep_labels.split(","),
            max_new_tokens=max_new_tokens,
            check_sentences=check_sentences,
            skip_long=skip_long,
            attention=attention,
            attribute=attribute,
            audit=audit,
            variant=variant,
            control=control,
            think=listed(think),
            chat_args=chat_args(chat_arg),
            out=out or DEFAULT_FOLDER,
            **changes,
            **loading,
        )
    if show_prompt:
        say("\n\n".join(found["prompt"].unique()))
        return
    assert watcher.folder
    say_results(watcher.folder, everything)


@with_loading_options()
@with_change_options(without=["ablate"])
def profile(
    loading: Loading,
    changes: dict[str, Any],
    models: Annotated[list[str], Argument(help="The models: Hub ids or folders.")],
    max_length: Annotated[int | None, Option(help="Stop at this many tokens.", show_default="the window")] = None,
    minutes: Annotated[
        float, Option(help="The time for each model, counted over all runs on this folder.")
    ] = defaults.PROFILE_MINUTES,
    kind: Kind = None,
    trials: Annotated[
        int | None, Option(help="Run so many trials at every length, and not where they tell most.")
    ] = None,
    seed: Seed = 0,
    chat_template: Annotated[
        bool | None, Option(help="Ask in the model's chat format.", show_default="only if the model needs it")
    ] = None,
    think: Think = None,
    chat_arg: ChatArg = None,
    audit: Audit = True,
    out: Out = None,
    everything: All = False,
) -> None:
    """Find up to how many tokens a model can be trusted, and why it fails."""
    from attnshare.api.measure import DEFAULT_FOLDER

    with _measuring() as watcher:
        attnshare.profile(
            *models,
            max_length=max_length,
            minutes=minutes,
            kind=listed(kind) or "literal",
            trials=trials,
            seed=seed,
            chat_template=chat_template,
            think=listed(think),
            chat_args=chat_args(chat_arg),
            audit=audit,
            out=out or DEFAULT_FOLDER,
            **changes,
            **loading,
        )
    assert watcher.folder
    say_results(watcher.folder, everything)


@with_loading_options(without=["config"])
def run(
    loading: Loading,
    experiment: Annotated[Path, Argument(help="The experiment's TOML file.")],
    out: Out = None,
    model: Annotated[str | None, Option(help="Run for this model alone: one of the file's, or another.")] = None,
    variant: Annotated[
        str | None, Option(help="Run this variant alone: one of the file's, or a name for these flags.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate the work. No weights are loaded.")] = False,
    tflops: Annotated[float | None, Option(help="For --dry-run: your device's stated rate, in TFLOP/s.")] = None,
    gpu_check: Annotated[Path | None, Option(help="For --dry-run: the file from `make gpu-check`.")] = None,
    shard: Annotated[str | None, Option(help="Do part I of N, counting from 0 or from 1.", metavar="I/N")] = None,
    workers: Annotated[int | None, Option(help="Start so many local Dask workers, one for each GPU.")] = None,
    scheduler: Annotated[str | None, Option(help="Join the Dask cluster at this address.")] = None,
    audit: Audit = True,
) -> None:
    """Run an experiment file. The same command resumes it."""
    from attnshare.analysis.topics.run import audit_findings
    from attnshare.api.measure import plan_run

    if dry_run:
        from attnshare.cli.planning import say_plan
        from attnshare.sweep.estimates import Speed

        speed = Speed.of(tflops, gpu_check)
        say_plan(plan_run(experiment, out, model, variant, shard, LoadOptions(**loading)).jobs, speed)
        return
    with _measuring() as watcher, suppress(SomeModelsFailed):  # notes have said why each one failed
        narrowing: dict[str, Any] = {"model": model, "variant": variant, "shard": shard}
        attnshare.run(experiment, out=out, workers=workers, scheduler=scheduler, audit=audit, **narrowing, **loading)
    assert watcher.folder
    for name, n_trials in watcher.stored.items():
        say(f"{name}: failed" if n_trials is None else f"{name}: {n_trials:,} trials")
    for sentence in audit_findings([read_record(watcher.folder) or {}]):
        say(sentence)
    say(f"Results: {watcher.folder}")
    if None in watcher.stored.values():
        raise Exit(1)


@contextmanager
def _measuring() -> Iterator[Watcher]:
    """Show the progress of a run, and end quietly on Ctrl-C."""
    try:
        with progress_bar() as update, watching(update) as watcher:
            yield watcher
    except KeyboardInterrupt:
        warn("Stopped. Finished work is stored, and the same command resumes.")
        raise Exit(130) from None


def say_results(out: Path, everything: bool) -> None:
    """Print what a folder shows, and write its figures and pages."""
    from attnshare.analysis.profile_answer import profile_answers
    from attnshare.api.analyse import open_results
    from attnshare.pages.report import write_report
    from attnshare.results.column import Holds
    from attnshare.results.contents import holds

    results = open_results([out])
    has_replies = holds(results.trials, Holds.QUESTIONS)
    answers = profile_answers(results)
    for answer in answers:
        say_table(answer.title, answer.headings, answer.rows, end="\n")
        say("\n".join([*answer.sentences, f"Next: {answer.command}", ""]))
    if everything or not answers:
        say_summary(results, everything, reserved=4 if has_replies else 3)
    say(f"Trials:  {out / 'trials'}")
    if results.figures:
        results.save_figures(out / "figures")
        say(f"Figures: {out / 'figures'}")
    say(f"Report:  {write_report(results, out / 'report.html')}")
    if has_replies:
        say(f"Replies: {out / 'report.html'}#failures")
