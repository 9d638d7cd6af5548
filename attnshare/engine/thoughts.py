"""A prompt that thinks is run in two rounds. The first decodes its thought, and the second reads it after that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from attnshare.prompt import COPIES, Prompt, Reading, Span, Spans, Steps, Thinking, Thought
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
        most_demanding_first = sorted(zip(prompts, keys, strict=True), key=lambda pair: -len(pair[0].watched))
        for prompt, key in most_demanding_first:
            if prompt.thinking and not (key in self._known and _serves(self._known[key][0], prompt)):
                first = wanted.get(key) or self._up_to_thought(prompt)
                spans = Spans({**prompt.spans, **first.spans})
                wanted[key] = replace(first, spans=spans, per_token=first.per_token or prompt.per_token)
        readings = read(list(wanted.values())) if wanted else []
        self._known.update(zip(wanted, zip(wanted.values(), readings, strict=True), strict=True))
        pairs = zip(prompts, keys, strict=True)
        return [_thought(prompt, self._known[key][1]) if prompt.thinking else None for prompt, key in pairs]

    def forget(self) -> None:
        self._known.clear()

    def _up_to_thought(self, prompt: Prompt) -> Prompt:
        thinking = prompt.thinking
        assert thinking
        return replace(
            prompt,
            ids=prompt.ids[: thinking.place],
            rows=None,
            answers=(),
            deciding=None,
            decode=thinking.budget,
            is_finished=_HasEnded(thinking),
            watched=prompt.watched or (self.any_head,),
            sampling=prompt.sampling and replace(prompt.sampling, is_of_thought=True),
            forced=(),
            likely_reply=(),
            thinking=None,
        )


def _key(prompt: Prompt, changes: object) -> object:
    if not prompt.thinking:
        return None
    edits = tuple((edit, prompt.spans[edit.span]) for edit in prompt.edits)
    before = prompt.ids[: prompt.thinking.place]
    return before, prompt.thinking.budget, prompt.masked, edits, prompt.sharpening, prompt.sampling, changes


def _serves(decoded: Prompt, prompt: Prompt) -> bool:
    """Tell whether a thought was read on all that this prompt wants to know."""
    has_spans = prompt.spans.items() <= decoded.spans.items()
    return has_spans and prompt.watched in ((), decoded.watched) and decoded.per_token >= prompt.per_token


def _thought(prompt: Prompt, reading: Reading) -> Thought:
    thinking, steps = prompt.thinking, reading.steps
    assert thinking and steps
    n_ending = thinking.end_tokens(reading.decoded)
    is_finished = n_ending > 0 or len(reading.decoded) < thinking.budget
    ids = reading.decoded[: -max(n_ending, 1)] if is_finished else reading.decoded
    inserted = ids if is_finished else ids + thinking.last_space
    copies = thinking.copies_in(ids)

    spans = Spans(prompt.spans)
    if copies and "needle" in spans:
        spans[COPIES] = _moved(copies, thinking.place)
    rows = prompt.rows
    if rows and rows.start >= thinking.place:
        (rows,) = _moved((rows,), len(inserted))
    written = replace(
        prompt,
        ids=prompt.ids[: thinking.place] + inserted + prompt.ids[thinking.place :],
        spans=spans,
        rows=rows,
        thinking=None,
        changed_from=thinking.place - 1,
    )
    n = len(ids)
    attention = None if steps.attention is None else steps.attention[:n]
    steps = Steps({name: steps.mass[name][:n] for name in prompt.spans}, steps.watched[:n], attention)
    return Thought(thinking.text_of(ids), ids, is_finished, reading.decoded_log_probs[:n], steps, copies, written)


def _moved(span: Span, shift: int) -> Span:
    return tuple(range(part.start + shift, part.stop + shift) for part in span)
