"""Prompt and Reading, the values that pass between the tasks and the engine, and Reply, which `generate` returns.

A task builds Prompts. The engine runs them, and returns one Reading for each.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from attnshare.errors import AttnshareError, suggest
from attnshare.share import TOP_K, Head, Mass, top_heads

if TYPE_CHECKING:
    import pandas as pd

Ids = tuple[int, ...]
Span = tuple[range, ...]  # one or more stretches of token indices
SINK = {"sink": (range(1),)}  # the span of token 0, on which many heads rest their attention
COPIES = "copies"  # the span of a thought's own copies of the answer
MOST_SPANS_SHOWN = 10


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


@dataclass(frozen=True, repr=False)
class Prompt:
    """One input to a model, with what to measure on it. Prompts that are equal are run once."""

    name: str = field(compare=False)  # for messages
    ids: Ids  # up to and including the last query token
    spans: Mapping[str, Span] = field(default_factory=dict)  # attention is summed over each of these
    masked: Span = ()  # these tokens keep their positions, and nothing attends to them
    rows: range | None = None  # attention is averaged over these tokens; by default it is read at the last one
    answers: tuple[Ids, ...] = ()  # each is scored alone, teacher-forced; rows past `ids` lie in the first
    edits: tuple[Edit, ...] = ()
    decode: int = 0  # the most tokens to decode
    stop: frozenset[int] = frozenset()  # decoding ends after one of these, or after the model's end of text
    deciding: int | None = None  # a second row to read, counted from the last query token
    per_token: bool = False  # whether to keep the attention on every single token too
    is_finished: Callable[[Sequence[int]], bool] | None = None  # decoding also ends once this is true of the reply
    sampling: Sampling | None = None  # without it, decoding is greedy
    watched: tuple[Head, ...] = ()  # with these heads, attention is read at every step of the reply; see Steps
    nominal_length: int | None = field(default=None, compare=False)  # the length that a task built it for
    sharpening: Sharpening | None = None
    forced: Ids = ()  # the reply takes these tokens, whatever the model would write; `decode` is then their number
    likely_reply: Ids = field(default=(), compare=False)  # a guess at the reply, which can only save time
    thinking: Thinking | None = None
    is_attributed: bool = False  # its one answer is one token, whose logit is split among the parts of the model
    against: int | None = None  # the token whose logit is taken off that one; by default the likeliest other
    changed_from: int | None = None  # edits and hooks begin at this token; by default at the last query token

    def __post_init__(self) -> None:
        for label, span in self.spans.items():
            if not any(span) or any(part.start < 0 or part.stop > len(self.ids) for part in span):
                raise AttnshareError(f"{self.name}: the {label} span has no tokens in the prompt.")
        if not all(self.answers):
            raise AttnshareError(f"{self.name}: an answer has no tokens.")
        end = len(self.ids)
        if self.answers:
            end += len(self.answers[0]) - 1
        if any(not rows or rows.start < 0 or rows.stop > end for rows in self.reads):
            raise AttnshareError(f"{self.name}: there are no tokens to read attention from.")
        last_token = range(len(self.ids) - 1, len(self.ids))
        if any(overlap(part, self.reads[0]) or overlap(part, last_token) for part in self.masked):
            raise AttnshareError(f"{self.name}: neither the last token nor the rows that are read can be masked.")

    def __hash__(self) -> int:
        return hash((self.ids, frozenset(self.spans.items()), self.masked, self.answers, self.edits))

    def __repr__(self) -> str:
        return f"Prompt({len(self.ids):,} tokens, spans {list(self.spans)}, {len(self.answers)} answers)"

    @property
    def reads(self) -> tuple[range, ...]:
        """The sets of rows whose attention is read: first `rows`, and then the deciding token if there is one."""
        last = len(self.ids) - 1
        rows = range(last, last + 1) if self.rows is None else self.rows
        if self.deciding is None:
            return (rows,)
        return rows, range(last + self.deciding, last + self.deciding + 1)

    @property
    def n_tokens(self) -> int:
        """The room that the prompt needs in the model's window, together with its longest answer or its reply."""
        for_thought = self.thinking.budget + len(self.thinking.last_space) if self.thinking else 0
        return len(self.ids) + for_thought + max([self.decode, *map(len, self.answers)])

    def require_fit(self, model: str, window: int | None, remedy: str = "Shorten the prompt") -> None:
        if window is not None and self.n_tokens > window:
            with_thought = f" with a thought of {self.thinking.budget:,}" if self.thinking else ""
            raise AttnshareError(
                f"{self.name} needs {self.n_tokens:,} tokens{with_thought}, and {model} has a {window:,}-token window. "
                f"{remedy} or choose a model with a longer window."
            )


