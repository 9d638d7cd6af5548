"""Where a model looks in a user's own prompt, what it answers, and which chunks compete."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from attnshare.documents import attribution
from attnshare.documents.asking import Asker
from attnshare.documents.calibration import cached_heads
from attnshare.documents.chunks import Chunk
from attnshare.documents.cleaning import clean
from attnshare.documents.conflicts import Member, find_conflicts
from attnshare.documents.differences import Words
from attnshare.files import Record
from attnshare.page import write_page

SHORT_CANDIDATES = 5


@dataclass(frozen=True)
class Inspection:
    """What `attnshare.inspect` returns. Names with an underscore are private."""

    model: str
    question: str
    answer: str
    chunks: pd.DataFrame  # id, title and share, in input order
    conflicts: list[list[str]]  # ids
    cleaned: list[Record]
    lp_long: float | None  # of the answer that the user gave
    loss: float | None  # what the other chunks cost it
    _members: list[list[Member]]
    _shades: list[tuple[str, float]]


def inspect_chunks(
    asker: Asker,
    revision: str,
    chunks: Sequence[Chunk],
    question: str,
    answer: str | None = None,
    keep: int | None = None,
    prefer: str | None = None,
) -> Inspection:
    passages = [chunk.passage for chunk in chunks]
    shading, pieces = attribution.shading_prompt(asker, question, passages)
    prompts = [asker.answering(question, passages), shading, *attribution.share_prompts(asker, question, passages)]
    prompts += [asker.scoring(question, passages, [answer])] if answer else []
    for prompt in prompts:
        prompt.require_fit(asker.tokenizer.name, asker.tokenizer.window)

    heads = cached_heads(asker, revision)
    said, shaded, asked, blank, *scored = asker.read(prompts)
    shares = attribution.shares(asked, blank, heads)
    conflicts = find_conflicts(asker, question, chunks, shares)
    lp_long = loss = None
    if answer:
        # The short prompt holds the one chunk that makes the answer likeliest. Its words may not be there verbatim.
        words = Words(answer).content
        order = sorted(range(len(chunks)), key=lambda i: (-len(words & Words(passages[i].text).content), -shares[i]))
        shorts = asker.read([asker.scoring(question, [passages[i]], [answer]) for i in order[:SHORT_CANDIDATES]])
        lp_long = scored[0].log_probs[0]
        loss = max(short.log_probs[0] for short in shorts) - lp_long
    return Inspection(
        model=asker.tokenizer.name,
        question=question,
        answer=asker.said(said),
        chunks=pd.DataFrame({"id": [c.id for c in chunks], "title": [p.title for p in passages], "share": shares}),
        conflicts=[[member.chunk.id for member in group] for group in conflicts],
        cleaned=clean(chunks, shares, conflicts, keep, prefer),
        lp_long=lp_long,
        loss=loss,
        _members=conflicts,
        _shades=attribution.shades(shaded, pieces, heads),
    )


def write_inspection(found: Inspection, out: Path) -> None:
    mass = np.array([own for _, own in found._shades])
    # The root keeps weaker words visible beside the one or two that take most of the attention.
    depths = np.sqrt(mass / max(mass.max(), 1e-12)).round(2).tolist()
    write_page(
        "inspection.html",
        out,
        found=found,
        ranked=found.chunks.sort_values("share", ascending=False, kind="stable").to_dict("records"),
        shares=dict(zip(found.chunks["id"], found.chunks["share"], strict=True)),
        groups=found._members,
        shades=[(text, depth) for (text, _), depth in zip(found._shades, depths, strict=True)],
    )
