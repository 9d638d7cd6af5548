"""Put a question to a model over some passages, in the QA prompt of Lost in the Middle."""

from collections.abc import Sequence
from dataclasses import dataclass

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

    def answering(self, question: str, passages: Sequence[Passage]) -> Prompt:
        ids, _ = self.encoder.encode(self.parts(question, passages), self.chat)
        return Prompt("The prompt", ids, decode=ANSWER_TOKENS, stop=self.encoder.containing("\n"))

    def scoring(self, question: str, passages: Sequence[Passage], answers: Sequence[str]) -> Prompt:
        """Each answer is scored in a reply that goes straight to it."""
        ids, _ = self.encoder.encode(self.parts(question, passages), self.chat)
        ids += () if self.encoder.seq2seq else self.encoder.answer(LEAD_IN, self.chat)
        return Prompt("The prompt", ids, answers=tuple(self.encoder.answer(answer, False) for answer in answers))

    def said(self, reading: Reading) -> str:
        return self.encoder.text(reading.decoded).strip().split("\n")[0]
