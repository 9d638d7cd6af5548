"""Reading, the value that the engine returns for each Prompt, and its parts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from attnshare.prompt import Ids, Prompt, Span

if TYPE_CHECKING:
    import pandas as pd
from jaxtyping import Float

from attnshare.errors import AttnshareError, suggest
from attnshare.share import TOP_K, Head, Mass, top_heads

MOST_SPANS_SHOWN = 10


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
class Compression:
    """What a cache policy did to a prompt."""

    kept: float  # the part of the context's cache that is left, in bytes
    on_needle: Mass | None = None  # the unchanged model's attention on the needle
    on_kept_needle: Mass | None = None  # and on those of its tokens that each head still has
    restored: "Reading | None" = None  # with the needle's own keys and values given back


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
    compression: Compression | None = None
    preferred: Ids = ()  # if the first answer is not the model's own, that one up to its first other token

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


Read = Callable[[Sequence[Prompt]], list[Reading]]  # what a task calls to have its prompts run
