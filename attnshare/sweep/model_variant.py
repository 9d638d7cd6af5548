"""ModelVariant: one variant of one model, ready to measure. This module also runs its batches in this process."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import Any

import numpy as np
import pyarrow as pa

from attnshare.defaults import BASE
from attnshare.engine.engine import require_variant
from attnshare.engine.traits import input_device
from attnshare.errors import AttnshareError
from attnshare.model.model import Model
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.results.column import Holds
from attnshare.results.folder import full_name
from attnshare.sweep.audit import Auditor, AuditSummary
from attnshare.sweep.reader import VariantReader, rows_of_each
from attnshare.tasks.task import Measure, Row, Task, Unit
from attnshare.variant import Variant

BATCH_SECONDS = 22  # a kill loses the batch in hand, so one should stay under 30 seconds even if it runs slow

Facts = dict[str, Any]  # what the record keeps about a variant
NextBatch = Callable[[int], Sequence[Unit]]  # it gives a batch of about so many tokens, or none at the end


@dataclass(frozen=True)
class Result:
    """One measured batch."""

    name: str  # of the variant
    facts: Facts
    trials: pa.Table
    attention: pa.Table | None
    audit: AuditSummary | None


# A batch's tables are built only when its result is called for, so that the thread which stores them does that work.
Measured = Generator[Callable[[], Result], None, None]


@dataclass(frozen=True)
class ModelVariant:
    model: Model
    model_name: str
    variant: Variant = Variant(BASE)  # with its name settled
    auditor: Auditor | None = None

    @property
    def variant_name(self) -> str:
        return self.variant.name or BASE

    @property
    def name(self) -> str:
        return full_name(self.model_name, self.variant.name)

    @property
    def tokenizer(self) -> PromptTokenizer:
        return self.model.prompt_tokenizer.with_chat(self.variant.think, self.variant.chat_args)

    def with_control(self, seed: int) -> list["ModelVariant"]:
        """Check that the heads to ablate exist, and return this variant with its random control, if it has one."""
        ablate, name = self.variant.ablate, self.model.name
        require_variant(name, self.model.checkpoint.config, self.variant)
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
        """Gather what is known to decide the variant's numbers, apart from its dtype. No weights are loaded."""
        concealed = replace(self.variant, chat_args=task.concealed(self.variant.chat_args))
        return concealed.facts() | self.model.identity()

    @property
    def contents(self) -> set[Holds]:
        is_held = {Holds.THOUGHTS: self.variant.think, Holds.COMPRESSION: self.variant.compressed_by}
        return {part for part in is_held if is_held[part]}

    def shares_work_with(self, other: "ModelVariant") -> bool:
        """Tell whether two variants differ in their cache policy alone, and so have the same prompts and prefills."""
        ours, theirs = (replace(model_variant.variant, name=None, cache=None) for model_variant in (self, other))
        return self.model is other.model and ours == theirs

    @property
    def read(self) -> VariantReader:
        return VariantReader(self.model, self.variant, self.auditor)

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
        return partial(self._result, task, rows, facts, self.auditor.take_summary() if self.auditor else None)

    def _result(self, task: Task, rows: Sequence[Row], facts: Facts, audit: AuditSummary | None) -> Result:
        if self.variant.think is not None:
            rows = [row | {"think": self.variant.think} for row in rows]
        if compressed_by := self.variant.compressed_by:
            rows = [row | {"compressed_by": compressed_by} for row in rows]
        trials = task.table(rows, self.model_name, self.variant_name)
        return Result(self.name, facts, trials, task.attention_table(rows, trials), audit)


def measured_together(model_variants: Sequence[ModelVariant], task: Task, measure: Measure) -> Measured:
    """Measure one batch on variants that share their work."""
    by_variant = rows_of_each([model_variant.read for model_variant in model_variants], measure)
    for model_variant, rows in zip(model_variants, by_variant, strict=True):
        yield model_variant.deferred_result(task, rows)


def in_process(
    model_variants: Sequence[ModelVariant], task: Task, next_batch: NextBatch, on_start: Callable[[], None]
) -> Measured:
    """Measure batches here. A second thread builds the next batch's prompts while the model runs this one's."""

    model_variant = model_variants[0]

    def prepare(tokens: int) -> tuple[Sequence[Unit], Measure | None]:
        units = next_batch(tokens)
        return units, task.prepare(model_variant.tokenizer, units) if units else None

    units, measure = prepare(0)
    if measure is None:
        return
    _ = model_variant.model.engine  # loading must not count as time spent measuring
    on_start()
    batch_tokens = 0  # until a batch has been timed, each is one unit
    with ThreadPoolExecutor(1) as helper:
        while measure is not None:
            upcoming = helper.submit(prepare, batch_tokens)
            start = monotonic()
            yield from measured_together(model_variants, task, measure)
            batch_tokens = model_variant.batch_tokens(task, units, monotonic() - start)
            units, measure = upcoming.result()
