"""Run a task's prompts under a variant, with its cache policy and its audit, beside the variants that share work."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from attnshare.model.model import Model
from attnshare.model.restoring import with_compression
from attnshare.model.retrieval_heads import WindowTooSmall
from attnshare.prompt import Prompt
from attnshare.reading import Attribution, Read, Reading
from attnshare.rounds import Step, one_round, run_to_end, through, together
from attnshare.share import Head
from attnshare.sweep.audit import Auditor
from attnshare.tasks.task import Measure, Row
from attnshare.variant import Variant


@dataclass(frozen=True)
class VariantReader:
    """Runs a task's prompts on one variant of a model."""

    model: Model
    variant: Variant
    auditor: Auditor | None = None

    def __call__(self, prompts: Sequence[Prompt]) -> list[Reading]:
        with self.keeping_prefill() if self.variant.cache else nullcontext():
            return run_to_end(self.round(list(prompts)), self.read_as_they_are)

    def read_as_they_are(self, prompts: Sequence[Prompt]) -> list[Reading]:
        """Run prompts that have their cache policy already."""
        return self.model.engine.read(prompts, replace(self.variant, cache=None))

    def round(self, prompts: list[Prompt], n_variants: int = 1) -> Step[list[Reading]]:
        """Put the cache policy on the prompts of a round, which so many variants run at once, and audit them."""
        engine, policy = self.model.engine, self.variant.cache
        audited = partial(self.auditor.read, engine, self.variant, n_variants) if self.auditor else one_round
        if policy is None:
            return audited(prompts)
        prompts = engine.compressed(prompts, self.model.with_head_scores(self.variant))
        return with_compression(prompts, policy, engine.layers, audited)

    def retrieval_heads(self) -> tuple[Head, ...]:
        try:
            return tuple(self.model.retrieval_heads())
        except WindowTooSmall:  # the run's own prompts fit, so it goes on with the heads of the last layer
            engine = self.model.engine
            return tuple((engine.layers[-1], head) for head in range(engine.heads))

    def attribute(self, prompts: Sequence[Prompt]) -> list[Attribution]:
        return self.model.engine.attribute(prompts, self.model.with_head_scores(self.variant))

    def keeping_prefill(self) -> AbstractContextManager[None]:
        return self.model.engine.keeping_prefill()


class _UncompressedOnce:
    """Runs a prompt that has no cache policy once, however many variants want it."""

    def __init__(self, read: Read) -> None:
        self._read = read
        self._known: dict[Prompt, Reading] = {}

    def __call__(self, prompts: Sequence[Prompt]) -> list[Reading]:
        new = [prompt for prompt in prompts if prompt not in self._known]
        found = dict(zip(new, self._read(new) if new else (), strict=True))
        self._known |= {prompt: found[prompt] for prompt in found if not prompt.changes.is_compressed}
        return [found.get(prompt) or self._known[prompt] for prompt in prompts]


def rows_of_each(readers: Sequence[VariantReader], measure: Measure) -> list[list[Row]]:
    """Measure one batch on variants that differ in their cache policy alone.

    Evictions share the unchanged model's prefill, so they run in the same passes. A rounded cache has a prefill of its
    own, so those run in turn, and memory holds one at a time.
    """
    first = readers[0]
    if len(readers) == 1:
        return [run_to_end(measure(first), first)]
    by_rounding: dict[str | None, list[int]] = {}
    for place, reader in enumerate(readers):
        policy = reader.variant.cache
        by_rounding.setdefault(policy.method if policy and policy.is_rounding else None, []).append(place)
    read = _UncompressedOnce(first.read_as_they_are)
    rows: dict[int, list[Row]] = {}
    with first.keeping_prefill():
        for places in by_rounding.values():
            alike = [readers[place] for place in places]
            steps = [through(measure(reader), partial(reader.round, n_variants=len(alike))) for reader in alike]
            rows |= zip(places, run_to_end(together(steps), read), strict=True)
    return [rows[place] for place in range(len(readers))]
