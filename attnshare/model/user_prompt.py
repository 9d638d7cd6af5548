"""Build a Prompt from a user's own text or chat messages, with spans that are given by their words or characters."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from attnshare.errors import AttnshareError, suggest
from attnshare.model.messages import PlacedMessage
from attnshare.model.thinking import with_thought
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Prompt, Reads
from attnshare.share import READ_AT
from attnshare.text import Characters, Text, Tokens

Content = str | Sequence[Mapping[str, Any]]  # text, or chat messages


def user_text(tokenizer: PromptTokenizer, content: Content, spans: Mapping[str, Any]) -> Text:
    """Take text as it is, or render messages with the chat template, and find each span in the result."""
    if isinstance(content, str):
        if not content:
            raise AttnshareError("The prompt is empty.")
        places = {name: locate(name, span, content) for name, span in spans.items()}
        return Text(content, places, (), *tokenizer.surrounding(chat=False))
    if not isinstance(content, Sequence) or not content:
        raise AttnshareError(f"A prompt is a string or a list of chat messages, not {content!r:.40}.")
    tokenizer.uses_chat(True)
    text, messages = tokenizer.chat.conversation(content)
    if not text:
        raise AttnshareError("The prompt is empty.")
    places = {name: _locate(name, span, messages, is_chat=True) for name, span in spans.items()}
    return Text(text, places, [message.place for message in messages])


def locate(name: str, span: Any, text: str) -> list[Characters]:
    """Find the characters of a span in plain text. The span is a substring, a (start, stop), or a list of those."""
    return _locate(name, span, [PlacedMessage(text, range(len(text)))], is_chat=False)


def _locate(name: str, span: Any, messages: Sequence[PlacedMessage], is_chat: bool) -> list[Characters]:
    """Find a span in the contents of messages. It never lies in the template's own words."""
    if isinstance(span, str):
        return [_locate_words(name, span, messages)]
    if isinstance(span, range):
        span = (span.start, span.stop)
    if not isinstance(span, Sequence) or not span:
        raise AttnshareError(
            f"The span {name!r} must be a substring, a (start, stop) of characters, or a list of those."
        )
    if not all(isinstance(number, Integral) for number in span):
        return [place for part in span for place in _locate(name, part, messages, is_chat)]

    if len(span) == 2 and len(messages) == 1:
        message = messages[0]
    elif len(span) == 3 and is_chat and 0 <= span[0] < len(messages):
        message = messages[span[0]]
    else:
        shape = "(message, start, stop), each counted from 0" if is_chat else "(start, stop)"
        raise AttnshareError(f"Give the characters of the span {name!r} as {shape}; got {tuple(span)[:4]}.")
    start, stop = map(int, span[-2:])
    if not 0 <= start < stop <= len(message.content):
        raise AttnshareError(
            f"The span {name!r}, ({start}, {stop}), is not within the {len(message.content):,} characters."
        )
    first, last = message.in_prompt(start, stop)
    if first == last:
        raise AttnshareError(f"The chat template cuts the span {name!r}, ({start}, {stop}), out of the prompt.")
    return [(first, last)]


def _locate_words(name: str, words: str, messages: Sequence[PlacedMessage]) -> Characters:
    places: list[Characters] = []
    for message in messages:
        start = message.content.find(words) if words and message.kept else -1
        while start >= 0 and len(places) < 2:
            places.append(message.in_prompt(start, start + len(words)))
            start = message.content.find(words, start + 1)
    if not places:
        raise AttnshareError(f"The span {name!r}, {words[:60]!r}, does not occur in the prompt.")
    if len(places) > 1:
        raise AttnshareError(
            f"The span {name!r}, {words[:60]!r}, occurs more than once in the prompt. "
            "Give more of its words, or its (start, stop)."
        )
    return places[0]


def user_prompt(
    tokenizer: PromptTokenizer,
    content: Content,
    spans: Mapping[str, Any],
    answers: Sequence[str],
    masked: Sequence[str],
    read_at: str,
    changes_from: str | None = None,
) -> Prompt:
    """Do the work of `Model.prompt`, whose docstring describes the arguments."""
    if not isinstance(spans, Mapping):
        raise AttnshareError('Give each span a name, as in spans={"old": "timeout: 30"}.')
    if not all(isinstance(answer, str) and answer for answer in answers):
        raise AttnshareError("Each answer must be text, and none may be empty.")
    for name in [*masked, *filter(None, [changes_from])]:
        _require_span(name, list(spans))
    _require_span(read_at, [*READ_AT, *spans])

    tokens = tokenizer.tokens(user_text(tokenizer, content, spans), answers)
    for ids, answer in zip(tokens.answers, answers, strict=True):
        tokenizer.require_known(ids, answer)
    masked_tokens = tuple(part for name in masked for part in tokens.spans[name])
    rows = _rows_to_read(tokenizer, tokens, read_at)
    prompt = Prompt(
        "The prompt", tokens.ids, tokens.spans, masked_tokens, answers=tokens.answers, reads=Reads(rows=rows)
    )
    prompt = changing_from(with_thought(tokenizer, prompt, answers[:1]), changes_from)
    prompt.require_fit(tokenizer.name, tokenizer.window)
    return prompt


def changing_from(prompt: Prompt, span: str | None) -> Prompt:
    """Have hooks and eviction act from a span's first token on."""
    if span is None:
        return prompt
    _require_span(span, list(prompt.spans))
    start = min(part.start for part in prompt.spans[span])
    return prompt.with_changes(start=start, context_end=start)


def with_context(prompt: Prompt) -> Prompt:
    """Give a prompt the place at which a cache policy acts. By default that is before its last query token."""
    if prompt.changes.context_end is not None:
        return prompt
    thinking = prompt.decoding.thinking
    return prompt.with_changes(context_end=(thinking.place if thinking else len(prompt.ids)) - 1)


def _require_span(name: str, known: list[str]) -> None:
    if name not in known:
        raise AttnshareError(f"There is no span named {name!r}. {suggest(str(name), known)}")


def _rows_to_read(tokenizer: PromptTokenizer, tokens: Tokens, read_at: str) -> range | None:
    if read_at == "query":
        return None
    if read_at == "answer" and tokens.answers:
        row = len(tokens.ids) - 1 + tokenizer.deciding(tokens.answers[0])
        return range(row, row + 1)
    if read_at not in tokens.spans:
        raise AttnshareError('read_at="answer" needs an answer.')
    if len(tokens.spans[read_at]) != 1 or tokenizer.seq2seq:
        raise AttnshareError(f"To read from the span {read_at!r}, it must be one stretch of a decoder's prompt.")
    return tokens.spans[read_at][0]
