"""Guess how a reply goes on, so that one pass can check several tokens. A guess changes the time, and never the reply.

Replies mostly copy their prompt, or repeat another reply to the same question. So the guess is whatever followed the
reply's last tokens where they stood before. The longer that match, the longer the guess.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from attnshare.prompt import Ids, Prompt

LONGEST_MATCH = 16  # tokens
OPENING = 3  # the prompt's last tokens are put before a likely reply, so that its start is a match of this length
MEMORY = 0.7  # the weight that earlier guesses keep in the record, after each new one


@dataclass
class Drafter:
    sources: np.ndarray  # the likely reply and the prompt, with a gap between them
    tried: float = 2.0
    confirmed: float = 1.0

    @classmethod
    def of(cls, prompt: Prompt) -> "Drafter":
        return cls(np.array([-1, *prompt.ids[-OPENING:], *prompt.decoding.likely_reply, -1, *prompt.ids]))

    def guess(self, decoded: Sequence[int], most: int) -> Ids:
        tokens = np.concatenate([self.sources, decoded])
        ends = np.flatnonzero(tokens[:-1] == tokens[-1])
        matched = 1
        while matched < LONGEST_MATCH and len(longer := ends[tokens[ends - matched] == tokens[-1 - matched]]):
            ends, matched = longer, matched + 1
        if not len(ends):
            return ()
        # Where guesses have failed, a match must be longer to be worth the same guess.
        length = min(int(2 * matched * self.confirmed / self.tried * min(matched, 4) / 2), most)
        draft = tokens[ends[0] + 1 :][:length].tolist()
        return tuple(draft[: draft.index(-1)] if -1 in draft else draft)

    def note(self, n_guessed: int, n_confirmed: int) -> None:
        if n_guessed:
            self.tried = MEMORY * self.tried + n_guessed
            self.confirmed = MEMORY * self.confirmed + n_confirmed + 0.1