@dataclass(frozen=True, repr=False)
class Steps:
    """The attention at each step of a reply. Step i is the row that predicts the reply's token i."""

    mass: Mapping[str, Float[np.ndarray, "step layer head"]]  # for each span
    watched: Float[np.ndarray, "step token"]  # the watched heads' mean attention on each token of the prompt
    attention: Float[np.ndarray, "step layer head token"] | None  # on the prompt, and then on the reply so far

    def after(self, earlier: "Steps") -> "Steps":
        """Put the steps of a thought before these. `watched` then covers only the tokens before the thought."""
        mass = {name: np.concatenate([before, self.mass[name]]) for name, before in earlier.mass.items()}
        watched = np.concatenate([earlier.watched, self.watched[:, : earlier.watched.shape[1]]])
        if self.attention is None or earlier.attention is None:
            return Steps(mass, watched, None)
        n_unseen = max(self.attention.shape[-1] - earlier.attention.shape[-1], 0)
        padded = np.pad(earlier.attention, [(0, 0), (0, 0), (0, 0), (0, n_unseen)])[..., : self.attention.shape[-1]]
        return Steps(mass, watched, np.concatenate([padded, self.attention]))


@dataclass(frozen=True, repr=False)
class Thought:
    """What a model thought before it was read."""

    text: str
    ids: Ids  # without the mark that ended it
    is_finished: bool  # whether the model ended it within the budget
    log_probs: tuple[float, ...]  # for each token
    steps: Steps
    copies: Span  # the tokens that state the answer, counted from the thought's first
    written: Prompt  # the prompt, with this thought in its place


@dataclass(frozen=True, repr=False)
class Attribution:
    """What each part of a model wrote into one token's logit, less another's."""

    heads: Float[np.ndarray, "layer head span"]  # the last span stands for all other tokens
    mlp: Float[np.ndarray, "layer"]
    bias: Float[np.ndarray, "part"]  # of each layer's attention, and then of the last norm and the output layer
    embedding: float
    against: int  # the other token

    @property
    def values(self) -> np.ndarray:
        return np.concatenate([[self.embedding], self.heads.ravel(), self.mlp, self.bias], dtype=float)


@dataclass(frozen=True, repr=False)
class Reading:
    """What the model did with one Prompt."""

    log_probs: tuple[float, ...]  # for each answer, summed over its tokens
    top1: tuple[bool, ...]  # for each answer, whether every token was the top prediction
    mass: Mapping[str, Mass]  # for each span, the attention that each head gives it
    layers: tuple[int, ...]  # the model's number for each layer of `mass`; hybrid models skip some
    decoded: Ids = ()
    mass_deciding: Mapping[str, Mass] = field(default_factory=dict)  # as `mass`, at the deciding token
    attention: Float[np.ndarray, "layer head key"] | None = None
    decoded_log_probs: tuple[float, ...] = ()  # for each decoded token
    token_log_probs: tuple[float, ...] = ()  # for each token of the first answer
    steps: Steps | None = None  # only if the prompt has watched heads
    thought: Thought | None = None  # with one, all the rest was read after it

    def top_heads(self, span: str, k: int = TOP_K) -> list[Head]:
        """Return the k (layer, head) pairs that put the most attention on a span, best first."""
        if span not in self.mass:
            raise AttnshareError(f"The prompt has no span named {span!r}. {suggest(span, self.mass)}")
        return top_heads(self.mass[span], self.layers, k)

    def share(self, span: str, heads: Sequence[Head]) -> float:
        """Return the mean attention that these heads put on a span."""
        mass = self.mass[span]
        return sum(mass.item(self.layers.index(layer), head) for layer, head in heads) / len(heads)

    def to_frame(self) -> "pd.DataFrame":
        """Return a table with one row for each span and head. Its columns are layer, head, span and mass."""
        import pandas as pd

        mass = np.array(list(self.mass.values())) if self.mass else np.zeros((0, 0, 0))
        span, layer, head = np.indices(mass.shape).reshape(3, -1)
        names = np.array(list(self.mass), dtype=object)[span]
        return pd.DataFrame({"layer": np.array(self.layers)[layer], "head": head, "span": names, "mass": mass.ravel()})

    def __repr__(self) -> str:
        lines = [f"Reading(log_probs={tuple(round(value, 3) for value in self.log_probs)}, top1={self.top1})"]
        for span in list(self.mass)[:MOST_SPANS_SHOWN]:
            heads = self.top_heads(span)
            names = " ".join(f"{layer}.{head}" for layer, head in heads)
            lines.append(f"  {span!r}: {self.share(span, heads):.3f} in its top heads, {names}")
        if len(self.mass) > MOST_SPANS_SHOWN:
            lines.append(f"  and {len(self.mass) - MOST_SPANS_SHOWN:,} more spans")
        return "\n".join(lines)


