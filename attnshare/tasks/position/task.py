"""What the two tasks of Lost in the Middle share: one gold item moves through a list of others."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import Discriminator, Tag, model_validator

from attnshare.model.tokenizer import Part, PromptTokenizer, Text, text_of
from attnshare.tasks.question_task import GOLD, ITEM, Asked, Case, QuestionTask
from attnshare.tasks.settings import Count, Several, Whole, choice
from attnshare.tasks.task import FLAG, TEXT, WHOLE, Unit

Positions = Annotated[
    Annotated[Several[Whole], Tag("[all]")] | Annotated[dict[Count, Several[Whole]], Tag("[by size]")],
    Discriminator(lambda value: "[by size]" if isinstance(value, dict) else "[all]"),
]


@dataclass(frozen=True)
class Question:
    haystack: int
    text: str
    answers: tuple[str, ...]
    gold: Any  # None where a retriever found nothing with an answer
    others: tuple[Any, ...]
    source: str  # where the others come from; trials of different sources are never pooled
    ranked: tuple[Any, ...] = ()  # a retriever's list, with or without the gold item


@dataclass(frozen=True)
class Order:
    condition: str
    items: Sequence[Any]
    position: int | None
    recall: bool | None = None


class PositionTask(QuestionTask):
    columns = QuestionTask.columns | {"size": WHOLE, "position": WHOLE, "recall": FLAG, "source": TEXT}
    identity = ("source", "size", "position", "question")
    axes = ("size", "position")
    stop_at: ClassVar[str] = ""

    sizes: Several[Count]
    positions: Positions | None = None
    conditions: Several[Annotated[str, choice("standard", "query_aware")]] = ("standard",)
    max_new_tokens: Count = 100

    @abstractmethod
    def parts(self, question: Question, items: Sequence[tuple[Any, str]], query_aware: bool) -> list[Part]:
        """The prompt for these items, each with the name of its span."""

    @model_validator(mode="after")
    def _positions_fit(self) -> Self:
        listed = self.positions if isinstance(self.positions, dict) else {}
        if listed and set(listed) != set(self.sizes):
            raise ValueError(f"positions are given for sizes {sorted(listed)}, and sizes is {list(self.sizes)}")
        if isinstance(self.positions, tuple):
            listed = {min(self.sizes): self.positions[:1], max(self.sizes): self.positions}
        for size, positions in listed.items():
            if max(positions) >= size:
                raise ValueError(f"position {max(positions)} is outside a list of {size}: positions count from 0")
        return self

    def positions_at(self, size: int) -> list[int]:
        if self.positions is None:  # first, last, and three between
            return sorted({max(size * quarter // 4 - 1, 0) for quarter in range(5)})
        listed = self.positions[size] if isinstance(self.positions, dict) else self.positions
        return [position for position in listed if position < size]

    def others_at(self, question: Question, size: int) -> tuple[Any, ...]:
        return question.others[: size - 1]

    def orders(self, question: Question) -> list[Order]:
        return [Order("oracle", (question.gold,), 0)] + [
            Order(condition, (*others[:position], question.gold, *others[position:]), position)
            for condition in self.conditions
            for size in self.sizes
            for others in [self.others_at(question, size)]
            for position in self.positions_at(size)
        ]

    def unit(self, index: int, question: Question, characters_a_token: float) -> Unit:
        sizes = [int(len(text_of(self._parts(question, own))) / characters_a_token) for own in self.orders(question)]
        return Unit(0, index, len(sizes), sum(sizes), question, per_group=2, length=max(sizes))

    def _parts(self, question: Question, order: Order) -> list[Part]:
        named = [(item, f"{GOLD}0" if i == order.position else f"{ITEM}{i}") for i, item in enumerate(order.items)]
        return self.parts(question, named, order.condition == "query_aware")

    def asked(self, tokenizer: PromptTokenizer, unit: Unit) -> Asked:
        question, chat = unit.item, tokenizer.chats(self.chat_template)

        def text(order: Order) -> Text:
            return tokenizer.framed(self._parts(question, order), chat)

        cases = []
        for order in self.orders(question):
            columns = {
                "source": question.source,
                "size": len(order.items),
                "position": order.position,
                "recall": order.recall,
            }
            wording = "query_aware" if order.condition == "query_aware" else "standard"
            cases.append(Case(order.condition, text(order), columns, wording=wording))
        among = self.selection(question.haystack, [question.gold], question.others)
        shorts = {
            wording: (text(Order(wording, [question.gold], 0)), text(Order(wording, among, among.index(question.gold))))
            for wording in {case.wording for case in cases if question.gold is not None}
        }
        return Asked(question.answers[0], cases, shorts, chat, self.max_new_tokens, self.stop_at)
