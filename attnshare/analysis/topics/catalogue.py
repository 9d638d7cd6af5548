"""The list of the subjects. Figures come in this order, and tables and findings in the order of their ranks."""

from collections.abc import Mapping

import pandas as pd

from attnshare.analysis.display.numbers import short_names
from attnshare.analysis.display.phrases import Row
from attnshare.analysis.finding import Finding
from attnshare.analysis.statistics.groups import DESIGN, design_words, unfixed, varying
from attnshare.analysis.topics import (
    causes,
    comparisons,
    compression,
    deciding,
    fixes,
    gaps,
    heads,
    hops,
    labels,
    lengths,
    positions,
    questions,
    regression,
    rivals,
    run,
    steering,
    support,
    thoughts,
    usable,
    written,
)
from attnshare.defaults import BASE
from attnshare.results.declarations import Declarations
from attnshare.results.task_designs import LITERAL

TOPICS = [
    run.TOPIC,
    compression.TOPIC,
    regression.TOPIC,
    lengths.TOPIC,
    comparisons.TOPIC,
    rivals.TOPIC,
    steering.TOPIC,
    gaps.TOPIC,
    positions.TOPIC,
    labels.TOPIC,
    usable.TOPIC,
    causes.TOPIC,
    questions.TOPIC,
    support.TOPIC,
    thoughts.TOPIC,
    written.TOPIC,
    fixes.TOPIC,
    deciding.TOPIC,
    hops.TOPIC,
    heads.TOPIC,
]
TABLES = {table.name: table for topic in TOPICS for table in topic.tables}
WRITERS = sorted((writer for topic in TOPICS for writer in topic.writers), key=lambda writer: writer.rank)
HEADINGS = {column: heading for topic in TOPICS for column, heading in topic.headings.items()}


OPENED_BY = ("model", "variant", "condition")  # the trials that a finding counts agree with it in these


def subject_words(row: Row, subjects: pd.DataFrame) -> tuple[str, ...]:
    """Put a finding's design into words. What is usual goes unsaid, unless other findings are about something else."""
    differing = varying(subjects.dropna(subset=["variant"]), ["wording", "chat_template", "kind"])
    if row.get("task") == "examples":  # a digest of one's own wording says nothing, unless there are two
        row = {key: value for key, value in row.items() if key not in ("wording", "chat_template") or key in differing}
    words = design_words(row)
    if row.get("variant") == BASE and "model" in row and subjects["variant"].dropna().ne(BASE).any():
        words.insert(1, "unchanged")
    if row.get("kind") == LITERAL and "kind" in differing:
        words.append(f"kind {LITERAL}")
    return tuple(words)


def find(tables: Mapping[str, pd.DataFrame], declared: Declarations) -> list[Finding]:
    """Write every finding that the tables support, the most wanted first."""
    writers = [writer for writer in WRITERS if writer.table in tables]
    names = short_names(model for writer in writers for model in tables[writer.table]["model"])
    designs = [unfixed(tables[writer.table]).reindex(columns=DESIGN) for writer in writers]
    subjects = pd.concat(designs) if designs else pd.DataFrame(columns=DESIGN)
    found = []
    for writer in writers:
        claims = writer.write(tables[writer.table].replace({"model": names, "reference": names}), declared)
        for row, sentence in claims:
            opens = tuple({**{key: str(row[key]) for key in OPENED_BY if key in row}, **writer.opens}.items())
            found.append(
                Finding(
                    subject_words(row, subjects), sentence, writer.table, writer.figure, opens if writer.opens else ()
                )
            )
    return list(dict.fromkeys(found))


def findings(tables: Mapping[str, pd.DataFrame], declared: Declarations | None = None) -> list[str]:
    """Give each finding as a sentence that can stand alone. By default, the tasks are attnshare's own."""
    return [finding.without() for finding in find(tables, declared or Declarations())]
