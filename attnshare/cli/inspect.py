"""inspect."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import attnshare
from attnshare import defaults
from attnshare.cli.options import Device, DeviceMap, Dtype, Json, Revision, Trust
from attnshare.cli.terminal import say, say_json, say_table, warn

if TYPE_CHECKING:
    from attnshare.inspection.result import Inspection


def inspect(
    documents: Annotated[
        list[Path] | None, Argument(help="Files or folders: text, PDF, DOCX, HTML, or chunks as JSON or CSV.")
    ] = None,
    question: Annotated[str | None, Option(help="What to ask about them.")] = None,
    questions: Annotated[
        Path | None, Option(help="Ask each of these: one a line, or a table with a question field.")
    ] = None,
    prompt: Annotated[
        Path | None, Option(help="Instead of documents: a whole prompt, or chat messages as JSON.")
    ] = None,
    model: Annotated[str, Option(help="A Hub id or a folder.")] = defaults.MODEL,
    answer: Annotated[str | None, Option(help="The right answer: did the model give it, and what is its loss?")] = None,
    as_json: Json = False,
    out: Annotated[
        Path | None, Option(help="Write an HTML page; with --questions, the rows as .csv or .jsonl.")
    ] = None,
    write: Annotated[Path | None, Option(help="Save the chunks, likeliest first, as .jsonl or .csv.")] = None,
    keep: Annotated[int | None, Option(help="Save only this many.")] = None,
    prefer: Annotated[str | None, Option(help="Settle a conflict by the greatest value of this field.")] = None,
    revision: Revision = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    device_map: DeviceMap = None,
    trust_remote_code: Trust = False,
) -> None:
    """Name the document that a model's answer came from, and those that conflict."""
    if questions and write:  # all that there is to write are the rows
        out, write = out or write, None if out is None else write
    if write is None and (keep is not None or prefer is not None):
        warn("Note: --keep and --prefer shape the file that --write saves, and none is named.")
    found = attnshare.inspect(
        *documents or (),
        question=question,
        questions=questions,
        prompt=prompt,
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
    if questions:
        _say_rows(found.astype(object).where(found.notna(), None).to_dict("records"), as_json)
    elif as_json:
        say_json(found._record(), 2)
    else:
        _say_inspection(found)
    if write:
        warn(f"Saved {len(found.cleaned)} of {len(found.chunks)} chunks to {write}")
    if out:
        warn(f"{'Rows' if questions else 'Page'}: {out}")


def _say_rows(rows: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        say_json(rows, 2)
        return
    cells = [
        [
            _brief(row["question"]),
            _brief(row["answer"]),
            row["source"] or "none",
            "; ".join(map(", ".join, row["conflicts"])),
        ]
        + [{True: "yes", False: "no", None: ""}[row.get("correct")]] * ("correct" in row)
        for row in rows
    ]
    say_table(
        "Each question's answer and its source",
        ["question", "answer", "source", "conflicts", "correct"][: len(cells[0])],
        cells,
    )


def _say_inspection(found: "Inspection") -> None:
    say(repr(found))
    ranked = found._ranked()
    columns = ["id"] + ["title"] * any(row["title"] not in ("", row["id"]) for row in ranked)
    rows = [[f"{row['support']:z.1f}", f"{row['share']:.1%}", *(row[column] for column in columns)] for row in ranked]
    say_table(
        "\nWhat the answer loses without each chunk, and its share of the question's attention",
        ["support, nats", "share", *columns],
        rows,
    )
    for group in found._conflicts.groups:
        say_table(
            "With each of these alone", ("id", "the model answers"), [[m.chunk.id, _brief(m.answer)] for m in group]
        )


def _brief(text: str) -> str:
    return text if len(text) <= 70 else f"{text[:69]}…"
