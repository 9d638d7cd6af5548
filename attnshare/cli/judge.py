"""The command `judge`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import attnshare
from attnshare.cli.measure import say_results
from attnshare.cli.options import FIELD_HELP, All, Json, JudgeName, field_mapping
from attnshare.cli.terminal import say, say_json, warn


def judge(
    replies: Annotated[Path, Argument(help="A result folder, or a file with a question, answers and a reply a row.")],
    judge: JudgeName = None,
    verdicts: Annotated[Path | None, Option(help="Your own verdicts, which override the judge's.")] = None,
    field: Annotated[list[str] | None, Option(help=FIELD_HELP, metavar="NAME=COLUMN")] = None,
    out: Annotated[Path | None, Option(help="Store the result: a new folder, or a .csv or .jsonl file.")] = None,
    as_json: Json = False,
    everything: All = False,
) -> None:
    """Judge a run's replies again, or any file of replies, without the model that wrote them."""
    judged = attnshare.judge(replies, judge=judge, verdicts=verdicts, fields=field_mapping(field), out=out)
    if as_json:
        from attnshare.api.judge import as_records

        say_json(as_records(judged.drop(columns="shaded_prompt", errors="ignore")), indent=2)
    elif replies.is_dir() and out:
        say_results(out, everything)
    elif replies.is_dir():
        from attnshare.api.analyse import open_results
        from attnshare.cli.analyse import say_summary

        say_summary(open_results([judged]), everything)
    else:
        correct = judged["correct"].dropna().astype(bool)
        say(f"{correct.sum():,} of {len(correct):,} replies are right ({correct.mean():.1%}).")
        if "verdict_by_user" in judged:
            checked = judged.dropna(subset=["verdict_by_user", "verdict_by_judge"])
            n_agreed = (checked["verdict_by_user"] == checked["verdict_by_judge"]).sum()
            say(f"The judge agreed with {n_agreed:,} of your {len(checked):,} verdicts.")
    if not out and not as_json:
        warn("Note: nothing was stored. To keep each verdict, add --out.")
