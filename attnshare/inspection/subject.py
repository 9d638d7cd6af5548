"""What is inspected: one prompt, with its question and its chunks marked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from attnshare.prompt import Prompt
from attnshare.questions.prompts import Questioner, ReplyRule, document_spans
from attnshare.questions.wording import LEAD_IN, as_items
from attnshare.readers.documents.chunks import Chunk
from attnshare.text import Characters, Text, Tokens

REPLY = ReplyRule(most_tokens=48)


@dataclass(frozen=True)
class Subject:
    questioner: Questioner
    question: str
    chunks: Sequence[Chunk]
    text: Text  # it has the span "question", and one span for each chunk
    is_users_prompt: bool = False  # the text is the user's own, with no words of ours around it

    @classmethod
    def of(cls, questioner: Questioner, question: str, chunks: Sequence[Chunk]) -> "Subject":
        """Ask a question about chunks, in our own wording."""
        return cls(questioner, question, chunks, questioner.text(question, as_items(c.passage for c in chunks)))

    @cached_property
    def tokens(self) -> Tokens:
        return self.questioner.tokenizer.tokens(self.text)

    def places(self) -> list[Characters]:
        """Find each chunk's own words in the text, without any header of ours."""
        stops = (self.text.spans[name][0][1] for name in document_spans(self.text.spans))
        return [(stop - len(chunk.passage.text), stop) for stop, chunk in zip(stops, self.chunks, strict=True)]

    def with_only(self, kept: int) -> "Subject":
        """Return the same question with one of its chunks alone."""
        if not self.is_users_prompt:
            return Subject.of(self.questioner, self.question, [self.chunks[kept]])
        text = self.text.without_spans()
        for index, place in reversed(list(enumerate(self.places()))):
            if index != kept:
                text = text.replaced(place, "")
        return replace(self, text=text, chunks=[self.chunks[kept]])

    def reply_prompt(self) -> Prompt:
        return self.questioner.reply_prompt(self.text, REPLY)

    def scoring_prompt(self, answer: str) -> Prompt:
        """Make the prompt that scores an answer. In our own wording, the answer follows a lead-in."""
        text = self.text
        if not self.is_users_prompt:
            text = self.questioner.text(self.question, as_items(chunk.passage for chunk in self.chunks), LEAD_IN)
        return self.questioner.scoring_prompt(text, [answer])
