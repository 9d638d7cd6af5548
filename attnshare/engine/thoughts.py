"""A prompt that thinks is run in two rounds. The first decodes its thought, and the second reads it after that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from attnshare.prompt import COPIES, Decoding, Prompt, Span, Spans, Thinking
from attnshare.reading import Reading, Steps, Thought
from attnshare.share import Head


@dataclass(frozen=True)
class _HasEnded:
    thinking: Thinking

    def __call__(self, decoded: Sequence[int]) -> bool:
        return self.thinking.end_tokens(decoded) > 0


@dataclass
class Thoughts:
    """The thoughts that have been decoded. Prompts that are the same up to their thought share one."""

    any_head: Head  # a thought is read at every step, which takes a watched head
    _known: dict[object, tuple[Prompt, Reading]] = field(default_factory=dict)

    def of(
        self, prompts: Sequence[Prompt], changes: object, read: Callable[[list[Prompt]], list[Reading]]
    ) -> list[Thought | None]:
        """Give the thought of each prompt that thinks. `changes` stands for the hooks under which `read` runs."""
        keys = [_key(prompt, changes) for prompt in prompts]
        wanted: dict[object, Prompt] = {}
        most_demanding_first = sorted(zip(prompts, keys, strict=True), key=lambda pair: -len(pair[0].reads.watched))
        for prompt, key in most_demanding_first:
            if prompt.decoding.thinking and not (key in self._known and _serves(self._known[key][0], prompt)):
                first = wanted.get(key) or self._up_to_thought(prompt)
                spans = Spans({**prompt.spans, **first.spans})
                wanted[key] = replace(first, spans=spans).with_reads(
                    per_token=first.reads.per_token or prompt.reads.per_token
                )
        readings = read(list(wanted.values())) if wanted else []
        self._known.update(zip(wanted, zip(wanted.values(), readings, strict=True), strict=True))
        pairs = zip(prompts, keys, strict=True)
        return [_thought(prompt, self._known[key][1]) if prompt.decoding.thinking else None for prompt, key in pairs]

    def forget(self) -> None:
        self._known.clear()

    def _up_to_thought(self, prompt: Prompt) -> Prompt:
        thinking = prompt.decoding.thinking
        assert thinking
        changes = prompt.changes
        if changes.start is not None:
            changes = replace(changes, start=min(changes.start, thinking.place - 1))
        sampling = prompt.decoding.sampling and replace(prompt.decoding.sampling, is_of_thought=True)
        return replace(
            prompt,
            ids=prompt.ids[: thinking.place],
            answers=(),
            reads=replace(prompt.reads, rows=None, deciding=None, watched=prompt.reads.watched or (self.any_head,)),
            changes=changes,
            decoding=Decoding(thinking.budget, prompt.decoding.stop, _HasEnded(thinking), sampling),
        )


def _key(prompt: Prompt, changes: object) -> object:
    if not prompt.decoding.thinking:
        return None
    edits = tuple((edit, prompt.spans[edit.span]) for edit in prompt.changes.edits)
    before = prompt.ids[: prompt.decoding.thinking.place]
    return (
        before,
        prompt.decoding.thinking.budget,
        prompt.masked,
        edits,
        prompt.changes,
        prompt.decoding.sampling,
        changes,
    )


def _serves(decoded: Prompt, prompt: Prompt) -> bool:
    """Tell whether a thought was read on all that this prompt wants to know."""
    has_spans = prompt.spans.items() <= decoded.spans.items()
    return (
        has_spans
        and prompt.reads.watched in ((), decoded.reads.watched)
        and decoded.reads.per_token >= prompt.reads.per_token
    )


def _thought(prompt: Prompt, reading: Reading) -> Thought:
    thinking, steps = prompt.decoding.thinking, reading.steps
    assert thinking and steps
    n_ending = thinking.end_tokens(reading.decoded)
    is_finished = n_ending > 0 or len(reading.decoded) < thinking.budget
    ids = reading.decoded[: -max(n_ending, 1)] if is_finished else reading.decoded
    inserted = ids if is_finished else ids + thinking.last_space
    copies = thinking.copies_in(ids)

    spans = Spans(prompt.spans)
    if copies and "needle" in spans:
        spans[COPIES] = _moved(copies, thinking.place)
    rows = prompt.reads.rows
    if rows and rows.start >= thinking.place:
        (rows,) = _moved((rows,), len(inserted))
    start = thinking.place - 1 if prompt.changes.start is None else min(prompt.changes.start, thinking.place - 1)
    written = replace(
        prompt,
        ids=prompt.ids[: thinking.place] + inserted + prompt.ids[thinking.place :],
        spans=spans,
        reads=replace(prompt.reads, rows=rows),
        changes=replace(prompt.changes, start=start),
        decoding=replace(prompt.decoding, thinking=None),
    )
    n = len(ids)
    attention = None if steps.attention is None else steps.attention[:n]
    steps = Steps({name: steps.mass[name][:n] for name in prompt.spans}, steps.watched[:n], attention)
    return Thought(thinking.text_of(ids), ids, is_finished, reading.decoded_log_probs[:n], steps, copies, written)


def _moved(span: Span, shift: int) -> Span:
    return tuple(range(part.start + shift, part.stop + shift) for part in span)
