"""Prompt, the value that a task builds and the engine runs. The engine returns one Reading for each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Bool

from attnshare.errors import AttnshareError
from attnshare.share import Head

Ids = tuple[int, ...]
Span = tuple[range, ...]  # one or more stretches of token indices
SINK = {"sink": (range(1),)}  # the span of token 0, on which many heads rest their attention
COPIES = "copies"  # the span of a thought's own copies of the answer


class Spans(dict[str, Span]):
    """A prompt's spans. Where a question has no gold, its needle is empty, so a hook on the needle does nothing."""

    def __missing__(self, name: str) -> Span:
        if name != "needle":
            raise KeyError(name)
        return (range(0),)


def indices(span: Span) -> np.ndarray:
    """List the index of every token in a span."""
    if not span:
        return np.empty(0, dtype=np.int64)
    return np.concatenate([np.arange(part.start, part.stop) for part in span])


def span_of(flags: np.ndarray, offset: int = 0) -> Span:
    """Make the span of the tokens whose flag is true. The first flag belongs to token `offset`."""
    padded = np.zeros(len(flags) + 2, dtype=bool)
    padded[1:-1] = flags
    edges = np.flatnonzero(padded[1:] != padded[:-1]) + offset
    return tuple(range(start, stop) for start, stop in edges.reshape(-1, 2).tolist())


def overlap(one: range, other: range) -> range:
    """Return the indices that two ranges have in common. The result may be empty."""
    return range(max(one.start, other.start), min(one.stop, other.stop))


def repeated_in(tokens: Sequence[str], n_thought: int) -> list[int]:
    """Find the steps of a thought, which is the first `n_thought` of these tokens, whose words the rest repeats."""
    said = {token.strip().lower() for token in tokens[n_thought:] if any(map(str.isalnum, token))}
    return [step for step in range(n_thought) if tokens[step].strip().lower() in said]


@dataclass(frozen=True)
class Edit:
    """A change of attention: `dose` is added to these heads' scores on a span, from the last query token onwards."""

    heads: tuple[Head, ...] | None  # None stands for every head
    span: str
    dose: float


@dataclass(frozen=True)
class Sharpening:
    """A change of attention: every head's scores are multiplied by `factor`, from the token `start` onwards."""

    factor: float
    start: int


@dataclass(frozen=True)
class Sampling:
    """How the tokens of a reply are drawn, where they are not simply the likeliest."""

    temperature: float
    seed: int
    is_of_thought: bool = False  # a thought's draws are independent of its reply's


@dataclass(frozen=True)
class Thinking:
    """The place in a prompt where the model first writes a thought. The mark that closes it stands there already."""

    budget: int  # tokens
    place: int
    last_space: Ids  # these tokens follow a thought that is cut off
    end_tokens: Callable[[Sequence[int]], int] = field(compare=False)  # how many of the last tokens end the thought
    text_of: Callable[[Sequence[int]], str] = field(compare=False)
    copies_in: Callable[[Sequence[int]], Span] = field(compare=False)  # the tokens that state the answer


@dataclass(frozen=True, eq=False)
class Eviction:
    """The keys and values that a cache policy has dropped from a context. The rows after it do not see them."""

    is_dropped: Bool[np.ndarray, "layer kv_head token"]
    kept: float  # the part of the context's cache that is left


# One of attnshare's own hooks. It is given a point's values, without the batch axis, and the tokens of the rows at
# hand. It may change the values in place.
OwnHook = tuple[str, Callable[[Any, range], None]]


@dataclass(frozen=True)
class Reads:
    """What to read on a prompt, beyond each head's attention on each span from the last token."""

    rows: range | None = None  # attention is averaged over these tokens, and not read at the last one
    deciding: int | None = None  # a second row to read, counted from the last query token
    per_token: bool = False  # whether to keep the attention on every single token too
    watched: tuple[Head, ...] = ()  # with these heads, attention is read at every step of the reply; see Steps
    is_attributed: bool = False  # its one answer is one token, whose logit is split among the parts of the model
    against: int | None = None  # the token whose logit is taken off that one; by default the likeliest other


