"""One needle trial: its two prompts, the steering that it may get, and its row."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from attnshare.errors import AttnshareError
from attnshare.judging.thoughts import settled_outcome
from attnshare.model.attributing import at_deciding_token
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Edit, Prompt, Spans
from attnshare.reading import Read, Reading
from attnshare.results.folder import WRITTEN, mass_column
from attnshare.results.task_designs import LITERAL
from attnshare.rounds import Step
from attnshare.share import TOP_K
from attnshare.tasks.contrast import contrast
from attnshare.tasks.needle.bold import in_either_form, with_bold_answers
from attnshare.tasks.needle.haystack import Haystack, context_end
from attnshare.tasks.needle.recipe import Recipe
from attnshare.tasks.needle.riddle_haystack import HOP, RiddleHaystack
from attnshare.tasks.needle.wording import NeedleWording
from attnshare.tasks.task import MASSES, Reader, Row, ids_digest
from attnshare.tasks.thought_columns import thought_columns

INTERVENTIONS = ("none", "top_heads", "random_heads")
TARGETS = ("needle", "rivals")
AnyHaystack = Haystack | RiddleHaystack


def haystack_of(tokenizer: PromptTokenizer, wording: NeedleWording, recipe: Recipe, chat: bool) -> AnyHaystack:
    build = Haystack if recipe.kind == LITERAL else RiddleHaystack
    return build(tokenizer, wording, recipe, chat)


@dataclass(frozen=True)
class Steering:
    """A dose that is added to some heads' attention scores on the needle or on its rivals."""

    intervention: str = "none"
    target: str | None = None
    dose: float = 0.0


@dataclass(frozen=True)
class NeedleTrial:
    haystack: AnyHaystack
    index: int  # of the needle that is asked about
    steering: Steering
    short: Prompt
    long: Prompt
    n_answers: int  # the needle's value and its planted rivals', without their bold forms

    @classmethod
    def for_each(cls, haystack: AnyHaystack, index: int, steerings: Sequence[Steering]) -> list["NeedleTrial"]:
        """Make a trial of one needle for each steering. They share their prompts."""
        short, long = haystack.short(index), haystack.long(index)
        n_answers = len(long.answers)
        if haystack.chat:
            short, long = (with_bold_answers(haystack.tokenizer, prompt) for prompt in (short, long))
        return [cls(haystack, index, steering, short, long, n_answers) for steering in steerings]

    def steered(self, short: Reading) -> Prompt:
        """Return the long prompt with this trial's steering, in the heads that the short prompt has chosen."""
        steering = self.steering
        if steering.target is None or steering.target not in self.long.spans:  # a trial may have no rival to steer
            return self.long
        ranked = short.top_heads("needle", short.mass["needle"].size)
        heads, others = tuple(ranked[:TOP_K]), sorted(ranked[TOP_K:])
        if len(others) < TOP_K:
            raise AttnshareError(f"Steering and its control need {2 * TOP_K} heads, and the model has {len(ranked)}.")
        if steering.intervention == "random_heads":
            rng = np.random.default_rng([self.haystack.recipe.seed, 6, self.index])
            heads = tuple(others[i] for i in rng.choice(len(others), TOP_K, replace=False))
        return self.long.with_changes(edits=(Edit(heads, steering.target, steering.dose),))

    def prompts(self, read: Read) -> dict[str, Prompt]:
        """Give the long, the short and the masked prompt, each with its question as a span.

        Their answers are the needle's value, and then that of the rival which the long prompt makes likeliest.
        """
        answers = self.haystack.answers_with_rivals(self.index)
        if len(answers) > 2:
            (reading,) = read([replace(self.long, answers=answers).with_changes(context_end=None)])
            answers = answers[0], answers[1 + int(np.argmax(reading.log_probs[1:]))]

        def finished(prompt: Prompt) -> Prompt:
            start, thinking = context_end(prompt), prompt.decoding.thinking
            question = range(start, thinking.place if thinking else len(prompt.ids))
            spans = Spans(prompt.spans, question=(question,))
            return replace(prompt, spans=spans, answers=answers).with_changes(context_end=start)

        masked = replace(self.long, masked=self.long.spans.get("filler", ()))
        return {"long": finished(self.long), "short": finished(self.short), "masked": finished(masked)}

    def row(self, short: Reading, long: Reading) -> Row:
        haystack, recipe = self.haystack, self.haystack.recipe
        if haystack.chat:
            short, long = in_either_form(short, long, self.n_answers)
        ids = self.long.ids + self.long.answers[0]
        row = {
            **contrast(short, long, with_rivals=True),
            **vars(self.steering),
            **{
                column: getattr(recipe, column)
                for column in ("kind", "condition", "filler", "length", "needles", "seed")
            },
            "haystack": recipe.seed,
            "n_tokens": len(ids),
            "ids_sha256": ids_digest(ids),
            **haystack.columns(self.index),
            "needle_index": self.index,
            "needle_start": self.long.spans["needle"][0].start,
            "rival_style": recipe.rival_style,
            "wording": haystack.wording.label,
            "chat_template": haystack.chat,
            "correct": long.top1[0],
            "correct_short": short.top1[0],
        }
        if not long.top1[0]:
            row["preferred"] = "".join(haystack.tokenizer.token_texts(self.long.ids[-1:] + long.preferred)[1:]).strip(
                " "
            )
        for span in ("rivals", "distractors", "filler"):
            row[f"share_{span}"] = long.share(span, row["heads"]) if span in long.mass else 0.0
        if hops := [span for span in long.mass if span.startswith(HOP)]:
            row["share_golds"] = [long.share(span, row["heads"]) for span in hops]
        if recipe.rival_style != "none" or recipe.n_planted:
            row["prefers"] = _whose_value(long.top1)
            row["lp_rival"] = max(long.log_probs[1:], default=None)
        row |= thought_columns(long, row["heads"])
        return row | settled_outcome(row)


