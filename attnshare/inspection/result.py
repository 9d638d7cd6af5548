"""What a model answers over a user's documents, which chunk that answer came from, and which chunks disagree."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from attnshare.inspection.cleaning import clean
from attnshare.inspection.conflicts import Conflicts, find_conflicts
from attnshare.output import rendered, write_page
from attnshare.prompt import Ids, Prompt, Reading
from attnshare.questions.prompts import Asked, Asker, Step, together
from attnshare.questions.relevance import shares
from attnshare.questions.source import Support, supported
from attnshare.questions.wording import Passage
from attnshare.readers.files import Record
from attnshare.share import Head
from attnshare.writing_systems import words

SHORT_CANDIDATES = 5


@dataclass(frozen=True, repr=False)
class Inspection:
    """What `attnshare.inspect` returns. Names with an underscore are private."""

    model: str
    question: str
    answer: str
    chunks: pd.DataFrame  # id, title, share and support, in input order
    conflicts: list[list[str]]  # ids
    cleaned: list[Record]
    lp_long: float | None  # of the answer that the user gave
    loss: float | None  # what the other chunks cost it
    correct: bool | None  # whether the model gave it
    source: str | None  # the id of the chunk that the model's answer rests on most
    sentence: str | None  # in it
    _support: Support
    _conflicts: Conflicts

    def _findings(self) -> list[tuple[str, str]]:
        lines, support = [("Answer", self.answer or "(nothing)")], self._support
        if support.source is None:
            lines.append(("Source", "none: the answer rests on no document" if self.answer else "none"))
        else:
            also = ", ".join(self.chunks["id"].iloc[list(support.also)])
            twins = f"; it also stands in {also}" if also else ""
            lines.append(("Source", f"{self.source} ({support.nats[support.source]:.1f} nats of support{twins})"))
            lines.append(("Sentence", " ".join(str(self.sentence).split())))
        if self.loss is not None:
            verdict = "the model gave it" if self.correct else "the model did not give it: its answer differs"
            nats = f"log-probability {self.lp_long:.2f}; loss {self.loss:z.2f} nats against its best chunk alone"
            lines.append(("Your answer", f"{verdict} ({nats})"))
        found = [f"{', '.join(ids)} make the model give different answers" for ids in self.conflicts]
        return lines + [("Conflict", words) for words in found or [self._conflicts.verdict]]

    def _record(self) -> Record:
        scored = {} if self.loss is None else {"correct": self.correct, "lp_long": self.lp_long, "loss": self.loss}
        chunks = self.chunks.to_dict("records")
        named = {key: getattr(self, key) for key in ("model", "question", "answer", "source", "sentence")}
        return named | {"chunks": chunks, "conflicts": self.conflicts, "compared": self._conflicts.compared, **scored}

    def _ranked(self) -> list[Record]:
        return list(self.chunks.sort_values(["support", "share"], ascending=False, kind="stable").to_dict("records"))

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {words}" for name, words in self._findings())

    def _repr_html_(self) -> str:
        return rendered("findings.html", findings=self._findings(), ranked=self._ranked())


def reply_of(asker: Asker, reading: Reading) -> Ids:
    """The tokens of its first line."""
    ids = reading.decoded
    ends = bool(ids) and (ids[-1] in asker.tokenizer.end_of_turn or not asker.tokenizer.text(ids[-1:]).strip())
    return ids[: len(ids) - ends] if asker.said(reading) else ()


def answered(asker: Asker, asked: Asked, heads: Sequence[Head]) -> Step[tuple[str, Support]]:
    prompt = asker.answering(asked.text)
    (reading,) = yield [prompt]
    if reading.decoded and not asker.said(reading) and reading.decoded[-1] not in asker.tokenizer.end_of_turn:
        (reading,) = yield [asker.answering(asked.text, stop_at="")]  # it began with a line break
        lines = [
            bool(asker.tokenizer.text(reading.decoded[:i]).lstrip().count("\n"))
            for i in range(1, len(reading.decoded) + 1)
        ]
        reading = Reading((), (), {}, (), reading.decoded[: lines.index(True) + 1] if any(lines) else reading.decoded)
    return asker.said(reading), (yield from supported(asker, asked, reply_of(asker, reading), heads))


def scoring(asker: Asker, asked: Asked, answer: str) -> Prompt:
    text = (
        asked.text if asked.own else asker.text(asked.question, [chunk.passage for chunk in asked.chunks], lead_in=True)
    )
    return asker.scoring(text, [answer], asked.chat)


def _loss(asker: Asker, asked: Asked, answer: str | None) -> Step[tuple[float | None, float | None]]:
    """Against the one chunk that makes the answer likeliest. Its words may not be there verbatim."""
    if not answer:
        return None, None
    wanted = set(words(answer))
    order = sorted(range(len(asked.chunks)), key=lambda i: -len(wanted & set(words(asked.chunks[i].passage.text))))
    long, *shorts = yield [
        scoring(asker, own, answer) for own in (asked, *(asked.only(asker, i) for i in order[:SHORT_CANDIDATES]))
    ]
    return long.log_probs[0], max(short.log_probs[0] for short in shorts) - long.log_probs[0]


def inspected(
    asker: Asker,
    asked: Asked,
    heads: Sequence[Head],
    answer: str | None = None,
    keep: int | None = None,
    prefer: str | None = None,
) -> Step[Inspection]:
    chunks = asked.chunks
    steps: list[Step[Any]] = [answered(asker, asked, heads), shares(asker, asked, heads), _loss(asker, asked, answer)]
    (said, support), share, (lp_long, loss), conflicts = yield from together(
        [*steps, find_conflicts(asker, asked.question, chunks)]
    )
    source = None if support.source is None else chunks[support.source]
    table = {
        "id": [c.id for c in chunks],
        "title": [c.passage.title for c in chunks],
        "share": share,
        "support": support.nats,
    }
    return Inspection(
        model=asker.tokenizer.name,
        question=asked.question,
        answer=said,
        chunks=pd.DataFrame(table),
        conflicts=[[member.chunk.id for member in group] for group in conflicts.groups],
        cleaned=clean(chunks, share, conflicts.groups, keep, prefer),
        lp_long=lp_long,
        loss=loss,
        correct=None if not answer else Passage("", said).states([answer]),
        source=source and source.id,
        sentence=source and source.passage.text[slice(*support.sentence)],
        _support=support,
        _conflicts=conflicts,
    )


def write_inspection(found: Inspection, out: Path) -> None:
    mass = np.array([own for _, own in found._support.shades])
    # The root keeps weaker words visible beside the one or two that take most of the attention.
    depths = np.sqrt(mass / max(mass.max(), 1e-12)).round(2).tolist()
    write_page(
        "inspection.html",
        out,
        found=found,
        findings=found._findings(),
        ranked=found._ranked(),
        groups=found._conflicts.groups,
        shades=[(text, depth) for (text, _), depth in zip(found._support.shades, depths, strict=True)],
        scale=[(depth, depth**2 * mass.max()) for depth in (0.1, 0.25, 0.5, 0.75, 1)] if mass.any() else [],
    )
