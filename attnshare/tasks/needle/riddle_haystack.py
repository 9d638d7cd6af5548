"""Build a haystack whose needles are of a kind other than the literal one. Stored rows replay through this.

seed          the riddles
[seed, 1]     the filler
[seed, 4]     the rivals that a condition adds
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from attnshare.errors import AttnshareError
from attnshare.model.thinking import places_of_code, with_thought
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import SINK, Ids, Prompt, Reads, Span
from attnshare.question import SLOT
from attnshare.results.task_designs import ORDERED_KINDS
from attnshare.tasks.filler_slots import PADDING, filled, filled_within, pieces_for
from attnshare.tasks.needle.filler import neutral_pieces
from attnshare.tasks.needle.haystack import context_end
from attnshare.tasks.needle.kinds import KINDS, Riddle, Statement
from attnshare.tasks.needle.links import NAMES
from attnshare.tasks.needle.recipe import NEUTRAL, Recipe
from attnshare.tasks.needle.wording import NeedleWording
from attnshare.tasks.task import Row
from attnshare.text import Part, Text

HOP = "gold "  # with its number, this names the span of one record of a two-hop needle
ANSWER_ROOM = 24  # tokens of the window that are left for the answer
Placed = tuple[int, Statement]  # with the index of its riddle


class RiddleHaystack:
    def __init__(self, tokenizer: PromptTokenizer, wording: NeedleWording, recipe: Recipe, chat: bool = False) -> None:
        self.tokenizer, self.wording, self.recipe, self.chat = tokenizer, wording, recipe, chat
        self.kind = KINDS[recipe.kind]
        self.name = f"the {recipe.condition} {recipe.kind} haystack of seed {recipe.seed} and length {recipe.length:,}"
        if tokenizer.window and recipe.length > tokenizer.window:
            raise AttnshareError(
                f"{tokenizer.name} has a {tokenizer.window:,}-token window; "
                f"length {recipe.length:,} does not fit. Lower it."
            )
        self.riddles = self._draw_riddles()
        self.in_short = [
            (i, stated) for i, riddle in enumerate(self.riddles) for stated in self.kind.statements(riddle)
        ]
        self.pieces = pieces_for(tokenizer, self._filler(), recipe.length)
        rivals = list(self._added_rivals())
        self.pieces = self.pieces[: max(len(self.pieces) - len(rivals), 0)]  # each takes the place of a look-alike
        self.in_long = self.in_short + rivals

    def _draw_riddles(self) -> list[Riddle]:
        """Draw the needles. A single one gets 1 to 4 others as its distractors, as the published needle does."""
        kind, rng = self.kind, np.random.default_rng(self.recipe.seed)
        count = self.recipe.needles if self.recipe.needles > 1 else 1 + int(rng.integers(1, 5))
        subjects, helpers = _distinct(rng, kind.subjects, count), _distinct(rng, NAMES, count)
        values = _distinct(rng, kind.answers, 3 * count if self.recipe.kind in ORDERED_KINDS else count)
        riddles = []
        for index in range(count):
            earlier = values[count + index :: count][: int(rng.integers(1, 3))]
            riddles.append(Riddle(subjects[index], values[index], kind.draw_depth(rng), helpers[index], earlier))
        if self.recipe.depth is not None:
            riddles[0] = replace(riddles[0], depth=self.recipe.depth)
        return riddles

    def _unused(self, words: Sequence[str]) -> list[str]:
        used = {word for one in self.riddles for word in (one.subject, one.answer, one.helper, *one.earlier)}
        return [word for word in words if word not in used]

    def _filler(self) -> Iterator[str]:
        """Yield neutral filler, or else look-alikes: the statements of riddles that nobody asks."""
        if self.recipe.condition in NEUTRAL:
            yield from neutral_pieces(self.wording, self.recipe.filler, self.recipe.seed)
        rng = np.random.default_rng([self.recipe.seed, 1])
        choices = [self._unused(words) for words in (self.kind.subjects, self.kind.answers, NAMES)]
        while True:
            subject, answer, helper = (words[int(rng.integers(len(words)))] for words in choices)
            statements = self.kind.statements(Riddle(subject, answer, 0.0, helper, ()))
            yield statements[int(rng.integers(len(statements)))].text

    def _added_rivals(self) -> Iterator[Placed]:
        """Under `conflict` each needle gets one rival. Under `competing` it gets as many as chance would give it."""
        if self.recipe.condition not in ("conflict", "competing"):
            return
        rng = np.random.default_rng([self.recipe.seed, 4])
        values = self._unused(self.kind.answers)
        for index, riddle in enumerate(self.riddles[: self.recipe.needles]):
            count = 1 if self.recipe.n_planted else rng.binomial(len(self.pieces), 1 / len(self.kind.subjects))
            for value in (values[i] for i in rng.integers(len(values), size=count)):
                depth = rng.uniform(0, riddle.depth if self.recipe.kind in ORDERED_KINDS else 1)
                yield index, Statement(self.kind.stated(riddle, value), depth, "rivals", value)

    def rival_values(self, index: int) -> list[str]:
        return [stated.value for owner, stated in self.in_long if owner == index and stated.role == "rivals"]

    def columns(self, index: int) -> Row:
        riddle = self.riddles[index]
        return {
            "depth": riddle.depth,
            "distractors": len(self.riddles) - 1,
            "rivals": len(self.rival_values(index)),
            "key": riddle.subject,
            "value": riddle.answer,
        }

    def long(self, index: int) -> Prompt:
        answers = [self.riddles[index].answer]
        if self.recipe.n_planted:
            answers += self.rival_values(index)
        text = self._text(index, self.in_long, self.pieces)
        prompt = self._prompt(f"needle {index}", text, answers, self.recipe.length)
        return prompt.with_changes(context_end=context_end(prompt))

    def answers_with_rivals(self, index: int) -> tuple[Ids, ...]:
        answers = [self.riddles[index].answer, *self.rival_values(index)]
        return self._prompt("", self._text(index, self.in_short, []), answers, 0).answers

    def short(self, index: int) -> Prompt:
        text = self._text(index, self.in_short, [])
        return self._prompt(f"the short prompt of needle {index}", text, [self.riddles[index].answer], 0)

    def _text(self, index: int, statements: Sequence[Placed], pieces: Sequence[str]) -> Text:
        """Write the statements in the order of their depths, with a slot for filler on both sides of each."""
        statements = sorted(statements, key=lambda placed: placed[1].depth)
        parts: list[Part] = [self.wording.prefix, (SLOT, "slots")]
        for owner, stated in statements:
            parts += [(stated.text, stated.role if owner == index else "distractors"), (SLOT, "slots")]
        subject = self.riddles[index].subject
        parts.append(f"\nQuestion: {self.kind.question.format(subject=subject)}")
        lead_in = self.kind.lead_in.format(subject=subject)
        text = self.tokenizer.framed(parts, self.chat, lead_in if self.chat else f" Answer: {lead_in}")

        slots, depths = text.spans["slots"], [stated.depth for _, stated in statements]
        if self.tokenizer.window is None or not pieces:
            return filled(text, slots, pieces, depths)
        if self.recipe.length + self.tokenizer.count(text) > self.tokenizer.window:
            self.tokenizer.warn_once(
                f"At length {self.recipe.length:,} the filler is capped, so that the whole prompt fits the window of "
                f"{self.tokenizer.name}. The n_tokens column has the true size."
            )
        most_tokens = self.tokenizer.window - self.tokenizer.room_for_thought - ANSWER_ROOM
        return filled_within(self.tokenizer, text, slots, pieces, depths, most_tokens)

    def _prompt(self, name: str, text: Text, answers: Sequence[str], length: int) -> Prompt:
        places = {label: text.spans[label] for label in ("needle", "distractors", "rivals") if label in text.spans}
        if filler := [text.spans[label][0] for label in text.spans if label.startswith(PADDING)]:
            places["filler"] = filler
        if len(places["needle"]) > 1:
            places |= {f"{HOP}{hop}": [place] for hop, place in enumerate(places["needle"])}
        gap = self.tokenizer.gap(text, self.chat)
        tokens = self.tokenizer.tokens(replace(text, spans=places), [gap + answer for answer in answers])
        self.tokenizer.require_known(tokens.answers[0], answers[0])
        masked: Span = tokens.spans.get("filler", ()) if self.recipe.condition == "masked" else ()
        prompt = Prompt(
            name=f"{name} in {self.name}",
            ids=tokens.ids,
            spans=tokens.spans | SINK,
            masked=masked,
            answers=tokens.answers,
            nominal_length=length,
            reads=Reads(deciding=self.tokenizer.deciding(tokens.answers[0])),
        )
        return with_thought(self.tokenizer, prompt, answers[:1], places_of_code)


def _distinct(rng: np.random.Generator, words: Sequence[str], count: int) -> list[str]:
    return [words[index] for index in rng.choice(len(words), count, replace=False)]
