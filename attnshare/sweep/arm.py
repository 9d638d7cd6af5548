"""One variant of one model, ready to measure, and the way to run batches on it in this process."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from attnshare.engine.traits import input_device
from attnshare.errors import AttnshareError
from attnshare.folder import BASE, arm_name
from attnshare.model import identity
from attnshare.model.description import attention_heads
from attnshare.model.model import Model
from attnshare.prompt import Prompt, Reading
from attnshare.sweep.variant import Variant
from attnshare.tasks.task import Measure, Row, Task, Unit

Facts = dict[str, Any]
Work = Callable[[int], Sequence[Unit]]  # the next batch, of about so many tokens; none at the end


@dataclass(frozen=True)
class Result:
    facts: Facts
    trials: pa.Table
    attention: pa.Table | None


@dataclass(frozen=True)
class Arm:
    model: Model
    model_name: str
    variant: Variant = Variant(BASE)  # with its name settled

    @property
    def name(self) -> str:
        return arm_name(self.model_name, self.variant.name)

    def with_control(self, seed: int) -> list["Arm"]:
        """This arm, once its heads are known to exist, and its control if it has one."""
        if not (ablate := self.variant.ablate):
            return [self]
        if self.model.checkpoint.config.is_encoder_decoder:
            raise AttnshareError(f"{self.model.name} is an encoder-decoder, and those take no hooks or ablations.")
        heads = attention_heads(self.model.checkpoint.config)
        if absent := sorted(set(ablate) - set(heads)):
            raise AttnshareError(
                "{} has no head {}.{}. Layers and heads count from 0, and its last is {}.{}.".format(
                    self.model.name, *absent[0], *heads[-1]
                )
            )
        others = [head for head in heads if head not in ablate]
        if not self.variant.control:
            return [self]
        if len(others) < len(ablate):
            raise AttnshareError(f"A control needs {len(ablate)} other heads, and {self.model.name} has {len(others)}.")
        drawn = np.random.default_rng([seed, 7]).choice(len(others), len(ablate), replace=False)
        control = replace(
            self.variant, name=f"{self.variant.name} control", ablate=tuple(sorted(others[i] for i in drawn))
        )
        return [self, replace(self, variant=control)]

    def identity(self) -> Facts:
        """All that decides its numbers, but for the dtype. No weights are loaded."""
        return self.model.identity() | {
            "checkpoint": self.variant.checkpoint,
            "ablate": [list(head) for head in self.variant.ablate] or None,
            "hooks": identity.of_hooks(self.variant.hooks) if self.variant.hooks else None,
        }

    def read(self, prompts: Sequence[Prompt]) -> list[Reading]:
        return self.model.engine.read(prompts, self.variant.hooks, self.variant.ablate)

    def measure(self, task: Task, units: Sequence[Unit]) -> Result:
        return self.result(task, task.measure(self.model.prompt_tokenizer, units, self.read))

    def result(self, task: Task, rows: Sequence[Row]) -> Result:
        engine = self.model.engine
        dtype = str(engine.model.dtype).removeprefix("torch.")
        facts = {"dtype": dtype, "device": input_device(engine.model).type, "engine_path": engine.path}
        trials = task.table(rows, self.model_name, self.variant.name or BASE)
        return Result(facts, trials, task.attention_table(rows, trials))


def in_process(arm: Arm, task: Task, work: Work, started: Callable[[], None]) -> Iterator[Callable[[], Result]]:
    """A second thread builds the next batch's prompts while the model runs this one's."""

    def prepare(units: Sequence[Unit]) -> Measure | None:
        return task.prepare(arm.model.prompt_tokenizer, units) if units else None

    measure: Measure | None = prepare(work(0))
    if measure is None:
        return
    tokens = arm.model.engine.batch_tokens  # download and load first, so that the time left is that of measuring
    started()
    with ThreadPoolExecutor(1) as helper:
        while measure is not None:
            upcoming = helper.submit(lambda: prepare(work(tokens)))
            yield partial(arm.result, task, measure(arm.read))
            measure = upcoming.result()
