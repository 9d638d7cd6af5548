"""Multiple choice across a gap: the problem, then masked tokens, visible text or whitespace, then the options.

The masked gap is the published experiment. The visible ones are its controls: they tell the cost
of distance from the cost of having something there.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile
from pathlib import Path
from string import ascii_lowercase
from typing import Annotated

from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer, Text
from attnshare.prompt import Ids, Prompt, Read
from attnshare.readers.files import Record, column_name, listed, records
from attnshare.tasks.contrast import SINK, contrast
from attnshare.tasks.needle.wording import SENTENCE
from attnshare.tasks.settings import Count, InputFile, Several, Whole, choice
from attnshare.tasks.task import FLAG, WHOLE, Measure, Row, Task, Unit, first, haystack_number, ids_digest

TAIL = (
    "\n# Question\nChoose the option that best satisfies the problem description.\n{}\n"
    "Give only the number for the correct option.\n# Answer\nThe correct option is"
)
DIGITS, MOST_DECODED = "123456789", 8


@dataclass(frozen=True)
class Question:
    text: str
    choices: tuple[str, ...]
    answer: int  # from 1, as the prompt counts

    @property
    def digits(self) -> str:
        """Any of these settles the choice. Past nine options, a number may go on."""
        return DIGITS[: len(self.choices)] if len(self.choices) <= len(DIGITS) else ""

    def picked(self, output: str) -> int | None:
        numbers = map(int, re.findall("[0-9]" if self.digits else "[0-9]+", output))
        return next((number for number in numbers if 1 <= number <= len(self.choices)), None)


def _choices(row: Record) -> tuple[list[object], bool]:
    """A row's options, and whether its columns count from 1."""
    if given := row.get("choices") or row.get("options"):
        return own if isinstance(own := listed(given), list) else [], False
    for stem, start in (("choice", 0), ("choice", 1), ("option", 0), ("option", 1), ("", 0)):
        for marks in (map(str, count(start)) if stem else (), ascii_lowercase):
            if names := list(takewhile(row.__contains__, (stem + mark for mark in marks))):
                choices = [row[name] for name in names]
                while choices and choices[-1] in (None, ""):  # this question has fewer than the file has columns
                    choices.pop()
                return choices, names[0].endswith("1")
    return [], False


def _field(name: str) -> str:
    return column_name(name).replace("_", "")


def has_choices(row: Record) -> bool:
    return len(_choices({_field(name): value for name, value in row.items()})[0]) > 1


def read_questions(path: Path) -> list[Question]:
    questions = []
    for where, row in records(path, ("question", "answer"), _field):
        choices, from_one = _choices(row)
        if len(choices) < 2 or any(choice in (None, "") for choice in choices):
            raise AttnshareError(
                f"{path}, {where}: expected two choices or more, with none blank before the last, as choice0, "
                "choice1, ..., as A, B, ..., or as a list."
            )
        if not str(row.get("question") or "").strip():
            raise AttnshareError(f"{path}, {where}: the question is missing.")
        letters, mark = (
            list(ascii_lowercase[: len(choices)]),
            re.sub(r"[.,]0+$", "", str(row.get("answer")).strip().lower()),
        )
        marks = letters if mark in letters or from_one else list(map(str, range(len(choices))))
        if mark not in marks:
            raise AttnshareError(
                f"{path}, {where}: the answer is {row.get('answer')!r}. Give a letter from A to {letters[-1].upper()}, "
                f"or a number from 0 to {len(choices) - 1} with the choices counted from 0."
            )
        questions.append(Question(str(row["question"]), tuple(map(str, choices)), marks.index(mark) + 1))
    return questions


