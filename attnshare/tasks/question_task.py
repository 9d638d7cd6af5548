"""What the tasks that ask questions of a list of items share.

Each question has three kinds of prompt. The gold items alone give `lp_short`. The gold items among three others choose
the heads, since alone they would favour heads that look everywhere. Each case is decoded and scored, and is a row.
"""

import logging
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from attnshare.errors import AttnshareError
from attnshare.model.tokenizer import PromptTokenizer, Text
from attnshare.prompt import Prompt, Read, Reading
from attnshare.tasks.contrast import SINK, contrast
from attnshare.tasks.settings import Count
from attnshare.tasks.task import FLAG, REAL, TEXT, WHOLE, Measure, Row, Task, Unit, ids_digest

log = logging.getLogger(__name__)
SELECTION_OTHERS = 3
GOLD, ITEM, PADDING = "gold ", "item ", "padding "  # a span's name is one of these and a number
NOT_LETTERS = bytes(byte for byte in range(256) if not (chr(byte).isalpha() and byte < 128) and byte != 32)


@dataclass(frozen=True)
class Case:
    condition: str
    text: Text
    columns: Mapping[str, Any] = field(default_factory=dict)
    masks: bool = False  # its padding
    wording: str = ""  # cases that are worded alike share their short prompts
    stored: bool = True


@dataclass(frozen=True)
class Asked:
    """All the prompts of one question."""

    answer: str  # the one whose log-probability is taken
    cases: Sequence[Case]
    shorts: Mapping[str, tuple[Text, Text]]  # for each wording: the gold items alone, and the head-selection prompt
    chat: bool
    most_decoded: int
    stop_at: str = ""  # a character after which nothing more is scored


