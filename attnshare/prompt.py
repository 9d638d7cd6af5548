"""Prompt and Reading: all that tasks and the engine share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from attnshare.errors import AttnshareError, suggest
from attnshare.share import TOP_K, Head, Mass, ranked

if TYPE_CHECKING:
    import pandas as pd

Ids = tuple[int, ...]
Span = tuple[range, ...]  # stretches of token indices


def indices(span: Span) -> np.ndarray:
    return np.concatenate([np.arange(part.start, part.stop) for part in (range(0), *span)])


def stretches(flags: np.ndarray, offset: int = 0) -> Span:
    """The span of the true flags."""
    padded = np.zeros(len(flags) + 2, dtype=bool)
    padded[1:-1] = flags
    edges = np.flatnonzero(padded[1:] != padded[:-1]) + offset
    return tuple(range(start, stop) for start, stop in edges.reshape(-1, 2).tolist())


@dataclass(frozen=True)
class Edit:
    """Add `dose` to these heads' attention scores on a span, from the last query token onwards."""

    heads: tuple[Head, ...] | None  # None is every head
    span: str
    dose: float


@dataclass(frozen=True, repr=False)
class Prompt:
    """One input to a model. Prompts that differ only in name are equal, and are run once."""

    name: str = field(compare=False)
    ids: Ids  # up to and including the last query token
    spans: Mapping[str, Span] = field(default_factory=dict, hash=False)
    masked: Span = ()  # these tokens keep their positions, and nothing attends to them
    rows: range | None = None  # attention is averaged over these: the last token, unless given
    answers: tuple[Ids, ...] = ()  # each is scored alone, teacher-forced. Rows past `ids` lie in the first
    edits: tuple[Edit, ...] = ()
    decode: int = 0  # the most tokens to decode greedily
    stop: frozenset[int] = frozenset()  # decoding ends after one of these, or the model's end of text
    deciding: int | None = None  # a second row to read, counted from the last query token
    per_token: bool = False  # keep the attention on every token too

    def __post_init__(self) -> None:
        for label, span in self.spans.items():
            if not any(span) or any(part.start < 0 or part.stop > len(self.ids) for part in span):
                raise AttnshareError(f"{self.name}: the {label} span has no tokens in the prompt.")
        if not all(self.answers):
            raise AttnshareError(f"{self.name}: an answer has no tokens.")
        end = len(self.ids) + (len(self.answers[0]) - 1 if self.answers else 0)
        if any(not rows or rows.start < 0 or rows.stop > end for rows in self.reads):
            raise AttnshareError(f"{self.name}: there are no tokens to read attention from.")
        needed = (self.reads[0], range(len(self.ids) - 1, len(self.ids)))
        if any(max(part.start, rows.start) < min(part.stop, rows.stop) for part in self.masked for rows in needed):
            raise AttnshareError(f"{self.name}: neither the last token nor the rows that are read can be masked.")

    def __repr__(self) -> str:
        return f"Prompt({len(self.ids):,} tokens, spans {list(self.spans)}, {len(self.answers)} answers)"

    @property
    def reads(self) -> tuple[range, ...]:
        last = len(self.ids) - 1
        first = range(last, last + 1) if self.rows is None else self.rows
        return (first,) if self.deciding is None else (first, range(last + self.deciding, last + self.deciding + 1))

    @property
    def n_tokens(self) -> int:
        """The room that it needs in the model's window."""
        return len(self.ids) + max([self.decode, *map(len, self.answers)])

    def require_fit(self, model: str, window: int | None, remedy: str = "Shorten the prompt") -> None:
        if window is not None and self.n_tokens > window:
            raise AttnshareError(
                f"{self.name} needs {self.n_tokens:,} tokens, and {model} has a {window:,}-token window. "
                f"{remedy} or choose a model with a longer window."
            )


@dataclass(frozen=True, repr=False)
class Reading:
    """What the model did with one Prompt."""

    log_probs: tuple[float, ...]  # one an answer, summed over its tokens
    top1: tuple[bool, ...]  # one an answer: every token was the top prediction
    mass: Mapping[str, Mass]  # by span
    layers: tuple[int, ...]  # the model's number for each layer of `mass`; hybrids skip some
    decoded: Ids = ()
    mass_deciding: Mapping[str, Mass] = field(default_factory=dict)
    attention: Float[np.ndarray, "layer head key"] | None = None

    def top_heads(self, span: str, k: int = TOP_K) -> list[Head]:
        """The k (layer, head) pairs with the most mass on a span, best first."""
        if span not in self.mass:
            raise AttnshareError(f"The prompt has no span named {span!r}. {suggest(span, self.mass)}")
        n_heads = self.mass[span].shape[1]
        return [(self.layers[i // n_heads], i % n_heads) for i in ranked(self.mass[span].ravel())[:k].tolist()]

    def share(self, span: str, heads: Sequence[Head]) -> float:
        """These heads' mean mass on a span."""
        return sum(self.mass[span].item(self.layers.index(layer), head) for layer, head in heads) / len(heads)

    def to_frame(self) -> "pd.DataFrame":
        """One row a span and head: layer, head, span, mass."""
        import pandas as pd

        mass = np.array(list(self.mass.values())) if self.mass else np.zeros((0, 0, 0))
        span, layer, head = np.indices(mass.shape).reshape(3, -1)
        names = np.array(list(self.mass), dtype=object)[span]
        return pd.DataFrame({"layer": np.array(self.layers)[layer], "head": head, "span": names, "mass": mass.ravel()})

    def __repr__(self) -> str:
        lines = [f"Reading(log_probs={tuple(round(value, 3) for value in self.log_probs)}, top1={self.top1})"]
        for span in list(self.mass)[:10]:
            heads = self.top_heads(span)
            named = " ".join(f"{layer}.{head}" for layer, head in heads)
            lines.append(f"  {span!r}: {self.share(span, heads):.3f} in its top heads, {named}")
        return "\n".join(lines + [f"  and {len(self.mass) - 10:,} more spans"] * (len(self.mass) > 10))


Read = Callable[[Sequence[Prompt]], list[Reading]]
