"""Build a haystack token for token from its seed. Stored rows replay through this, so the draws must never change.

Each purpose has a generator of its own, so that the condition, the rivals and the dose leave the needles alone:

    seed          keys and values; then one needle's distractors, or several needles' depths
    [seed, 1]     the filler
    [seed, 2]     one needle's depth and number of distractors, where a row does not give them
    [seed, 3, i]  the short prompt of needle i, where there are more than 6 needles
    [seed, 4, i]  the values of needle i's planted rivals
    [seed, 5]     where rivals are planted
    [seed, 6, i]  the random heads that control for steering needle i
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from attnshare.errors import AttnshareError
from attnshare.model.thinking import places_of_code, with_thought
from attnshare.model.tokenizer import PromptTokenizer
from attnshare.prompt import SINK, Ids, Prompt, Reads, span_of
from attnshare.tasks.needle.filler import Filler, draw_key, draw_value, neutral_filler, record_filler
from attnshare.tasks.needle.recipe import MOST_NEUTRAL_NEEDLES, NEUTRAL, Recipe
from attnshare.tasks.needle.wording import NeedleWording
from attnshare.tasks.task import Row

Body = Int[np.ndarray, "token 4"]  # the tokens between the prefix and the question, with these four columns:
ID, ROLE, RIVAL_OF, IS_JOINED = range(4)  # nothing may be put before a token that is joined to the last
FILLER, DISTRACTOR, PLANTED = -1, -2, -3  # roles; a needle's tokens have its index as their role
NOBODY = -1  # in RIVAL_OF, where other tokens have the index of the needle whose rival they are


@dataclass(frozen=True)
class Fact:
    key: str
    value: int
    depth: float = 0.0


class Haystack:
    def __init__(self, tokenizer: PromptTokenizer, wording: NeedleWording, recipe: Recipe, chat: bool = False) -> None:
        self.tokenizer, self.wording, self.recipe, self.chat = tokenizer, wording, recipe, chat
        self.name = f"the {recipe.condition} haystack of seed {recipe.seed} and length {recipe.length:,}"
        self.opening = tokenizer.surrounding(chat)[0] + tokenizer.piece(wording.prefix)
        self._rng = np.random.default_rng(recipe.seed)
        self.facts, self.distractors = self._draw_facts()
        self._state_after_facts = self._rng.bit_generator.state
        self.rival_values: list[list[int]] = [[] for _ in self.facts]
        self._questions: dict[int, tuple[Ids, tuple[Ids, ...]]] = {}

        self.without_filler = self._with_facts(_tokens((), FILLER))
        filler = self._filler(self._room_for_filler())
        self.body = self._with_facts(self._with_rivals_marked(filler))
        if recipe.n_planted:
            self._plant_rivals(filler)

    def _draw_facts(self) -> tuple[list[Fact], list[Fact]]:
        """Draw the needles and, for a single needle, its distractors."""
        recipe, keys, rng = self.recipe, self.wording.keys, self._rng
        if recipe.needles > 1:
            chosen = [keys[i] for i in rng.choice(len(keys), recipe.needles, replace=False)]
            values = [draw_value(rng) for _ in chosen]
            return [Fact(key, value, _draw_depth(rng)) for key, value in zip(chosen, values, strict=True)], []
        layout = np.random.default_rng([recipe.seed, 2])
        depth = _draw_depth(layout)
        count = int(layout.integers(1, 5))
        if recipe.depth is not None:
            depth = recipe.depth
        if recipe.distractors is not None:
            count = recipe.distractors
        needle = Fact(draw_key(rng, keys), draw_value(rng), depth)
        other_keys = [key for key in keys if key != needle.key]
        return [needle], [Fact(draw_key(rng, other_keys), draw_value(rng)) for _ in range(count)]

    def _room_for_filler(self) -> int:
        """Give the number of filler tokens. That is the length, unless the model's window leaves less."""
        length, window, model = self.recipe.length, self.tokenizer.window, self.tokenizer.name
        if window is None:
            return length
        if length > window:
            raise AttnshareError(f"{model} has a {window:,}-token window; length {length:,} does not fit. Lower it.")
        longest_ending = max(len(ids) + len(answers[0]) for ids, answers in map(self.question, range(len(self.facts))))
        room = max(
            window - self.tokenizer.room_for_thought - len(self.opening) - len(self.without_filler) - longest_ending, 0
        )
        if room < length:
            self.tokenizer.warn_once(
                f"At length {length:,} the filler is capped, so that the whole prompt fits the {window:,}-token "
                f"window of {model}. The n_tokens column has the true size."
            )
        return min(length, room)

    def _filler(self, n_tokens: int) -> Filler:
        recipe, keys = self.recipe, self.wording.keys
        if recipe.condition in NEUTRAL:
            return neutral_filler(self.tokenizer, self.wording, recipe.filler, recipe.seed, n_tokens)
        if recipe.avoids_asked_keys:
            asked = {fact.key for fact in self.facts}
            keys = tuple(key for key in keys if key not in asked)
        return record_filler(self.tokenizer, self.wording, keys, recipe.seed, n_tokens)

    def _with_rivals_marked(self, filler: Filler) -> Body:
        """Mark the filler's records that give an asked key another value, and note those values."""
        tokens = _tokens(filler.ids, FILLER)
        if filler.is_prose:
            tokens[:, IS_JOINED] = True
            tokens[filler.starts, IS_JOINED] = False
        needle_of = {fact.key: index for index, fact in enumerate(self.facts)}
        for key, value, start, stop in filler.records():
            index = needle_of.get(key)
            if index is not None and value != self.facts[index].value:
                self.rival_values[index].append(value)
                tokens[start:stop, RIVAL_OF] = index
        return tokens

    def _record(self, fact: Fact, role: int) -> Body:
        record = _tokens(self.tokenizer.piece(self.wording.needle.format(key=fact.key, value=fact.value)), role)
        record[1:, IS_JOINED] = self.recipe.filler == "text"
        return record

    def _with_facts(self, filler: Body) -> Body:
        """Put the needles and the distractors into the filler."""
        if len(self.facts) == 1:
            self._rng.bit_generator.state = self._state_after_facts  # the short and the long prompt draw alike
            return self._as_published(filler, 0, self.distractors, self._rng)
        body = filler
        # The deepest goes in first, so that each offset still counts filler tokens alone.
        for index in sorted(range(len(self.facts)), key=lambda i: (self.facts[i].depth, i), reverse=True):
            offset = _nearest_opening(filler, round(self.facts[index].depth * len(filler)))
            body = _inserted(body, offset, self._record(self.facts[index], index))
        return body

    def _as_published(self, body: Body, index: int, distractors: Sequence[Fact], rng: np.random.Generator) -> Body:
        """Insert the distractors at random, and then one needle at its depth, but never inside a distractor."""
        for distractor in distractors:
            offset = _nearest_opening(body, int(rng.integers(0, len(body) + 1)))
            body = _inserted(body, offset, self._record(distractor, DISTRACTOR))
        cut = _nearest_opening(body, round(self.facts[index].depth * len(body)))
        while 0 < cut < len(body) and body[cut, ROLE] == DISTRACTOR:
            cut += 1
        return _inserted(body, cut, self._record(self.facts[index], index))

    def _plant_rivals(self, filler: Filler) -> None:
        """Write rivals over filler. A larger count adds to the rivals of a smaller one, and moves nothing."""
        template = self.wording.outdated if self.recipe.rival_style == "outdated" else self.wording.needle
        is_free = self.body[:, ROLE] == FILLER
        if filler.starts:  # they go over whole records or sentences, to leave few fragments
            starts = np.flatnonzero(is_free)[list(filler.starts)].tolist()
        else:
            step = max(len(self.tokenizer.piece(template.format(key=f.key, value=f.value))) for f in self.facts)
            starts = [start for stretch in span_of(is_free) for start in stretch[::step]]
        starts = np.random.default_rng([self.recipe.seed, 5]).permutation(starts).tolist()
        generators = [np.random.default_rng([self.recipe.seed, 4, index]) for index in range(len(self.facts))]
        for _ in range(self.recipe.n_planted):
            for index, fact in enumerate(self.facts):
                value = draw_value(generators[index])
                while value in (fact.value, *self.rival_values[index]):
                    value = draw_value(generators[index])
                ids = self.tokenizer.piece(template.format(key=fact.key, value=value))
                start = next((start for start in starts if is_free[start : start + len(ids)].sum() == len(ids)), None)
                if start is None:
                    raise AttnshareError(
                        f"{self.recipe.n_planted} rivals for each of {len(self.facts)} needles do not fit in "
                        f"{self.name}. Raise the length, or lower rivals or needles."
                    )
                self.body[start : start + len(ids)] = _tokens(ids, PLANTED, index)
                is_free[start : start + len(ids)] = False
                self.rival_values[index].append(value)
        self._questions.clear()  # they now have the rivals' values as further answers

    def question_words(self, index: int) -> tuple[str, str]:
        """Give the question about a needle, and the words of it that open the model's own turn in a chat."""
        text = self.wording.question.format(key=self.facts[index].key)
        if not self.chat:
            return text, ""
        asked, _, lead_in = text.partition("Answer:")
        return asked.rstrip(), lead_in.strip()

    def question(self, index: int) -> tuple[Ids, tuple[Ids, ...]]:
        """Tokenize the question about a needle, and each answer: the needle's value, then each planted rival's."""
        if index not in self._questions:
            self._questions[index] = self._tokenized(index, self.rival_values[index] if self.recipe.n_planted else ())
        return self._questions[index]

    def answers_with_rivals(self, index: int) -> tuple[Ids, ...]:
        """Tokenize the needle's value, and then that of each rival, whether or not it was planted."""
        return self._tokenized(index, self.rival_values[index])[1]

    def _tokenized(self, index: int, rival_values: Sequence[int]) -> tuple[Ids, tuple[Ids, ...]]:
        fact = self.facts[index]
        asked, lead_in = self.question_words(index)
        values = list(map(str, [fact.value, *rival_values]))
        gap = None if self.chat and not lead_in else self.wording.gap(fact.key, lead_in or asked)
        ids, answers = self.tokenizer.ending(asked, self.chat, values, lead_in, gap)
        self.tokenizer.require_known(answers[0], values[0])
        return ids, answers

    def columns(self, index: int) -> Row:
        """Give the columns that describe one needle."""
        fact = self.facts[index]
        return {
            "depth": fact.depth,
            "distractors": len(self.distractors) + self.recipe.needles - 1,
            "rivals": len(self.rival_values[index]),
            "key": fact.key,
            "value": str(fact.value),
        }

    def long(self, index: int) -> Prompt:
        prompt = self._prompt(f"needle {index}", self.body, index, self.question(index)[1], self.recipe.length)
        return prompt.with_changes(context_end=context_end(prompt))

    def short(self, index: int) -> Prompt:
        """Build a needle's prompt without filler. Of many needles, only a few stay as its distractors."""
        body = self.without_filler
        if len(self.facts) > MOST_NEUTRAL_NEEDLES:
            rng = np.random.default_rng([self.recipe.seed, 3, index])
            others = self.facts[:index] + self.facts[index + 1 :]
            chosen = rng.choice(len(others), int(rng.integers(1, 5)), replace=False)
            body = self._as_published(_tokens((), FILLER), index, [others[i] for i in chosen], rng)
        return self._prompt(f"the short prompt of needle {index}", body, index, self.question(index)[1][:1], 0)

    def _prompt(self, name: str, body: Body, index: int, answers: tuple[Ids, ...], length: int) -> Prompt:
        ids, role, rival_of, _ = np.ascontiguousarray(body.T)
        is_needle, is_filler, is_rival = role == index, role == FILLER, rival_of == index
        flags = {
            "needle": is_needle,
            "distractors": ~(is_needle | is_filler | is_rival),
            "filler": is_filler,
            "rivals": is_rival,
        }
        spans = {label: span for label in flags if (span := span_of(flags[label], len(self.opening)))}
        prompt = Prompt(
            name=f"{name} in {self.name}",
            ids=self.opening + tuple(ids.tolist()) + self.question(index)[0],
            spans=spans | SINK,
            masked=spans.get("filler", ()) if self.recipe.condition == "masked" else (),
            answers=answers,
            nominal_length=length,
            reads=Reads(deciding=self.tokenizer.deciding(answers[0])),
        )
        return with_thought(self.tokenizer, prompt, [str(self.facts[index].value)], places_of_code)


def context_end(prompt: Prompt) -> int:
    """Find the first token of a needle prompt's question. Every token of its haystack lies in some span."""
    return min(max(part.stop for span in prompt.spans.values() for part in span), len(prompt.ids) - 1)


def _tokens(ids: Ids, role: int, rival_of: int = NOBODY) -> Body:
    body = np.zeros((len(ids), 4), dtype=np.int64)
    body[:, ID] = np.fromiter(ids, np.int64, len(ids))
    body[:, ROLE] = role
    body[:, RIVAL_OF] = rival_of
    return body


def _nearest_opening(body: Body, offset: int) -> int:
    """Move an offset to the nearest start of a sentence, in a user's own text. In other filler it stays."""
    if not body[:, IS_JOINED].any():
        return offset
    openings = np.flatnonzero(body[:, IS_JOINED] == 0)
    return int(openings[np.abs(openings - offset).argmin()])


def _inserted(body: Body, offset: int, record: Body) -> Body:
    return np.concatenate([body[:offset], record, body[offset:]])


def _draw_depth(rng: np.random.Generator) -> float:
    return round(float(rng.uniform(0.1, 0.9)), 3)
