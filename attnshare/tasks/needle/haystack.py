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
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import Ids, Prompt, stretches
from attnshare.tasks.contrast import SINK
from attnshare.tasks.needle.filler import Filler, draw_key, draw_value, neutral_filler, record_filler
from attnshare.tasks.needle.wording import Wording

CONDITIONS = ("neutral", "masked", "competing", "lookalike", "conflict")
NEUTRAL = CONDITIONS[:2]
MOST_NEUTRAL_NEEDLES = 6
FILLER, DISTRACTOR, PLANTED, NOBODY = -1, -2, -3, -1  # a needle's tokens have its index as their role
Body = Int[np.ndarray, "token 3"]  # each token's id, its role, and the needle whose rival it is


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

    @property
    def plants(self) -> int:
        """`conflict` is look-alike filler with one rival."""
        return 1 if self.condition == "conflict" else self.planted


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
    if recipe.condition == "conflict" and recipe.rival_style != "none":
        raise ValueError("the conflict condition plants its own rival. With rivals, use lookalike")
    if recipe.filler == "text" and wording.filler_text is None:
        raise ValueError("the filler is 'text', and no filler text is given")


def _avoids_asked_keys(recipe: Recipe) -> bool:
    """A planted count is exact, so no rival may arise by accident beside it."""
    return recipe.condition in ("lookalike", "conflict") or (
        recipe.condition == "competing" and recipe.rival_style != "none"
    )


