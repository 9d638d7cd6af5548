"""The entry point of the attnshare command. A user's mistake ends in one message and exit status 2."""

import logging
import os
import sys
from typing import Annotated

from typer import Exit, Option, Typer

import attnshare
from attnshare.cli import analyse, compare, inspect, judge, measure, status, verify
from attnshare.cli.terminal import Notes, say, warn
from attnshare.errors import AttnshareError

app = Typer(
    help="Shows why a language model misses a fact in a long prompt.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    measure.probe,
    measure.profile,
    measure.run,
    status.status,
    judge.judge,
    compare.compare,
    analyse.fit,
    analyse.figures,
    analyse.report,
    verify.replay,
    verify.check,
    verify.heads,
    inspect.inspect,
):
    app.command()(command)


def _say_version(is_asked: bool) -> None:
    if is_asked:
        say(f"attnshare {attnshare.__version__}")
        raise Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_say_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    log = logging.getLogger("attnshare")
    notes = Notes()
    log.addHandler(notes)
    try:
        app(arguments, prog_name="attnshare")
    except AttnshareError as error:
        warn(f"Error: {error}")
        sys.exit(2)
    finally:
        log.removeHandler(notes)
