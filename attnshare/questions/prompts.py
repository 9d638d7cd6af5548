"""Put a question to a model: over chunks in the QA prompt of Lost in the Middle, or in a user's own prompt.

An inspection takes several rounds of prompts. Each step is a generator that yields its prompts and is sent their
readings, so that `together` can run the same round of many steps at once, and they share their prefill.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from attnshare.model.chat import Characters
from attnshare.model.tokenizer import PromptTokenizer, Text
from attnshare.prompt import Prompt, Read, Reading
from attnshare.questions.wording import Passage, document, qa_parts
from attnshare.readers.chunks import Chunk

T = TypeVar("T")
Step = Generator[list[Prompt], list[Reading], T]
ANSWER_TOKENS = 48
BLANK = "N/A"  # a question that asks nothing
LEAD_IN = " The answer is:"  # small models restate the question unless the reply is begun for them


def together(steps: Sequence[Step[Any]]) -> Step[list[Any]]:
    results: list[Any] = [None] * len(steps)
    readings: dict[int, Any] = dict.fromkeys(range(len(steps)))
    while True:
        asked = {}
        for i, own in readings.items():
            try:
                asked[i] = steps[i].send(own)
            except StopIteration as stop:
                results[i] = stop.value
        if not asked:
            return results
        found = iter((yield [prompt for own in asked.values() for prompt in own]))
        readings = {i: [next(found) for _ in own] for i, own in asked.items()}


def finished(step: Step[T], read: Read) -> T:
    try:
        prompts = next(step)
        while True:
            prompts = step.send(read(prompts) if prompts else [])
    except StopIteration as stop:
        return stop.value


@dataclass(frozen=True)
class Asked:
    """One prompt. Its text has the span "question", and for chunk i the span named str(i)."""

    question: str
    chunks: Sequence[Chunk]
    text: Text
    chat: bool
    own: bool = False  # the user's, with nothing of ours around it

    def place(self, i: int) -> Characters:
        """Of a chunk's own words, without a header of ours."""
        ((_, stop),) = self.text.spans[str(i)]
        return stop - len(self.chunks[i].passage.text), stop

    def blank(self) -> Text:
        return _with(self.text, self.text.spans["question"][0], BLANK)

    def only(self, asker: "Asker", kept: int) -> "Asked":
        if not self.own:
            return asker.ask(self.question, [self.chunks[kept]])
        text = replace(self.text, spans={})
        for i in reversed(range(len(self.chunks))):
            text = text if i == kept else _with(text, self.place(i), "")
        return replace(self, text=text, chunks=[self.chunks[kept]])


def _with(text: Text, place: Characters, words: str) -> Text:
    """With other words in this place."""
    start, stop = place
    shift = len(words) - (stop - start)

    def moved(places: Sequence[Characters]) -> list[Characters]:
        return [(a + shift * (a >= stop), b + shift * (b >= stop)) for a, b in places]

    spans = {name: moved(places) for name, places in text.spans.items()}
    return replace(text, text=text.text[:start] + words + text.text[stop:], spans=spans, literal=moved(text.literal))


@dataclass(frozen=True)
class Asker:
    tokenizer: PromptTokenizer

    @property
    def chat(self) -> bool:
        return self.tokenizer.chats(None)

    def text(self, question: str, passages: Sequence[Passage], lead_in: bool = False) -> Text:
        parts = qa_parts(question, [document(i + 1, passage, str(i)) for i, passage in enumerate(passages)])
        return self.tokenizer.framed(parts, self.chat, LEAD_IN * (lead_in and not self.tokenizer.seq2seq))

    def ask(self, question: str, chunks: Sequence[Chunk]) -> Asked:
        return Asked(question, chunks, self.text(question, [chunk.passage for chunk in chunks]), self.chat)

    def looking(self, text: Text) -> Prompt:
        """A prompt whose attention is read from the question's own tokens."""
        tokens = self.tokenizer.tokens(text)
        (rows,) = tokens.spans.pop("question")
        return Prompt("The prompt", tokens.ids, {name: span for name, span in tokens.spans.items() if span}, rows=rows)

    def answering(self, text: Text, most: int = ANSWER_TOKENS, stop_at: str = "\n") -> Prompt:
        return self.tokenizer.decoding("The prompt", self.tokenizer.tokens(replace(text, spans={})).ids, most, stop_at)

    def scoring(self, text: Text, answers: Sequence[str], chat: bool) -> Prompt:
        gap = self.tokenizer.gap(text, chat)
        tokens = self.tokenizer.tokens(replace(text, spans={}), [gap + answer for answer in answers])
        return Prompt("The prompt", tokens.ids, answers=tokens.answers)

    def said(self, reading: Reading) -> str:
        return self.tokenizer.said(reading.decoded).strip().split("\n")[0]
