"""The command `compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import attnshare
from attnshare.cli.options import All
from attnshare.cli.terminal import say, say_table, warn
from attnshare.judging.said import said
from attnshare.output import brief

MOST_SHOWN, WIDEST_CELL = 10, 50


def compare(
    old: Annotated[str, Argument(help="The folder of the earlier run of probe --data.")],
    new: Annotated[str, Argument(help="The folder of the later one.")],
    fail_if_worse: Annotated[
        float | None,
        Option(help="Exit with 1 if accuracy fell by more than this, or a question is missing.", metavar="POINTS"),
    ] = None,
    allow_missing: Annotated[bool, Option("--allow-missing", help="The set of questions shrank on purpose.")] = False,
    out: Annotated[Path | None, Option(help="Write an HTML page with the two replies side by side.")] = None,
    everything: All = False,
) -> None:
    """Say which questions a new run mended and broke, and fail a build if it is worse."""
    found = attnshare.compare(old, new, fail_if_worse=fail_if_worse, allow_missing=allow_missing, out=out)
    say(f"{found!r}\n")
    if len(found.diagnoses):
        counts = [
            (name, f"{was:,}", f"{now:,}", f"{change:+,}") for name, was, now, change in found.diagnoses.to_numpy()
        ]
        say_table("Each diagnosis", ("diagnosis", "old", "new", "change"), counts)
    replies = {"old_output": "old reply", "new_output": "new reply"}
    for title, rows, columns in (
        ("Missing", found.missing, {}),
        ("Broken", found.broken, replies),
        ("Mended", found.mended, replies),
        ("Became unsupported", found.became_unsupported, replies),
    ):
        shown = rows if everything else rows.head(MOST_SHOWN)
        texts = (
            shown[["question_text", *columns]].astype(object).fillna({"question_text": shown["question"]}).fillna("")
        )
        if len(shown):
            title += "" if len(shown) == len(rows) else f" (first {len(shown)} of {len(rows):,})"
            cells = texts.map(lambda text: brief(said(str(text)).without_thought, WIDEST_CELL))
            say_table(title, ("question", *columns.values()), cells.to_numpy().tolist())
    if out:
        warn(f"Page: {out}")
    if found.failed:
        raise Exit(1)