class QuestionTask(Task):
    columns = {
        "question": WHOLE,
        **dict.fromkeys(["empty", "gold_first", "gold_first_short"], FLAG),
        "share_distractors": REAL,
        "output": TEXT,
    }
    free: ClassVar[tuple[str, ...]] = ("attention", "skip_long")

    trials: Count | None = None
    chat_template: bool | None = None
    keep_outputs: bool = True
    skip_long: bool = False

    @abstractmethod
    def asked(self, tokenizer: PromptTokenizer, unit: Unit) -> Asked: ...

    @abstractmethod
    def score(self, unit: Unit, output: str) -> float:
        """1 is correct."""

    def more_columns(self, unit: Unit, case: Case, shares: Mapping[str, float], row: Row) -> Row:
        """`shares` has the top heads' share of each item."""
        return {}

    def unpadded(self, tokenizer: PromptTokenizer, unit: Unit) -> Asked:
        """Enough to tell whether the question fits the window."""
        return self.asked(tokenizer, unit)

    def check(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Sequence[Unit]:
        tokenizer.chats(self.chat_template)
        faults = {unit.id: fault for unit in units if (fault := self._too_long(tokenizer, unit))}
        if faults and (not self.skip_long or len(faults) == len(units)):
            others = f" So do {len(faults) - 1:,} more." * (len(faults) > 1)
            remedy = (
                "Pass --skip-long (skip_long = true) to leave such rows out"
                if len(faults) < len(units)
                else "Shorten them"
            )
            raise AttnshareError(
                f"{next(iter(faults.values()))}{others} {remedy}, or choose a model with a longer window."
            )
        if faults:
            log.warning(
                f"{len(faults):,} of {len(units):,} questions are skipped as too long. {next(iter(faults.values()))}"
            )
        return [unit for unit in units if unit.id not in faults]

    def _too_long(self, tokenizer: PromptTokenizer, unit: Unit) -> str | None:
        if tokenizer.window is None:
            return None
        asked = self.unpadded(tokenizer, unit)
        texts = [*(case.text for case in asked.cases), *(text for pair in asked.shorts.values() for text in pair)]
        room = max(asked.most_decoded, 1)
        for text in sorted(texts, key=lambda text: -len(text.text)):
            # Tokenizing is slow, and a token has a byte at least.
            raw = (text.text + asked.answer).encode(errors="replace")
            if self._surely_fits(tokenizer, raw, room):
                return None
            tokens = tokenizer.tokens(replace(text, spans={}))
            if (needed := len(tokens.ids) + max(room, len(tokenizer.alone(asked.answer)) + 1)) > tokenizer.window:
                where = getattr(unit.item, "where", None) or f"Question {unit.index}"
                return f"{where} needs {needed:,} tokens, and {tokenizer.name} has a {tokenizer.window:,}-token window."
            if needed < 0.95 * tokenizer.window:
                return None  # the rest have less text
        return None

    @staticmethod
    def _surely_fits(tokenizer: PromptTokenizer, raw: bytes, room: int) -> bool:
        """A real vocabulary needs under a token for two letters of running text, and one for any other byte."""
        letters = len(raw.translate(None, NOT_LETTERS))
        prose = raw.count(b" ") > len(raw) / 12 and tokenizer.vocabulary > 20_000
        return len(raw) - prose * letters / 2 + room + 8 <= (tokenizer.window or 0)

    def prompts(self, tokenizer: PromptTokenizer, unit: Unit, asked: Asked, case: Case) -> tuple[Prompt, Prompt]:
        """One to score and read, and one to decode: that must not depend on where the answer's first token begins."""
        name = f"question {unit.index} ({case.condition})"
        tokens = tokenizer.tokens(case.text)
        masked = _padding(tokens.spans) if case.masks else ()
        decoding = tokenizer.decoding(name, tokens.ids, asked.most_decoded, asked.stop_at, masked)
        return self._scoring(tokenizer, name, asked, case.text, case.masks), decoding

    def _scoring(self, tokenizer: PromptTokenizer, name: str, asked: Asked, text: Text, masks: bool = False) -> Prompt:
        gap = "" if asked.answer[0].isspace() else tokenizer.gap(text, asked.chat)
        golds = [place for span, places in text.spans.items() if span.startswith(GOLD) for place in places]
        spans = {span: places for span, places in text.spans.items() if span.startswith((GOLD, ITEM, PADDING))}
        tokens = tokenizer.tokens(replace(text, spans=spans | {"needle": golds}), [gap + asked.answer])
        if tokenizer.unknown_in(tokens.answers[0]):
            tokenizer.warn_once(
                f"{tokenizer.name} lacks tokens for some answers. Their loss is that of its unknown token."
            )
        kept = {name: span for name, span in tokens.spans.items() if span or name == "needle"} | SINK if golds else {}
        masked = _padding(tokens.spans) if masks else ()
        return Prompt(
            name, tokens.ids, kept, masked, answers=tokens.answers, deciding=tokenizer.deciding(tokens.answers[0])
        )

    def prepare(self, tokenizer: PromptTokenizer, units: Sequence[Unit]) -> Measure:
        plan = []
        for unit in units:
            asked = self.asked(tokenizer, unit)
            shorts = {
                wording: [
                    self._scoring(tokenizer, f"the short prompt of question {unit.index}", asked, text) for text in pair
                ]
                for wording, pair in asked.shorts.items()
            }
            cases = [
                (case, [*self.prompts(tokenizer, unit, asked, case), *shorts.get(case.wording, ())])
                for case in asked.cases
            ]
            plan.append((unit, asked, cases))

        def measure(read: Read) -> list[Row]:
            readings, rows = iter(read([prompt for *_, cases in plan for _, own in cases for prompt in own])), []
            for unit, asked, cases in plan:
                own = [
                    self._row(tokenizer, unit, asked, case, prompts, [next(readings) for _ in prompts])
                    for case, prompts in cases
                ]
                alone = next((row["correct"] for row in own if row["condition"] == "oracle"), None)
                rows += [
                    row | {"correct_short": alone} for row, (case, _) in zip(own, cases, strict=True) if case.stored
                ]
            return rows

        return measure

    def _row(
        self,
        tokenizer: PromptTokenizer,
        unit: Unit,
        asked: Asked,
        case: Case,
        prompts: Sequence[Prompt],
        readings: Sequence[Reading],
    ) -> Row:
        (scoring, decoding, *_), (long, said, *shorts) = prompts, readings
        output = tokenizer.said(said.decoded)
        output = output.split(asked.stop_at)[0] if asked.stop_at else output
        row = {
            **case.columns,
            "unit": unit.id,
            "haystack": unit.item.haystack,
            "question": unit.index,
            "condition": case.condition,
            "n_tokens": len(decoding.ids),
            "ids_sha256": ids_digest(decoding.ids),
            "chat_template": asked.chat,
            "lp_long": long.log_probs[0],
            "correct": self.score(unit, output) == 1,
            "empty": not output.strip(),
            "output": output,
            "retokenized": tokenizer.differs_from_format_1(scoring.answers[0], asked.answer, asked.chat, asked.chat),
        }
        shares: dict[str, float] = {}
        if shorts:
            row |= contrast(shorts[0], long, selection=shorts[1])
        if "share" in row:
            shares, selecting = (_shares(reading, row["heads"]) for reading in (long, shorts[1]))
            row["share_distractors"] = sum(others(shares).values())
            row["gold_first"] = row["share"] > max(others(shares).values(), default=0)
            row["gold_first_short"] = row["share_short"] > max(others(selecting).values(), default=0)
        return row | self.more_columns(unit, case, shares, row) | ({} if self.keep_outputs else {"output": None})

    def selection(self, haystack: int, golds: Sequence[Any], distractors: Sequence[Any]) -> list[Any]:
        """The gold items among a few others. A fixed place would favour the heads that look at that place."""
        items, rng = list(distractors[:SELECTION_OTHERS]), np.random.default_rng([self.seed, haystack, 1])
        for gold in golds:
            items.insert(int(rng.integers(len(items) + 1)), gold)
        return items


def _shares(reading: Reading, heads: Sequence[Sequence[int]]) -> dict[str, float]:
    pairs = [(layer, head) for layer, head in heads]
    return {span: reading.share(span, pairs) for span in reading.mass if span.startswith((GOLD, ITEM, PADDING))}


def others(shares: Mapping[str, float]) -> dict[str, float]:
    return {span: share for span, share in shares.items() if not span.startswith(GOLD)}


def _padding(spans: Mapping[str, tuple[range, ...]]) -> tuple[range, ...]:
    return tuple(part for name, span in spans.items() if name.startswith(PADDING) for part in span)