def _whose_value(top1: Sequence[bool]) -> str:
    """Say whose value the model would give. The first answer is the needle's, and the others are its rivals'."""
    if top1[0]:
        return "needle"
    return "rival" if any(top1[1:]) else "neither"


def measure_trials(trials: Sequence[NeedleTrial], read: Reader, attributes: bool = False) -> Step[list[Row]]:
    prompts = [trial.short for trial in trials]
    with read.keeping_prefill() if attributes else nullcontext():
        if any(trial.steering.target for trial in trials):  # steering needs the heads, so it takes a second round
            readings = yield prompts
            prompts += [trial.steered(short) for trial, short in zip(trials, readings, strict=True)]
            readings += yield prompts[len(trials) :]
        else:
            prompts += [trial.long for trial in trials]
            readings = yield prompts
        rows = list(map(NeedleTrial.row, trials, readings[: len(trials)], readings[len(trials) :]))
        if attributes:
            _add_written(rows, list(map(_to_attribute, prompts, readings)), read)
    return rows


def _to_attribute(prompt: Prompt, reading: Reading) -> Prompt:
    """Set the needle's value against the likeliest other token, where the answer is decided."""
    prompt = reading.thought.written if reading.thought else prompt
    spans = {name: prompt.spans[name] for name in TARGETS if name in prompt.spans}
    return at_deciding_token(replace(prompt, answers=prompt.answers[:1], spans=spans), prompt.reads.deciding or 0)


def _add_written(rows: Sequence[Row], prompts: Sequence[Prompt], read: Reader) -> None:
    """Store what each head writes from the needle and from its rivals. The short prompts come first."""
    for number, (prompt, parts) in enumerate(zip(prompts, read.attribute(prompts), strict=True)):
        by_span = dict(zip(prompt.spans, np.moveaxis(parts.heads, -1, 0), strict=False))
        for span in TARGETS:
            column = mass_column("short" if number < len(rows) else "long", WRITTEN, span)
            rows[number % len(rows)][MASSES].columns[column] = by_span.get(span, np.zeros_like(by_span["needle"]))
