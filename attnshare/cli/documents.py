"""inspect."""

from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import attnshare
from attnshare import defaults
from attnshare.cli.options import Device, DeviceMap, Dtype, Json, Revision, Trust
from attnshare.cli.terminal import say, say_json, say_table, warn

if TYPE_CHECKING:
    from attnshare.documents.inspection import Inspection


def inspect(
    documents: Annotated[list[Path], Argument(help="Text files, folders, or JSON Lines or CSV with a text field.")],
    question: Annotated[str, Option(help="What to ask about them.")],
    model: Annotated[str, Option(help="A Hub id or a folder.")] = defaults.MODEL,
    answer: Annotated[str | None, Option(help="The right answer, to get its loss.")] = None,
    as_json: Json = False,
    out: Annotated[Path | None, Option(help="Write an HTML page.")] = None,
    write: Annotated[Path | None, Option(help="Save the chunks, likeliest first, as .jsonl or .csv.")] = None,
    keep: Annotated[int | None, Option(help="Save only this many.")] = None,
    prefer: Annotated[str | None, Option(help="Settle a conflict by the greatest value of this field.")] = None,
    revision: Revision = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    device_map: DeviceMap = None,
    trust_remote_code: Trust = False,
) -> None:
    """Show where a model looks in your own documents, and which of them conflict (experimental)."""
    if write is None and (keep is not None or prefer is not None):
        warn("Note: --keep and --prefer shape the file that --write saves, and none is named.")
    found = attnshare.inspect(
        *documents,
        question=question,
        model=model,
        answer=answer,
        out=out,
        write=write,
        keep=keep,
        prefer=prefer,
        revision=revision,
        device=device,
        dtype=dtype,
        device_map=device_map,
        trust_remote_code=trust_remote_code,
    )
    if as_json:
        scored = {} if answer is None else {"lp_long": found.lp_long, "loss": found.loss}
        chunks = found.chunks.to_dict("records")
        say_json(
            {"model": found.model, "answer": found.answer, "chunks": chunks, "conflicts": found.conflicts, **scored}, 2
        )
    else:
        _say_inspection(found)
    if write:
        warn(f"Saved {len(found.cleaned)} of {len(found.chunks)} chunks to {write}")
    if out:
        warn(f"Page: {out}")


def _say_inspection(found: "Inspection") -> None:
    say(f"Answer: {found.answer or '(nothing)'}")
    if found.loss is not None:
        say(f"Your answer: log-probability {found.lp_long:.2f}; loss {found.loss:z.2f} nats against its chunk alone")
    ranked = found.chunks.sort_values("share", ascending=False, kind="stable")
    columns = ["id"] + ["title"] * bool((ranked["title"].ne("") & ranked["title"].ne(ranked["id"])).any())
    rows = [[f"{row['share']:.1%}", *(row[column] for column in columns)] for row in ranked.to_dict("records")]
    say_table("\nShare of the question's attention", ["share", *columns], rows)
    for group in found._members:
        rows = [[m.chunk.id, shorten(" | ".join(m.differing), 80, placeholder=" ..."), m.answer] for m in group]
        say_table("Conflict: these support different answers", ("id", "words that differ", "answer when alone"), rows)
    if not found.conflicts:
        say("No conflict found.")
