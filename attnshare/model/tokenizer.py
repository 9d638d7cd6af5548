"""Turn text into the tokens of one model.

One rule scores every answer. The prompt and the answer are tokenized as one text, and the answer's tokens are those
from the first that holds a character of it. So a token that straddles the two belongs to the answer, which is scored
whole. Spans come from the tokenizer's offsets, and never from searching ids.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, pairwise
from os.path import commonprefix
from threading import Lock
from typing import Any

import numpy as np

from attnshare.errors import AttnshareError
from attnshare.model.chat import Chat, WouldWrite
from attnshare.prompt import Ids
from attnshare.text import Part, Text, Tokens, token_span
from attnshare.writing_systems import SURROGATE, space_after

log = logging.getLogger(__name__)
MOST_CHARACTER_BYTES = 4
LONG_TEXT = 1000  # characters; from here on, it pays to let other threads run while a text is tokenized


@dataclass(frozen=True)
class StopAt:
    """Ends decoding once the reply's text has one of some strings. It serves as a Prompt's `is_finished`."""

    tokenizer: "PromptTokenizer"
    strings: tuple[str, ...]
    after_text: bool = False  # whether white space at the start of the reply is passed over

    def __call__(self, decoded: Sequence[int]) -> bool:
        text = self.tokenizer.decode(decoded)
        if self.after_text:
            text = text.lstrip()
        return any(string in text for string in self.strings)


class PromptTokenizer:
    """Wraps a transformers tokenizer. With `specials`, a method reads a special token's name in text as that token."""

    def __init__(
        self,
        name: str,
        tokenizer: Any,
        window: int | None = None,
        seq2seq: bool = False,
        think: int = 0,
        chat_args: Mapping[str, Any] | None = None,
        would_write: WouldWrite = Chat.would_write,
    ) -> None:
        self.name, self.tokenizer, self.window, self.seq2seq = name, tokenizer, window, seq2seq
        self.vocabulary = len(tokenizer)
        self.think = think  # the budget of a thought, in tokens
        self.room_for_thought = think + 2 if think else 0  # white space follows a thought that is cut off
        self.chat = Chat(name, tokenizer, think > 0, chat_args or {}, would_write)
        self.piece = lru_cache(2**15)(self.alone)  # `alone`, for short texts that recur
        self.warn_once = lru_cache(None)(log.warning)
        self._is_blank = lru_cache(4096)(lambda token: not self.decode([token]).strip())
        self._has_backend = hasattr(tokenizer, "backend_tokenizer")
        self._lock = Lock()  # each call sets options on the tokenizer, and one thread prepares while another measures
        self._with_other_chat: dict[str, PromptTokenizer] = {}

    def with_chat(self, think: int | None, chat_args: Mapping[str, Any] | None) -> "PromptTokenizer":
        """Give this tokenizer with a budget for thoughts, and with the user's variables for its template."""
        if not think and not chat_args:
            return self
        key = repr((think, chat_args))
        if key not in self._with_other_chat:
            self.uses_chat(True)
            other = self._copy(think or 0, chat_args, self.chat.would_write)
            _ = other.chat.turn  # this refuses what the template cannot do
            self._with_other_chat[key] = other
        return self._with_other_chat[key]

    def asking(self, would_write: WouldWrite) -> "PromptTokenizer":
        """Give this tokenizer with a way to ask the model what its template leaves open."""
        return self._copy(self.think, self.chat.args, would_write)

    def _copy(self, think: int, chat_args: Mapping[str, Any] | None, would_write: WouldWrite) -> "PromptTokenizer":
        other = PromptTokenizer(self.name, self.tokenizer, self.window, self.seq2seq, think, chat_args, would_write)
        other._lock, other.warn_once = self._lock, self.warn_once
        return other

    def _encode(self, text: str, specials: bool) -> Any:
        """Call the Rust tokenizer itself, since transformers' wrapper costs more than a short text does."""
        if not text.isascii() and (found := SURROGATE.search(text)):
            near = text[max(found.start() - 20, 0) : found.end()]
            raise AttnshareError(f"The text is not valid Unicode at the end of {near!a}. Repair it.")
        with self._lock:
            backend = self.tokenizer.backend_tokenizer
            backend.no_truncation()
            backend.no_padding()
            backend.encode_special_tokens = not specials
            if len(text) < LONG_TEXT:
                return backend.encode(text, add_special_tokens=False)
            return backend.encode_batch([text], add_special_tokens=False)[0]

    def alone(self, text: str, specials: bool = False) -> Ids:
        """Tokenize a text by itself, with no special tokens around it."""
        if not self._has_backend:
            return tuple(self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=not specials))
        return tuple(self._encode(text, specials).ids)

    def with_offsets(self, text: str, specials: bool = False) -> tuple[Ids, np.ndarray]:
        """Tokenize a text by itself, and give the (start, stop) of each token's characters too."""
        if not self._has_backend:
            return self._with_searched_offsets(text, specials)
        encoding = self._encode(text, specials)
        offsets = np.fromiter(chain.from_iterable(encoding.offsets), int).reshape(-1, 2)
        return tuple(encoding.ids), np.maximum.accumulate(offsets)

    def _with_searched_offsets(self, text: str, specials: bool) -> tuple[Ids, np.ndarray]:
        """Find offsets for a tokenizer that gives none, by looking for each token's text after that of the last."""
        ids = self.alone(text, specials)
        edges = [0]
        for token in ids:
            word, done = self.tokenizer.decode([token]).strip(), edges[-1]
            start = text.find(word, done)
            if start < 0 or text[done:start].strip():
                raise AttnshareError(f"The tokenizer of {self.name} gives no offsets, so spans cannot be placed.")
            if word:
                edges.append(start + len(word))
            else:
                edges.append(done + 1 if text[done : done + 1].isspace() else done)
        return ids, np.array(list(pairwise(edges)), dtype=int).reshape(-1, 2)

    def separates(self, pieces: tuple[str, ...]) -> bool:
        """Tell whether these texts in a row get the same tokens as each does alone, because a word ends with each."""
        if not self._has_backend:
            return False
        together = self._encode("".join(pieces), specials=False)
        apart = [self.piece(piece) for piece in pieces]
        if not all(apart) or together.ids != list(chain(*apart)):
            return False
        words = together.word_ids
        return all(words[edge - 1] != words[edge] for edge in np.cumsum(list(map(len, apart)))[:-1])

    def decode(self, ids: Sequence[int], specials: bool = False) -> str:
        with self._lock:
            return str(self.tokenizer.decode(list(ids), skip_special_tokens=not specials))

    def token_texts(self, ids: Sequence[int]) -> list[str]:
        """Give the text of each token, with special ones by name. A character of several tokens goes to its last."""

        def decoded(start: int, stop: int) -> str:
            with self._lock:
                return str(self.tokenizer.decode(list(ids[start:stop]), clean_up_tokenization_spaces=False))

        texts = []
        context = done = 0  # a token is decoded after the one before it, since some tokenizers drop a leading space
        for stop in range(1, len(ids) + 1):
            text = decoded(context, stop)
            if text.endswith("\ufffd") and stop - done < MOST_CHARACTER_BYTES and stop < len(ids):
                texts.append("")
            else:
                texts.append(text[len(decoded(context, done)) :])
                context, done = done, stop
        return texts

    def reply_text(self, decoded: Ids) -> str:
        """Turn a decoded reply into text, without the token that ended the model's turn."""
        if decoded and decoded[-1] in self.end_of_turn:
            decoded = decoded[:-1]
        return self.decode(decoded)

    @cached_property
    def end_of_turn(self) -> frozenset[int]:
        """The tokenizer's end of text, and the template's end of a turn. A generation config may know neither."""
        ends = {self.tokenizer.eos_token_id}
        try:
            closing = self.piece(self.chat.around_reply[1].strip(), True) if self.tokenizer.chat_template else ()
        except AttnshareError:  # a template that cannot be used has no turns to end
            closing = ()
        for token in closing:
            if token in self.tokenizer.added_tokens_decoder and self.tokenizer.decode([token]).strip():
                if token != self.tokenizer.unk_token_id:
                    ends.add(token)
                break
        return frozenset(ends - {None})

    def deciding(self, answer: Ids) -> int:
        """Return the index of an answer's deciding token, which is its first that is not only white space."""
        return next((index for index, token in enumerate(answer) if not self._is_blank(token)), 0)

    def uses_chat(self, wanted: bool | None) -> bool:
        """Decide whether to use the chat template. Where the experiment does not say, a model that has one uses it."""
        if wanted and not self.tokenizer.chat_template:
            raise AttnshareError(f"{self.name} has no chat template. Run it without one.")
        if wanted is False and (self.think or self.chat.args):
            raise AttnshareError("think and chat_args are for the chat template, so it cannot be left out.")
        return bool(self.tokenizer.chat_template) if wanted is None else wanted

    def uses_chat_only_if_needed(self, wanted: bool | None) -> bool:
        """Decide as `uses_chat` does, for a text that is meant to stand without a template wherever it can."""
        is_needed = bool(self.think or self.chat.args) or self._has_bos_only_in_template
        return self.uses_chat(is_needed if wanted is None else wanted)

    @cached_property
    def _has_bos_only_in_template(self) -> bool:
        """Whether the model has a token that opens every text, which only its template adds.

        Such a model writes nonsense without its template. A token that also ends a text, or that opens every turn, is
        only called BOS, and the study's models do well without theirs.
        """
        bos = self.tokenizer.bos_token_id
        if not self.tokenizer.chat_template or bos in (None, self.tokenizer.eos_token_id) or self._special_tokens[0]:
            return False
        try:
            before, after = self.surrounding(chat=True)
        except AttnshareError:  # the template cannot be used
            return False
        return before[:1] == (bos,) and bos not in before[1:] + after

    def surrounding(self, chat: bool) -> tuple[Ids, Ids]:
        """Return the tokens that go before a prompt's text, and those that go after it, with or without a template."""
        if chat:
            return self.piece(self.chat.turn.before, True), self.piece(self.chat.turn.after, True)
        return self._special_tokens

    @cached_property
    def _special_tokens(self) -> tuple[Ids, Ids]:
        """The special tokens that the tokenizer adds around any text. A decoder's text goes on, so none closes it."""
        bare = self.piece("a")
        with self._lock:
            whole = tuple(self.tokenizer("a")["input_ids"])
        start = next((i for i in range(len(whole)) if whole[i : i + len(bare)] == bare), 0)
        return whole[:start], whole[start + len(bare) :] if self.seq2seq else ()

    def framed(self, parts: Sequence[Part], chat: bool, lead_in: str = "") -> Text:
        """Put a task's text into the chat template, or between the special tokens. `lead_in` opens the model's turn."""
        if not chat:
            opening, closing = self._special_tokens
            return replace(Text.of([*parts, lead_in]), opening=opening, closing=closing)
        turn = self.chat.turn
        if lead_in.strip():
            return Text.of(parts, turn.before, turn.after + turn.gap + lead_in.lstrip())
        return Text.of(parts, turn.before, turn.after)

    def gap(self, text: Text, chat: bool) -> str:
        """Return the white space that a model would put between this prompt and its answer."""
        if self.seq2seq:
            return ""
        if chat and text.text.endswith(self.chat.turn.after):
            return self.chat.turn.gap
        return space_after(text.text)

    def count(self, text: Text) -> int:
        """Count the tokens of a prompt."""
        return len(self.tokens(text.without_spans()).ids)

    def tokens(self, text: Text, answers: Sequence[str] = ()) -> Tokens:
        """Tokenize a prompt and the answers that may follow it, by the rule at the top of this module."""
        if self.seq2seq or not answers:  # a separate decoder starts each answer afresh
            ids, offsets = self._with_answer(text, "")
            answer_ids = tuple(self.alone(answer) for answer in answers)
        else:
            wholes = [self._with_answer(text, answer) for answer in answers]
            prompts = []
            for answer, (whole, whole_offsets) in zip(answers, wholes, strict=True):
                n_in_prompt = np.searchsorted(whole_offsets[:, 1], len(text.text), "right")
                if n_in_prompt == len(whole):
                    raise AttnshareError(f"The tokenizer of {self.name} makes no tokens of the answer {answer!r}.")
                prompts.append(whole[:n_in_prompt])
            ids = tuple(commonprefix(prompts))
            offsets = wholes[0][1][: len(ids)]
            answer_ids = tuple(whole[len(ids) :] for whole, _ in wholes)
        opening = () if ids[: len(text.opening)] == text.opening else text.opening
        spans = {name: token_span(offsets, places, len(opening)) for name, places in text.spans.items()}
        return Tokens(opening + ids + text.closing, spans, answer_ids, offsets, len(opening))

    def ending(
        self, text: str, chat: bool, answers: Sequence[str], lead_in: str = "", gap: str | None = None
    ) -> tuple[Ids, tuple[Ids, ...]]:
        """Tokenize the last piece of a prompt that is built piece by piece.

        Return its tokens together with all that closes the prompt, and then the tokens of each answer after that.
        """
        if chat:
            before = self.piece(text)
            last = Text(self.framed([], chat, lead_in).text.removeprefix(self.chat.turn.before))
        else:
            before = ()
            last = Text(text, literal=[(0, len(text))], closing=self._special_tokens[1])
        if gap is None or self.seq2seq:
            gap = self.gap(last, chat)
        tokens = self.tokens(last, [gap + answer for answer in answers])
        return before + tokens.ids, tokens.answers

    def _with_answer(self, text: Text, answer: str) -> tuple[Ids, np.ndarray]:
        """Tokenize a prompt and its answer in one go, as `apply_chat_template` would.

        If the user's own words name a special token, the stretch between the template's special tokens around it is
        tokenized apart from the rest, so that it stays text.
        """
        whole = text.text + answer
        if not any(self.names_special_token(whole[start:stop]) for start, stop in text.literal):
            return self.with_offsets(whole, specials=True)
        names = sorted(self._special_names, key=len, reverse=True)
        marks = [mark.span() for mark in re.finditer("|".join(map(re.escape, names)), text.text)]
        users = {mark for mark in marks if any(start < mark[1] and mark[0] < stop for start, stop in text.literal)}
        edges = [0, *(edge for mark in marks if mark not in users for edge in mark), len(whole)]
        between = zip(edges[::2], edges[1::2], strict=True)
        cuts = [
            cut for start, stop in between if any(start <= mark[0] < stop for mark in users) for cut in (start, stop)
        ]
        ids: Ids = ()
        offsets = []
        for number, (start, stop) in enumerate(pairwise([0, *cuts, len(whole)])):
            piece_ids, piece_offsets = self.with_offsets(whole[start:stop], specials=number % 2 == 0)
            ids += piece_ids
            offsets.append(piece_offsets + start)
        return ids, np.concatenate(offsets)

    def names_special_token(self, text: str) -> bool:
        return any(name in text for name in self._special_names)

    @cached_property
    def _special_names(self) -> list[str]:
        return [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]

    def has_unknown(self, answer: Ids) -> bool:
        """Tell whether an answer has the unknown token. Some tokenizers only use that name for their end of text."""
        return self.tokenizer.unk_token_id in answer and self.tokenizer.unk_token_id != self.tokenizer.eos_token_id

    def require_known(self, answer: Ids, text: str) -> None:
        if self.has_unknown(answer):
            raise AttnshareError(
                f"The tokenizer of {self.name} has no tokens for the answer {text!r} where it stands, so it "
                "cannot be scored. Change the wording or the model."
            )
