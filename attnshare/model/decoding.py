"""The options of `Model.generate`: check them, put them on a Prompt, and turn that prompt's Reading into a Reply."""

import math
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real

import numpy as np

from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer, StopAt
from attnshare.prompt import Decoding, Prompt, Reads, Sampling, indices
from attnshare.reading import Reading
from attnshare.reply import Reply

REPLY_TOKENS = 64
MOST_REPLY_TOKENS = 100_000


@dataclass(frozen=True)
class ReplyOptions:
    tokenizer: PromptTokenizer
    max_new_tokens: int
    stop: tuple[str, ...]
    temperature: float
    seed: int | None

    def __post_init__(self) -> None:
        if not is_whole(self.max_new_tokens) or not 1 <= self.max_new_tokens <= MOST_REPLY_TOKENS:
            raise AttnshareError(
                f"max_new_tokens must be a whole number from 1 to {MOST_REPLY_TOKENS:,}; got {self.max_new_tokens!r}."
            )
        if not all(isinstance(text, str) and text for text in self.stop):
            raise AttnshareError("stop must be a text or a list of texts, and none may be empty.")
        if not isinstance(self.temperature, Real) or not 0 <= self.temperature < math.inf:
            raise AttnshareError(f"temperature must be a number, 0 or more; got {self.temperature!r}.")
        if self.seed is not None and (not is_whole(self.seed) or self.seed < 0):
            raise AttnshareError(f"seed must be a whole number, 0 or more; got {self.seed!r}.")

    def applied_to(self, prompt: Prompt) -> Prompt:
        """Make the prompt that decodes a reply to this one. Its answers, and the row that it reads, play no part."""
        sampling = None
        if self.temperature > 0:
            seed = np.random.default_rng().integers(2**63) if self.seed is None else self.seed
            sampling = Sampling(float(self.temperature), int(seed))
        is_finished = StopAt(self.tokenizer, self.stop) if self.stop else None
        how = Decoding(int(self.max_new_tokens), self.tokenizer.end_of_turn, is_finished, sampling)
        decoding = replace(prompt, answers=(), reads=Reads(), decoding=replace(how, thinking=prompt.decoding.thinking))
        remedy = "Lower max_new_tokens, shorten the prompt,"
        decoding.require_fit(self.tokenizer.name, self.tokenizer.window, remedy)
        return decoding

    def reply(self, prompt: Prompt, reading: Reading) -> Reply:
        assert reading.steps
        text = self.tokenizer.reply_text(reading.decoded)
        end = min((text.index(stop) for stop in self.stop if stop in text), default=len(text))
        reply = Reply(
            text=text[:end],
            tokens=self.tokenizer.token_texts(reading.decoded),
            ids=reading.decoded,
            log_probs=reading.decoded_log_probs,
            layers=reading.layers,
            heads=prompt.reads.watched,
            _spans=prompt.spans,
            _steps=reading.steps,
            _prompt_tokens=partial(self.tokenizer.token_texts, prompt.ids),
        )
        thought = reading.thought
        if thought is None:
            return reply
        return replace(
            reply,
            tokens=self.tokenizer.token_texts(thought.ids) + reply.tokens,
            ids=thought.ids + reply.ids,
            log_probs=thought.log_probs + reply.log_probs,
            _steps=reading.steps.after(thought.steps),
            _prompt_tokens=partial(self.tokenizer.token_texts, prompt.ids[: thought.steps.watched.shape[1]]),
            thought=thought.text,
            thought_finished=thought.is_finished,
            thought_tokens=len(thought.ids),
            copies=tuple(indices(thought.copies).tolist()),
        )


def is_whole(number: object) -> bool:
    return isinstance(number, Integral) and not isinstance(number, bool)