@dataclass(frozen=True)
class Changes:
    """What to change as a prompt is run. No change reaches another prompt."""

    start: int | None = None  # edits and hooks begin at this token; by default at the last query token
    edits: tuple[Edit, ...] = ()
    sharpening: Sharpening | None = None
    hooks: tuple[OwnHook, ...] = ()
    own_start: int | None = None  # these hooks begin at this token, if that is before the others
    context_end: int | None = None  # a cache policy acts on the tokens before this one; without it, none acts
    eviction: Eviction | None = None
    rounding: str | None = None  # the format to which every key and value is rounded
    skips_variant_hooks: bool = False

    @property
    def is_compressed(self) -> bool:
        return bool(self.eviction or self.rounding)


@dataclass(frozen=True)
class Decoding:
    """How to decode a prompt's reply."""

    most_tokens: int = 0
    stop: frozenset[int] = frozenset()  # decoding ends after one of these, or after the model's end of text
    is_finished: Callable[[Sequence[int]], bool] | None = None  # decoding also ends once this is true of the reply
    sampling: Sampling | None = None  # without it, decoding is greedy
    forced: Ids = ()  # the reply takes these tokens, whatever the model would write; `most_tokens` is then their number
    likely_reply: Ids = field(default=(), compare=False)  # a guess at the reply, which can only save time
    thinking: Thinking | None = None


@dataclass(frozen=True, repr=False)
class Prompt:
    """One input to a model, with what to measure on it. Prompts that are equal are run once."""

    name: str = field(compare=False)  # for messages
    ids: Ids  # up to and including the last query token
    spans: Mapping[str, Span] = field(default_factory=dict)  # attention is summed over each of these
    masked: Span = ()  # these tokens keep their positions, and nothing attends to them
    answers: tuple[Ids, ...] = ()  # each is scored alone, teacher-forced; rows past `ids` lie in the first
    reads: Reads = Reads()
    changes: Changes = Changes()
    decoding: Decoding = Decoding()
    nominal_length: int | None = field(default=None, compare=False)  # the length that a task built it for

    def __post_init__(self) -> None:
        for label, span in self.spans.items():
            if not any(span) or any(part.start < 0 or part.stop > len(self.ids) for part in span):
                raise AttnshareError(f"{self.name}: the {label} span has no tokens in the prompt.")
        if not all(self.answers):
            raise AttnshareError(f"{self.name}: an answer has no tokens.")
        end = len(self.ids)
        if self.answers:
            end += len(self.answers[0]) - 1
        if any(not rows or rows.start < 0 or rows.stop > end for rows in self.rows_read):
            raise AttnshareError(f"{self.name}: there are no tokens to read attention from.")
        last_token = range(len(self.ids) - 1, len(self.ids))
        if any(overlap(part, self.rows_read[0]) or overlap(part, last_token) for part in self.masked):
            raise AttnshareError(f"{self.name}: neither the last token nor the rows that are read can be masked.")

    def __hash__(self) -> int:
        return hash((self.ids, frozenset(self.spans.items()), self.masked, self.answers, self.changes))

    def __repr__(self) -> str:
        return f"Prompt({len(self.ids):,} tokens, spans {list(self.spans)}, {len(self.answers)} answers)"

    def with_reads(self, **fields: Any) -> "Prompt":
        return replace(self, reads=replace(self.reads, **fields))

    def with_changes(self, **fields: Any) -> "Prompt":
        return replace(self, changes=replace(self.changes, **fields))

    def with_decoding(self, **fields: Any) -> "Prompt":
        return replace(self, decoding=replace(self.decoding, **fields))

    @property
    def rows_read(self) -> tuple[range, ...]:
        """The sets of rows whose attention is read: first `rows`, and then the deciding token if there is one."""
        last = len(self.ids) - 1
        rows = range(last, last + 1) if self.reads.rows is None else self.reads.rows
        if self.reads.deciding is None:
            return (rows,)
        return rows, range(last + self.reads.deciding, last + self.reads.deciding + 1)

    @property
    def n_tokens(self) -> int:
        """The room that the prompt needs in the model's window, together with its longest answer or its reply."""
        thinking = self.decoding.thinking
        for_thought = thinking.budget + len(thinking.last_space) if thinking else 0
        return len(self.ids) + for_thought + max([self.decoding.most_tokens, *map(len, self.answers)])

    def require_fit(self, model: str, window: int | None, remedy: str = "Shorten the prompt") -> None:
        if window is not None and self.n_tokens > window:
            with_thought = f" with a thought of {self.decoding.thinking.budget:,}" if self.decoding.thinking else ""
            raise AttnshareError(
                f"{self.name} needs {self.n_tokens:,} tokens{with_thought}, and {model} has a {window:,}-token window. "
                f"{remedy} or choose a model with a longer window."
            )
