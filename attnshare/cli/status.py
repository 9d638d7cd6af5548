"""The command `status`."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import attnshare
from attnshare.cli.options import Json
from attnshare.cli.terminal import say_json, say_table


def status(
    folders: Annotated[list[Path], Argument(help="The result folders of a run and its shards.")], as_json: Json = False
) -> None:
    """Say how far each model and shard has come, how long is left, and which shards have stopped."""
    table = attnshare.status(*folders)
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    if as_json:
        say_json(rows, indent=2)
        return
    title = ", ".join(f"{count} {state}" for state, count in table["state"].value_counts().items()) or "Nothing yet"
    say_table(
        title, ["model", "shard", "state", "trials", "a minute", "left", "folder"], list(map(_cells, rows)), end="\n"
    )


def _cells(row: dict[str, Any]) -> list[str]:
    state = row["state"] if row["seconds_silent"] is None else f"stopped {_duration(row['seconds_silent'])} ago"
    trials = " of ".join(f"{count:,}" for count in (row["done"], row["planned"]) if count is not None)
    rate = "" if row["trials_a_minute"] is None else f"{row['trials_a_minute']:,.1f}"
    return [row["model"], row["shard"] or "", state, trials, rate, _duration(row["seconds_left"]), row["folder"] or ""]


def _duration(seconds: float | None) -> str:
    return "" if seconds is None else str(timedelta(seconds=round(seconds)))
