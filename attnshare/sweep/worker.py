"""A model that is ready to measure, and the way to run batches on it in this process."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, Self

import pyarrow as pa

from attnshare.engine.engine import Engine
from attnshare.engine.hooks import Hook
from attnshare.engine.loading import Checkpoint, adopt, load_weights, open_checkpoint, resolve
from attnshare.engine.placement import Placement
from attnshare.engine.traits import input_device
from attnshare.errors import AttnshareError
from attnshare.sweep.experiment import model_name
from attnshare.tasks.encoding import Encoder
from attnshare.tasks.task import Task, Unit

Facts = dict[str, str]
Result = tuple[Facts, pa.Table]


@dataclass
class Worker:
    """The weights are loaded on first use, so everything that can be checked without them comes first."""

    checkpoint: Checkpoint
    placement: Placement
    hooks: Sequence[Hook] = ()

    @classmethod
    def open(
        cls,
        model: Any,
        placement: Placement,
        revision: str | None = None,
        tokenizer: Any = None,
        hooks: Sequence[Hook] = (),
    ) -> Self:
        """From a Hub id, a folder, or a model that is already loaded."""
        if isinstance(model, str | PathLike):
            checkpoint = open_checkpoint(model_name(str(model)), revision, placement)
            return cls(checkpoint if tokenizer is None else replace(checkpoint, tokenizer=tokenizer), placement, hooks)
        if revision or placement != Placement(trust_remote_code=placement.trust_remote_code):
            raise AttnshareError("A loaded model is used as it is. Drop revision, device, dtype and device_map.")
        return cls(adopt(model, tokenizer, placement), placement, hooks)

    @cached_property
    def encoder(self) -> Encoder:
        own = self.checkpoint
        return Encoder(own.name, own.tokenizer, own.window, own.config.is_encoder_decoder)

    @cached_property
    def engine(self) -> Engine:
        return Engine(load_weights(self.checkpoint, self.placement), self.checkpoint.name, self.hooks)

    def unload(self) -> None:
        """The next model needs the memory."""
        vars(self).pop("engine", None)
        gc.collect()

    @property
    def dtype(self) -> str:
        model = self.checkpoint.loaded
        return resolve(self.placement)[1] if model is None else str(model.dtype).removeprefix("torch.")

    def measure(self, task: Task, units: Sequence[Unit]) -> Result:
        table = task.table(task.measure(self.encoder, units, self.engine.read), self.checkpoint.name)
        facts = {
            "revision": self.checkpoint.revision,
            "dtype": self.dtype,
            "device": input_device(self.engine.model).type,
            "engine_path": self.engine.path,
        }
        return facts, table


def in_process(
    worker: Worker, task: Task, batches: Iterable[Sequence[Unit]], started: Callable[[], None]
) -> Iterator[Result]:
    try:
        for number, batch in enumerate(batches):
            if number == 0 and worker.engine:  # download and load first, so that the time left is that of measuring
                started()
            yield worker.measure(task, batch)
    finally:
        worker.unload()
