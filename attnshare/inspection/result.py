"""Inspection, the value that `attnshare.inspect` returns, and the ways in which it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from attnshare.grounding.fitted import fitted
from attnshare.grounding.verdicts import Grounding
from attnshare.inspection.conflicts import Conflicts
from attnshare.judging.diagnosis import DIAGNOSES
from attnshare.output import brief
from attnshare.questions.ask import Answer
from attnshare.readers.tables import Record

LONGEST_THOUGHT = 400  # characters that are printed


@dataclass(frozen=True)
class Fixed:
    """What the model answered when it was asked again with a fix."""

    fix: str
    answer: str
    source: str | None
    chunks: list[str]  # the ids of those that it was given, in their order
    correct: bool | None


@dataclass(frozen=True, repr=False)
class Inspection:
    """What a model answered over some documents, where that answer came from, and which documents disagree."""

    model: str
    question: str
    answer: str  # the model's
    chunks: pd.DataFrame  # id, title, share and support, in the order of the input; `share` is the chunk's relevance
    conflicts: list[list[str]]  # the ids in each conflict
    cleaned: list[Record]
    lp_long: float | None  # the log-probability of the answer that the user gave
    loss: float | None  # what the other chunks cost that answer
    correct: bool | None  # whether the model gave it
    diagnosis: str | None  # and if not, why
    source: str | None  # the id of the chunk that the model's answer rests on most
    sentence: str | None  # the sentence of that chunk which the answer attends to most
    _answer: Answer
    _conflicts: Conflicts
    fixed: Fixed | None = None
    thought: str | None = None
    sentences: Sequence[tuple[str, str | None]] = ()  # of a finished answer, each with the id of its source or None
    _grounding: Grounding | None = None

    @property
    def sentence_verdicts(self) -> list[str] | None:
        return self._grounding.verdicts if self._grounding else None

    @property
    def sentence_risks(self) -> list[float] | None:
        return self._grounding.risks if self._grounding else None

    @property
    def risk(self) -> float | None:
        """The probability that people would call some sentence of the answer unsupported or contradicted."""
        return self._grounding.risk if self._grounding else None

    @property
    def unsupported_sentences(self) -> int | None:
        return self._grounding.n_unsupported if self._grounding else None

    @property
    def possible_conflicts(self) -> list[list[str]]:
        """The ids of chunks that may conflict. The evidence is weaker than for `conflicts`, and cleaning ignores it."""
        return [[member.id for member in group] for group in self._conflicts.possible]

    def _name_of(self, id: str) -> str:
        """Name a chunk by its title, with its id where that differs."""
        title = self.chunks["title"][self.chunks["id"] == id].max()
        return id if not isinstance(title, str) or not title or title in id else f"{title} [{id}]"

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {words}" for name, words in findings(self))

    def _repr_html_(self) -> str:
        from attnshare.pages.html import render_page

        return render_page("findings.html", findings=findings(self)) + render_page(
            "chunks.html", ranked=ranked_chunks(self)
        )


def findings(found: Inspection) -> list[tuple[str, str]]:
    """Write what was found as lines, each with its heading."""
    lines = [("Answer", found.answer or "(nothing)")]
    if thought := found._answer.replied.thought:
        size = f"{len(thought.ids):,} tokens{'' if thought.is_finished else ', cut off at its budget'}"
        lines.insert(0, ("Thought", f"{brief(thought.text, LONGEST_THOUGHT)} ({size})" if thought.text else "(empty)"))
    if found._answer.question.reply is not None:
        lines.append(("Traced by", f"{found.model}, which stands in for the model that wrote this logged reply"))
    support = found._answer.support
    assert support
    if support.source is None:
        lines.append(("Source", "none: the answer rests on no document" if found.answer else "none"))
    else:
        details = f"{support.nats[support.source]:.1f} nats of support"
        if support.twins:
            details += (
                f"; it also stands in {', '.join(map(found._name_of, found.chunks['id'].iloc[list(support.twins)]))}"
            )
        lines.append(("Source", f"{found._name_of(str(found.source))} ({details})"))
        lines.append(("Sentence", " ".join(str(found.sentence).split())))
    for text, source in found.sentences if len(found.sentences) > 1 else ():
        if source is not None:
            lines.append((f"From {found._name_of(source)}", text))
    if checked := found._grounding:
        for (text, _), verdict, nearest in zip(found.sentences, checked.verdicts, checked.nearest, strict=True):
            if nearest is not None:
                lines.append((verdict.capitalize(), f"{text} The nearest passage is “{brief(nearest, 300)}”"))
        lines.append(("Risk", f"{checked.risk:.0%} that a sentence is not supported. {fitted().rates}"))
    if found.loss is not None:
        verdict = "the model gave it" if found.correct else "the model did not give it: its answer differs"
        nats = f"log-probability {found.lp_long:.2f}; loss {found.loss:z.2f} nats against its best chunk alone"
        lines.append(("Your answer", f"{verdict} ({nats})"))
    if found.diagnosis not in (None, "right"):
        lines.append(("Diagnosis", f"{found.diagnosis}: the reply is {DIAGNOSES[str(found.diagnosis)]}"))
    for ids in found.conflicts:
        lines.append(("Conflict", f"{', '.join(map(found._name_of, ids))} give different answers"))
    if not found.conflicts:
        lines.append(("Conflict", found._conflicts.verdict))
    for ids in found.possible_conflicts:
        lines.append(("Possible conflict", f"{', '.join(map(found._name_of, ids))} may give different answers"))
    if fixed := found.fixed:
        words = fixed.answer or "(nothing)"
        if fixed.correct is not None:
            words += " (your answer)" if fixed.correct else " (not your answer)"
        lines.append((f"With {fixed.fix}", words))
        lines.append(("Its source", "none" if fixed.source is None else found._name_of(fixed.source)))
        lines.append(("Its chunks", ", ".join(fixed.chunks)))
    return lines


def ranked_chunks(found: Inspection) -> list[Record]:
    """List the chunks with the most support first. A chunk that was not knocked out has None for its support."""
    ranked = found.chunks.sort_values(["support", "share"], ascending=False, kind="stable")
    ranked["name"] = ranked["id"].map(found._name_of)
    return list(ranked.astype(object).where(ranked.notna(), None).to_dict("records"))


def as_record(found: Inspection) -> Record:
    """Give the object that `inspect --json` prints."""
    record = {key: getattr(found, key) for key in ("model", "question", "answer", "source", "sentence")}
    record["chunks"] = found.chunks.to_dict("records")
    if found.thought is not None:
        record["thought"] = found.thought
    record["sentences"] = [{"text": text, "source": source} for text, source in found.sentences]
    record |= {
        key: getattr(found, key) for key in ("sentence_verdicts", "sentence_risks", "risk", "unsupported_sentences")
    }
    record["conflicts"] = found.conflicts
    record["possible_conflicts"] = found.possible_conflicts
    record["compared"] = found._conflicts.compared
    if found.loss is not None:
        record |= {"correct": found.correct, "lp_long": found.lp_long, "loss": found.loss, "diagnosis": found.diagnosis}
    if fixed := found.fixed:
        record |= {"fix": fixed.fix, "fixed_answer": fixed.answer, "fixed_source": fixed.source}
        record["fixed_chunks"] = fixed.chunks
        if fixed.correct is not None:
            record["fixed_correct"] = fixed.correct
    return record


def as_row(found: Inspection) -> Record:
    """Give one question's row in the table of `inspect --questions`."""
    row = {key: value for key, value in as_record(found).items() if key not in ("model", "chunks")}
    row["support"] = None if found.source is None else float(found.chunks["support"].max())
    return row
