"""The types of a task's settings, and one clear message for a setting that is wrong."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    ValidationInfo,
)

from attnshare.errors import AttnshareError, suggest
from attnshare.readers.data.layouts import checked_fields
from attnshare.readers.data.source import Data
from attnshare.readers.files import column_name

MOST_TRIALS = 2_000_000
MOST_TOKENS = 2**21

T = TypeVar("T")
S = TypeVar("S", bound=BaseModel)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings")

    def specialized(self) -> Self:
        """Give these settings as the class that serves them, where that depends on their data."""
        return self


def choice(*known: str) -> BeforeValidator:
    """Make a validator that accepts one of these words, in any letter case."""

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


def _in_order(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(sorted(set(values)))


def _as_data(value: object, info: ValidationInfo) -> Data:
    return value if isinstance(value, Data) else Data(value, folder=info.context)


Count = Annotated[int, Field(ge=1, le=MOST_TRIALS), BeforeValidator(_not_boolean)]
Whole = Annotated[int, Field(ge=0, le=MOST_TOKENS), BeforeValidator(_not_boolean)]
Seed = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_not_boolean)]
# One value or a list. Order and repeats mean nothing, so they cannot make two experiments differ.
Several = Annotated[tuple[T, ...], Field(min_length=1), BeforeValidator(_as_list), AfterValidator(_in_order)]
# A run's record holds the digest of its data. So moving a file changes nothing, and editing it does.
InputData = Annotated[Data, PlainValidator(_as_data), PlainSerializer(lambda data: data.digest)]
Fields = Annotated[dict[str, str], BeforeValidator(checked_fields)]


def validate(kind: type[S], values: Mapping[str, Any], where: str = "", folder: Path | None = None) -> S:
    """Build settings from a user's values. `where` names them in a message, and relative paths start at `folder`."""
    try:
        settings = kind.model_validate(values, context=folder)
        return settings.specialized() if isinstance(settings, Settings) else settings
    except ValidationError as error:
        problems = error.errors()
    # A misspelt key also makes the right one seem missing, so it is reported first.
    problem = next((problem for problem in problems if problem["type"] == "extra_forbidden"), problems[0])
    message = _explained(problem, kind)
    if message[-1] not in ".?":
        message += "."
    raise AttnshareError(f"{where}: {message}" if where else message)


def _explained(problem: Mapping[str, Any], kind: type[BaseModel]) -> str:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str) and "[" not in part)
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key!r}. {suggest(key, kind.model_fields)}"
    if problem["type"] == "missing":
        return f"{key!r} is missing"
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}" if key else str(problem["ctx"]["error"])
    return f"{key}: {problem['msg'][0].lower()}{problem['msg'][1:]}; got {problem['input']!r:.60}"
