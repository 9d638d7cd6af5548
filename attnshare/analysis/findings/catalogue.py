"""What the tables say, in sentences. A claim is made only where it is clear after correcting for its like."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from attnshare.analysis.display.numbers import short_names
from attnshare.analysis.findings import comparisons, fixes, lengths, positions, questions, shares, thoughts, usable
from attnshare.analysis.statistics.groups import design_words
from attnshare.results.declarations import Declarations

CODE = "code"  # in place of a table, it marks the finding that is Python to copy
# Each function writes sentences about one table, with the most wanted first. The last item is the kind of figure that
# shows them, if there is one.
WRITERS = (
    ("thoughts", thoughts.thoughts, "thoughts"),
    ("diagnoses", questions.diagnoses, "diagnoses"),
    ("agreement", questions.agreement, ""),
    ("questions", questions.worst_questions, "diagnoses"),
    ("fixes", fixes.best_fix, "fixes"),
    ("models", comparisons.models, ""),
    ("variants", comparisons.variants, "checkpoints"),
    ("lengths", lengths.benchmark_scores, "accuracy"),
    ("doses", lengths.steering, "dose"),
    ("planted_rivals", lengths.planted_rivals, "planted"),
    ("gaps", positions.gaps, "gap"),
    ("position_effect", positions.position_effect, "position"),
    ("positions", positions.gold_alone, ""),
    ("retrieved", positions.retrieval, "retrieval"),
    ("regression", shares.regression, "loss"),
    ("lengths", lengths.accuracy, "accuracy"),
    ("usable", usable.usable_lengths, "usable"),
    ("causes", usable.costliest_cause, "causes"),
    ("confidence", questions.confidence, ""),
    ("regression", shares.share_at_half, ""),
    ("deciding", shares.deciding_token, ""),
    ("written", shares.written, "written"),
    ("hops", shares.hops, ""),
    ("variants", comparisons.fixes, ""),
)


@dataclass(frozen=True)
class Finding:
    about: tuple[str, ...]  # words for its design, such as the model and the number of needles
    sentence: str
    table: str  # the name of the table that it is about
    figure: str  # the kind of figure that shows it

    def without(self, heading: Sequence[str] = ()) -> str:
        """Write the finding with whatever part of its design a heading has not said."""
        if words := [word for word in self.about if word not in heading]:
            return f"{', '.join(words)}: {self.sentence}"
        return self.sentence[0].upper() + self.sentence[1:] if self.about else self.sentence


def find(tables: Mapping[str, pd.DataFrame], declared: Declarations) -> list[Finding]:
    """Write every finding that the tables support, the most wanted first."""
    names = short_names(model for name, *_ in WRITERS if name in tables for model in tables[name]["model"])
    found = []
    for name, write, figure in WRITERS:
        if name in tables:
            claims = write(tables[name].replace({"model": names, "reference": names}), declared)
            found += [Finding(tuple(design_words(labels)), sentence, name, figure) for labels, sentence in claims]
    return list(dict.fromkeys(found))


def findings(tables: Mapping[str, pd.DataFrame], declared: Declarations | None = None) -> list[str]:
    """Give each finding as a sentence that can stand alone. By default, the tasks are attnshare's own."""
    return [finding.without() for finding in find(tables, declared or Declarations())]


def heading_of(found: Sequence[Finding]) -> list[str]:
    """List the words of the design that all these findings share, which need to be said only once."""
    designs = [finding.about for finding in found if finding.about]
    return [word for word in designs[0] if all(word in design for design in designs)] if designs else []
