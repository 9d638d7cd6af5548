"""Text to tokens for one model: special tokens, the chat template, and spans that come from offsets."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np

from attnshare.errors import AttnshareError
from attnshare.prompt import Ids, Span, stretches

log = logging.getLogger(__name__)

Part = str | tuple[str, str]  # text, or text and the name of its span
TEMPLATE_DATE = date(2025, 1, 1)  # some templates print today's date, and a prompt must not change by the day
TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
USER, REPLY = "<<the user's turn>>", "<<the reply>>"


def text_of(parts: Sequence[Part]) -> str:
    return "".join(part if isinstance(part, str) else part[0] for part in parts)


@dataclass
class Encoder:
    name: str
    tokenizer: Any
    window: int | None = None
    seq2seq: bool = False
    _warned: set[str] = field(default_factory=set)
    _containing: dict[str, frozenset[int]] = field(default_factory=dict)

    def piece(self, text: str) -> Ids:
        """Tokenized alone. The name of a special token in it stays text."""
        return tuple(self._tokenize(text)["input_ids"])

    def with_offsets(self, text: str, specials: bool = False) -> tuple[Ids, np.ndarray]:
        encoded = self._tokenize(text, specials, return_offsets_mapping=True)
        if "offset_mapping" not in encoded:
            raise AttnshareError(f"The tokenizer of {self.name} gives no offsets, so spans cannot be placed.")
        return tuple(encoded["input_ids"]), np.array(encoded["offset_mapping"], dtype=int).reshape(-1, 2)

    def _tokenize(self, text: str, specials: bool = False, **options: bool) -> Any:
        return self.tokenizer(
            text, add_special_tokens=False, split_special_tokens=not specials, verbose=False, **options
        )

    def text(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), skip_special_tokens=True))

    def containing(self, characters: str) -> frozenset[int]:
        """The tokens whose text has one of these characters."""
        if characters not in self._containing:
            texts = self.tokenizer.batch_decode([[i] for i in range(len(self.tokenizer))], skip_special_tokens=True)
            self._containing[characters] = frozenset(i for i, text in enumerate(texts) if set(text) & set(characters))
        return self._containing[characters]

    def chats(self, wanted: bool | None) -> bool:
        """Whether to use the chat template. Where the experiment does not say, a model that has one does."""
        if wanted and not self.tokenizer.chat_template:
            raise AttnshareError(f"{self.name} has no chat template. Run it without one.")
        return bool(self.tokenizer.chat_template) if wanted is None else wanted

    def frame(self, chat: bool) -> tuple[Ids, Ids]:
        """The tokens before and after a prompt's own."""
        return self._chat_frame if chat else self._bare_frame

    @cached_property
    def _bare_frame(self) -> tuple[Ids, Ids]:
        default, bos, eos = self.tokenizer.encode("a"), self.tokenizer.bos_token_id, self.tokenizer.eos_token_id
        return (bos,) if default[0] == bos else (), (eos,) if self.seq2seq and default[-1] == eos else ()

    @cached_property
    def _chat_frame(self) -> tuple[Ids, Ids]:
        before, after = (tuple(self._tokenize(text, specials=True)["input_ids"]) for text in self._template)
        return before, after

    @cached_property
    def _template(self) -> tuple[str, str]:
        """The template's text before the user's words, and from there to the first word of the answer."""
        template = TODAY.sub(lambda call: repr(TEMPLATE_DATE.strftime(call[2])), self.tokenizer.get_chat_template())
        options = {"chat_template": template, "tokenize": False, "enable_thinking": False}
        turns = [{"role": "user", "content": USER}, {"role": "assistant", "content": REPLY}]
        asked = self.tokenizer.apply_chat_template(turns[:1], add_generation_prompt=True, **options)
        if asked.count(USER) != 1:
            raise AttnshareError(f"The chat template of {self.name} rewrites the user's turn. Run it without one.")
        before, after = asked.split(USER)
        if after.rfind("<think>") > after.rfind("</think>"):
            return before, after + "\n</think>\n\n"
        # A finished turn shows whatever stands between the generation prompt and the answer, such as an empty thought.
        answered = self.tokenizer.apply_chat_template(turns, **options).partition(USER)[2].partition(REPLY)[0]
        return before, answered.rstrip(" ") if answered.rstrip(" ").startswith(after) else after

    def answer(self, text: str, chat: bool) -> Ids:
        """Tokenized alone, so that no token straddles prompt and answer. A reply starts without a space."""
        return self.piece(text if chat or self.seq2seq else f" {text}")

    def encode(self, parts: Sequence[Part], chat: bool) -> tuple[Ids, dict[str, Span]]:
        """A whole prompt, and the tokens of each named part."""
        text = text_of(parts)
        if chat and not any(special in text for special in self._specials):
            # In one go, as apply_chat_template does it: the template's last space may join the first word.
            return self.bare([self._template[0], *parts, self._template[1]], specials=True)
        before, after = self.frame(chat)
        ids, spans = self.bare(parts, len(before))
        return before + ids + after, spans

    def bare(self, parts: Sequence[Part], first: int = 0, specials: bool = False) -> tuple[Ids, dict[str, Span]]:
        """The parts tokenized as one text, and their spans in a prompt where that text starts at token `first`."""
        ids, offsets = self.with_offsets(text_of(parts), specials)
        spans: dict[str, Span] = {}
        start = 0
        for part in parts:
            stop = start + len(text_of([part]))
            if not isinstance(part, str):
                spans[part[1]] = spans.get(part[1], ()) + stretches(overlapping(offsets, start, stop), first)
            start = stop
        return ids, spans

    @cached_property
    def _specials(self) -> list[str]:
        return [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)


def overlapping(offsets: np.ndarray, start: int, stop: int) -> np.ndarray:
    """One flag a token: whether it has a character in the stretch."""
    return (offsets[:, 0] < stop) & (offsets[:, 1] > start)
