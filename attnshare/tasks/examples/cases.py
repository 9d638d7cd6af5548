"""Write one row's prompts from lists of its items."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from attnshare.question import Example, Passage
from attnshare.questions.evidence import with_evidence
from attnshare.questions.prompts import Questioner
from attnshare.questions.wording import OTHER, Item, by_document
from attnshare.tasks.asking import Case, Documents
from attnshare.tasks.examples import arrangement
from attnshare.tasks.examples.settings import ExampleSettings
from attnshare.text import Text

TITLE_CHARACTERS = 80  # so many of its opening characters name a document that has no title


@dataclass(frozen=True)
class CaseWriter:
    questioner: Questioner
    example: Example
    question: str  # with its options, if it has any
    settings: ExampleSettings

    def text(self, items: Sequence[Item]) -> Text:
        text = self.questioner.text(self.question, items, self.settings.lead_in)
        if self.settings.is_as_in_older_folders:
            return text
        return with_evidence(text, items, arrangement.sought_answers(self.example), self.settings.evidence)

    def case(self, condition: str, items: Sequence[Item], length: int | None = None) -> Case:
        plain = self._plain_case(condition, items, length)
        if not self.settings.fix or condition not in ("given", "padded"):
            return plain

        def rewritten(chosen: Sequence[int | str]) -> Case:
            if list(chosen) == list(range(len(items))):
                return plain
            fixed = []
            for place, one in enumerate(chosen):
                item = Item(Passage("", one), "") if isinstance(one, str) else items[one]
                if isinstance(one, str) or one in chosen[:place]:  # a new or repeated document needs a span of its own
                    item = replace(item, span=f"{OTHER}added {place}")
                fixed.append(item)
            return self._plain_case(condition, arrangement.spaced(fixed), length)

        return replace(plain, documents=Documents(self.question, [item.passage for item in items], rewritten))

    def _plain_case(self, condition: str, items: Sequence[Item], length: int | None) -> Case:
        columns = {
            "length": length,
            "documents": len(by_document(items)),
            "depth": arrangement.depth_of_gold(items),
            "filler": self.settings.filler if length else None,
        }
        titles = {item.span: item.passage.title or item.passage.text[:TITLE_CHARACTERS] for item in items}
        return Case(condition, self.text(items), columns, masks_padding=condition == "masked", titles=titles)
