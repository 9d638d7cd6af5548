"""A user's own rows, or a benchmark's: as given, with the gold alone, closed-book, and padded to any length."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from math import inf
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
from pydantic import BeforeValidator, field_validator, model_validator

from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer, Text, text_of
from attnshare.model.user_prompt import locate, own_text
from attnshare.questions.wording import DOCUMENT, FIELD, TEMPLATE, Passage, Pool, normalize, qa_parts
from attnshare.readers.files import column_name
from attnshare.readers.layouts import RULER_TOKENS
from attnshare.readers.rows import Example, InputData, haystacks
from attnshare.tasks.examples import arrangement as layout
from attnshare.tasks.examples.arrangement import Item
from attnshare.tasks.examples.labels import typed_labels
from attnshare.tasks.question_task import GOLD, SELECTION_OTHERS, Asked, Case, QuestionTask, others
from attnshare.tasks.settings import Count, Several, choice
from attnshare.tasks.task import REAL, TEXT, WHOLE, Row, Unit, first, haystack_number

log = logging.getLogger(__name__)
MOST_POOLED = 20_000  # passages, from the top of the file, so that a question costs the same in a file of any size
REPLY_TOKENS, CHARACTERS_A_TOKEN, MOST_CHARACTERS_A_TOKEN = 100, 4, 8
Visible = BeforeValidator(lambda word: "padded" if column_name(str(word)) in ("visible", "neutral") else word)


@dataclass(frozen=True, slots=True)
class Posed:
    example: Example
    haystack: int
    pool: Pool | None  # until the unit is packed
    padding: tuple[Passage, ...] = ()

    @property
    def where(self) -> str:
        return self.example.where


class Examples(QuestionTask):
    name = "examples"
    columns = QuestionTask.columns | {
        **dict.fromkeys(["length", "documents", "golds"], WHOLE),
        **dict.fromkeys(["depth", "score", "share_top_document"], REAL),
        **dict.fromkeys(["question_text", "expected", "top_document", "wording", "filler", "settings"], TEXT),
        "share_golds": pa.list_(REAL),
    }
    identity = ("question", "length", "expected_sha256", "most_decoded")
    axes = ("length",)

    data: InputData
    lengths: Several[Count] | None = None
    conditions: Several[Annotated[str, choice("padded", "masked"), Visible]] = ("padded",)
    filler: Annotated[str, choice("random", "bm25")] = "random"
    template: str = TEMPLATE
    document_template: str = DOCUMENT
    max_new_tokens: Count | None = None

    @field_validator("template")
    @classmethod
    def _asks(cls, template: str) -> str:
        fields = [name for name in FIELD.findall(template) if name in ("documents", "context", "question")]
        if "question" not in fields or len(fields) - fields.count("question") != 1:
            raise ValueError("must contain {question}, and {documents} once")
        return template

    @field_validator("document_template")
    @classmethod
    def _holds_text(cls, template: str) -> str:
        if template.count("{text}") != 1:
            raise ValueError("must contain {text} once, and may contain {index} and {title}")
        return template

    @model_validator(mode="after")
    def _padded(self) -> Self:
        if self.lengths is None and (self.conditions != ("padded",) or self.filler != "random"):
            raise ValueError("conditions and filler say how rows are padded, so they need lengths")
        return self

    def _rng(self, haystack: int, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, haystack, purpose])

    def _items(self, posed: Posed) -> list[Item]:
        return layout.items_of(posed.example, lambda: self._rng(posed.haystack, 3))

    def units(self) -> list[Unit]:
        files = [typed_labels(own, self.columns) for own in self.data.examples()]
        every = [example for rows in zip_longest(*files) for example in rows if example]
        n = sum(len(first(own, self.trials, self.data)) for own in files)
        pooled: dict[Passage, None] = {}
        for passage in chain.from_iterable(map(layout.as_padding, every)):
            if len(pooled) == MOST_POOLED:
                break
            pooled[passage] = None
        pool, units, unmarked, goldless = Pool(pooled), [], 0, 0
        for index, (example, haystack) in enumerate(zip(every[:n], haystacks(every[:n]), strict=True)):
            posed = Posed(example, haystack, pool)
            if whole := example.whole:
                if self.lengths or (self.template, self.document_template) != (TEMPLATE, DOCUMENT):
                    raise AttnshareError(f"{example.where} is a whole prompt, so lengths and templates do not apply.")
                size, trials = len(str(whole.prompt)) // CHARACTERS_A_TOKEN, 1 if example.ruler else 2
                units.append(Unit(0, index, trials, size + len(str(whole.short)) // CHARACTERS_A_TOKEN, posed, 2, size))
                continue
            golden = any(item.gold for item in self._items(posed))
            unmarked += golden and layout.marked_golds(example) is None
            goldless += not golden
            size = sum(len(passage.text) for passage in example.documents) // CHARACTERS_A_TOKEN
            lengths = (self.lengths or ()) * golden
            trials, tokens = 2 + golden + len(lengths) * len(self.conditions), 2 * size + sum(lengths) + 200
            units.append(Unit(0, index, trials, tokens, posed, 2, max([size, *lengths])))
        if unmarked:
            log.warning(
                f"{unmarked:,} of {n:,} rows mark no gold, so the passages or sentences that hold the answer serve."
            )
        if goldless:
            log.warning(
                f"{goldless:,} of {n:,} rows have no gold: none is marked, or no passage holds the answer. They run as "
                "given and closed-book, for accuracy alone."
            )
        if self.lengths and len(every) == 1:
            raise AttnshareError(f"Padding comes from other rows' passages, and {self.data} has one row.")
        return units

    def packed(self, unit: Unit) -> Unit:
        posed, example = unit.item, unit.item.example
        if posed.pool is None:
            return unit
        padding: list[Passage] = []
        own = {*layout.as_padding(example), *example.documents}
        wanted = MOST_CHARACTERS_A_TOKEN * max(self.lengths or [0])
        seed = None if self.filler == "bm25" else [self.seed, posed.haystack, 2]
        stated = [answer for answer in example.answers if answer.strip(" .").lower() not in ("yes", "no")]
        for passage in posed.pool.ordered(example.question, seed) if example.documents else ():
            if wanted <= 0 and len(padding) >= SELECTION_OTHERS:
                break
            if passage not in own and not passage.states(stated):
                padding.append(passage)
                wanted -= len(passage.text)
        return replace(unit, item=replace(posed, pool=None, padding=tuple(padding)))

    def check(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Sequence[Unit]:
        if self.lengths and tokenizer.window and max(self.lengths) > tokenizer.window:
            raise AttnshareError(
                f"{tokenizer.name} has a {tokenizer.window:,}-token window; "
                f"length {max(self.lengths):,} does not fit. Lower it."
            )
        if tokenizer.window is None:  # with a window, the check of each prompt's size finds its spans too
            for unit in units:
                self.unpadded(tokenizer, unit)
        return super().check(tokenizer, units)

    def _too_long(self, tokenizer: PromptTokenizer, unit: Unit) -> str | None:
        """Most rows are far from the limit, which their words tell without being laid out."""
        example = unit.item.example
        if not example.whole and tokenizer.window:
            turn = tokenizer.chat.turn if tokenizer.chats(self.chat_template) else None
            around = self.template + (turn.before + turn.after if turn else "")
            titles = self.document_template.count("{title}")
            documents = (f"{self.document_template}{p.title * titles} {p.text}\n" for p in example.documents)
            asked = example.question * self.template.count("{question}")
            raw = "".join([around, asked, example.answers[0], *documents]).encode()
            if self._surely_fits(tokenizer, raw, self._reply(example)):
                return None
        return super()._too_long(tokenizer, unit)

    def unpadded(self, tokenizer: PromptTokenizer, unit: Unit) -> Asked:
        example = unit.item.example
        if example.whole:
            return self._whole(tokenizer, example)
        chat = tokenizer.chats(self.chat_template)
        items = [Item(passage, "") for passage in example.documents]
        return Asked(
            example.answers[0], [Case("given", self._text(tokenizer, example, items))], {}, chat, self._reply(example)
        )

    def _reply(self, example: Example) -> int:
        return self.max_new_tokens or (RULER_TOKENS[example.ruler.kind] if example.ruler else REPLY_TOKENS)

    def _text(self, tokenizer: PromptTokenizer, example: Example, items: Sequence[Item]) -> Text:
        parts = qa_parts(example.question, layout.rendered(items, self.document_template), self.template)
        return tokenizer.framed(parts, tokenizer.chats(self.chat_template))

    def asked(self, tokenizer: PromptTokenizer, unit: Unit) -> Asked:
        posed, example = unit.item, unit.item.example
        if example.whole:
            return self._whole(tokenizer, example)
        items = self._items(posed)
        golds = layout.spaced(item for item in items if item.gold)

        def case(condition: str, own: Sequence[Item], length: int | None = None) -> Case:
            text, found = self._text(tokenizer, example, own), [i for i, item in enumerate(own) if item.gold]
            depth = float(np.mean(found)) / (len(own) - 1) if found and len(own) > 1 else None
            titles = {item.span: item.passage.title or item.passage.text[:80] for item in own}
            columns = {"length": length, "documents": len(layout.grouped(own)), "depth": depth, "top_document": titles}
            return Case(condition, text, columns | {"filler": length and self.filler}, masks=condition == "masked")

        cases, shorts = [case("closed_book", []), case("given", items)], {}
        if golds:
            cases.append(case("oracle", golds))
            shorts[""] = (cases[-1].text, self._selecting(tokenizer, posed, items, golds))
            for length in self.lengths or ():
                padded = self._padded_to(tokenizer, posed, items, length)
                cases += [case(condition, padded, length) for condition in self.conditions]
        chat = tokenizer.chats(self.chat_template)
        return Asked(example.answers[0], cases, shorts, chat, self._reply(example), "\n")

    def _selecting(self, tokenizer: PromptTokenizer, posed: Posed, items: Sequence[Item], golds: list[Item]) -> Text:
        """Other rows' passages may stand in here, and only as many as the window has room for."""
        distractors = list(islice(layout.fillers(items, posed.padding), SELECTION_OTHERS))
        room = len(tokenizer.alone(posed.example.answers[0])) + 2
        while True:
            among = layout.spaced(self.selection(posed.haystack, golds, distractors))
            text = self._text(tokenizer, posed.example, among)
            if not distractors or len(tokenizer.tokens(replace(text, spans={})).ids) + room <= (
                tokenizer.window or inf
            ):
                return text
            distractors.pop()

    def _padded_to(self, tokenizer: PromptTokenizer, posed: Posed, items: Sequence[Item], length: int) -> list[Item]:
        """As many whole fillers as there is room for. Every length takes the same ones, so prefixes are shared."""
        example = posed.example
        depths = self._rng(posed.haystack, 4).uniform(0.1, 0.9, len(items)).tolist()
        room = max(self._reply(example), len(tokenizer.alone(example.answers[0])) + 1)
        if tokenizer.window and length > tokenizer.window - room:
            tokenizer.warn_once(f"At length {length:,} the padding is capped, to leave the reply room in the window.")
            length = tokenizer.window - room

        def size(chosen: Sequence[Item]) -> int:
            text = self._text(tokenizer, example, layout.placed(items, chosen, depths))
            return len(tokenizer.tokens(replace(text, spans={})).ids)

        chosen, left = [], length - size([])
        for item in layout.fillers(items, posed.padding):
            alone = (
                item.passage.text
                if item.lead is not None
                else text_of(layout.rendered([item], self.document_template)[0])
            )
            left -= len(tokenizer.piece(f"{item.lead or chr(10)}{alone}"))
            if left < 0:
                break
            chosen.append(item)
        while chosen and size(chosen) > length:
            chosen.pop()
        own = sum(not item.gold for item in items)
        if len(chosen) < own or left >= 0:
            cause = (
                "are longer as given, and keep the gold and the other documents that fit"
                if left < 0
                else "find no padding"
            )
            tokenizer.warn_once(f"At length {length:,}, some rows {cause}. The n_tokens column has the true size.")
        if len(chosen) > own + len(posed.padding):
            tokenizer.warn_once(f"The other rows have too little text for length {length:,}, so the padding repeats.")
        return layout.placed(items, chosen, depths)

    def _whole(self, tokenizer: PromptTokenizer, example: Example) -> Asked:
        """RULER's prompts take a model's template. A user's own stay as they are, unless it is asked for."""
        whole, ruler = example.whole, example.ruler
        assert whole
        chat = tokenizer.chats(self.chat_template if ruler else bool(self.chat_template))

        def text(content: Any, needles: Sequence[Any]) -> Text:
            spans = {f"{GOLD}{i}": needle for i, needle in enumerate(needles)}
            if not isinstance(content, str) or not (chat or ruler):
                return own_text(tokenizer, content, spans)
            framed = tokenizer.framed([content], chat, whole.lead_in)
            shift = framed.literal[0][0]
            places = {
                name: [(a + shift, b + shift) for a, b in locate(name, own, content)] for name, own in spans.items()
            }
            return replace(framed, spans=places)

        where = example.where
        try:
            long = text(whole.prompt, whole.needle)
            condition, columns = (ruler.task, {"length": ruler.length}) if ruler else ("given", {})
            cases, shorts = [Case(condition, long, columns)], {}
            if whole.needle:
                where += ", in its short prompt"
                words = [[long.text[start:stop] for start, stop in places] for places in long.spans.values()]
                short = text(whole.short, list(_in_short(whole.short, words)) if ruler else words)
                cases.append(Case("oracle", short, stored=not ruler))
                shorts[""] = (short, short)
        except AttnshareError as error:
            raise AttnshareError(f"{where}: {str(error).replace(GOLD, 'needle ')}") from None
        answer = example.answers[0] if not ruler or ruler.kind == "qa" else " ".join(example.answers)
        chat = chat or not isinstance(whole.prompt, str)
        return Asked(answer, cases, shorts, chat, self._reply(example), "" if ruler else "\n")

    def score(self, unit: Unit, output: str) -> float:
        example = unit.item.example
        if example.ruler:
            return example.ruler.score(example.answers, output)
        # The published scoring strips an answer such as "A" or "+" to nothing.
        bare = [answer.strip() for answer in example.answers if not normalize(answer)]
        exact = any(answer in (word, word.rstrip(".,;:")) for answer in bare for word in output.split())
        return float(exact or Passage("", output).contains(example.answers))

    def more_columns(self, unit: Unit, case: Case, shares: Mapping[str, float], row: Row) -> Row:
        example, rest = unit.item.example, others(shares)
        golds = [shares[span] for span in sorted(set(shares) - set(rest), key=lambda span: int(span[len(GOLD) :]))]
        top = max(rest, key=rest.__getitem__, default=None)
        settings = self.model_dump(exclude={"data", "trials", *self.free}, exclude_defaults=True)
        wording = (self.template, self.document_template)
        more = {
            **example.labels,
            "golds": len(golds),
            "share_golds": golds or None,
            "share_top_document": top and rest[top],
            "top_document": top and (row["top_document"][top] if self.keep_outputs else top),
            "question_text": example.question or None if self.keep_outputs else None,
            "expected": " | ".join(example.answers) if self.keep_outputs else None,
            "expected_sha256": f"{haystack_number(example.answers):012x}",
            "most_decoded": self._reply(example),
            "wording": "published" if wording == (TEMPLATE, DOCUMENT) else f"{haystack_number(wording):012x}"[:8],
            "settings": json.dumps(settings),
            "retokenized": False,
        }
        if example.ruler:
            more["score"] = self.score(unit, row["output"])
            if "loss" not in row:  # there is no short prompt without a needle, so a perfect reader stands in
                more |= {"lp_short": 0.0, "loss": -row["lp_long"]}
        return more


def _in_short(short: str, needles: Sequence[Sequence[str]]) -> Iterator[tuple[int, int]]:
    """RULER's needles stand in order, each on a line, and may repeat."""
    start = 0
    for (words,) in needles:
        start = short.index(f"\n{words}\n", start) + 1
        yield start, (start := start + len(words))
