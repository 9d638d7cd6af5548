"""The words of a needle trial. The defaults are the published stimuli, to the byte."""

import hashlib
import re
from functools import lru_cache
from itertools import pairwise
from string import Formatter
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from attnshare.sentences import sentences
from attnshare.tasks.settings import Settings
from attnshare.writing_systems import space_after

KEYS = (
    "apple", "river", "stone", "cloud", "paper", "window", "garden", "silver", "motor", "yellow", "forest", "candle",
    "ladder", "bottle", "mirror", "pencil", "castle", "rocket", "marble", "tunnel", "violin", "anchor", "basket",
    "cactus", "dragon", "falcon", "harbor", "island", "jacket", "kettle", "lemon", "magnet", "needle", "orange",
    "pillow", "quartz", "saddle", "tiger", "umbrella", "velvet", "walnut", "zipper", "bridge", "camera", "desert",
    "engine", "feather", "glacier", "hammer", "insect", "jungle",
)  # fmt: skip
SENTENCE = " The weather report for the coastal region was unremarkable."
PUBLISHED_NEEDLE = " The secret code of the {key} is {value}."
LONGEST_SENTENCE = 600  # characters; a longer stretch of filler is no prose, and is cut between its words


class NeedleWording(Settings):
    """The templates and the keys from which needle prompts are written."""

    prefix: str = "You are a careful assistant. Read the document and answer the question.\n"
    needle: str = PUBLISHED_NEEDLE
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
        template = _with_fields(template, {"key"}).rstrip(" ")  # the answer brings its own space: see `gap`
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
        """A short name that tells trials of this wording from those of any other."""
        fields = NeedleWording.model_fields
        changed = {name: getattr(self, name) for name in fields if getattr(self, name) != fields[name].default}
        return hashlib.sha256(repr(changed).encode()).hexdigest()[:8] if changed else "published"

    def filler_sentences(self) -> list[str]:
        """Cut the user's filler text into sentences, each with the white space before it."""
        return _sentences(" " + (self.filler_text or "").strip())

    def gap(self, key: str, question: str) -> str:
        """Return what stands between the question and the value. If it ends as the needle does, they share that."""
        before_value = self.needle.partition("{value}")[0].format(key=key)
        ending = re.findall(r"\w{1,3}\Z|\W\Z", question[-3:])[-1]
        _, found, rest = before_value.rpartition(ending)
        if found and not re.search(r"\w", rest):
            return rest
        return space_after(question)


@lru_cache(maxsize=2)
def _sentences(text: str) -> list[str]:
    pieces: list[str] = []
    for start, stop in pairwise([0, *(stop for _, stop in sentences(text))]):
        is_prose = stop - start <= LONGEST_SENTENCE
        pieces += [text[start:stop]] if is_prose else re.findall(r"\s*\S{1,40}", text[start:stop])
    return pieces


def _with_fields(template: str, fields: set[str]) -> str:
    found = {name + (spec or "") for _, name, spec, _ in Formatter().parse(template) if name is not None}
    if found != fields:
        raise ValueError(f"must contain {' and '.join(f'{{{name}}}' for name in sorted(fields))}, and no other field")
    return template
