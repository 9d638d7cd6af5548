"""Prompt and Reading: all that tasks and the engine share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from attnshare.errors import AttnshareError

Ids = tuple[int, ...]
Head = tuple[int, int]  # layer, head
Span = tuple[range, ...]  # stretches of token indices


def indices(span: Span) -> np.ndarray:
    return np.concatenate([np.arange(part.start, part.stop) for part in (range(0), *span)])


def stretches(flags: np.ndarray, offset: int = 0) -> Span:
    """The span of the true flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)) + offset
    return tuple(range(start, stop) for start, stop in edges.reshape(-1, 2).tolist())


@dataclass(frozen=True)
class Edit:
    """Add `dose` to these heads' attention scores on a span, from the last query token onwards."""

    heads: tuple[Head, ...]
    span: str
    dose: float


@dataclass(frozen=True)
class Prompt:
    """One input to a model. Prompts that differ only in name are equal, and are run once."""

    name: str = field(compare=False)
    ids: Ids  # up to and including the last query token
    spans: Mapping[str, Span] = field(default_factory=dict, hash=False)
    hidden: Span = ()  # these tokens keep their positions, and nothing attends to them
    rows: range | None = None  # attention is averaged over these; the last token by default
    answers: tuple[Ids, ...] = ()  # each is scored alone, teacher-forced
    edits: tuple[Edit, ...] = ()
    decode: int = 0  # the most tokens to decode greedily
    stop: frozenset[int] = frozenset()  # decoding ends after one of these, or the model's end of text

    def __post_init__(self) -> None:
        for label, span in {**self.spans, "read": (self.read_rows,)}.items():
            if not any(span) or any(part.start < 0 or part.stop > len(self.ids) for part in span):
                raise AttnshareError(f"{self.name}: the {label} span has no tokens in the prompt.")
        if not all(self.answers):
            raise AttnshareError(f"{self.name}: an answer has no tokens.")
        if any(part.stop > self.read_rows.start for part in self.hidden):
            raise AttnshareError(f"{self.name}: hidden tokens must come before the rows that are read.")

    @property
    def read_rows(self) -> range:
        return range(len(self.ids) - 1, len(self.ids)) if self.rows is None else self.rows

    @property
    def n_tokens(self) -> int:
        """The room that it needs in the model's window."""
        return len(self.ids) + max([self.decode, *map(len, self.answers)])

    def require_fit(self, model: str, window: int | None) -> None:
        if window is not None and self.n_tokens > window:
            raise AttnshareError(
                f"{self.name} needs {self.n_tokens:,} tokens, and {model} has a {window:,}-token window. "
                "Shorten the prompt or choose a model with a longer window."
            )


@dataclass(frozen=True)
class Reading:
    """What the model did with one Prompt."""

    log_probs: tuple[float, ...]  # one an answer, summed over its tokens
    top1: tuple[bool, ...]  # one an answer: every token was the top prediction
    mass: Mapping[str, Float[np.ndarray, "layer head"]]  # by span
    layers: tuple[int, ...]  # the model's number for each layer of `mass`; hybrids skip some
    decoded: Ids = ()


Read = Callable[[Sequence[Prompt]], list[Reading]]
