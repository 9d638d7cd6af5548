"""What the two tasks of *Lost in the Middle* have in common: one gold item moves through a list of others."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

from pydantic import Discriminator, Tag, model_validator

from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.question import Passage
from attnshare.questions.prompts import Questioner, ReplyRule
from attnshare.questions.wording import GOLD, OTHER
from attnshare.results.conditions import Condition
from attnshare.tasks.asking import Case, Documents, QuestionTexts, ShortTexts
from attnshare.tasks.question_task import CLOSED_BOOK, ORACLE, QuestionTask
from attnshare.tasks.settings import Count, Several, Whole, choice
from attnshare.tasks.task import FLAG, TEXT, WHOLE, Unit
from attnshare.text import Part, Text, text_of

# One list for every size, or a list for each.
Positions = Annotated[
    Annotated[Several[Whole], Tag("[all]")] | Annotated[dict[Count, Several[Whole]], Tag("[by size]")],
    Discriminator(lambda value: "[by size]" if isinstance(value, dict) else "[all]"),
]


@dataclass(frozen=True)
class ListQuestion:
    """A question with its gold item and the other items of its list. An item is a passage, or a key with its value."""

    haystack: int
    text: str
    answers: tuple[str, ...]
    gold: Any  # None where a retriever found nothing with an answer
    others: tuple[Any, ...]
    source: str  # where the others come from; trials of different sources are never pooled
    ranked: tuple[Any, ...] = ()  # a retriever's list, with or without the gold item


@dataclass(frozen=True)
class Order:
    """The items of one prompt, in their order."""

    condition: str
    items: Sequence[Any]
    position: int | None  # of the gold item
    recall: bool | None = None  # behind a retriever, whether any item holds the answer


class PositionTask(QuestionTask):
    columns = QuestionTask.columns | {"size": WHOLE, "position": WHOLE, "recall": FLAG, "source": TEXT}
    identity = ("source", "size", "position", "question")
    known_conditions = (
        CLOSED_BOOK,
        ORACLE,
        Condition(
            "standard",
            "The gold item at each position among the others, with the question last.",
            role="swept",
            colour=7,
        ),
        Condition(
            "query_aware", "The same, with the question before the items too.", "query-aware", role="swept", colour=8
        ),
        Condition(
            "retrieved", "The passages that a retriever ranks first, which may lack the answer.", role="retrieved"
        ),
    )
    axes = ("size", "position")
    design = "position"
    reply_is_one_line: ClassVar[bool] = False

    sizes: Several[Count]
    positions: Positions | None = None
    conditions: Several[Annotated[str, choice("standard", "query_aware")]] = ("standard",)
    max_new_tokens: Count = 100

    @abstractmethod
    def parts(self, question: ListQuestion, items: Sequence[tuple[Any, str]], query_aware: bool) -> list[Part]:
        """Write the prompt for these items, each of which comes with the name of its span."""

    @abstractmethod
    def as_passage(self, item: Any) -> Passage:
        """Give an item as the document that a fix sees."""

    def new_item(self, text: str) -> Any:
        """Make an item of a text that a user's fix has written."""
        raise AttnshareError(f"In {self.name}, a fix may drop documents or change their order, but not write new ones.")

    @model_validator(mode="after")
    def _positions_fit(self) -> Self:
        by_size = {}
        if isinstance(self.positions, dict):
            by_size = self.positions
            if by_size and set(by_size) != set(self.sizes):
                raise ValueError(f"positions are given for sizes {sorted(by_size)}, and sizes is {list(self.sizes)}")
        elif self.positions:  # every size needs one position, and every position needs one size
            by_size = {min(self.sizes): self.positions[:1], max(self.sizes): self.positions}
        for size, positions in by_size.items():
            if max(positions) >= size:
                raise ValueError(f"position {max(positions)} is outside a list of {size}: positions count from 0")
        return self

    def positions_at(self, size: int) -> list[int]:
        """List where the gold item goes in a list of this size. By default that is first, last, and three between."""
        if self.positions is None:
            return sorted({max(size * quarter // 4 - 1, 0) for quarter in range(5)})
        listed = self.positions[size] if isinstance(self.positions, dict) else self.positions
        return [position for position in listed if position < size]

    def others_at(self, question: ListQuestion, size: int) -> tuple[Any, ...]:
        """Choose the items that stand beside the gold in a list of this size."""
        return question.others[: size - 1]

    def orders(self, question: ListQuestion) -> list[Order]:
        """List the prompts of one question, each of which is a trial."""
        orders = [Order(ORACLE.name, (question.gold,), 0)]
        for condition in self.conditions:
            for size in self.sizes:
                others = self.others_at(question, size)
                for position in self.positions_at(size):
                    orders.append(Order(condition, (*others[:position], question.gold, *others[position:]), position))
        return orders

    def unit(self, index: int, question: ListQuestion, characters_a_token: float) -> Unit:
        texts = [text_of(self._parts(question, order)) for order in self.orders(question)]
        sizes = [int(len(text) / characters_a_token) for text in texts]
        return Unit(0, index, len(sizes), sum(sizes), question, per_group=2, length=max(sizes))

    def _parts(self, question: ListQuestion, order: Order) -> list[Part]:
        spans = [f"{GOLD}0" if index == order.position else f"{OTHER}{index}" for index in range(len(order.items))]
        return self.parts(question, list(zip(order.items, spans, strict=True)), order.condition == "query_aware")

    def texts(self, tokenizer: PromptTokenizer, unit: Unit) -> QuestionTexts:
        question, chat = unit.item, tokenizer.uses_chat(self.chat_template)

        def text(order: Order) -> Text:
            return tokenizer.framed(self._parts(question, order), chat)

        def case(order: Order) -> Case:
            size = len(order.items)
            columns = {"source": question.source, "size": size, "position": order.position, "recall": order.recall}
            wording = "query_aware" if order.condition == "query_aware" else "standard"
            plain = Case(order.condition, text(order), columns, wording=wording)
            if not self.fix or order.condition in (ORACLE.name, CLOSED_BOOK.name):
                return plain

            def rewritten(chosen: Sequence[int | str]) -> Case:
                items = [self.new_item(one) if isinstance(one, str) else order.items[one] for one in chosen]
                position = chosen.index(order.position) if order.position in chosen else None
                return replace(plain, text=text(Order(order.condition, items, position)))

            return replace(
                plain, documents=Documents(question.text, list(map(self.as_passage, order.items)), rewritten)
            )

        cases = list(map(case, self.orders(question)))
        shorts = {}
        if question.gold is not None:
            selection = self.head_selection(question.haystack, [question.gold], question.others)
            for wording in {case.wording for case in cases}:
                gold_alone = text(Order(wording, [question.gold], 0))
                shorts[wording] = ShortTexts(
                    gold_alone, text(Order(wording, selection, selection.index(question.gold)))
                )
        rule = ReplyRule(self.max_new_tokens, self.reply_is_one_line, skips_blank_lines=False)
        return QuestionTexts(Questioner(tokenizer, chat), question.answers[0], rule, cases, shorts)
