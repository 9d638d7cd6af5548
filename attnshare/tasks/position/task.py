"""What the two tasks of *Lost in the Middle* have in common: one gold item moves through a list of others."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Discriminator, Tag, model_validator

from attnshare.model.tokenizer import PromptTokenizer
from attnshare.question import Document, Question
from attnshare.questions.prompts import SHORT_PROMPT
from attnshare.results.column import Holds
from attnshare.results.task_designs import ORACLE, POSITION_CONDITIONS
from attnshare.tasks.question_task import QuestionTask, UnitQuestion
from attnshare.tasks.settings import Count, Several, Whole, choice
from attnshare.tasks.task import Unit

FRAME_CHARACTERS, HEADER_CHARACTERS = 150, 22  # about so many stand around the list, and before each of its items
# One list for every size, or a list for each.
Positions = Annotated[
    Annotated[Several[Whole], Tag("[all]")] | Annotated[dict[Count, Several[Whole]], Tag("[by size]")],
    Discriminator(lambda value: "[by size]" if isinstance(value, dict) else "[all]"),
]


class PositionTask(QuestionTask):
    """The question of a unit has its gold item and then the others. Its label `source` says where those come from."""

    holds = (Holds.POSITIONS,)
    identity = ("source", "size", "position", "question")
    known_conditions = POSITION_CONDITIONS
    axes = ("size", "position")
    design = "position"

    sizes: Several[Count]
    positions: Positions | None = None
    conditions: Several[Annotated[str, choice("standard", "query_aware")]] = ("standard",)
    max_new_tokens: Count = 100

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

    def others_at(self, item: UnitQuestion, size: int) -> Sequence[Document]:
        """Choose the items that stand beside the gold in a list of this size."""
        return _others(item.question)[: size - 1]

    def lists(self, item: UnitQuestion) -> list[Question]:
        """List the versions of a question, each of which is a trial."""
        question, gold = item.question, item.question.golds
        versions = [listed(question, ORACLE.name, gold)]
        for condition in self.conditions:
            for size in self.sizes:
                others = self.others_at(item, size)
                for position in self.positions_at(size):
                    versions.append(listed(question, condition, [*others[:position], *gold, *others[position:]]))
        return versions

    def unit(self, index: int, item: UnitQuestion, characters_a_token: float) -> Unit:
        sizes = []
        for version in self.lists(item):
            characters = sum(HEADER_CHARACTERS + len(item.title) + len(item.text) for item in version.documents)
            sizes.append(int((FRAME_CHARACTERS + characters) / characters_a_token))
        return Unit(0, index, len(sizes), sum(sizes), item, per_group=2, length=max(sizes))

    def in_each_condition(self, tokenizer: PromptTokenizer, item: UnitQuestion) -> list[Question]:
        return self.lists(item)

    def short_versions(self, tokenizer: PromptTokenizer, item: UnitQuestion) -> tuple[Question, Question] | None:
        question = item.question.with_labels(condition=SHORT_PROMPT)
        if not question.golds:  # a retriever has found nothing with an answer
            return None
        return question.with_documents(question.golds), self.among_distractors(item, question, _others(question))


def _others(question: Question) -> list[Document]:
    return [document for document in question.documents if not document.is_gold]


def listed(question: Question, condition: str, items: Sequence[Document]) -> Question:
    """Give a question these items in this order, and label it with their number and the gold's position."""
    position = next((place for place, item in enumerate(items) if item.is_gold), None)
    return question.with_documents(items).with_labels(condition=condition, size=len(items), position=position)
