"""The options that several commands share, and the parsing of their values."""

import inspect
import json
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Annotated, Any

from typer import Argument, Option

from attnshare.errors import AttnshareError
from attnshare.variant import CHANGES

Command = Callable[..., None]
Loading = dict[str, Any]  # the options for loading a model, as keyword arguments of a public function

All = Annotated[bool, Option("--all", help="Print every finding and every table.")]
Model = Annotated[str, Argument(help="The model: a Hub id or a folder.")]
Results = Annotated[list[str], Argument(help="Result folders, Parquet, CSV or JSON Lines files, or hf:// paths.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of text.")]
JudgeName = Annotated[
    str | None, Option(help="Judge replies by meaning, or by words, which needs no download.", show_default="meaning")
]
Think = Annotated[
    str | None,
    Option(help="Let the model think first, for up to so many tokens. Each budget is a variant.", metavar="N,..."),
]
ChatArg = Annotated[list[str] | None, Option(help="Pass a variable to the chat template.", metavar="KEY=VALUE")]
SYSTEM_HELP = "A system message, or its file."
TEMPLATE_HELP = "The prompt with {documents} and {question}, as text or JSON messages, or its file."
FIELD_HELP = "Say which column is the question, answer, documents, context, choices or reply. Repeat it for each."


def _loading_option(name: str, kind: Any, default: Any, text: str, *flags: str, **more: Any) -> inspect.Parameter:
    return _parameter(name, kind, default, Option(*flags, help=text, rich_help_panel="Loading the model", **more))


def _parameter(name: str, kind: Any, default: Any, option: Any) -> inspect.Parameter:
    annotation = Annotated[kind, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


LOADING_OPTIONS = (
    _loading_option("config", list[str] | None, None, "Change the config, as in rope_theta=1e6.", metavar="KEY=VALUE"),
    _loading_option("revision", str | None, None, "Load this branch, tag or commit of the Hub."),
    _loading_option("device", str, "auto", "Run on cpu, cuda, cuda:N or mps. auto takes the best there is."),
    _loading_option("dtype", str, "auto", "Compute in float32, float16 or bfloat16. auto goes by the device."),
    _loading_option("device_map", str | None, None, "With auto, spread the model over all GPUs."),
    _loading_option("trust_remote_code", bool, False, "Run the model's own code.", "--trust-remote-code"),
)


CHANGE_OPTIONS = [
    _parameter(name, str | None, None, Option(metavar=flag[0], help=flag[1], rich_help_panel="Variants"))
    for name, change in CHANGES.items()
    if (flag := change.flag)
]


def with_loading_options(without: Sequence[str] = ()) -> Callable[[Command], Command]:
    """Give a command the flags for loading a model. It receives their values together, as its argument `loading`."""
    return _with_options("loading", [option for option in LOADING_OPTIONS if option.name not in without])


def with_change_options(without: Sequence[str] = ()) -> Callable[[Command], Command]:
    """Give a command the flags that change a model. It receives their values together, as its argument `changes`."""
    return _with_options("changes", [option for option in CHANGE_OPTIONS if option.name not in without])


def _with_options(argument: str, added: Sequence[inspect.Parameter]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_flags(**arguments: Any) -> None:
            values = {option.name: arguments.pop(option.name) for option in added}
            if "config" in values:
                values["config"] = config_changes(values["config"])
            command(**arguments, **{argument: values})

        kept = [option for option in inspect.signature(command).parameters.values() if option.name != argument]
        vars(with_flags)["__signature__"] = inspect.Signature([*kept, *added])
        with_flags.__annotations__ = {option.name: option.annotation for option in (*kept, *added)}
        return with_flags

    return decorate


def listed(text: str | None) -> Any:
    """Split a flag's value at its commas and spaces. A flag that is not given stays None."""
    return None if text is None else text.replace(",", " ").split()


def assignments(texts: Sequence[str] | None, form: str) -> dict[str, str]:
    """Read the values of a repeated flag such as --field question=query. `form` describes it in a message."""
    pairs = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise AttnshareError(f"{form}; got {text!r}.")
        pairs[name.strip()] = value.strip()
    return pairs


def field_mapping(texts: Sequence[str] | None) -> dict[str, str]:
    return assignments(texts, "A field is NAME=COLUMN, as in question=query")


def config_changes(texts: Sequence[str] | None) -> dict[str, Any]:
    return _values(texts, "A config change is KEY=VALUE, as in rope_theta=500000")


def chat_args(texts: Sequence[str] | None) -> dict[str, Any]:
    return _values(texts, "A variable for the chat template is KEY=VALUE, as in reasoning_effort=low")


def _values(texts: Sequence[str] | None, form: str) -> dict[str, Any]:
    """Read KEY=VALUE flags. A value is taken as JSON if it is that, and otherwise as a word."""
    changes: dict[str, Any] = {}
    for key, value in assignments(texts, form).items():
        try:
            changes[key] = json.loads(value.lower() if value in ("True", "False") else value)
        except ValueError:
            changes[key] = value
    return changes
