"""The audit: a run measures a sample of its own prompts again, by an ordinary transformers pass.

The check at load cannot meet every shape that a long run will. So one prompt is audited at each new length, as are the
first masked prompt and the first reply. After those, prompts are drawn at random for as long as the audit stays within
2% of the run's time. A disagreement stops the run before its batch is stored.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from attnshare.engine.engine import Engine
from attnshare.errors import AttnshareError
from attnshare.prompt import Prompt
from attnshare.reading import Reading
from attnshare.rounds import Step
from attnshare.share import TOP_K, Mass
from attnshare.variant import Variant

TIME_ALLOWED = 0.018  # of the time spent measuring; the rest of the 2% is a margin for a wrong estimate
SMALLEST_SHARE = 0.01  # an error in a smaller share than this is taken relative to this


class Errors(NamedTuple):
    nats: float  # in the log-probability
    share: float  # relative, in the mean of the top heads
    attention: float  # relative, summed over every head


# Two exact computations differ by rounding alone. docs/engine.md has the measurements behind these limits.
TOLERANCES = {
    "float32": Errors(nats=0.005, share=0.002, attention=0.002),
    "float16": Errors(nats=0.3, share=0.08, attention=0.04),
    "bfloat16": Errors(nats=2.5, share=0.4, attention=0.2),
}


def tolerance_for(dtype: str, log_prob: float) -> Errors:
    """Give the largest errors that rounding explains.

    An unlikely or long answer has more room, as its errors add up.
    """
    tolerance = TOLERANCES.get(dtype, TOLERANCES["float32"])
    return tolerance._replace(nats=tolerance.nats * max(abs(log_prob) / 10, 1) ** 0.5)


@dataclass
class AuditSummary:
    """What was audited for one variant, as run.json keeps it."""

    compared: int = 0
    largest_error: float = 0.0  # in nats
    largest_share_error: float = 0.0  # relative
    longest: int = 0  # the tokens of the longest prompt that was compared
    unchecked: list[int] = field(default_factory=list)  # prompts of these sizes did not fit an ordinary pass
    is_ordinary: bool = False  # every trial was itself an ordinary pass

    def added_to(self, stored: Mapping[str, Any] | None) -> dict[str, Any]:
        """Combine this summary with the one that a record already holds."""
        old = AuditSummary(**stored or {})
        return asdict(
            AuditSummary(
                old.compared + self.compared,
                max(old.largest_error, self.largest_error),
                max(old.largest_share_error, self.largest_share_error),
                max(old.longest, self.longest),
                sorted({*old.unchecked, *self.unchecked}),
                self.is_ordinary,
            )
        )


class Sample(NamedTuple):
    place: int  # in the batch
    of_reply: bool  # whether the decoded reply is audited, and not the scored answer


class Auditor:
    """Audits some of the prompts of one variant."""

    def __init__(self) -> None:
        self._summary = AuditSummary()
        self._covered: set[object] = set()  # the lengths and the kinds of prompt that have been audited
        self._measuring_seconds = self.auditing_seconds = 0.0
        self._seconds_a_token = 0.0  # of an ordinary pass over the longest prompt so far
        self._longest = 0
        self._rng = np.random.default_rng(0)

    def take_summary(self) -> AuditSummary:
        """Return what has been audited since the last call."""
        summary, self._summary = self._summary, AuditSummary()
        return summary

    def read(self, engine: Engine, variant: Variant, n_variants: int, prompts: list[Prompt]) -> Step[list[Reading]]:
        """Read prompts that have their cache policy already, in a round whose time `n_variants` share."""
        self._summary.is_ordinary = engine.is_ordinary
        if engine.is_ordinary or not prompts:
            return (yield prompts)
        samples = self._required(prompts)
        samples += [sample for sample in self._affordable(prompts) if sample not in samples]
        # A user's hook may keep state or draw at random, so it must not run twice. In a rounded cache, one number that
        # falls to the other side spreads through the later layers, so two exact computations can differ by nats. The
        # audit then takes a twin of the prompt with neither, which runs in the same batch.
        has_twins = bool(variant.hooks) or any(prompts[sample.place].changes.rounding for sample in samples)
        sampled = [prompts[sample.place] for sample in samples] if has_twins else []
        twins = [prompt.with_changes(rounding=None, skips_variant_hooks=bool(variant.hooks)) for prompt in sampled]
        start = time.perf_counter()
        readings = yield [*prompts, *twins]
        self._measuring_seconds += (time.perf_counter() - start) / n_variants
        for number, sample in enumerate(samples):
            place = len(prompts) + number if has_twins else sample.place
            self._audit(engine, variant, [*prompts, *twins][place], readings[place], sample.of_reply)
        return readings[: len(prompts)]

    def _required(self, prompts: Sequence[Prompt]) -> list[Sample]:
        """Choose a prompt for each length and each kind of prompt that has not been audited yet."""
        chosen: dict[object, Sample] = {}
        scored = [index for index, prompt in enumerate(prompts) if prompt.answers]
        # At each length, the longest prompt in which nothing is masked asks the most of the kernels.
        for index in sorted(scored, key=lambda i: (bool(prompts[i].masked), -len(prompts[i].ids))):
            chosen.setdefault(_length_of(prompts[index]), Sample(index, of_reply=False))
        shortest_first = sorted(range(len(prompts)), key=lambda index: len(prompts[index].ids))
        for index in shortest_first:
            if prompts[index].masked and prompts[index].answers:
                chosen.setdefault("masked", Sample(index, of_reply=False))
            if prompts[index].decoding.most_tokens:
                chosen.setdefault("reply", Sample(index, of_reply=True))
        new = [sample for kind, sample in chosen.items() if kind not in self._covered]
        self._covered.update(chosen)
        return list(dict.fromkeys(new))

    def _affordable(self, prompts: Sequence[Prompt]) -> list[Sample]:
        """Draw prompts at random, for as long as the audit has time to spare."""
        spare = TIME_ALLOWED * self._measuring_seconds - self.auditing_seconds
        # Time is saved up for the longest prompt. Otherwise short ones would use it all.
        longest = max(prompt.n_tokens for prompt in prompts) * self._seconds_a_token
        samples = []
        for index in self._rng.permutation(len(prompts)).tolist() if spare > longest > 0 else ():
            if not prompts[index].answers and not prompts[index].decoding.most_tokens:
                continue
            spare -= prompts[index].n_tokens * self._seconds_a_token
            samples.append(Sample(index, of_reply=not prompts[index].answers))
            if spare < longest:
                break
        return samples

    def _audit(self, engine: Engine, variant: Variant, prompt: Prompt, reading: Reading, of_reply: bool) -> None:
        if reading.thought:
            prompt = reading.thought.written
        if of_reply:
            log_prob = sum(reading.decoded_log_probs)
            again = replace(prompt.with_reads(deciding=None), answers=(reading.decoded,)).with_decoding(most_tokens=0)
        else:
            log_prob = reading.log_probs[0]
            again = replace(prompt, answers=prompt.answers[:1]).with_decoding(most_tokens=0)
        start = time.perf_counter()
        expected = engine.read_ordinarily(again, variant)
        seconds = time.perf_counter() - start
        self.auditing_seconds += seconds
        if expected is None:
            self._summary.unchecked.append(len(prompt.ids))
            return
        if prompt.n_tokens >= 0.9 * self._longest:
            self._longest = max(self._longest, prompt.n_tokens)
            self._seconds_a_token = seconds / prompt.n_tokens

        errors = errors_between(reading, log_prob, expected)
        tolerance = tolerance_for(engine.noise_dtype, expected.log_probs[0])
        if any(error > limit for error, limit in zip(errors, tolerance, strict=True)):
            raise AttnshareError(
                f"The audit failed for {engine.name} on {prompt.name} ({len(prompt.ids):,} tokens, {engine.dtype}). "
                f"An ordinary transformers pass differs by {errors.nats:.3g} nats, {errors.share:.1%} of the share and "
                f"{errors.attention:.1%} of all heads' attention, where rounding explains up to {tolerance.nats:.3g}, "
                f"{tolerance.share:.1%} and {tolerance.attention:.1%}. This batch was not stored. Try another --dtype, "
                "--device or version of torch, and please report this with the output of `attnshare check`."
            )
        summary = self._summary
        summary.compared += 1
        summary.largest_error = max(summary.largest_error, errors.nats)
        summary.largest_share_error = max(summary.largest_share_error, errors.share)
        summary.longest = max(summary.longest, len(prompt.ids))


def _length_of(prompt: Prompt) -> object:
    """Name the length that a prompt counts under: the one that it was built for, or else its power of two."""
    if prompt.nominal_length is not None:
        return prompt.nominal_length
    return "about", len(prompt.ids).bit_length()


def errors_between(reading: Reading, log_prob: float, expected: Reading) -> Errors:
    """Compare a reading with that of the ordinary pass.

    Attention is compared on the needle, at each row that is read.
    """
    share = attention = 0.0
    for ours, theirs in ((reading.mass, expected.mass), (reading.mass_deciding, expected.mass_deciding)):
        if theirs:
            span = "needle" if "needle" in theirs else next(iter(theirs))
            share = max(share, _share_error(ours[span], theirs[span]))
            total = max(float(theirs[span].sum()), SMALLEST_SHARE * TOP_K)
            attention = max(attention, float(np.abs(ours[span] - theirs[span]).sum()) / total)
    return Errors(abs(log_prob - expected.log_probs[0]), share, attention)


def _share_error(ours: Mass, theirs: Mass) -> float:
    top = np.argsort(-theirs, axis=None)[:TOP_K]
    expected = float(theirs.ravel()[top].mean())
    return abs(float(ours.ravel()[top].mean()) - expected) / max(expected, SMALLEST_SHARE)
