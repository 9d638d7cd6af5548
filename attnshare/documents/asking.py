"""Put a question to a model over some passages, in the QA prompt of Lost in the Middle."""

from collections.abc import Sequence
from dataclasses import dataclass

from attnshare.model.tokenizer import Part, PromptTokenizer
from attnshare.prompt import Prompt, Read, Reading
from attnshare.tasks.passages import Passage, document, qa_parts

ANSWER_TOKENS = 48
BLANK = "N/A"  # a question that asks nothing
LEAD_IN = "The answer is:"  # small models restate the question unless the reply is begun for them


@dataclass(frozen=True)
class Asker:
    tokenizer: PromptTokenizer
    read: Read

    @property
    def chat(self) -> bool:
        return self.tokenizer.chats(None)

    def parts(self, question: str, passages: Sequence[Passage]) -> list[Part]:
        """Passage i has the span named str(i)."""
        return qa_parts(question, [document(i + 1, passage, str(i)) for i, passage in enumerate(passages)])

    def looking(self, parts: Sequence[Part]) -> Prompt:
        """A prompt whose attention is read from the question's own tokens."""
        tokens = self.tokenizer.tokens(self.tokenizer.framed(parts, self.chat))
        ids, spans = tokens.ids, tokens.spans
        (rows,) = spans.pop("question")
        return Prompt("The prompt", ids, {name: span for name, span in spans.items() if span}, rows=rows)

    def answering(self, question: str, passages: Sequence[Passage]) -> Prompt:
        ids = self.tokenizer.tokens(self.tokenizer.framed(self.parts(question, passages), self.chat)).ids
        return self.tokenizer.decoding("The prompt", ids, ANSWER_TOKENS, "\n")

    def scoring(self, question: str, passages: Sequence[Passage], answers: Sequence[str]) -> Prompt:
        """Each answer is scored in a reply that goes straight to it."""
        text = self.tokenizer.framed(
            self.parts(question, passages), self.chat, "" if self.tokenizer.seq2seq else f" {LEAD_IN}"
        )
        tokens = self.tokenizer.tokens(text, [self.tokenizer.gap(text, self.chat) + answer for answer in answers])
        return Prompt("The prompt", tokens.ids, answers=tokens.answers)

    def said(self, reading: Reading) -> str:
        return self.tokenizer.said(reading.decoded).strip().split("\n")[0]
