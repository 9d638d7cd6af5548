"""An arm is one variant of one model, ready to measure. This module also runs an arm's batches in this process."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import Any

import numpy as np
import pyarrow as pa

from attnshare.engine.traits import input_device
from attnshare.errors import AttnshareError
from attnshare.model.model import Model
from attnshare.model.retrieval_heads import WindowTooSmall
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Attribution, Prompt, Reading
from attnshare.results.folder import BASE, arm_name
from attnshare.share import Head
from attnshare.sweep.audit import Auditor, Tally
from attnshare.sweep.variant import Variant
from attnshare.tasks.task import Measure, Reader, Row, Task, Unit

BATCH_SECONDS = 22  # a kill loses the batch in hand, so one should stay under 30 seconds even if it runs slow

Facts = dict[str, Any]  # what the record keeps about an arm
NextBatch = Callable[[int], Sequence[Unit]]  # it gives a batch of about so many tokens, or none at the end


@dataclass(frozen=True)
class Result:
    """One measured batch."""

    facts: Facts
    trials: pa.Table
    attention: pa.Table | None
    audit: Tally | None


# A batch's tables are built only when its result is called for, so that the thread which stores them does that work.
Results = Generator[Callable[[], Result], None, None]


@dataclass(frozen=True)
class Arm:
    model: Model
    model_name: str
    variant: Variant = Variant(BASE)  # with its name settled
    auditor: Auditor | None = None

    @property
    def variant_name(self) -> str:
        return self.variant.name or BASE

    @property
    def name(self) -> str:
        return arm_name(self.model_name, self.variant.name)

    @property
    def tokenizer(self) -> PromptTokenizer:
        return self.model.prompt_tokenizer.with_chat(self.variant.think, self.variant.chat_args)

    def with_control(self, seed: int) -> list["Arm"]:
        """Check that the heads to ablate exist, and return this arm, followed by its random control if it has one."""
        ablate, name = self.variant.ablate, self.model.name
        if (ablate or self.variant.hooks) and self.model.checkpoint.config.is_encoder_decoder:
            raise AttnshareError(f"{name} is an encoder-decoder, and those take no hooks or ablations.")
        if not ablate:
            return [self]
        heads = self.model.checkpoint.attention_heads()
        if absent := sorted(set(ablate) - set(heads)):
            (layer, head), (last_layer, last_head) = absent[0], heads[-1]
            raise AttnshareError(
                f"{name} has no head {layer}.{head}. Layers and heads count from 0, and its last is "
                f"{last_layer}.{last_head}."
            )
        if not self.variant.control:
            return [self]
        others = [head for head in heads if head not in ablate]
        if len(others) < len(ablate):
            raise AttnshareError(f"A control needs {len(ablate)} other heads, and {name} has {len(others)}.")
        drawn = np.random.default_rng([seed, 7]).choice(len(others), len(ablate), replace=False)
        control = replace(
            self.variant, name=f"{self.variant.name} control", ablate=tuple(sorted(others[i] for i in drawn))
        )
        return [self, replace(self, variant=control)]

    def identity(self, task: Task) -> Facts:
        """Gather what is known to decide the arm's numbers, apart from its dtype. No weights are loaded."""
        return self.model.identity() | {
            "checkpoint": self.variant.checkpoint,
            "ablate": [list(head) for head in self.variant.ablate] or None,
            "hooks": bool(self.variant.hooks) or None,
            "think": self.variant.think or None,
            "chat_args": task.concealed(self.variant.chat_args) or None,
        }

    @property
    def read(self) -> Reader:
        return ArmReader(self)

    def batch_tokens(self, task: Task, last_batch: Sequence[Unit], seconds: float) -> int:
        """Size a batch by the time that the last one took, and by what the device has room for."""
        most = self.model.engine.batch_tokens(decodes=task.decodes or bool(self.variant.think))
        return min(most, int(sum(unit.tokens for unit in last_batch) * BATCH_SECONDS / max(seconds, 1e-6)))

    def measure(self, task: Task, units: Sequence[Unit]) -> Result:
        return self.deferred_result(task, task.measure(self.tokenizer, units, self.read))()

    def deferred_result(self, task: Task, rows: Sequence[Row]) -> Callable[[], Result]:
        """Return a function that builds the Result of the batch that has just been measured."""
        engine = self.model.engine
        facts = {"dtype": engine.dtype, "device": input_device(engine.model).type, "engine_path": engine.path}
        if len(engine.layers) < engine.n_layers:
            facts["layers_seen"] = f"{len(engine.layers)} of {engine.n_layers}"
        return partial(self._result, task, rows, facts, self.auditor.take_tally() if self.auditor else None)

    def _result(self, task: Task, rows: Sequence[Row], facts: Facts, audit: Tally | None) -> Result:
        if self.variant.think is not None:
            rows = [row | {"think": self.variant.think} for row in rows]
        trials = task.table(rows, self.model_name, self.variant_name)
        return Result(facts, trials, task.attention_table(rows, trials), audit)


@dataclass(frozen=True)
class ArmReader:
    """Runs a task's prompts on an arm, with its hooks, its ablation and its audit."""

    arm: Arm

    def __call__(self, prompts: Sequence[Prompt]) -> list[Reading]:
        engine, variant = self.arm.model.engine, self.arm.variant
        if self.arm.auditor:
            return self.arm.auditor.read(engine, prompts)
        return engine.read(prompts, variant.hooks, variant.ablate)

    def retrieval_heads(self) -> tuple[Head, ...]:
        try:
            return tuple(self.arm.model.retrieval_heads())
        except WindowTooSmall:  # the run's own prompts fit, so it goes on with the heads of the last layer
            engine = self.arm.model.engine
            return tuple((engine.layers[-1], head) for head in range(engine.heads))

    def attribute(self, prompts: Sequence[Prompt]) -> list[Attribution]:
        if self.arm.variant.hooks:
            raise AttnshareError("Attribution takes no hooks, since they could change what the parts add up to.")
        return self.arm.model.engine.attribute(prompts, self.arm.variant.ablate)

    def keeping_prefill(self) -> AbstractContextManager[None]:
        return self.arm.model.engine.keeping_prefill()


def in_process(arm: Arm, task: Task, next_batch: NextBatch, on_start: Callable[[], None]) -> Results:
    """Measure batches here. A second thread builds the next batch's prompts while the model runs this one's."""

    def prepare(tokens: int) -> tuple[Sequence[Unit], Measure | None]:
        units = next_batch(tokens)
        return units, task.prepare(arm.tokenizer, units) if units else None

    units, measure = prepare(0)
    if measure is None:
        return
    _ = arm.model.engine  # loading must not count as time spent measuring
    on_start()
    batch_tokens = 0  # until a batch has been timed, each is one unit
    with ThreadPoolExecutor(1) as helper:
        while measure is not None:
            upcoming = helper.submit(prepare, batch_tokens)
            start = monotonic()
            rows = measure(arm.read)
            batch_tokens = arm.batch_tokens(task, units, monotonic() - start)
            yield arm.deferred_result(task, rows)
            units, measure = upcoming.result()
