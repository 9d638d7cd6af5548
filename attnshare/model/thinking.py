"""Give a prompt a thought: find its place among the tokens, and read it back as text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from attnshare.errors import AttnshareError
from attnshare.judging.matching import places
from attnshare.prompt import Prompt, Span, Thinking
from attnshare.text import token_span

if TYPE_CHECKING:
    from attnshare.model.tokenizer import PromptTokenizer

SOUGHT_TOKENS = 3  # so many of the tokens before the closing mark must match too


@dataclass(frozen=True)
class Thinker:
    tokenizer: "PromptTokenizer"
    budget: int

    def applied_to(self, prompt: Prompt, answers: Sequence[str]) -> Prompt:
        """Have the model think in the last empty thought of this prompt. A thought's copies of `answers` are noted."""
        marks = self.tokenizer.chat.marks
        assert marks
        ids, offsets = self.tokenizer.with_offsets(marks.opened + marks.closing, specials=True)
        n_opening = int(offsets[:, 1].searchsorted(len(marks.opened), "right"))
        n_sought = min(SOUGHT_TOKENS, n_opening - 1)
        for before in (n_sought, 0):  # the user may have begun the thought
            sought = ids[n_opening - before : n_opening + 1]
            for place in range(len(prompt.ids) - 1, before, -1):
                if prompt.ids[place - before : place + 1] == sought and _is_after_spans(prompt, place):
                    last_space = self.tokenizer.piece(marks.last_space) if marks.last_space else ()
                    copies_in = partial(self._copies_in, answers)
                    thinking = Thinking(self.budget, place, last_space, self._end_tokens, self._text, copies_in)
                    return replace(prompt, thinking=thinking)
        raise AttnshareError(f"{prompt.name} has no place for a thought. Give it as chat messages, or set think to 0.")

    def _end_tokens(self, decoded: Sequence[int]) -> int:
        """Count the last tokens that end the thought, by its mark or by the end of the turn."""
        marks = self.tokenizer.chat.marks
        assert marks
        if decoded[-1] in self.tokenizer.end_of_turn:
            return 1
        last = decoded[-len(marks.end) :]
        if marks.end not in self.tokenizer.decode(last, specials=True):
            return 0
        return next(n for n in range(1, len(last) + 1) if marks.end in self.tokenizer.decode(last[-n:], specials=True))

    def _text(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids).strip()

    def _copies_in(self, answers: Sequence[str], ids: Sequence[int]) -> Span:
        tokens = self.tokenizer.token_texts(ids)
        found = [place for answer in answers for place in places("".join(tokens), answer)]
        stops = np.cumsum([0, *map(len, tokens)])
        return token_span(np.column_stack([stops[:-1], stops[1:]]), found)


def _is_after_spans(prompt: Prompt, place: int) -> bool:
    return all(part.stop <= place for span in prompt.spans.values() for part in span)
