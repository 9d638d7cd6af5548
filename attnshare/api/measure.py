"""Everything that runs a model. `model` is a Hub id, a folder, or a loaded transformers model."""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd

from attnshare import defaults
from attnshare.analysis import sources
from attnshare.engine.placement import Placement
from attnshare.errors import AttnshareError

if TYPE_CHECKING:
    from attnshare.documents.chunks import Document
    from attnshare.documents.inspection import Inspection
    from attnshare.sweep.replay import Replay


def probe(
    model: Any = defaults.MODEL,
    *,
    lengths: Sequence[int] = defaults.LENGTHS,
    conditions: Sequence[str] = defaults.CONDITIONS,
    filler: str = "words",
    trials: int = defaults.TRIALS,
    needles: int = defaults.NEEDLES,
    rivals: Sequence[int] | None = None,
    seed: int = 0,
    chat_template: bool = False,
    hooks: Sequence[tuple[str | Callable[[str], bool], Callable[..., Any]]] = (),
    out: str | Path | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> pd.DataFrame:
    """Measure needle trials, and return them. With `out`, they are also stored there, and the call resumes.

    `hooks` are TransformerLens's (name, function) pairs, on `blocks.L.attn.hook_attn_scores` and `hook_pattern`.
    """
    from attnshare.sweep import run as sweep
    from attnshare.sweep.experiment import Entry, Experiment
    from attnshare.sweep.worker import Worker
    from attnshare.tasks.needle import Needle
    from attnshare.tasks.settings import validate

    if hooks and out is not None:
        raise AttnshareError("A result folder cannot record hooks, so they could not be replayed. Drop out.")
    settings = {"lengths": lengths, "conditions": conditions, "filler": filler, "trials": trials, "needles": needles}
    task = validate(Needle, settings | {"rivals": rivals, "seed": seed, "chat_template": chat_template})
    placement = Placement(device, dtype, device_map, trust_remote_code)
    worker = Worker.open(model, placement, revision, tokenizer, hooks)
    jobs = sweep.plan(Experiment(task, (Entry(worker.checkpoint.name, task),)), placement, ready=worker)
    with TemporaryDirectory() as scratch:
        sweep.run(task, jobs, Path(out or scratch))
        return _stored(Path(out or scratch), [worker.checkpoint.name])


def run(
    experiment: str | Path,
    *,
    out: str | Path | None = None,
    model: str | None = None,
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
    from attnshare.sweep import run as sweep
    from attnshare.sweep.batches import Shard
    from attnshare.sweep.experiment import default_folder, read_experiment

    chosen = read_experiment(Path(experiment)).only(model, revision)
    jobs = sweep.plan(chosen, Placement(device, dtype, device_map, trust_remote_code), Shard.parse(shard))
    folder = Path(out or default_folder(Path(experiment)))
    if failures := sweep.run(chosen.task, jobs, folder, workers, scheduler):
        raise AttnshareError("\n".join([*failures.values(), f"The other models' trials are in {folder}."]))
    return _stored(folder, [entry.name for entry in chosen.entries])


def _stored(folder: Path, models: Sequence[str]) -> pd.DataFrame:
    trials = pd.read_parquet(folder / "trials")
    return trials if trials.empty else trials[trials["model"].isin(models)].reset_index(drop=True)


def replay(
    trials: sources.Source,
    *,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> pd.DataFrame:
    """Measure needle trials again from their seeds, and return them in order."""
    return pd.DataFrame(open_replay(trials, Placement(device, dtype, device_map, trust_remote_code)).measured())


def open_replay(source: sources.Source, placement: Placement) -> "Replay":
    table, label = sources.read_table(source, without=["heads"])
    record: dict[str, Any] = next(iter(sources.run_records([source]).values()), {"experiment": {}, "models": {}})
    rows = {
        f"{label}, trial {number}": {key: value for key, value in row.items() if pd.notna(value) is True}
        for number, row in enumerate(table.to_dict("records"), 1)
    }
    from attnshare.sweep.replay import Replay
    from attnshare.sweep.worker import Worker

    def open_model(name: str) -> Worker:
        revision = record["models"].get(name, {}).get("revision")
        if revision and revision.startswith("weights-"):
            raise AttnshareError(f"{label} was measured on a model in memory, whose weights may differ from {name}'s.")
        worker = Worker.open(name, placement, revision)
        if revision not in (None, worker.checkpoint.revision):
            raise AttnshareError(f"The files of {name} have changed since {label} was measured.")
        return worker

    return Replay(rows, record["experiment"], open_model)


def check(
    model: Any,
    *,
    length: int | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> dict[str, Any]:
    """Which path a model gets and why, its distance from eager attention, its window, and the memory for `length`."""
    from attnshare.sweep.worker import Worker

    if length is not None and length < 1:
        raise AttnshareError(f"The length must be 1 or more; got {length}.")
    worker = Worker.open(model, Placement(device, dtype, device_map, trust_remote_code), revision, tokenizer)
    name, window = worker.checkpoint.name, worker.checkpoint.window
    if length and window and length > window:
        raise AttnshareError(f"{name} has a {window:,}-token window; length {length:,} does not fit. Lower it.")
    return worker.engine.describe(length) | {"revision": worker.checkpoint.revision}


def inspect(
    *documents: "Document",
    question: str,
    model: Any = defaults.MODEL,
    answer: str | None = None,
    out: str | Path | None = None,
    write: str | Path | None = None,
    keep: int | None = None,
    prefer: str | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> "Inspection":
    """Where a model looks in your documents, and which conflict. A document is a path, a dict or a DataFrame."""
    from attnshare.documents import cleaning
    from attnshare.documents.asking import Asker
    from attnshare.documents.chunks import read_chunks
    from attnshare.documents.inspection import inspect_chunks, write_inspection

    if not question.strip() or (answer is not None and not answer.strip()):
        raise AttnshareError(f"The {'answer' if question.strip() else 'question'} is empty.")
    if keep is not None and keep < 1:
        raise AttnshareError(f"keep must be 1 or more; got {keep}.")
    given = [one for document in documents for one in (document if isinstance(document, list | tuple) else [document])]
    chunks = read_chunks(given)
    if prefer is not None:
        cleaning.require_field(chunks, prefer)
    for path, suffixes in ((out, (".html", ".htm")), (write, cleaning.CLEANED_SUFFIXES)):
        if path is not None:
            cleaning.require_apart(Path(path), suffixes, given)

    from attnshare.sweep.worker import Worker

    worker = Worker.open(model, Placement(device, dtype, device_map, trust_remote_code), revision, tokenizer)
    asker = Asker(worker.encoder, lambda prompts: worker.engine.read(prompts))  # loads the weights on first use
    found = inspect_chunks(
        asker, worker.checkpoint.revision, chunks, question.strip(), answer and answer.strip(), keep, prefer
    )
    if write is not None:
        cleaning.write_chunks(found.cleaned, Path(write))
    if out is not None:
        write_inspection(found, Path(out))
    return found
