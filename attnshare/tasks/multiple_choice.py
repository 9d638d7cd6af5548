"""Multiple choice across a gap: first the problem, then masked tokens, visible text or spaces, and then the options.

The masked gap is the published experiment. The visible gaps are its controls. They tell the cost of distance from the
cost of having something there.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer, StopAt
from attnshare.prompt import SINK, Changes, Decoding, Ids, Prompt, Reads
from attnshare.readers.data.questions import read_multiple_choice
from attnshare.reading import Reading
from attnshare.results.column import Holds
from attnshare.results.task_designs import GAP_CONDITIONS
from attnshare.rounds import Step
from attnshare.tasks.contrast import contrast
from attnshare.tasks.needle.wording import SENTENCE
from attnshare.tasks.settings import Count, Fields, InputData, Several, Whole, choice
from attnshare.tasks.task import Measure, Reader, Row, Task, Unit, first, haystack_number, ids_digest
from attnshare.text import Text

TAIL = (
    "\n# Question\nChoose the option that best satisfies the problem description.\n{}\n"
    "Give only the number for the correct option.\n# Answer\nThe correct option is"
)
DIGITS = "123456789"
MOST_DECODED = 8
Cell = tuple[str, int]  # a condition and a gap
NO_GAP = ("masked", 0)


def picked_number(reply: str, n_options: int) -> int | None:
    """Find the first number in a reply that names an option. Options count from 1."""
    numbers = map(int, re.findall("[0-9]" if n_options <= len(DIGITS) else "[0-9]+", reply))
    return next((number for number in numbers if 1 <= number <= n_options), None)


class MultipleChoice(Task):
    name = "multiple_choice"
    holds = (Holds.GAPS,)
    identity = ("question", "gap")
    known_conditions = GAP_CONDITIONS
    axes = ("gap",)
    design = "gap"

    data: InputData
    gaps: Several[Whole] = (0, 3750, 7500, 15000, 30000)
    conditions: Several[Annotated[str, choice("masked", "text", "whitespace")]] = ("masked",)
    trials: Count | None = None
    control_trials: Count | None = None  # a visible gap costs its full length, so it may run on fewer questions
    chat_template: bool | None = None
    fields: Fields = {}

    def _cells(self, index: int) -> list[Cell]:
        """List the trials of one question."""
        has_controls = self.control_trials is None or index < self.control_trials
        conditions = [condition for condition in self.conditions if condition == "masked" or has_controls]
        return [(condition, gap) for condition in conditions for gap in self.gaps]

    def units(self) -> list[Unit]:
        units = []
        for index, question in enumerate(first(read_multiple_choice(self.data, self.fields), self.trials, self.data)):
            cells = self._cells(index)
            if not cells:
                continue
            visible = len({condition for condition, _ in cells} - {"masked"}) * max(self.gaps)
            series, per_group = (1, 1) if visible else (0, 8)
            units.append(Unit(series, index, len(cells), visible + 80 + 90 * len(cells), question, per_group, visible))
        return units

    def _prompts(self, tokenizer: PromptTokenizer, unit: Unit, cells: Sequence[Cell]) -> list[Prompt]:
        question, chat = unit.item, tokenizer.uses_chat(self.chat_template)
        problem = Text.of(["# Problem Description\n", (question.text, "needle"), "\n# Others\n"])
        head = tokenizer.tokens(replace(problem, opening=tokenizer.surrounding(chat)[0]))
        options = "\n".join(f"{number}. {text}" for number, text in enumerate(question.choices, 1))
        tail, answers = tokenizer.ending(TAIL.format(options), chat, [str(question.right_option + 1)])
        # The first digit settles the choice. Past nine options, a number may go on.
        n_options = len(question.choices)
        is_settled = StopAt(tokenizer, tuple(DIGITS[:n_options])) if n_options <= len(DIGITS) else None
        return [
            Prompt(
                name=f"question {unit.index} with a {condition} gap of {gap:,}",
                ids=head.ids + _gap(tokenizer, condition, gap) + tail,
                spans=head.spans | SINK,
                masked=(range(len(head.ids), len(head.ids) + gap),) if gap and condition == "masked" else (),
                answers=answers,
                changes=Changes(context_end=len(head.ids) + gap if gap else None),
                nominal_length=gap,
                reads=Reads(deciding=tokenizer.deciding(answers[0])),
                decoding=Decoding(most_tokens=MOST_DECODED, stop=tokenizer.end_of_turn, is_finished=is_settled),
            )
            for condition, gap in cells
        ]

    def check(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Sequence[Unit]:
        if tokenizer.think:
            raise AttnshareError(
                "Multiple-choice rows follow a published protocol with no thought, so think must be 0."
            )
        for unit in units:
            (longest,) = self._prompts(tokenizer, unit, self._cells(unit.index)[-1:])
            longest.require_fit(tokenizer.name, tokenizer.window)
        return units

    def prepare(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Measure:
        by_unit = [self._prompts(tokenizer, unit, [NO_GAP, *self._cells(unit.index)]) for unit in units]

        def measure(_: Reader) -> Step[list[Row]]:
            readings = iter((yield [prompt for prompts in by_unit for prompt in prompts]))
            rows = []
            for unit, prompts in zip(units, by_unit, strict=True):
                short = next(readings)
                for cell, prompt in zip(self._cells(unit.index), prompts[1:], strict=True):
                    rows.append(self._row(tokenizer, unit, cell, prompt, short, next(readings)))
            return rows

        return measure

    def _row(
        self, tokenizer: PromptTokenizer, unit: Unit, cell: Cell, prompt: Prompt, short: Reading, long: Reading
    ) -> Row:
        options, answer = unit.item.choices, unit.item.right_option + 1
        chat = tokenizer.uses_chat(self.chat_template)
        picked = picked_number(tokenizer.reply_text(long.decoded), len(options))
        return contrast(short, long) | {
            "unit": unit.id,
            "haystack": haystack_number(unit.item.text, options),
            "question": unit.item.id,
            "condition": cell[0],
            "gap": cell[1],
            "n_tokens": len(prompt.ids),
            "ids_sha256": ids_digest(prompt.ids),
            "chat_template": chat,
            "options": len(options),
            "answer": answer,
            "choice": picked,
            "correct": picked == answer,
            "correct_short": picked_number(tokenizer.reply_text(short.decoded), len(options)) == answer,
            "empty": picked is None,
        }


def _gap(tokenizer: PromptTokenizer, condition: str, n: int) -> Ids:
    """Make a gap of exactly n tokens. Spaces are repeated as tokens, since a tokenizer would merge them as text."""
    pattern = tokenizer.piece(" ")[-1:] if condition == "whitespace" else tokenizer.piece(SENTENCE)
    if not pattern:
        raise AttnshareError(f"The tokenizer of {tokenizer.name} has no token for a space. Drop the whitespace gap.")
    return (pattern * (n // len(pattern) + 1))[:n]
