"""What the two tasks of Lost in the Middle share: one gold item moves through a list of others.

Each question has three kinds of prompt. The gold item alone gives `lp_short`. The gold item among
three others chooses the heads, since alone it would favour heads that look everywhere. The cases
are decoded and scored.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Discriminator, Tag, model_validator

from attnshare.prompt import Prompt, Read, Reading
from attnshare.tasks.encoding import Encoder, Part, text_of
from attnshare.tasks.settings import Count, Several, Whole, choice
from attnshare.tasks.share import SINK, TOP_K, contrast, ranked_heads, share
from attnshare.tasks.task import FLAG, REAL, TEXT, WHOLE, Row, Task, Unit, ids_digest

Positions = Annotated[
    Annotated[Several[Whole], Tag("[all]")] | Annotated[dict[Count, Several[Whole]], Tag("[by size]")],
    Discriminator(lambda value: "[by size]" if isinstance(value, dict) else "[all]"),
]
CHOOSER_OTHERS = 3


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
class Case:
    condition: str
    items: tuple[Any, ...]
    position: int | None
    recall: bool | None = None

    @property
    def query_aware(self) -> bool:
        return self.condition == "query_aware"


class PositionTask(Task):
    columns = {
        **dict.fromkeys(["question", "size", "position"], WHOLE),
        **dict.fromkeys(["empty", "recall", "gold_first", "gold_first_short"], FLAG),
        "share_distractors": REAL,
        "source": TEXT,
        "output": TEXT,
    }
    identity = ("source", "size", "position", "question")
    stop_at: ClassVar[str] = ""  # characters after which nothing more is scored

    sizes: Several[Count]
    positions: Positions | None = None
    conditions: Several[Annotated[str, choice("standard", "query_aware")]] = ("standard",)
    trials: Count | None = None
    max_new_tokens: Count = 100
    chat_template: bool | None = None
    keep_outputs: bool = True

    @abstractmethod
    def parts(self, question: Question, items: Sequence[tuple[Any, str]], query_aware: bool) -> list[Part]:
        """The prompt for these items, each with the name of its span."""

    @abstractmethod
    def is_correct(self, question: Question, output: str) -> bool: ...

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

    def cases(self, question: Question) -> list[Case]:
        return [Case("oracle", (question.gold,), 0)] + [
            _with_gold(condition, question, self.others_at(question, size), position)
            for condition in self.conditions
            for size in self.sizes
            for position in self.positions_at(size)
        ]

    def unit(self, index: int, question: Question, characters_a_token: float) -> Unit:
        cases = self.cases(question)
        characters = sum(len(text_of(self._parts(question, case))) for case in cases)
        return Unit(0, index, len(cases), int(characters / characters_a_token), question, per_batch=2)

    def _parts(self, question: Question, case: Case) -> list[Part]:
        named = [(item, "needle" if i == case.position else f"item {i}") for i, item in enumerate(case.items)]
        return self.parts(question, named, case.query_aware)

    def prompt(self, encoder: Encoder, unit: Unit, case: Case, decode: bool = True) -> Prompt:
        chat = encoder.chats(self.chat_template)
        ids, spans = encoder.encode(self._parts(unit.item, case), chat)
        return Prompt(
            name=f"question {unit.index} ({case.condition}, {len(case.items)} items)",
            ids=ids,
            spans=spans | SINK if case.position is not None else {},
            answers=(encoder.answer(unit.item.answers[0], chat),),
            decode=self.max_new_tokens if decode else 0,
            stop=encoder.containing(self.stop_at) if decode and self.stop_at else frozenset(),
        )

    def check(self, encoder: Encoder, units: Sequence[Unit]) -> None:
        encoder.chats(self.chat_template)
        for unit in units if encoder.window else ():
            cases = self.cases(unit.item) + [case for pair in self._shorts(unit.item).values() for case in pair]
            for case in sorted(cases, key=lambda case: -len(text_of(self._parts(unit.item, case)))):
                prompt = self.prompt(encoder, unit, case)
                prompt.require_fit(encoder.name, encoder.window)
                if encoder.window and prompt.n_tokens < 0.95 * encoder.window:
                    break  # the rest have less text

    def _shorts(self, question: Question) -> dict[bool, tuple[Case, Case]]:
        """The gold item alone and among three others, for each wording of the prompt that is in use."""
        if question.gold is None:
            return {}
        others = question.others[:CHOOSER_OTHERS]
        # A fixed place would favour the heads that look at that place.
        position = int(np.random.default_rng([self.seed, question.haystack, 1]).integers(len(others) + 1))
        return {
            c == "query_aware": (_with_gold(c, question, (), 0), _with_gold(c, question, others, position))
            for c in {"standard", *self.conditions}
        }

    def measure(self, encoder: Encoder, units: Sequence[Unit], read: Read) -> list[Row]:
        plan = []
        for unit in units:
            shorts = {
                aware: [self.prompt(encoder, unit, case, decode=False) for case in pair]
                for aware, pair in self._shorts(unit.item).items()
            }
            plan += [
                (unit, case, [self.prompt(encoder, unit, case), *shorts.get(case.query_aware, ())])
                for case in self.cases(unit.item)
            ]
        readings = iter(read([prompt for _, _, prompts in plan for prompt in prompts]))
        return [self._row(encoder, unit, case, own[0], [next(readings) for _ in own]) for unit, case, own in plan]

    def _row(self, encoder: Encoder, unit: Unit, case: Case, prompt: Prompt, readings: Sequence[Reading]) -> Row:
        long, *shorts = readings
        output = encoder.text(long.decoded)
        output = output.split(self.stop_at)[0] if self.stop_at else output
        row = {
            "unit": unit.id,
            "haystack": unit.item.haystack,
            "question": unit.index,
            "condition": case.condition,
            "source": unit.item.source,
            "size": len(case.items),
            "position": case.position,
            "recall": case.recall,
            "n_tokens": len(prompt.ids),
            "ids_sha256": ids_digest(prompt.ids),
            "chat_template": encoder.chats(self.chat_template),
            "lp_long": long.log_probs[0],
            "correct": self.is_correct(unit.item, output),
            "empty": not output.strip(),
            "output": output if self.keep_outputs else None,
        }
        if shorts:
            row |= contrast(shorts[0], long, chooser=shorts[1])
        if shorts and case.position is not None:
            heads = ranked_heads(shorts[1])[:TOP_K]
            on_others, on_others_short = (
                [share(reading, heads, span) for span in reading.mass if span.startswith("item")]
                for reading in (long, shorts[1])
            )
            row["share_distractors"] = sum(on_others)
            row["gold_first"] = row["share"] > max(on_others, default=0)
            row["gold_first_short"] = row["share_short"] > max(on_others_short, default=0)
        return row


def _with_gold(condition: str, question: Question, others: tuple[Any, ...], position: int) -> Case:
    return Case(condition, (*others[:position], question.gold, *others[position:]), position)


def joined(parts: Sequence[Part], separator: str) -> list[Part]:
    return [piece for part in parts for piece in (separator, part)][1:]
