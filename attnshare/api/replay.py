"""The public function that measures stored trials again."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from attnshare.errors import AttnshareError
from attnshare.model.options import LoadOptions
from attnshare.results import sources
from attnshare.results.folder import BASE, arm_name
from attnshare.results.privacy import KEYED
from attnshare.sweep.variant import Variant

if TYPE_CHECKING:
    from attnshare.sweep.arm import Arm
    from attnshare.sweep.replay import Replay


def replay(
    trials: sources.Source,
    *,
    data: Any = None,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> pd.DataFrame:
    """Measure trials again, from their seeds or from `data`, and return them in the same order."""
    return pd.DataFrame(open_replay(trials, LoadOptions(device, dtype, device_map, trust_remote_code), data).measured())


def open_replay(source: sources.Source, options: LoadOptions, data: Any = None) -> "Replay":
    """Read and check stored trials, and open their models. The command takes its rows from this one at a time."""
    table, label, _ = sources.read_table(source, without=["heads"])
    record = sources.record_of(source) or {"experiment": {}, "models": {}}
    rows = {
        f"{label}, trial {number}": {key: value for key, value in row.items() if pd.notna(value) is True}
        for number, row in enumerate(table.to_dict("records"), 1)
    }
    from attnshare.sweep.replay import NeedleReplay, QuestionReplay

    def open_arm(name: str, variant: str) -> "Arm":
        return _open_arm(name, variant, record["models"].get(arm_name(name, variant), {}), options, label)

    if all(row.get("task", "needle") == "needle" for row in rows.values()):
        return NeedleReplay(rows, record["experiment"], open_arm)
    return QuestionReplay(rows, record["experiment"], open_arm, data)


def _open_arm(name: str, variant: str, facts: Mapping[str, Any], options: LoadOptions, label: str) -> "Arm":
    """Open a model as the record's `facts` describe it, and refuse one that cannot be had again."""
    from attnshare.model.model import open_model
    from attnshare.sweep.arm import Arm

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
    options = replace(options, revision=revision, config=facts.get("config") or {})
    model = open_model(facts.get("checkpoint") or name, options)
    now = model.identity()
    if any(facts.get(key) not in (None, now[key]) for key in ("revision", "identity")):
        raise AttnshareError(f"The files or the tokenizer of {name} have changed since {label} was measured.")
    changes = Variant.of(variant, ablate=facts.get("ablate"), chat_args=facts.get("chat_args"))
    return Arm(model, name, replace(changes, think=facts.get("think")))
