"""The settings, the conditions and the columns of the task that runs a user's own rows."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from attnshare.judging.judge import FunctionJudge, Judge, judge_of
from attnshare.questions.style import EVIDENCE, LEAD_IN
from attnshare.readers.files import column_name
from attnshare.results.column import Holds
from attnshare.results.columns import LABEL_PREFIX, is_taken
from attnshare.results.task_designs import EXAMPLE_CONDITIONS
from attnshare.tasks.examples.wording import QuestionWording
from attnshare.tasks.question_task import QuestionTask
from attnshare.tasks.settings import Count, Fields, InputData, Several, choice
from attnshare.tasks.task import haystack_number

SLOT_FILLERS = ("words", "numbers", "sentence")  # for the {filler} of a whole prompt
Synonyms = BeforeValidator(lambda word: "padded" if column_name(str(word)) in ("visible", "neutral") else word)


class ExampleSettings(QuestionWording, QuestionTask):
    name = "examples"
    holds = (Holds.QUESTIONS, Holds.TRACED, Holds.SUPPORT)
    identity = ("question", "length", "expected_sha256", "most_decoded")
    known_conditions = EXAMPLE_CONDITIONS
    axes = ("length",)

    data: InputData
    lengths: Several[Count] | None = None
    conditions: Several[Annotated[str, choice("padded", "masked"), Synonyms]] = ("padded",)
    filler: Annotated[str, choice("random", "bm25", *SLOT_FILLERS)] = "random"
    max_new_tokens: Count | None = None
    fields: Fields = {}
    judge: Annotated[Judge, PlainValidator(judge_of), PlainSerializer(str)] = Field(
        default_factory=lambda: judge_of(None)
    )
    lead_in: Annotated[str, Field(max_length=1000), AfterValidator(str.strip)] = ""
    evidence: Annotated[str, choice(*EVIDENCE)] = "sentence"
    diagnose: bool = True
    check_sentences: bool = True  # only a traced reply is checked
    keep_labels: Several[Annotated[str, AfterValidator(column_name)]] | None = None

    @model_validator(mode="after")
    def _padding_has_lengths(self) -> Self:
        if self.lengths is None and (self.conditions != ("padded",) or self.filler != "random"):
            raise ValueError("conditions and filler say how rows are padded, so they need lengths")
        return self

    @model_validator(mode="after")
    def _fixes_can_work(self) -> Self:
        if not self.asks_last and any(fix.reads_question or fix.sharpens_by for fix in self.fix):
            raise ValueError(
                "these fixes read attention from the question, so the template must have it after the documents"
            )
        return self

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
