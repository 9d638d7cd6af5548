"""Before trials are added to a folder, check that this variant still gives the trials that the folder holds.

A record cannot tell what a hook's code does, or whether a model in memory has been tampered with. So a few stored
trials are built and measured again. If they differ, the run is refused.
"""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa

from attnshare.errors import AttnshareError
from attnshare.prompt import Prompt
from attnshare.reading import Attribution, Reading
from attnshare.share import Head
from attnshare.sweep.audit import SMALLEST_SHARE
from attnshare.sweep.model_variant import ModelVariant
from attnshare.tasks.task import Row, Task, Unit

REBUILT_UNITS = 24  # so many units have their prompts built again, which needs no weights
RECHECKED_TRIALS = 4  # at least so many trials are measured again
# The largest mean difference, in nats and as a part of the share, that another batch or processor explains.
TOLERANCES = {"float32": (1e-3, 1e-3), "float16": (0.1, 0.03), "bfloat16": (0.6, 0.2)}


def trial_columns(task: Task) -> list[str]:
    """List the columns that tell the trials of one variant apart."""
    return ["unit", "condition", "ids_sha256", *task.identity]


def _by_trial(task: Task, rows: Iterable[Row]) -> dict[tuple[object, ...], Row]:
    columns = ["variant", *trial_columns(task)]
    return {tuple(map(row.get, columns)): row for row in rows}


def units_to_rebuild(stored_units: Sequence[Unit]) -> Sequence[Unit]:
    return stored_units[:: len(stored_units) // REBUILT_UNITS + 1]


def require_same_tokens(
    model_variant: ModelVariant, task: Task, units: Sequence[Unit], stored: Sequence[Row], out: Path
) -> None:
    """Refuse the run if today's prompts for these units differ from the stored ones."""
    rows = task.measure(model_variant.tokenizer, units, _BlankReader())
    rebuilt = task.table(rows, model_variant.model_name, model_variant.variant_name).to_pylist()
    plain = [
        row for row in rebuilt if row["variant"] == model_variant.variant_name
    ]  # a fix's prompt depends on the model
    if _by_trial(task, plain).keys() <= _by_trial(task, stored).keys():
        return
    cause = "its tokenizer or chat template has changed, or the way that these prompts are built."
    was_in_chat = stored[0].get("chat_template")
    if was_in_chat != plain[0]["chat_template"]:
        flag = "--chat-template (chat_template = true)" if was_in_chat else "--no-chat-template (chat_template = false)"
        cause = f"they ran {'with' if was_in_chat else 'without'} its chat template. To go on with them, pass {flag}."
    raise AttnshareError(
        f"{out} holds trials of {model_variant.name} whose tokens differ from today's: {cause} "
        "To measure them again, give a --variant name, or another --out."
    )


class _BlankReader:
    """Stands in for the model, where only the prompts matter."""

    def __call__(self, prompts: Sequence[Prompt]) -> list[Reading]:
        readings = []
        for prompt in prompts:
            mass = dict.fromkeys(prompt.spans, np.zeros((1, 64)))
            n_answers = len(prompt.answers)
            attention = np.zeros((1, 1, len(prompt.ids))) if prompt.reads.per_token else None
            scores = (0.0,) * n_answers, (False,) * n_answers
            readings.append(Reading(*scores, mass, layers=(0,), mass_deciding=mass, attention=attention))
        return readings

    def retrieval_heads(self) -> tuple[Head, ...]:
        return ((0, 0),)

    def attribute(self, prompts: Sequence[Prompt]) -> list[Attribution]:
        return [Attribution(np.zeros((1, 64, 3)), np.zeros(1), np.zeros(2), 0.0, 0) for _ in prompts]

    def keeping_prefill(self) -> AbstractContextManager[None]:
        return nullcontext()


def _runs_users_code(model_variant: ModelVariant) -> bool:
    return bool(model_variant.variant.hooks) or model_variant.model.checkpoint.loaded is not None


def units_to_recheck(model_variant: ModelVariant, stored_units: Sequence[Unit]) -> list[Unit]:
    """Choose the cheapest stored units. Where a user's code may act on long prompts alone, add the costliest one."""
    if model_variant.variant.cache and model_variant.variant.cache.is_rounding:
        return []  # such trials do not repeat closely, and the unchanged model beside them is checked
    by_cost = sorted(stored_units, key=lambda unit: unit.tokens)
    chosen = []
    n_trials = 0
    for unit in by_cost:
        if n_trials >= RECHECKED_TRIALS:
            break
        chosen.append(unit)
        n_trials += unit.trials
    if _runs_users_code(model_variant) and len(chosen) < len(by_cost):
        chosen.append(by_cost[-1])
    return chosen


def require_same_results(
    model_variant: ModelVariant, task: Task, stored: Sequence[Row], again: pa.Table, dtype: str, out: Path
) -> None:
    """Refuse the run if trials that were measured again differ from the stored ones by more than rounding."""
    if model_variant.variant.weights:
        dtype = "bfloat16"  # a flipped rounding moves a trial about as far
    before, now = _by_trial(task, stored), _by_trial(task, again.to_pylist())
    pairs = [(before[trial], row) for trial, row in now.items() if trial in before]
    # In half precision, rounding alone may change which documents a fix keeps.
    have_other_prompts = len(pairs) < len(now) and dtype == "float32"
    if dtype != "float32" and not _runs_users_code(model_variant):
        # One near tie there sends a thought another way, so only the record can tell that the model is the same.
        pairs = [(old, new) for old, new in pairs if not old.get("thought_tokens")]
    nats, share = _differences(pairs)
    nats_limit, share_limit = TOLERANCES.get(dtype, TOLERANCES["float32"])
    if nats > nats_limit or share > share_limit:
        fault = f"they differ by {nats:.3g} nats and {share:.1%} of the share. The model or its hooks have changed"
    elif have_other_prompts:
        fault = "some now have other documents. A fix has changed"
    elif any(_is_same_reply(old, new, dtype) and old["correct"] != new["correct"] for old, new in pairs):
        fault = "the same replies are now judged otherwise. The judge has changed"
    else:
        return
    raise AttnshareError(
        f"{out} holds another run of {model_variant.name}. {len(pairs)} of its trials were measured again, and "
        f"{fault}. Give this run a name of its own with --variant, change it back, or choose another --out."
    )


def _is_same_reply(old: Row, new: Row, dtype: str) -> bool:
    """Tell whether two trials had one reply. Where its words were not kept, only float32 repeats it surely."""
    if "output" not in new:
        return False
    return dtype == "float32" if new["output"] is None else old["output"] == new["output"]


def _differences(pairs: Sequence[tuple[Row, Row]]) -> tuple[float, float]:
    """Give the mean difference of the log-probabilities, and the mean relative difference of the shares."""
    nats, shares = [], []
    for old, new in pairs:
        for column in ("lp_short", "lp_long"):
            if old.get(column) is not None and new[column] is not None:
                nats.append(abs(new[column] - old[column]) / max(abs(old[column]) / 10, 1) ** 0.5)
        # Rounding can swap two heads that are nearly tied, and the shares of different heads cannot be compared.
        if old.get("share") is not None and sorted(old.get("heads") or ()) == sorted(new["heads"] or ()):
            shares.append(abs(new["share"] - old["share"]) / max(old["share"], SMALLEST_SHARE))
    return float(np.mean(nats or [0])), float(np.mean(shares or [0]))
