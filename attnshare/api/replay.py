"""The public functions that measure stored trials again, or turn one back into its prompts."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from attnshare.defaults import BASE
from attnshare.errors import AttnshareError
from attnshare.options import LoadOptions
from attnshare.prompt import Prompt
from attnshare.results import sources
from attnshare.results.contents import without_contents
from attnshare.results.folder import RunRecord, full_name
from attnshare.results.privacy import KEYED
from attnshare.results.task_designs import NEEDLE
from attnshare.variant import Variant

if TYPE_CHECKING:
    from attnshare.sweep.model_variant import ModelVariant
    from attnshare.sweep.replay import Replay


def replay(
    trials: sources.Source,
    *,
    data: Any = None,
    trial: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> pd.DataFrame:
    """Measure trials again, from their seeds or from `data`, and return them in the same order. `trial` picks one."""
    options = LoadOptions(device, dtype, device_map, trust_remote_code)
    return pd.DataFrame(open_replay(trials, options, data, trial).measured())


def trial_prompts(
    results: sources.Source, trial: Any, *, model: Any = None, changes_from: str | None = None
) -> dict[str, Prompt]:
    """Turn a stored needle trial back into its "long", "short" and "masked" prompts. `trial` is its id, or its row.

    They have the trial's spans and one named "question". Their second answer is the likeliest rival's value, if there
    is a rival. `model` is the Model that will read them, and by default the trial's own is opened. `changes_from` is
    that of `Model.prompt`.
    """
    from attnshare.model.model import open_model
    from attnshare.model.user_prompt import changing_from
    from attnshare.sweep.replay import NeedleReplay

    rows, record, label = _stored_rows(results, trial if isinstance(trial, str) else _id_of(trial))
    if any(row.get("task", NEEDLE) != NEEDLE for row in rows.values()):
        raise AttnshareError("trial_prompts is for needle trials. A question's prompt is its row of the data file.")

    def open_variant(name: str, variant: str) -> "ModelVariant":
        from attnshare.sweep.model_variant import ModelVariant

        if model is None:
            return _open_variant(name, variant, record, LoadOptions(), label)
        facts = record["models"].get(full_name(name, variant), {})
        changes = Variant.of(variant, think=facts.get("think"), chat_args=facts.get("chat_args"))
        return ModelVariant(open_model(model, LoadOptions()), name, changes)

    prompts = NeedleReplay(rows, record["experiment"], open_variant).prompts(0)
    return {name: changing_from(prompt, changes_from) for name, prompt in prompts.items()}


def _id_of(row: Any) -> str:
    try:
        (trial,) = np.ravel(row["trial"])
    except (KeyError, TypeError, ValueError, IndexError):
        raise AttnshareError("A trial is its id, from the `trial` column, or one row of the trials.") from None
    return str(trial)


def _stored_rows(source: sources.Source, trial: str | None) -> tuple[dict[str, dict[str, Any]], RunRecord, str]:
    """Read stored trials, each under the words that say where it stands. Also give their record, and their name."""
    table, label, _ = sources.read_table(source, without=["heads"])
    table = without_contents(table).reset_index(drop=True)
    if trial is not None:
        table = table[table.reindex(columns=["trial"])["trial"] == trial.strip()].head(1)
        if table.empty:
            raise AttnshareError(f"{label} has no trial {trial!r:.40}. Give an id from its `trial` column.")
    rows = {
        f"{label}, trial {number + 1}": {key: value for key, value in row.items() if pd.notna(value) is True}
        for number, row in table.to_dict("index").items()
    }
    return rows, sources.record_of(source) or {"experiment": {}, "models": {}}, label


def open_replay(source: sources.Source, options: LoadOptions, data: Any = None, trial: str | None = None) -> "Replay":
    """Read and check stored trials, and open their models. The command takes its rows from this one at a time."""
    rows, record, label = _stored_rows(source, trial)
    from attnshare.sweep.replay import NeedleReplay, QuestionReplay

    open_variant = partial(_open_variant, record=record, options=options, label=label)
    if all(row.get("task", NEEDLE) == NEEDLE for row in rows.values()):
        return NeedleReplay(rows, record["experiment"], open_variant)
    return QuestionReplay(rows, record["experiment"], open_variant, data)


def _open_variant(name: str, variant: str, record: RunRecord, options: LoadOptions, label: str) -> "ModelVariant":
    """Open a model as the record describes it, and refuse one that cannot be had again."""
    from attnshare.model.model import open_model
    from attnshare.sweep.model_variant import ModelVariant

    facts = record["models"].get(full_name(name, variant), {})
    revision = facts.get("revision")
    if revision and revision.startswith("weights-"):
        raise AttnshareError(f"{label} was measured on a model in memory, whose weights may differ from {name}'s.")
    if facts.get("hooks"):
        raise AttnshareError(f"The variant {variant!r} had hooks, which a folder cannot hold. Run its own code again.")
    if any(str(value).startswith(KEYED) for value in facts.get("chat_args", {}).values()):
        raise AttnshareError(f"The variant {variant!r} had chat_args that were not kept. Run it again.")
    if variant != BASE and not facts:
        raise AttnshareError(f"{label} has the variant {variant!r}, which run.json describes. Replay its folder.")
    if variant != BASE and options.dtype == "auto":  # the dtype may be all that the variant changes
        options = replace(options, dtype=facts["dtype"])
    changes = Variant.of_record(variant, facts).with_seed(record["experiment"].get("seed", 0))
    model = open_model(*changes.loading(replace(options, revision=revision), name))
    now = model.identity()
    if any(facts.get(key) not in (None, now[key]) for key in ("revision", "identity")):
        raise AttnshareError(f"The files or the tokenizer of {name} have changed since {label} was measured.")
    return ModelVariant(model, name, changes)
