"""Turn a question and its documents into Prompts: one to get a reply, one to score an answer, one to read relevance.

`probe --data`, the position tasks and `inspect` all build their prompts here.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from attnshare.model.tokenizer import PromptTokenizer, StopAt
from attnshare.prompt import Ids, Prompt, Reading, Sharpening, Span
from attnshare.questions.wording import ANSWER_WORDS, GOLD, OTHER, PADDING, Item, Wording
from attnshare.text import Text, Tokens, text_of
from attnshare.writing_systems import space_after

SINK = {"sink": (range(1),)}  # the span of token 0, on which many heads rest their attention


@dataclass(frozen=True)
class ReplyRule:
    """Where a reply ends."""

    most_tokens: int
    is_one_line: bool = True
    skips_blank_lines: bool = True  # under the published rule, a reply that starts with a line break is empty


class Spans(dict[str, Span]):
    """A prompt's spans. Where a question has no gold, its needle is empty, so a hook on the needle does nothing."""

    def __missing__(self, name: str) -> Span:
        if name != "needle":
            raise KeyError(name)
        return (range(0),)


@dataclass(frozen=True)
class Questioner:
    """Puts questions to one model, in one wording."""

    tokenizer: PromptTokenizer
    chat: bool  # whether prompts go through the model's chat template
    wording: Wording = Wording()

    def text(self, question: str, items: Sequence[Item], lead_in: str = "") -> Text:
        """Write the prompt. `lead_in` opens the model's reply, except in an encoder-decoder, which starts afresh."""
        parts = self.wording.parts(question, items)
        if not lead_in or self.tokenizer.seq2seq:
            return self.tokenizer.framed(parts, self.chat)
        return self.tokenizer.framed(parts, self.chat, space_after(text_of(parts)) + lead_in)

    def scoring_prompt(
        self, text: Text, answers: Sequence[str], name: str = "The prompt", masks_padding: bool = False
    ) -> Prompt:
        """Make the prompt that scores these answers. If the text has gold, attention on each document is read too."""
        gap = self.tokenizer.gap(text, self.chat)
        spaced = [answer if answer[0].isspace() else gap + answer for answer in answers]
        tokens = self.tokenizer.tokens(_with_needle(text), spaced)
        if self.tokenizer.has_unknown(tokens.answers[0]):
            self.tokenizer.warn_once(
                f"{self.tokenizer.name} lacks tokens for some answers. Their loss is that of its unknown token."
            )
        deciding = self.tokenizer.deciding(tokens.answers[0])
        return Prompt(name, **_layout(tokens, masks_padding), answers=tokens.answers, deciding=deciding)

    def reply_prompt(
        self, text: Text, rule: ReplyRule, name: str = "The prompt", masks_padding: bool = False
    ) -> Prompt:
        """Make the prompt that decodes a reply.

        It is tokenized without any answer, and has the same spans for hooks.
        """
        at_line_end = StopAt(self.tokenizer, ("\n",), after_text=rule.skips_blank_lines)
        return Prompt(
            name,
            **_layout(self.tokenizer.tokens(_with_needle(text)), masks_padding),
            decode=rule.most_tokens,
            stop=self.tokenizer.end_of_turn,
            is_finished=at_line_end if rule.is_one_line else None,
        )

    def relevance_prompt(self, text: Text) -> Prompt:
        """Make the prompt in which attention on each document is read from the question's own tokens."""
        tokens = self.tokenizer.tokens(text)
        rows = tokens.spans["question"][-1]
        spans = Spans({name: tokens.spans[name] for name in document_spans(tokens.spans) if tokens.spans[name]})
        return Prompt("The prompt", tokens.ids, spans, rows=rows)

    def reply(self, reading: Reading, rule: ReplyRule) -> str:
        """Return the text of the reply that a `reply_prompt` gave."""
        text = self.tokenizer.reply_text(reading.decoded)
        if not rule.is_one_line:
            return text
        if rule.skips_blank_lines:
            text = re.sub(r"\A\s*\n", "", text)
        return text.split("\n")[0]

    def reply_ids(self, reading: Reading) -> Ids:
        """Return the tokens of a reply without the one that only ended it. An empty reply has none."""
        ids = reading.decoded
        if not self.tokenizer.reply_text(ids).strip():
            return ()
        if ids[-1] in self.tokenizer.end_of_turn or not self.tokenizer.decode(ids[-1:]).strip():
            return ids[:-1]
        return ids


def sharpened(prompt: Prompt, questioner: Questioner, text: Text, factor: float) -> Prompt:
    """Multiply a prompt's attention scores by a factor, from the last place where its text has the question."""
    start = questioner.tokenizer.tokens(text).spans["question"][-1].start
    return replace(prompt, sharpening=Sharpening(factor, start))


def document_spans(spans: Mapping[str, object]) -> list[str]:
    """Pick out the names of the spans that are documents, in the order of the prompt."""
    return [name for name in spans if name.startswith((GOLD, OTHER, PADDING))]


def _with_needle(text: Text) -> Text:
    """Keep the spans of a text's documents, and its needle. Unless the text marks one, that is all of the gold."""
    spans = {name: text.spans[name] for name in document_spans(text.spans)}
    gold = [place for name, places in spans.items() if name.startswith(GOLD) for place in places]
    if not gold:
        return text.without_spans()
    marked = {name: text.spans[name] for name in ("needle", ANSWER_WORDS) if name in text.spans}
    return replace(text, spans=spans | {"needle": gold} | marked)


def _layout(tokens: Tokens, masks_padding: bool) -> dict[str, Any]:
    """Give the `ids`, `spans` and `masked` of a Prompt."""
    spans = Spans({name: span for name, span in tokens.spans.items() if span or name == "needle"})
    if spans:
        spans.update(SINK)
    padding = [part for name, span in spans.items() if name.startswith(PADDING) for part in span]
    return {"ids": tokens.ids, "spans": spans, "masked": tuple(padding) if masks_padding else ()}
