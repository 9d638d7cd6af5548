"""Reply, the value that `Model.generate` returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from attnshare.prompt import Ids, Span, indices, repeated_in
from attnshare.reading import Steps

if TYPE_CHECKING:
    import pandas as pd
from jaxtyping import Float

from attnshare.share import Head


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
