"""The settings, the conditions and the columns of the task that runs a user's own rows."""

import json
from typing import Annotated, Self

import pyarrow as pa
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    field_validator,
    model_validator,
)

from attnshare.judging.judge import BY_WORDS, PUBLISHED, Judge, judge_of
from attnshare.questions.evidence import EVIDENCE
from attnshare.questions.wording import DOCUMENT, FIELD, LEAD_IN, TEMPLATE, Wording
from attnshare.readers.files import column_name
from attnshare.results.conditions import Condition
from attnshare.tasks.question_task import CLOSED_BOOK, ORACLE, QuestionTask
from attnshare.tasks.settings import Count, Fields, InputData, Several, choice
from attnshare.tasks.task import FLAG, REAL, TEXT, WHOLE, haystack_number

SLOT_FILLERS = ("words", "numbers", "sentence")  # for the {filler} of a whole prompt
Synonyms = BeforeValidator(lambda word: "padded" if column_name(str(word)) in ("visible", "neutral") else word)
DIAGNOSIS_COLUMNS = {
    **dict.fromkeys(["diagnosis", "source", "evidence", "shaded_prompt"], TEXT),
    **dict.fromkeys(["confidence", "share_words", "share_words_short", "source_support", "source_attention"], REAL),
    **dict.fromkeys(["source_is_gold", "source_has_reply", "source_traced"], FLAG),
    "documents_with_reply": WHOLE,
}


class ExampleSettings(QuestionTask):
    name = "examples"
    columns = QuestionTask.columns | {
        **dict.fromkeys(["length", "documents", "golds"], WHOLE),
        **dict.fromkeys(["depth", "score", "share_top_document"], REAL),
        **dict.fromkeys(["question_text", "expected", "top_document", "wording", "filler", "settings"], TEXT),
        "share_golds": pa.list_(REAL),
        "expected_sha256": TEXT,
        "most_decoded": WHOLE,
        "judge": TEXT,
    }
    identity = ("question", "length", "expected_sha256", "most_decoded")
    known_conditions = (
        Condition("given", "Each row as it stands in the data.", role="as_given", colour=5),
        ORACLE,
        CLOSED_BOOK,
        Condition(
            "masked",
            "The padding is there, and hidden from attention: the gold is far away, and no padding competes with it.",
            phrase="masked filler",
            colour=2,
        ),
        Condition(
            "padded",
            "The row, with other rows' passages added up to the length.",
            phrase="padding",
            headline=2,
            colour=6,
        ),
    )
    axes = ("length",)
    later_settings = QuestionTask.later_settings | {
        "fields": {},
        "judge": PUBLISHED,
        "lead_in": "",
        "evidence": "document",
        "diagnose": False,
    }

    data: InputData
    lengths: Several[Count] | None = None
    conditions: Several[Annotated[str, choice("padded", "masked"), Synonyms]] = ("padded",)
    filler: Annotated[str, choice("random", "bm25", *SLOT_FILLERS)] = "random"
    template: str = TEMPLATE
    document_template: str = DOCUMENT
    max_new_tokens: Count | None = None
    fields: Fields = {}
    judge: Annotated[Judge, PlainValidator(judge_of), PlainSerializer(str)] = BY_WORDS
    lead_in: Annotated[str, Field(max_length=1000), AfterValidator(str.strip)] = LEAD_IN
    evidence: Annotated[str, choice(*EVIDENCE)] = "sentence"
    diagnose: bool = True

    @field_validator("template")
    @classmethod
    def _asks(cls, template: str) -> str:
        names = FIELD.findall(template)
        if "question" not in names or names.count("documents") + names.count("context") != 1:
            raise ValueError("must contain {question}, and {documents} once")
        return template

    @field_validator("document_template")
    @classmethod
    def _holds_text(cls, template: str) -> str:
        if template.count("{text}") != 1:
            raise ValueError("must contain {text} once, and may contain {index} and {title}")
        return template

    @model_validator(mode="after")
    def _padding_has_lengths(self) -> Self:
        if self.lengths is None and (self.conditions != ("padded",) or self.filler != "random"):
            raise ValueError("conditions and filler say how rows are padded, so they need lengths")
        return self

    @model_validator(mode="after")
    def _fixes_can_work(self) -> Self:
        names = FIELD.findall(self.template)
        question_is_last = [name for name in names if name in ("question", "documents", "context")][-1] == "question"
        if not question_is_last and any(fix.needs_scores or fix.sharpens_by for fix in self.fix):
            raise ValueError(
                "these fixes read attention from the question, so the template must have it after the documents"
            )
        return self

    @property
    def wording(self) -> Wording:
        return Wording(self.template, self.document_template)

    @property
    def filler_of_slots(self) -> str:
        return SLOT_FILLERS[0] if self.filler == "random" else self.filler

    @property
    def traces(self) -> bool:
        return self.diagnose

    @property
    def is_as_in_older_folders(self) -> bool:
        """Those folders lack the columns of a diagnosis, and may hold a user's labels under the same names."""
        return not self.diagnose and not self.lead_in and self.evidence == "document"

    def stored_columns(self) -> dict[str, pa.DataType]:
        return super().stored_columns() | ({} if self.is_as_in_older_folders else DIAGNOSIS_COLUMNS)

    @property
    def wording_label(self) -> str:
        """A short name that tells trials of this wording from those of any other."""
        if self.wording == Wording() and self.lead_in in ("", LEAD_IN):
            return "lead-in" if self.lead_in else "published"
        words = [self.template, self.document_template]
        if self.lead_in:
            words.append(self.lead_in)
        return f"{haystack_number(tuple(words)):012x}"[:8]

    def settings_for_replay(self) -> str:
        """Write the settings that a row needs to be measured again without its folder. Those left out are implied."""
        implied = self.settings_in({})
        skipped = {"task", "data", "trials", *self.harmless_settings}
        settings = {key: value for key, value in self.settings().items() if key not in skipped}
        return json.dumps({key: value for key, value in settings.items() if value != implied[key]})
