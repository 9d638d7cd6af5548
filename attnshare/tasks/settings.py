"""The types of a task's settings, and one clear message for a wrong one."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    ValidationInfo,
)

from attnshare.errors import AttnshareError, suggest
from attnshare.readers.files import column_name

MOST_TRIALS = 2_000_000
MOST_TOKENS = 2**21

T = TypeVar("T")
S = TypeVar("S", bound=BaseModel)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")


def choice(*known: str) -> BeforeValidator:
    def pick(word: object) -> str:
        if column_name(str(word)) not in known:
            raise ValueError(f"unknown value {word!r}. {suggest(str(word), known)}")
        return column_name(str(word))

    return BeforeValidator(pick)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    return value


def _as_list(value: object) -> object:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


def _beside_experiment(path: Path, info: ValidationInfo) -> Path:
    path = (info.context or Path()) / path.expanduser()
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


Count = Annotated[int, Field(ge=1, le=MOST_TRIALS), BeforeValidator(_not_boolean)]
Whole = Annotated[int, Field(ge=0, le=MOST_TOKENS), BeforeValidator(_not_boolean)]
Seed = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_not_boolean)]
# Order and repeats mean nothing, so they cannot make two experiments differ.
Several = Annotated[
    tuple[T, ...], Field(min_length=1), BeforeValidator(_as_list), AfterValidator(lambda x: tuple(sorted(set(x))))
]
# A run's record holds a file's content by digest, so moving the file changes nothing and editing it does.
InputFile = Annotated[Path, AfterValidator(_beside_experiment), PlainSerializer(_digest)]


def validate(kind: type[S], values: Mapping[str, Any], where: str = "", folder: Path | None = None) -> S:
    try:
        return kind.model_validate(values, context=folder)
    except ValidationError as error:
        problems = error.errors()
        problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
    key = ".".join(part for part in problem["loc"] if isinstance(part, str) and "[" not in part)
    if problem["type"] == "extra_forbidden":
        message = f"unknown key {key!r}. {suggest(key, kind.model_fields)}"
    elif problem["type"] == "missing":
        message = f"{key!r} is missing."
    elif problem["type"] == "value_error":
        message = f"{key + ': ' if key else ''}{problem['ctx']['error']}"
    else:
        message = f"{key}: {problem['msg'][0].lower()}{problem['msg'][1:]}; got {repr(problem['input'])[:60]}."
    raise AttnshareError(f"{where}{': ' if where else ''}{message}{'' if message[-1] in '.?' else '.'}")
