"""Give a prompt a thought: find its place among the tokens, and read it back as text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from attnshare.errors import AttnshareError
from attnshare.judging.matching import places
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Prompt, Span, Thinking
from attnshare.text import Characters, token_span

SOUGHT_TOKENS = 3  # so many of the tokens before the closing mark must match too


Find = Callable[[str, str], list[Characters]]  # it finds the places where a text states an answer


def with_thought(tokenizer: PromptTokenizer, prompt: Prompt, answers: Sequence[str], find: Find = places) -> Prompt:
    """Give a prompt its thought, if the tokenizer has a budget for one."""
    return _Thinker(tokenizer, tokenizer.think, find).applied_to(prompt, answers) if tokenizer.think else prompt


def places_of_code(text: str, code: str) -> list[Characters]:
    """Find a needle's value. It is never a decimal, so in "6077.2015" the full stop only ends its sentence."""
    alone = re.finditer(rf"(?<!\w){re.escape(code)}(?!\w)", text)
    return sorted({*places(text, code), *(match.span() for match in alone)})


@dataclass(frozen=True)
class _Thinker:
    tokenizer: PromptTokenizer
    budget: int
    find: Find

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
                    return prompt.with_decoding(thinking=thinking)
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
        found = [place for answer in answers for place in self.find("".join(tokens), answer)]
        stops = np.cumsum([0, *map(len, tokens)])
        return token_span(np.column_stack([stops[:-1], stops[1:]]), found)


def _is_after_spans(prompt: Prompt, place: int) -> bool:
    return all(part.stop <= place for span in prompt.spans.values() for part in span)
