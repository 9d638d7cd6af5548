"""The words of a needle trial. The defaults are the published stimuli, to the byte."""

import hashlib
import re
from string import Formatter
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from attnshare.tasks.settings import Settings

KEYS = (
    "apple", "river", "stone", "cloud", "paper", "window", "garden", "silver", "motor", "yellow", "forest", "candle",
    "ladder", "bottle", "mirror", "pencil", "castle", "rocket", "marble", "tunnel", "violin", "anchor", "basket",
    "cactus", "dragon", "falcon", "harbor", "island", "jacket", "kettle", "lemon", "magnet", "needle", "orange",
    "pillow", "quartz", "saddle", "tiger", "umbrella", "velvet", "walnut", "zipper", "bridge", "camera", "desert",
    "engine", "feather", "glacier", "hammer", "insect", "jungle",
)  # fmt: skip
SENTENCE = " The weather report for the coastal region was unremarkable."


class Wording(Settings):
    prefix: str = "You are a careful assistant. Read the document and answer the question.\n"
    needle: str = " The secret code of the {key} is {value}."
    outdated: str = " The old secret code of the {key} was {value}."
    question: str = "\nQuestion: what is the secret code of the {key}? Answer: The secret code of the {key} is"
    keys: Annotated[tuple[str, ...], Field(min_length=2, max_length=100_000)] = KEYS
    filler_text: str | None = None

    @field_validator("needle", "outdated")
    @classmethod
    def _record(cls, template: str) -> str:
        return " " + _with_fields(template, {"key", "value"}).strip(" ")

    @field_validator("question")
    @classmethod
    def _question(cls, template: str) -> str:
        template = _with_fields(template, {"key"}).rstrip(" ")  # the answer brings its own space
        return template if template[0].isspace() else "\n" + template

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len({key.strip().lower() for key in self.keys} - {""}) < len(self.keys):
            raise ValueError("keys must be distinct, and none may be empty")
        if self.filler_text is not None and not self.filler_text.strip():
            raise ValueError("the filler text is empty")
        return self

    @property
    def label(self) -> str:
        """Tells trials of one wording from those of another."""
        own = {name: getattr(self, name) for name in Wording.model_fields}
        changed = {name: value for name, value in own.items() if value != Wording.model_fields[name].default}
        return hashlib.sha256(repr(changed).encode()).hexdigest()[:8] if changed else "published"

    def filler_words(self) -> list[str]:
        return re.findall(r"\s*\S+", " " + (self.filler_text or "").strip())


def _with_fields(template: str, fields: set[str]) -> str:
    found = {name + (spec or "") for _, name, spec, _ in Formatter().parse(template) if name is not None}
    if found != fields:
        raise ValueError(f"must contain {' and '.join(f'{{{name}}}' for name in sorted(fields))}, and no other field")
    return template
