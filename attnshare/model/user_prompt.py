"""A user's own prompt: text as it is or chat messages, with spans given by their words or their characters."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from attnshare.errors import AttnshareError, suggest
from attnshare.model.chat import Characters
from attnshare.model.tokenizer import PromptTokenizer, Text
from attnshare.prompt import Prompt
from attnshare.share import READ_AT

Content = str | Sequence[Mapping[str, Any]]


def own_text(tokenizer: PromptTokenizer, content: Content, spans: Mapping[str, Any]) -> Text:
    if isinstance(content, str):
        text, places = content, None
    elif isinstance(content, Sequence) and content:
        tokenizer.chats(True)
        text, places = tokenizer.chat.conversation(content)
    else:
        raise AttnshareError(f"A prompt is a string or a list of chat messages, not {repr(content)[:40]}.")
    if not text:
        raise AttnshareError("The prompt is empty.")
    found = {name: locate(name, span, text, places) for name, span in spans.items()}
    return Text(text, found, (), *tokenizer.frame(False)) if places is None else Text(text, found, places)


def locate(name: str, span: Any, text: str, messages: Sequence[Characters] | None = None) -> list[Characters]:
    """`messages` are the places of a chat's contents: a span lies in those, and never in the template's own words."""
    if isinstance(span, str):
        starts: list[int] = []
        for start, stop in messages or [(0, len(text))]:
            while len(starts) < 2 and span and (start := text.find(span, start, stop) + 1):
                starts.append(start - 1)
        if len(starts) != 1:
            fault = (
                "occurs more than once. Give more of its words, or its (start, stop)" if starts else "does not occur"
            )
            raise AttnshareError(f"The span {name!r}, {span[:60]!r}, {fault} in the prompt.")
        return [(starts[0], starts[0] + len(span))]
    if isinstance(span, range):
        span = (span.start, span.stop)
    if not isinstance(span, Sequence) or not span:
        raise AttnshareError(
            f"The span {name!r} must be a substring, a (start, stop) of characters, or a list of those."
        )
    if not all(isinstance(number, Integral) for number in span):
        return [place for part in span for place in locate(name, part, text, messages)]
    if messages and len(span) == 2 and len(messages) == 1:
        span = (0, *span)
    if len(span) != (3 if messages else 2) or (messages and not 0 <= span[0] < len(messages)):
        shape = "(message, start, stop), each counted from 0" if messages else "(start, stop)"
        raise AttnshareError(f"Give the characters of the span {name!r} as {shape}; got {tuple(span)[:4]}.")
    (first, last), (start, stop) = messages[span[0]] if messages else (0, len(text)), span[-2:]
    if not 0 <= start < stop <= last - first:
        raise AttnshareError(f"The span {name!r}, ({start}, {stop}), is not within the {last - first:,} characters.")
    return [(first + int(start), first + int(stop))]


def own_prompt(
    tokenizer: PromptTokenizer,
    content: Content,
    spans: Mapping[str, Any],
    answers: Sequence[str],
    masked: Sequence[str],
    read_at: str,
) -> Prompt:
    if not isinstance(spans, Mapping):
        raise AttnshareError('Give each span a name, as in spans={"old": "timeout: 30"}.')
    if not all(isinstance(answer, str) and answer for answer in answers):
        raise AttnshareError("Each answer must be text, and none may be empty.")
    for name, known in [*((name, list(spans)) for name in masked), (read_at, [*READ_AT, *spans])]:
        if name not in known:
            raise AttnshareError(f"There is no span named {name!r}. {suggest(str(name), known)}")
    tokens = tokenizer.tokens(own_text(tokenizer, content, spans), answers)
    for ids, answer in zip(tokens.answers, answers, strict=True):
        tokenizer.require_known(ids, answer)

    rows = None
    if read_at == "answer" and answers:
        row = len(tokens.ids) - 1 + tokenizer.deciding(tokens.answers[0])
        rows = range(row, row + 1)
    elif read_at == "answer" and read_at not in spans:
        raise AttnshareError('read_at="answer" needs an answer.')
    elif read_at != "query":
        if len(tokens.spans[read_at]) != 1 or tokenizer.seq2seq:
            raise AttnshareError(f"To read from the span {read_at!r}, it must be one stretch of a decoder's prompt.")
        (rows,) = tokens.spans[read_at]
    hidden = tuple(part for name in masked for part in tokens.spans[name])
    prompt = Prompt("The prompt", tokens.ids, tokens.spans, hidden, rows, tokens.answers)
    prompt.require_fit(tokenizer.name, tokenizer.window)
    return prompt
