"""The settings, the conditions and the columns of the task that runs a user's own rows."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Self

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

from attnshare.judging.judge import FunctionJudge, Judge, judge_of
from attnshare.questions.style import DOCUMENT, EVIDENCE, FIELD, LEAD_IN, TEMPLATE, Template, words_of
from attnshare.readers.files import column_name
from attnshare.readers.templates import template_of, text_or_file
from attnshare.results.columns import FLAG, LABEL_PREFIX, REAL, TEXT, WHOLE
from attnshare.results.task_designs import EXAMPLE_CONDITIONS
from attnshare.tasks.examples.labels import is_taken
from attnshare.tasks.question_task import QuestionTask
from attnshare.tasks.settings import Count, Fields, InputData, Several, choice
from attnshare.tasks.task import haystack_number

SLOT_FILLERS = ("words", "numbers", "sentence")  # for the {filler} of a whole prompt
Synonyms = BeforeValidator(lambda word: "padded" if column_name(str(word)) in ("visible", "neutral") else word)
TextOrFile = Annotated[str, BeforeValidator(lambda given, info: text_or_file(given, info.context))]


class ExampleSettings(QuestionTask):
    name = "examples"
    columns = QuestionTask.columns | {
        **dict.fromkeys(
            ["length", "documents", "golds", "most_decoded", "documents_with_reply", "unsupported_sentences"], WHOLE
        ),
        **dict.fromkeys(["depth", "score", "share_top_document", "share_words", "share_words_short"], REAL),
        **dict.fromkeys(["loss_reply", "confidence", "source_support", "source_attention"], REAL),
        **dict.fromkeys(["source_is_gold", "source_has_reply", "source_traced", "reply_logged"], FLAG),
        **dict.fromkeys(
            ["question_text", "expected", "expected_sha256", "asked_sha256", "top_document", "wording", "filler"], TEXT
        ),
        **dict.fromkeys(["judge", "diagnosis", "source", "evidence", "shaded_prompt", "opening"], TEXT),
        **dict.fromkeys(["answers", "choices", "sentences", "sentence_sources"], pa.list_(TEXT)),
        "share_golds": pa.list_(REAL),
    }
    identity = ("question", "length", "expected_sha256", "most_decoded")
    known_conditions = EXAMPLE_CONDITIONS
    axes = ("length",)

    data: InputData
    lengths: Several[Count] | None = None
    conditions: Several[Annotated[str, choice("padded", "masked"), Synonyms]] = ("padded",)
    filler: Annotated[str, choice("random", "bm25", *SLOT_FILLERS)] = "random"
    template: Annotated[Template, BeforeValidator(lambda given, info: template_of(given, info.context))] = TEMPLATE
    system: TextOrFile = ""
    document_template: TextOrFile = DOCUMENT
    max_new_tokens: Count | None = None
    fields: Fields = {}
    judge: Annotated[Judge, PlainValidator(judge_of), PlainSerializer(str)] = Field(
        default_factory=lambda: judge_of(None)
    )
    lead_in: Annotated[str, Field(max_length=1000), AfterValidator(str.strip)] = ""
    evidence: Annotated[str, choice(*EVIDENCE)] = "sentence"
    diagnose: bool = True
    keep_labels: Several[Annotated[str, AfterValidator(column_name)]] | None = None

    @field_validator("template")
    @classmethod
    def _asks(cls, template: Template) -> Template:
        names = FIELD.findall(words_of(template))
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
        names = FIELD.findall(words_of(self.template))
        if self.system and not isinstance(self.template, str) and self.template[0][0] == "system":
            raise ValueError("the template has a system message already, so drop system")
        question_is_last = [name for name in names if name in ("question", "documents", "context")][-1] == "question"
        if not question_is_last and any(fix.reads_question or fix.sharpens_by for fix in self.fix):
            raise ValueError(
                "these fixes read attention from the question, so the template must have it after the documents"
            )
        return self

    @property
    def has_own_templates(self) -> bool:
        return (self.template, self.document_template, self.system) != (TEMPLATE, DOCUMENT, "")

    @property
    def filler_of_slots(self) -> str:
        return SLOT_FILLERS[0] if self.filler == "random" else self.filler

    @property
    def traces(self) -> bool:
        return self.diagnose

    def functions(self) -> dict[str, Callable[..., Any]]:
        return super().functions() | ({"judge": self.judge.function} if isinstance(self.judge, FunctionJudge) else {})

    def kept_labels(self) -> Sequence[str]:
        names = self.keep_labels or ()
        return [LABEL_PREFIX + name if is_taken(name, self.stored_columns()) else name for name in names]

    @property
    def wording_label(self) -> str:
        """A short name that tells trials of this wording from those of any other."""
        if not self.has_own_templates and self.lead_in in ("", LEAD_IN):
            return "lead-in" if self.lead_in else "published"
        words: list[object] = [self.template, self.document_template]
        if self.system:
            words.append(("system", self.system))
        if self.lead_in:
            words.append(self.lead_in)
        return f"{haystack_number(tuple(words)):012x}"[:8]