class MultipleChoice(Task):
    name = "multiple_choice"
    columns = {**dict.fromkeys(["question", "gap", "answer", "choice", "options"], WHOLE), "empty": FLAG}
    identity = ("question", "gap")
    axes = ("gap",)

    data: InputFile
    gaps: Several[Whole] = (0, 3750, 7500, 15000, 30000)
    conditions: Several[Annotated[str, choice("masked", "text", "whitespace")]] = ("masked",)
    trials: Count | None = None
    control_trials: Count | None = None  # visible gaps cost their full length, so they may run on fewer questions
    chat_template: bool | None = None

    def _cells(self, index: int) -> list[tuple[str, int]]:
        controlled = self.control_trials is None or index < self.control_trials
        return [(c, gap) for c in self.conditions if c == "masked" or controlled for gap in self.gaps]

    def units(self) -> list[Unit]:
        units = []
        for index, question in enumerate(first(read_questions(self.data), self.trials, self.data)):
            if cells := self._cells(index):
                visible = len({condition for condition, _ in cells} - {"masked"}) * max(self.gaps)
                series, per_group = (1, 1) if visible else (0, 8)
                units.append(
                    Unit(series, index, len(cells), visible + 80 + 90 * len(cells), question, per_group, visible)
                )
        return units

    def _prompts(self, tokenizer: PromptTokenizer, unit: Unit, cells: Sequence[tuple[str, int]]) -> Iterator[Prompt]:
        question, chat = unit.item, tokenizer.chats(self.chat_template)
        problem = Text.of(["# Problem Description\n", (question.text, "needle"), "\n# Others\n"])
        head = tokenizer.tokens(replace(problem, opening=tokenizer.frame(chat)[0]))
        options = "\n".join(f"{number}. {text}" for number, text in enumerate(question.choices, 1))
        tail, answers = tokenizer.ending(TAIL.format(options), chat, [str(question.answer)])
        for condition, gap in cells:
            name = f"question {unit.index} with a {condition} gap of {gap:,}"
            masked = (range(len(head.ids), len(head.ids) + gap),) if gap and condition == "masked" else ()
            ids = head.ids + _gap(tokenizer, condition, gap) + tail
            prompt = tokenizer.decoding(name, ids, MOST_DECODED, question.digits, masked)
            yield replace(prompt, spans=head.spans | SINK, answers=answers, deciding=tokenizer.deciding(answers[0]))

    def check(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Sequence[Unit]:
        for unit in units:
            for prompt in self._prompts(tokenizer, unit, self._cells(unit.index)[-1:]):
                prompt.require_fit(tokenizer.name, tokenizer.window)
        return units

    def prepare(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Measure:
        prompts = [list(self._prompts(tokenizer, unit, [("masked", 0), *self._cells(unit.index)])) for unit in units]
        chat = tokenizer.chats(self.chat_template)

        def measure(read: Read) -> list[Row]:
            readings, rows = iter(read([prompt for own in prompts for prompt in own])), []
            for unit, own in zip(units, prompts, strict=True):
                short, question = next(readings), unit.item
                for (condition, gap), prompt in zip(self._cells(unit.index), own[1:], strict=True):
                    long = next(readings)
                    picked = question.picked(tokenizer.said(long.decoded))
                    row = {
                        "unit": unit.id,
                        "haystack": haystack_number(question.text, question.choices),
                        "question": unit.index,
                        "condition": condition,
                        "gap": gap,
                        "n_tokens": len(prompt.ids),
                        "ids_sha256": ids_digest(prompt.ids),
                        "chat_template": chat,
                        "options": len(question.choices),
                        "answer": question.answer,
                        "choice": picked,
                        "correct": picked == question.answer,
                        "correct_short": question.picked(tokenizer.said(short.decoded)) == question.answer,
                        "empty": picked is None,
                        "retokenized": tokenizer.differs_from_format_1(
                            prompt.answers[0], str(question.answer), chat, chat
                        ),
                    }
                    rows.append(contrast(short, long) | row)
            return rows

        return measure


def _gap(tokenizer: PromptTokenizer, condition: str, n: int) -> Ids:
    """Exactly n tokens. Spaces are repeated as tokens, since a tokenizer would merge them as text."""
    pattern = tokenizer.piece(" ")[-1:] if condition == "whitespace" else tokenizer.piece(SENTENCE)
    if not pattern:
        raise AttnshareError(f"The tokenizer of {tokenizer.name} has no token for a space. Drop the whitespace gap.")
    return (pattern * (n // len(pattern) + 1))[:n]
