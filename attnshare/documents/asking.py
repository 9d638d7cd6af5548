"""Put a question to a model over some passages, in the QA prompt of Lost in the Middle."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from attnshare.prompt import Prompt, Read, Reading
from attnshare.tasks.encoding import Encoder, Part
from attnshare.tasks.passages import Passage, qa_parts

ANSWER_TOKENS = 48
BLANK = "N/A"  # a question that asks nothing
LEAD_IN = "The answer is:"  # small models restate the question unless the reply is begun for them


@dataclass(frozen=True)
class Asker:
    encoder: Encoder
    read: Read

    @property
    def chat(self) -> bool:
        return self.encoder.chats(None)

    def parts(self, question: str, passages: Sequence[Passage]) -> list[Part]:
        """Passage i has the span named str(i)."""
        return qa_parts(question, [(passage, str(i)) for i, passage in enumerate(passages)])

    def looking(self, parts: Sequence[Part]) -> Prompt:
        """A prompt whose attention is read from the question's own tokens."""
        ids, spans = self.encoder.encode(parts, self.chat)
        (rows,) = spans.pop("question")
        return Prompt("The prompt", ids, {name: span for name, span in spans.items() if span}, rows=rows)

    def answering(self, question: str, passages: Sequence[Passage], tokens: int = ANSWER_TOKENS) -> Prompt:
        ids, _ = self.encoder.encode(self.parts(question, passages), self.chat)
        return Prompt("The prompt", ids, decode=tokens, stop=self.encoder.containing("\n"))

    def scoring(self, question: str, passages: Sequence[Passage], answer: str) -> Prompt:
        return replace(self.answering(question, passages, 0), answers=(self.encoder.answer(answer, self.chat),))

    def briefly(self, question: str, passage: Passage, tokens: int = 0, answers: Sequence[str] = ()) -> Prompt:
        """One passage, and a reply that goes straight to the answer."""
        prompt = self.answering(question, [passage], tokens)
        ids = prompt.ids + (() if self.encoder.seq2seq else self.encoder.answer(LEAD_IN, self.chat))
        return replace(prompt, ids=ids, answers=tuple(self.encoder.answer(answer, False) for answer in answers))

    def said(self, reading: Reading) -> str:
        return self.encoder.text(reading.decoded).strip().split("\n")[0]
