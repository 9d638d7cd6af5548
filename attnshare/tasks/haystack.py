"""A haystack, token for token, from its seed. Stored rows replay through this, so the draws must never change.

Each purpose has a generator of its own, so that condition, rivals and dose leave the needles alone:

    seed          keys and values; then one needle's distractors, or several needles' depths
    [seed, 1]     the filler
    [seed, 2]     one needle's depth and number of distractors, where a row does not give them
    [seed, 3, i]  the short prompt of needle i, above 6 needles
    [seed, 4, i]  the values of needle i's planted rivals
    [seed, 5]     where rivals are planted
    [seed, 6, i]  the random heads that control for steering needle i
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from attnshare.errors import AttnshareError
from attnshare.prompt import Ids, Prompt, stretches
from attnshare.tasks.encoding import Encoder
from attnshare.tasks.filler import Filler, draw_key, draw_value, neutral_filler, record_filler
from attnshare.tasks.share import SINK
from attnshare.tasks.wording import Wording

CONDITIONS = ("neutral", "masked", "competing", "lookalike")
NEUTRAL = CONDITIONS[:2]
MOST_NEUTRAL_NEEDLES = 6
FILLER, DISTRACTOR, PLANTED, NOBODY = -1, -2, -3, -1  # a needle's tokens have its index as their role


@dataclass(frozen=True)
class Recipe:
    seed: int
    length: int
    condition: str
    filler: str
    needles: int = 1
    depth: float | None = None  # of a single needle; drawn where not given, as is the count of distractors
    distractors: int | None = None
    rival_style: str = "none"  # or the style of the planted rivals
    planted: int = 0


class Token(NamedTuple):
    id: int
    role: int
    rival_of: int = NOBODY


@dataclass(frozen=True)
class Fact:
    key: str
    value: int
    depth: float = 0.0


def require_possible(recipe: Recipe, wording: Wording) -> None:
    needles, keys = recipe.needles, len(wording.keys)
    if needles > keys:
        raise ValueError(f"{needles} needles need {needles} distinct keys, and there are {keys}. Lower needles")
    if recipe.condition in NEUTRAL and needles > MOST_NEUTRAL_NEEDLES:
        raise ValueError(
            f"{recipe.condition} takes at most {MOST_NEUTRAL_NEEDLES} needles, not {needles}: the others are visible "
            "look-alikes, and the filler would not be neutral. Lower needles, or use the competing condition alone"
        )
    if needles == keys and _avoids_asked_keys(recipe):
        raise ValueError(f"{needles} needles leave no unasked key for the look-alike records. Lower needles")
    if recipe.filler == "text" and wording.filler_text is None:
        raise ValueError("the filler is 'text', and no filler text is given")


def _avoids_asked_keys(recipe: Recipe) -> bool:
    """A planted count is exact, so no rival may arise by accident beside it."""
    return recipe.condition == "lookalike" or (recipe.condition == "competing" and recipe.rival_style != "none")


class Haystack:
    def __init__(self, encoder: Encoder, wording: Wording, recipe: Recipe, chat: bool = False) -> None:
        self.encoder, self.wording, self.recipe, self.chat = encoder, wording, recipe, chat
        self.name = f"the {recipe.condition} haystack of seed {recipe.seed} and length {recipe.length:,}"
        self.opening = encoder.frame(chat)[0] + encoder.piece(wording.prefix)
        self.facts, self.distractors, _ = self._draw()
        self.rival_values: list[list[int]] = [[] for _ in self.facts]
        self.bare = self._body([])

        filler = self._filler(self._room())
        tokens = [Token(id, FILLER) for id in filler.ids]
        asked = {fact.key: i for i, fact in enumerate(self.facts)}
        for record in filler.records:
            if (i := asked.get(record.key)) is not None and record.value != self.facts[i].value:
                self.rival_values[i].append(record.value)
                for token in record.tokens:
                    tokens[token] = tokens[token]._replace(rival_of=i)
        body = self._body(tokens)
        if recipe.planted:
            self._plant(body, filler)
        self.body = np.array(body)

    def _draw(self) -> tuple[list[Fact], list[Fact], np.random.Generator]:
        """The needles, one needle's distractors, and the generator as those draws leave it."""
        recipe, keys, rng = self.recipe, self.wording.keys, np.random.default_rng(self.recipe.seed)
        if recipe.needles > 1:
            chosen = [keys[i] for i in rng.choice(len(keys), recipe.needles, replace=False)]
            values = [draw_value(rng) for _ in chosen]
            return [Fact(key, value, _draw_depth(rng)) for key, value in zip(chosen, values, strict=True)], [], rng
        layout = np.random.default_rng([recipe.seed, 2])
        depth, count = _draw_depth(layout), int(layout.integers(1, 5))
        needle = Fact(draw_key(rng, keys), draw_value(rng), depth if recipe.depth is None else recipe.depth)
        others = [key for key in keys if key != needle.key]
        count = count if recipe.distractors is None else recipe.distractors
        return [needle], [Fact(draw_key(rng, others), draw_value(rng)) for _ in range(count)], rng

    def _room(self) -> int:
        """The filler's tokens: the length, unless the window leaves less."""
        length, window, model = self.recipe.length, self.encoder.window, self.encoder.name
        if window is None:
            return length
        if length > window:
            raise AttnshareError(f"{model} has a {window:,}-token window; length {length:,} does not fit. Lower it.")
        longest = max(len(self.question(fact)) + len(self.answer(fact.value)) for fact in self.facts)
        room = max(window - len(self.opening) - len(self.bare) - longest, 0)
        if room < length:
            self.encoder.warn_once(
                f"At length {length:,} the filler is capped, so that the whole prompt fits the {window:,}-token "
                f"window of {model}. The n_tokens column has the true size."
            )
        return min(length, room)

    def _filler(self, n: int) -> Filler:
        recipe = self.recipe
        if recipe.condition in NEUTRAL:
            return neutral_filler(self.encoder, self.wording, recipe.filler, recipe.seed, n)
        asked = {fact.key for fact in self.facts} if _avoids_asked_keys(recipe) else set()
        keys = [key for key in self.wording.keys if key not in asked]
        return record_filler(self.encoder, self.wording, keys, recipe.seed, n)

    def _record(self, fact: Fact, role: int) -> list[Token]:
        return [
            Token(id, role) for id in self.encoder.piece(self.wording.needle.format(key=fact.key, value=fact.value))
        ]

    def _body(self, filler: list[Token]) -> list[Token]:
        if len(self.facts) == 1:
            return self._as_published(filler, 0, self.distractors, self._draw()[2])
        body = list(filler)
        # Deepest first, so that each offset still counts filler tokens alone.
        for i in sorted(range(len(self.facts)), key=lambda i: (self.facts[i].depth, i), reverse=True):
            cut = round(self.facts[i].depth * len(filler))
            body[cut:cut] = self._record(self.facts[i], i)
        return body

    def _as_published(
        self, filler: list[Token], i: int, distractors: Sequence[Fact], rng: np.random.Generator
    ) -> list[Token]:
        body = list(filler)
        for distractor in distractors:
            offset = int(rng.integers(0, len(body) + 1))
            body[offset:offset] = self._record(distractor, DISTRACTOR)
        cut = round(self.facts[i].depth * len(body))
        while 0 < cut < len(body) and body[cut].role == DISTRACTOR:
            cut += 1
        body[cut:cut] = self._record(self.facts[i], i)
        return body

    def _plant(self, body: list[Token], filler: Filler) -> None:
        """Write rivals over filler. A larger count adds to those of a smaller one, and moves nothing."""
        template = self.wording.outdated if self.recipe.rival_style == "outdated" else self.wording.needle
        free = np.array([token.role == FILLER for token in body])
        if filler.records:  # over whole records, to leave few fragments
            starts = np.flatnonzero(free)[[record.tokens.start for record in filler.records]].tolist()
        else:
            step = max(len(self.encoder.piece(template.format(key=f.key, value=f.value))) for f in self.facts)
            starts = [start for stretch in stretches(free) for start in stretch[::step]]
        starts = np.random.default_rng([self.recipe.seed, 5]).permutation(starts).tolist()
        generators = [np.random.default_rng([self.recipe.seed, 4, i]) for i in range(len(self.facts))]
        for _ in range(self.recipe.planted):
            for i, fact in enumerate(self.facts):
                while (value := draw_value(generators[i])) in (fact.value, *self.rival_values[i]):
                    pass
                ids = self.encoder.piece(template.format(key=fact.key, value=value))
                start = next((s for s in starts if free[s : s + len(ids)].sum() == len(ids)), None)
                if start is None:
                    raise AttnshareError(
                        f"{self.recipe.planted} rivals for each of {len(self.facts)} needles do not fit in "
                        f"{self.name}. Raise the length, or lower rivals or needles."
                    )
                body[start : start + len(ids)] = [Token(id, PLANTED, i) for id in ids]
                free[start : start + len(ids)] = False
                self.rival_values[i].append(value)

    def question(self, fact: Fact) -> Ids:
        text, closing = self.wording.question.format(key=fact.key), self.encoder.frame(self.chat)[1]
        if not self.chat:
            return self.encoder.piece(text) + closing
        asked, _, lead_in = text.partition("Answer:")  # the lead-in opens the model's own turn
        return self.encoder.piece(asked.rstrip()) + closing + self.encoder.piece(lead_in.strip())

    def answer(self, value: int) -> Ids:
        opens_reply = self.chat and not self.wording.question.partition("Answer:")[2].strip()
        return self.encoder.answer(str(value), opens_reply)

    def long(self, i: int) -> Prompt:
        return self._prompt(self.body, i)

    def short(self, i: int) -> Prompt:
        body = self.bare
        if len(self.facts) > MOST_NEUTRAL_NEEDLES:
            rng = np.random.default_rng([self.recipe.seed, 3, i])
            others = self.facts[:i] + self.facts[i + 1 :]
            chosen = rng.choice(len(others), int(rng.integers(1, 5)), replace=False)
            body = self._as_published([], i, [others[j] for j in chosen], rng)
        prompt = self._prompt(np.array(body), i)
        return replace(prompt, name=f"the short prompt of {prompt.name}")

    def _prompt(self, body: np.ndarray, i: int) -> Prompt:
        ids, role, rival_of = body.T
        flags = {
            "distractors": (role != i) & (role != FILLER) & (rival_of != i),
            "filler": role == FILLER,
            "rivals": rival_of == i,
        }
        spans = {name: stretches(own, len(self.opening)) for name, own in flags.items() if own.any()}
        return Prompt(
            name=f"needle {i} in {self.name}",
            ids=self.opening + tuple(ids.tolist()) + self.question(self.facts[i]),
            spans={"needle": stretches(role == i, len(self.opening)), **spans, **SINK},
            hidden=spans.get("filler", ()) if self.recipe.condition == "masked" else (),
            answers=(self.answer(self.facts[i].value),),
        )


def _draw_depth(rng: np.random.Generator) -> float:
    return round(float(rng.uniform(0.1, 0.9)), 3)
