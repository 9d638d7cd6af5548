"""Text to tokens for one model.

One rule scores every answer: prompt and answer are tokenized as one text, and the answer's tokens are those from the
first that holds a character of it. So a token that straddles the two belongs to the answer, which is scored whole.
Spans come from offsets, never from searching ids.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain, pairwise
from os.path import commonprefix
from threading import Lock
from typing import Any

import numpy as np

from attnshare.errors import AttnshareError
from attnshare.model.chat import Characters, Chat
from attnshare.prompt import Ids, Prompt, Span
from attnshare.readers.files import SURROGATE
from attnshare.writing_systems import UNSPACED

log = logging.getLogger(__name__)

Part = str | tuple[str, str]  # text, or text and the name of its span


def text_of(parts: Sequence[Part]) -> str:
    return "".join(part if isinstance(part, str) else part[0] for part in parts)


def joined(parts: Sequence[Part], separator: str) -> list[Part]:
    return [piece for part in parts for piece in (separator, part)][1:]


@dataclass(frozen=True)
class Text:
    """A prompt before it is tokens."""

    text: str
    spans: Mapping[str, Sequence[Characters]] = field(default_factory=dict)
    literal: Sequence[Characters] = ()  # the user's own words: there, the name of a special token stays text
    opening: Ids = ()
    closing: Ids = ()

    @classmethod
    def of(cls, parts: Sequence[Part], before: str = "", after: str = "") -> "Text":
        spans: dict[str, list[Characters]] = {}
        start = len(before)
        for part in parts:
            stop = start + len(text_of([part]))
            if not isinstance(part, str):
                spans.setdefault(part[1], []).append((start, stop))
            start = stop
        return cls(before + text_of(parts) + after, spans, [(len(before), start)])


@dataclass(frozen=True)
class Tokens:
    ids: Ids
    spans: dict[str, Span]
    answers: tuple[Ids, ...]
    offsets: np.ndarray  # the characters of each token of the text
    first: int  # the token with which the text starts


class PromptTokenizer:
    def __init__(self, name: str, tokenizer: Any, window: int | None = None, seq2seq: bool = False) -> None:
        self.name, self.tokenizer, self.window, self.seq2seq = name, tokenizer, window, seq2seq
        self.vocabulary, self._fast = len(tokenizer), hasattr(tokenizer, "backend_tokenizer")
        self.chat = Chat(name, tokenizer)
        self.piece = lru_cache(2**15)(self.alone)
        self.containing = lru_cache(16)(self._containing)
        self._blank = lru_cache(4096)(lambda token: not self.text([token]).strip())
        self.warn_once = lru_cache(None)(log.warning)
        self._lock = Lock()  # each call sets options on the tokenizer, and one thread prepares while another measures

    def _encoding(self, text: str, specials: bool) -> Any:
        """From the Rust tokenizer itself: transformers' wrapper costs more than a short text does."""
        if not text.isascii() and (found := SURROGATE.search(text)):
            near = text[max(found.start() - 20, 0) : found.end()]
            raise AttnshareError(f"The text is not valid Unicode at the end of {near!a}. Repair it.")
        with self._lock:
            backend = self.tokenizer.backend_tokenizer
            backend.no_truncation()
            backend.no_padding()
            backend.encode_special_tokens = not specials
            if len(text) < 1000:
                return backend.encode(text, add_special_tokens=False)
            return backend.encode_batch([text], add_special_tokens=False)[0]  # this one lets other threads run

    def alone(self, text: str, specials: bool = False) -> Ids:
        """Tokenized by itself. `piece` is the same, for short texts that recur."""
        if not self._fast:
            return tuple(self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=not specials))
        return tuple(self._encoding(text, specials).ids)

    def with_offsets(self, text: str, specials: bool = False) -> tuple[Ids, np.ndarray]:
        if not self._fast:
            return self._with_decoded_offsets(text, specials)
        encoding = self._encoding(text, specials)
        offsets = np.fromiter(chain.from_iterable(encoding.offsets), int).reshape(-1, 2)
        return tuple(encoding.ids), np.maximum.accumulate(offsets)

    def _with_decoded_offsets(self, text: str, specials: bool) -> tuple[Ids, np.ndarray]:
        """For a tokenizer in Python, which gives none: each token's own text is sought after that of the last."""
        ids, offsets, done = self.alone(text, specials), [], 0
        for token in ids:
            word = self.tokenizer.decode([token]).strip()
            start = text.find(word, done)
            if start < 0 or text[done:start].strip():
                raise AttnshareError(f"The tokenizer of {self.name} gives no offsets, so spans cannot be placed.")
            offsets.append((done, done := start + len(word) if word else done + text[done : done + 1].isspace()))
        return ids, np.array(offsets, dtype=int).reshape(-1, 2)

    def separates(self, pieces: tuple[str, ...]) -> bool:
        """Whether these texts in a row are tokenized as each is alone, because a word ends with each."""
        if not self._fast:
            return False
        encoding, alone = self._encoding("".join(pieces), False), [self.piece(piece) for piece in pieces]
        words, edges = encoding.word_ids, np.cumsum(list(map(len, alone)))[:-1]
        return all(alone) and encoding.ids == list(chain(*alone)) and all(words[i - 1] != words[i] for i in edges)

    def text(self, ids: Sequence[int]) -> str:
        with self._lock:
            return str(self.tokenizer.decode(list(ids), skip_special_tokens=True))

    def said(self, decoded: Ids) -> str:
        return self.text(decoded[:-1] if decoded and decoded[-1] in self.end_of_turn else decoded)

    def _containing(self, characters: str) -> frozenset[int]:
        """The tokens whose text has one of these characters."""
        with self._lock:
            texts = self.tokenizer.batch_decode([[i] for i in range(self.vocabulary)], skip_special_tokens=True)
        return frozenset(i for i, text in enumerate(texts) if set(text) & set(characters))

    def deciding(self, answer: Ids) -> int:
        """Which of an answer's tokens is the first that is not only white space."""
        return next((i for i, token in enumerate(answer) if not self._blank(token)), 0)

    def chats(self, wanted: bool | None) -> bool:
        """Whether to use the chat template. Where the experiment does not say, a model that has one does."""
        if wanted and not self.tokenizer.chat_template:
            raise AttnshareError(f"{self.name} has no chat template. Run it without one.")
        return bool(self.tokenizer.chat_template) if wanted is None else wanted

    def frame(self, chat: bool) -> tuple[Ids, Ids]:
        """The tokens before and after a prompt's own."""
        if not chat:
            return self._bare_frame
        return self.piece(self.chat.turn.before, True), self.piece(self.chat.turn.after, True)

    @cached_property
    def _bare_frame(self) -> tuple[Ids, Ids]:
        """Whatever the tokenizer puts around a text. For a decoder, the text goes on, so nothing closes it."""
        own = self.piece("a")
        with self._lock:
            whole = tuple(self.tokenizer("a")["input_ids"])
        start = next((i for i in range(len(whole)) if whole[i : i + len(own)] == own), 0)
        return whole[:start], whole[start + len(own) :] if self.seq2seq else ()

    @cached_property
    def end_of_turn(self) -> frozenset[int]:
        """A model's generation config may know neither its tokenizer's end of text nor its template's end of a turn."""
        ends = {self.tokenizer.eos_token_id}
        if self.tokenizer.chat_template:
            try:
                closing = self.piece(self.chat.turn.end.strip(), True)
            except AttnshareError:  # a template that cannot be used has no turns to end
                closing = ()
            added = [token for token in closing if token in self.tokenizer.added_tokens_decoder]
            ends |= set([token for token in added if self.tokenizer.decode([token]).strip()][:1])
        return frozenset(ends - {None, self.tokenizer.unk_token_id} | ({self.tokenizer.eos_token_id} - {None}))

    def framed(self, parts: Sequence[Part], chat: bool, lead_in: str = "") -> Text:
        """A task's prompt. `lead_in` opens the model's own turn."""
        if chat:
            turn = self.chat.turn
            return Text.of(parts, turn.before, turn.after + (lead_in.lstrip() and turn.gap + lead_in.lstrip()))
        return replace(Text.of([*parts, lead_in]), opening=self._bare_frame[0], closing=self._bare_frame[1])

    def gap(self, text: Text, chat: bool) -> str:
        """What stands between a task's prompt and its answer, where the task does not say."""
        if self.seq2seq:
            return ""
        if chat and text.text.endswith(self.chat.turn.after):
            return self.chat.turn.gap
        return space_after(text.text)

    def tokens(self, text: Text, answers: Sequence[str] = ()) -> Tokens:
        if self.seq2seq or not answers:  # a decoder of its own starts each answer afresh
            (ids, offsets), scored = self._whole(text, ""), tuple(self.alone(answer) for answer in answers)
        else:
            wholes = [self._whole(text, answer) for answer in answers]
            before = [own[: np.searchsorted(ends[:, 1], len(text.text), "right")] for own, ends in wholes]
            ids = tuple(commonprefix(before))
            offsets, scored = wholes[0][1][: len(ids)], tuple(own[len(ids) :] for own, _ in wholes)
            for answer, own, prompt in zip(answers, wholes, before, strict=True):
                if len(own[0]) == len(prompt):
                    raise AttnshareError(f"The tokenizer of {self.name} makes no tokens of the answer {answer!r}.")
        opening = () if ids[: len(text.opening)] == text.opening else text.opening
        spans = {name: token_span(offsets, places, len(opening)) for name, places in text.spans.items()}
        return Tokens(opening + ids + text.closing, spans, scored, offsets, len(opening))

    def ending(
        self, text: str, chat: bool, answers: Sequence[str], lead_in: str = "", gap: str | None = None
    ) -> tuple[Ids, tuple[Ids, ...]]:
        """The last piece of a prompt that is built from pieces, with all that closes it, and the answers after that."""
        if chat:
            whole = self.framed([], chat, lead_in)
            before, last = self.piece(text), Text(whole.text.removeprefix(self.chat.turn.before))
        else:
            before, last = (), replace(self.framed([text], chat), opening=())
        gap = self.gap(last, chat) if gap is None or self.seq2seq else gap
        tokens = self.tokens(last, [gap + answer for answer in answers])
        return before + tokens.ids, tokens.answers

    def _whole(self, text: Text, answer: str) -> tuple[Ids, np.ndarray]:
        whole = text.text + answer
        if not any(special in whole[start:stop] for start, stop in text.literal for special in self._specials):
            return self.with_offsets(whole, specials=True)
        # Piece by piece. Otherwise in one go, as apply_chat_template does it: a space may join the word after it.
        cuts = [len(whole) if cut == len(text.text) else cut for place in sorted(text.literal) for cut in place]
        pieces = [
            (*self.with_offsets(whole[start:stop], specials=i % 2 == 0), start)
            for i, (start, stop) in enumerate(pairwise([0, *cuts, len(whole)]))
        ]
        return sum((ids for ids, _, _ in pieces), ()), np.concatenate([own + start for _, own, start in pieces])

    def decoding(self, name: str, ids: Ids, most: int, stop_at: str = "", masked: Span = ()) -> Prompt:
        stop = self.end_of_turn | (self.containing(stop_at) if stop_at else frozenset())
        return Prompt(name, ids, masked=masked, decode=most, stop=stop)

    def unknown_in(self, answer: Ids) -> bool:
        """Some tokenizers call their end of text the unknown token too, and never give it for text."""
        return self.tokenizer.unk_token_id in answer and self.tokenizer.unk_token_id != self.tokenizer.eos_token_id

    def require_known(self, answer: Ids, text: str) -> None:
        if self.unknown_in(answer):
            raise AttnshareError(
                f"The tokenizer of {self.name} has no tokens for the answer {text!r} where it stands, so it "
                "cannot be scored. Change the wording or the model."
            )

    def differs_from_format_1(self, answer: Ids, text: str, chat: bool, opens_reply: bool) -> bool:
        """Format 1 opened a prompt with BOS at most, and tokenized an answer alone, after a space unless in a reply."""
        opening, bos = self._bare_frame[0], self.tokenizer.bos_token_id
        alone = self.piece(text if opens_reply or self.seq2seq else f" {text}")
        return answer != alone or (not chat and opening not in ((), (bos,)))

    @cached_property
    def _specials(self) -> list[str]:
        return [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]


def token_span(offsets: np.ndarray, places: Sequence[Characters], first: int = 0) -> Span:
    """The tokens that have a character in one of these places, in a prompt where the text starts at token `first`."""
    span: list[range] = []
    for start, stop in sorted(places):
        low, high = int(offsets[:, 1].searchsorted(start, "right")), int(offsets[:, 0].searchsorted(stop, "left"))
        low = max(low + first, span[-1].stop if span else 0)  # a token counts once
        if low < high + first:
            span.append(range(low, high + first))
    return tuple(span)


def space_after(text: str) -> str:
    """What comes before a next word: nothing after white space or an opening mark, or in a script without spaces."""
    return "" if not text or text[-1].isspace() or text[-1] in "([{=" or UNSPACED.match(text[-1]) else " "
