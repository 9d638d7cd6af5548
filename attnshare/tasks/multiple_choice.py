"""Multiple choice across a gap: the problem, then masked tokens, visible text or whitespace, then the options.

The masked gap is the published experiment. The visible ones are its controls: they tell the cost
of distance from the cost of having something there.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from attnshare.errors import AttnshareError
from attnshare.files import column_name, records
from attnshare.prompt import Ids, Prompt, Read
from attnshare.tasks.encoding import Encoder, Part
from attnshare.tasks.settings import Count, InputFile, Several, Whole, choice
from attnshare.tasks.share import SINK, contrast
from attnshare.tasks.task import FLAG, WHOLE, Row, Task, Unit, first, haystack_number, ids_digest
from attnshare.tasks.wording import SENTENCE

TAIL = (
    "\n# Question\nChoose the option that best satisfies the problem description.\n1. {}\n2. {}\n3. {}\n4. {}\n"
    "Give only the number for the correct option.\n# Answer\nThe correct option is"
)
DIGITS, MOST_DECODED = "1234", 8
CHOICE_COLUMNS = ([f"choice{i}" for i in range(4)], [f"choice{i}" for i in range(1, 5)], list("abcd"))


@dataclass(frozen=True)
class Question:
    text: str
    choices: tuple[str, ...]
    answer: int  # from 1, as the prompt counts


def read_questions(path: Path) -> list[Question]:
    questions = []
    for line, row in records(path, ("question", "answer"), lambda name: column_name(name).replace("_", "")):
        choices = row.get("choices") or next(([row[c] for c in cs] for cs in CHOICE_COLUMNS if set(cs) <= set(row)), [])
        if not isinstance(choices, list) or len(choices) != 4 or any(c is None or c == "" for c in choices):
            raise AttnshareError(
                f"{path}, line {line}: expected four choices, as choice0 to choice3, A to D or a list."
            )
        if not str(row.get("question") or "").strip():
            raise AttnshareError(f"{path}, line {line}: the question is missing.")
        mark = re.sub(r"[.,]0+$", "", str(row.get("answer")).strip().upper())
        if len(mark) != 1 or mark not in "0123ABCD" or (mark.isdigit() and "choice4" in row):
            raise AttnshareError(
                f"{path}, line {line}: the answer is {row.get('answer')!r}. Give a letter from A to D, or a number "
                "from 0 to 3 with the choices counted from 0."
            )
        answer = "0123ABCD".index(mark) % 4 + 1
        questions.append(Question(str(row["question"]), tuple(map(str, choices)), answer))
    return questions


class MultipleChoice(Task):
    name = "multiple_choice"
    columns = {**dict.fromkeys(["question", "gap", "answer", "choice"], WHOLE), "empty": FLAG}
    identity = ("question", "gap")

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
                series, per_batch = (1, 1) if visible else (0, 8)
                units.append(Unit(series, index, len(cells), visible + 80 + 90 * len(cells), question, per_batch))
        return units

    def _prompts(self, encoder: Encoder, unit: Unit, cells: Sequence[tuple[str, int]]) -> Iterator[Prompt]:
        question, chat = unit.item, encoder.chats(self.chat_template)
        before, after = encoder.frame(chat)
        parts: list[Part] = ["# Problem Description\n", (question.text, "needle"), "\n# Others\n"]
        head, spans = encoder.bare(parts, len(before))
        head, tail = before + head, encoder.piece(TAIL.format(*question.choices)) + after
        for condition, gap in cells:
            yield Prompt(
                name=f"question {unit.index} with a {condition} gap of {gap:,}",
                ids=head + _gap(encoder, condition, gap) + tail,
                spans=spans | SINK,
                hidden=(range(len(head), len(head) + gap),) if gap and condition == "masked" else (),
                answers=(encoder.answer(str(question.answer), chat),),
                decode=MOST_DECODED,
                stop=encoder.containing(DIGITS),
            )

    def check(self, encoder: Encoder, units: Sequence[Unit]) -> None:
        for unit in units:
            for prompt in self._prompts(encoder, unit, self._cells(unit.index)[-1:]):
                prompt.require_fit(encoder.name, encoder.window)

    def measure(self, encoder: Encoder, units: Sequence[Unit], read: Read) -> list[Row]:
        prompts = [list(self._prompts(encoder, unit, [("masked", 0), *self._cells(unit.index)])) for unit in units]
        readings, rows = iter(read([prompt for own in prompts for prompt in own])), []
        for unit, own in zip(units, prompts, strict=True):
            short = next(readings)
            for (condition, gap), prompt in zip(self._cells(unit.index), own[1:], strict=True):
                long = next(readings)
                output = encoder.text(long.decoded)
                picked = next((int(character) for character in output if character in DIGITS), None)
                rows.append(
                    {
                        **contrast(short, long),
                        "unit": unit.id,
                        "haystack": haystack_number(unit.item.text, unit.item.choices),
                        "question": unit.index,
                        "condition": condition,
                        "gap": gap,
                        "n_tokens": len(prompt.ids),
                        "ids_sha256": ids_digest(prompt.ids),
                        "chat_template": encoder.chats(self.chat_template),
                        "answer": unit.item.answer,
                        "choice": picked,
                        "correct": picked == unit.item.answer,
                        "empty": picked is None,
                    }
                )
        return rows


def _gap(encoder: Encoder, condition: str, n: int) -> Ids:
    """Exactly n tokens. Spaces are repeated as tokens, since a tokenizer would merge them as text."""
    pattern = encoder.piece(" ")[-1:] if condition == "whitespace" else encoder.piece(SENTENCE)
    if not pattern:
        raise AttnshareError(f"The tokenizer of {encoder.name} has no token for a space. Drop the whitespace gap.")
    return (pattern * (n // len(pattern) + 1))[:n]
