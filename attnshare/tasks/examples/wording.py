"""The words in which a user's questions are asked. `probe` and `inspect` check them alike."""

from typing import Annotated, Self

from pydantic import (
    BeforeValidator,
    field_validator,
    model_validator,
)

from attnshare.questions.style import DOCUMENT, FIELD, TEMPLATE, Template, words_of
from attnshare.readers.templates import template_of, text_or_file
from attnshare.tasks.settings import Settings

TextOrFile = Annotated[str, BeforeValidator(lambda given, info: text_or_file(given, info.context))]


class QuestionWording(Settings):
    template: Annotated[Template, BeforeValidator(lambda given, info: template_of(given, info.context))] = TEMPLATE
    system: TextOrFile = ""
    document_template: TextOrFile = DOCUMENT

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
    def _has_one_system_message(self) -> Self:
        if self.system and not isinstance(self.template, str) and self.template[0][0] == "system":
            raise ValueError("the template has a system message already, so drop system")
        return self

    @property
    def has_own_templates(self) -> bool:
        return (self.template, self.document_template, self.system) != (TEMPLATE, DOCUMENT, "")

    @property
    def asks_last(self) -> bool:
        """Whether the question follows the documents."""
        names = FIELD.findall(words_of(self.template))
        return bool([name for name in names if name in ("question", "documents", "context")][-1] == "question")
