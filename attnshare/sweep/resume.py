"""Before trials are added to a folder, check that this arm still gives the trials that the folder holds.

A record cannot tell what a hook's code does, or whether a model in memory has been tampered with. So a few stored
trials are built and measured again. If they differ, the run is refused.
"""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa

from attnshare.errors import AttnshareError
from attnshare.prompt import Prompt, Reading
from attnshare.results import migrations as format_1
from attnshare.share import Head
from attnshare.sweep.arm import Arm
from attnshare.sweep.audit import SMALLEST_SHARE
from attnshare.tasks.task import Row, Task, Unit

REBUILT_UNITS = 24  # so many units have their prompts built again, which needs no weights
RECHECKED_TRIALS = 4  # at least so many trials are measured again
# The largest mean difference, in nats and as a part of the share, that another batch or processor explains.
TOLERANCES = {"float32": (1e-3, 1e-3), "float16": (0.1, 0.03), "bfloat16": (0.6, 0.2)}


def require_same_tokens(
    arm: Arm, task: Task, stored_units: Sequence[Unit], stored_ids: Collection[str], out: Path
) -> None:
    """Refuse the run if today's prompts differ from the stored ones. A trial's id tells, since it covers its tokens."""
    units = stored_units[:: len(stored_units) // REBUILT_UNITS + 1]
    rows = task.measure(arm.model.prompt_tokenizer, units, _BlankReader())
    rows = [row for row in rows if "tokens_run" not in row or not row["fix"]]  # a fix's prompt depends on the model
    if set(task.table(rows, arm.model_name, arm.variant_name)["trial"].to_pylist()) <= set(stored_ids):
        return
    cause = "its tokenizer or chat template has changed, or the way that these prompts are built"
    if any(row.get(format_1.MARK) for row in rows):
        cause = format_1.WRONG_TOKENS
    raise AttnshareError(
        f"{out} holds trials of {arm.name} whose tokens differ from today's: {cause}. "
        "Measure them again under a --variant name, or in another --out."
    )


class _BlankReader:
    """Stands in for the model, where only the prompts matter."""

    def __call__(self, prompts: Sequence[Prompt]) -> list[Reading]:
        readings = []
        for prompt in prompts:
            mass = dict.fromkeys(prompt.spans, np.zeros((1, 64)))
            n_answers = len(prompt.answers)
            readings.append(Reading((0.0,) * n_answers, (False,) * n_answers, mass, layers=(0,), mass_deciding=mass))
        return readings

    def retrieval_heads(self) -> tuple[Head, ...]:
        return ((0, 0),)

    def keeping_prefill(self) -> AbstractContextManager[None]:
        return nullcontext()


def units_to_recheck(arm: Arm, stored_units: Sequence[Unit]) -> list[Unit]:
    """Choose the cheapest stored units. Where a user's code may act on long prompts alone, add the costliest one."""
    by_cost = sorted(stored_units, key=lambda unit: unit.tokens)
    chosen = []
    n_trials = 0
    for unit in by_cost:
        if n_trials >= RECHECKED_TRIALS:
            break
        chosen.append(unit)
        n_trials += unit.trials
    runs_users_code = arm.variant.hooks or arm.model.checkpoint.loaded is not None
    if runs_users_code and len(chosen) < len(by_cost):
        chosen.append(by_cost[-1])
    return chosen


def require_same_results(arm: Arm, stored: Sequence[Row], again: pa.Table, dtype: str, out: Path) -> None:
    """Refuse the run if trials that were measured again differ from the stored ones by more than rounding."""
    stored_by_id = {row["trial"]: row for row in stored}
    pairs = [(stored_by_id[row["trial"]], row) for row in again.to_pylist() if row["trial"] in stored_by_id]
    nats, share = _differences(pairs)
    nats_limit, share_limit = TOLERANCES.get(dtype, TOLERANCES["float32"])
    if nats > nats_limit or share > share_limit:
        fault = f"they differ by {nats:.3g} nats and {share:.1%} of the share. The model or its hooks have changed"
    elif any(
        old.get("output") and old["output"] == new["output"] and old["correct"] != new["correct"] for old, new in pairs
    ):
        fault = "the same replies are now judged otherwise. The judge has changed"
    else:
        return
    raise AttnshareError(
        f"{out} holds another run of {arm.name}. {len(pairs)} of its trials were measured again, and {fault}. "
        "Give this run a name of its own with --variant, change it back, or choose another --out."
    )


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
