"""A finding is one or a few sentences on what a table shows. A claim is made only where it is clear after correcting
for its like.
"""

from collections.abc import Sequence
from dataclasses import dataclass

CODE = "code"  # in place of a table, it marks the finding that is Python to copy
AS_GIVEN = "as given"  # in the report's filter, the prompts that are no control and that nothing has changed
RUN = "run"  # and this marks a finding about the run itself


@dataclass(frozen=True)
class Finding:
    about: tuple[str, ...]  # words for its design, such as the model and the number of needles
    sentence: str
    table: str  # the name of the table that it is about
    figure: str  # the kind of figure that shows it
    opens: tuple[tuple[str, str], ...] = ()  # the report's filters that pick out the trials which it counts

    def is_about(self, model: str) -> bool:
        return bool(self.about) and self.about[0].partition(" [")[0] == model.partition(" [")[0]

    def without(self, heading: Sequence[str] = ()) -> str:
        """Write the finding with whatever part of its design a heading has not said."""
        if words := [word for word in self.about if word not in heading]:
            return f"{', '.join(words)}: {self.sentence}"
        return self.sentence[0].upper() + self.sentence[1:] if self.about else self.sentence


def heading_of(found: Sequence[Finding]) -> list[str]:
    """List the words of the design that all these findings share, which need to be said only once."""
    designs = [finding.about for finding in found if finding.about]
    return [word for word in designs[0] if all(word in design for design in designs)] if designs else []
