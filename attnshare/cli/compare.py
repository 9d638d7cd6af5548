"""The command `compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import attnshare
from attnshare.cli.options import All
from attnshare.cli.terminal import say, say_table, warn
from attnshare.output import brief

MOST_SHOWN, WIDEST_CELL = 10, 50


def compare(
    old: Annotated[str, Argument(help="The folder of the earlier run of probe --data.")],
    new: Annotated[str, Argument(help="The folder of the later one.")],
    fail_if_worse: Annotated[
        float | None, Option(help="Exit with 1 if accuracy fell by more than this.", metavar="POINTS")
    ] = None,
    out: Annotated[Path | None, Option(help="Write an HTML page with the two replies side by side.")] = None,
    everything: All = False,
) -> None:
    """Say which questions a new run mended and broke, and fail a build if it is worse."""
    found = attnshare.compare(old, new, fail_if_worse=fail_if_worse, out=out)
    say(f"{found!r}\n")
    if len(found.diagnoses):
        rows = [(name, f"{was:,}", f"{now:,}", f"{change:+,}") for name, was, now, change in found.diagnoses.to_numpy()]
        say_table("Each diagnosis", ("diagnosis", "old", "new", "change"), rows)
    for title, pairs in (("Broken", found.broken), ("Mended", found.mended)):
        shown = pairs if everything else pairs.head(MOST_SHOWN)
        texts = shown[["question_text", "old_output", "new_output"]].astype(object)
        texts = (
            texts.fillna({"question_text": shown["question"]})
            .fillna("")
            .map(lambda text: brief(str(text), WIDEST_CELL))
        )
        if len(shown):
            title += "" if len(shown) == len(pairs) else f" (first {len(shown)} of {len(pairs):,})"
            say_table(title, ("question", "old reply", "new reply"), texts.to_numpy().tolist())
    if out:
        warn(f"Page: {out}")
    if found.failed:
        raise Exit(1)