@dataclass(frozen=True, repr=False, eq=False)
class Reply:
    """What a model wrote after a prompt, and where it looked as it wrote each token."""

    text: str  # without the token or the words that ended it
    tokens: list[str]  # the text of each generated token: any thought, the reply, and the token that ended it
    ids: Ids
    log_probs: tuple[float, ...]  # for each token, at temperature 1
    layers: tuple[int, ...]  # the model's number for each layer of `mass`; hybrid models skip some
    heads: tuple[Head, ...]  # the heads whose mean attention is the share
    _spans: Mapping[str, Span]
    _steps: Steps
    _prompt_tokens: Callable[[], list[str]]  # it is called only for the view, since that takes a while
    thought: str = ""
    thought_finished: bool | None = None  # whether the model ended it within the budget; None if it had no budget
    thought_tokens: int = 0  # so many of the first steps belong to the thought
    copies: tuple[int, ...] = ()  # the steps of the thought that state the prompt's first answer

    @property
    def mass(self) -> Mapping[str, Float[np.ndarray, "step layer head"]]:
        """For each span, every head's attention on it. Step i is the row that predicts token i."""
        return self._steps.mass

    @property
    def attention(self) -> Float[np.ndarray, "step layer head token"] | None:
        """With `per_token`, every head's attention on each token of the prompt and then of the reply so far."""
        return self._steps.attention

    @property
    def confidence(self) -> float:
        """The probability of the whole reply, given its thought."""
        return float(np.exp(sum(self.log_probs[self.thought_tokens :])))

    @property
    def source(self) -> str | None:
        """The span that the reply attended to most, or None if there is no span or no text.

        The steps of the thought whose words the reply repeats count too.
        Token 0 does not count. Heads rest there whatever it says, so a span that opens the prompt would always win.
        """
        steps = [*repeated_in(self.tokens, self.thought_tokens), *range(self.thought_tokens, len(self.tokens))]
        by_token = self._steps.watched[steps].sum(axis=0)
        by_token[0] = 0
        totals = {name: float(by_token[indices(span)].sum()) for name, span in self._spans.items()}
        if not self.text.strip() or not any(totals.values()):
            return None
        return max(totals, key=totals.__getitem__)

    def _shares(self) -> dict[str, Float[np.ndarray, "step"]]:
        rows = [self.layers.index(layer) for layer, _ in self.heads]
        columns = [head for _, head in self.heads]
        return {name: mass[:, rows, columns].mean(axis=1, dtype=float) for name, mass in self.mass.items()}

    def to_frame(self) -> "pd.DataFrame":
        """Return a table with one row for each step and span. Its columns are step, token, span, share, phase."""
        import pandas as pd

        shares = self._shares()
        rows = [
            (step, token, name, shares[name][step], "thought" if step < self.thought_tokens else "reply")
            for step, token in enumerate(self.tokens)
            for name in shares
        ]
        return pd.DataFrame(rows, columns=["step", "token", "span", "share", "phase"])

    def __repr__(self) -> str:
        return f"Reply({self.text!r}, source={self.source!r}, confidence={self.confidence:.3g})"

    def _repr_html_(self) -> str:
        from attnshare.pages.view import reply_view

        return reply_view(self._prompt_tokens(), self.tokens, self._steps.watched, self.log_probs, self.thought_tokens)


Read = Callable[[Sequence[Prompt]], list[Reading]]  # what a task calls to have its prompts run