class Haystack:
    def __init__(self, tokenizer: PromptTokenizer, wording: Wording, recipe: Recipe, chat: bool = False) -> None:
        self.tokenizer, self.wording, self.recipe, self.chat = tokenizer, wording, recipe, chat
        self.name = f"the {recipe.condition} haystack of seed {recipe.seed} and length {recipe.length:,}"
        self.opening = tokenizer.frame(chat)[0] + tokenizer.piece(wording.prefix)
        self.facts, self.distractors, rng = self._draw()
        self._after_draws = rng, rng.bit_generator.state
        self.rival_values: list[list[int]] = [[] for _ in self.facts]
        self._questions: dict[int, tuple[Ids, tuple[Ids, ...]]] = {}
        self.bare = self._body(_tokens((), FILLER))

        filler = self._filler(self._room())
        tokens = _tokens(filler.ids, FILLER)
        asked = {fact.key: i for i, fact in enumerate(self.facts)}
        for key, value, start, stop in filler.records():
            if (i := asked.get(key)) is not None and value != self.facts[i].value:
                self.rival_values[i].append(value)
                tokens[start:stop, 2] = i
        self.body = self._body(tokens)
        if recipe.plants:
            self._plant(filler)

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
        length, window, model = self.recipe.length, self.tokenizer.window, self.tokenizer.name
        if window is None:
            return length
        if length > window:
            raise AttnshareError(f"{model} has a {window:,}-token window; length {length:,} does not fit. Lower it.")
        longest = max(len(ids) + len(answers[0]) for ids, answers in map(self.question, range(len(self.facts))))
        room = max(window - len(self.opening) - len(self.bare) - longest, 0)
        if room < length:
            self.tokenizer.warn_once(
                f"At length {length:,} the filler is capped, so that the whole prompt fits the {window:,}-token "
                f"window of {model}. The n_tokens column has the true size."
            )
        return min(length, room)

    def _filler(self, n: int) -> Filler:
        recipe = self.recipe
        if recipe.condition in NEUTRAL:
            return neutral_filler(self.tokenizer, self.wording, recipe.filler, recipe.seed, n)
        asked = {fact.key for fact in self.facts} if _avoids_asked_keys(recipe) else set()
        keys = [key for key in self.wording.keys if key not in asked]
        return record_filler(self.tokenizer, self.wording, keys, recipe.seed, n)

    def _record(self, fact: Fact, role: int) -> Body:
        return _tokens(self.tokenizer.piece(self.wording.needle.format(key=fact.key, value=fact.value)), role)

    def _body(self, filler: Body) -> Body:
        if len(self.facts) == 1:
            rng, state = self._after_draws
            rng.bit_generator.state = state
            return self._as_published(filler, 0, self.distractors, rng)
        body = filler
        # Deepest first, so that each offset still counts filler tokens alone.
        for i in sorted(range(len(self.facts)), key=lambda i: (self.facts[i].depth, i), reverse=True):
            body = _inserted(body, round(self.facts[i].depth * len(filler)), self._record(self.facts[i], i))
        return body

    def _as_published(self, body: Body, i: int, distractors: Sequence[Fact], rng: np.random.Generator) -> Body:
        for distractor in distractors:
            body = _inserted(body, int(rng.integers(0, len(body) + 1)), self._record(distractor, DISTRACTOR))
        cut = round(self.facts[i].depth * len(body))
        while 0 < cut < len(body) and body[cut, 1] == DISTRACTOR:
            cut += 1
        return _inserted(body, cut, self._record(self.facts[i], i))

    def _plant(self, filler: Filler) -> None:
        """Write rivals over filler. A larger count adds to those of a smaller one, and moves nothing."""
        template = self.wording.outdated if self.recipe.rival_style == "outdated" else self.wording.needle
        free = self.body[:, 1] == FILLER
        if filler.starts:  # over whole records, to leave few fragments
            starts = np.flatnonzero(free)[list(filler.starts)].tolist()
        else:
            step = max(len(self.tokenizer.piece(template.format(key=f.key, value=f.value))) for f in self.facts)
            starts = [start for stretch in stretches(free) for start in stretch[::step]]
        starts = np.random.default_rng([self.recipe.seed, 5]).permutation(starts).tolist()
        generators = [np.random.default_rng([self.recipe.seed, 4, i]) for i in range(len(self.facts))]
        for _ in range(self.recipe.plants):
            for i, fact in enumerate(self.facts):
                while (value := draw_value(generators[i])) in (fact.value, *self.rival_values[i]):
                    pass
                ids = self.tokenizer.piece(template.format(key=fact.key, value=value))
                start = next((s for s in starts if free[s : s + len(ids)].sum() == len(ids)), None)
                if start is None:
                    raise AttnshareError(
                        f"{self.recipe.plants} rivals for each of {len(self.facts)} needles do not fit in "
                        f"{self.name}. Raise the length, or lower rivals or needles."
                    )
                self.body[start : start + len(ids)] = _tokens(ids, PLANTED, i)
                free[start : start + len(ids)] = False
                self.rival_values[i].append(value)
        self._questions.clear()

    def question(self, i: int) -> tuple[Ids, tuple[Ids, ...]]:
        """Its tokens, and those of the needle's value after it, and of each planted rival's."""
        if i not in self._questions:
            fact, (asked, lead_in) = self.facts[i], self._asked(i)
            values = [str(value) for value in (fact.value, *(self.rival_values[i] if self.recipe.plants else ()))]
            gap = None if self.chat and not lead_in else self.wording.gap(fact.key, lead_in or asked)
            self._questions[i] = self.tokenizer.ending(asked, self.chat, values, lead_in, gap)
            self.tokenizer.require_known(self._questions[i][1][0], values[0])
        return self._questions[i]

    def _asked(self, i: int) -> tuple[str, str]:
        """The question, and the words of it that open the model's own turn."""
        text = self.wording.question.format(key=self.facts[i].key)
        asked, _, lead_in = text.partition("Answer:")
        return (asked.rstrip(), lead_in.strip()) if self.chat else (text, "")

    def retokenized(self, i: int) -> bool:
        (asked, lead_in), (ids, answers), own = self._asked(i), self.question(i), self.tokenizer
        in_pieces = own.piece(asked) + own.frame(self.chat)[1] + own.piece(lead_in)
        value, opens_reply = str(self.facts[i].value), self.chat and not lead_in
        return ids != in_pieces or own.differs_from_format_1(answers[0], value, self.chat, opens_reply)

    def long(self, i: int) -> Prompt:
        return self._prompt(f"needle {i}", self.body, i, self.question(i)[1])

    def short(self, i: int) -> Prompt:
        body = self.bare
        if len(self.facts) > MOST_NEUTRAL_NEEDLES:
            rng = np.random.default_rng([self.recipe.seed, 3, i])
            others = self.facts[:i] + self.facts[i + 1 :]
            chosen = rng.choice(len(others), int(rng.integers(1, 5)), replace=False)
            body = self._as_published(_tokens((), FILLER), i, [others[j] for j in chosen], rng)
        return self._prompt(f"the short prompt of needle {i}", body, i, self.question(i)[1][:1])

    def _prompt(self, name: str, body: Body, i: int, answers: tuple[Ids, ...]) -> Prompt:
        ids, role, rival_of = np.ascontiguousarray(body.T)
        flags = {
            "distractors": (role != i) & (role != FILLER) & (rival_of != i),
            "filler": role == FILLER,
            "rivals": rival_of == i,
        }
        spans = {name: stretches(own, len(self.opening)) for name, own in flags.items() if own.any()}
        return Prompt(
            name=f"{name} in {self.name}",
            ids=self.opening + tuple(ids.tolist()) + self.question(i)[0],
            spans={"needle": stretches(role == i, len(self.opening)), **spans, **SINK},
            masked=spans.get("filler", ()) if self.recipe.condition == "masked" else (),
            answers=answers,
            deciding=self.tokenizer.deciding(answers[0]),
        )


def _tokens(ids: Ids, role: int, rival_of: int = NOBODY) -> Body:
    body = np.empty((len(ids), 3), dtype=np.int64)
    body[:, 0], body[:, 1:] = np.fromiter(ids, np.int64, len(ids)), (role, rival_of)
    return body


def _inserted(body: Body, offset: int, record: Body) -> Body:
    return np.concatenate([body[:offset], record, body[offset:]])


def _draw_depth(rng: np.random.Generator) -> float:
    return round(float(rng.uniform(0.1, 0.9)), 3)
