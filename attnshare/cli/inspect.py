"""The command `inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import attnshare
from attnshare import defaults
from attnshare.cli.options import (
    FIELD_HELP,
    SYSTEM_HELP,
    TEMPLATE_HELP,
    ChatArg,
    Json,
    JudgeName,
    Loading,
    chat_args,
    field_mapping,
    with_loading_options,
)
from attnshare.cli.terminal import say, say_json, say_table, warn
from attnshare.output import brief

if TYPE_CHECKING:
    from attnshare.inspection.result import Inspection

WIDEST_CELL = 70  # characters


@with_loading_options(without=["config"])
def inspect(
    loading: Loading,
    documents: Annotated[
        list[Path] | None,
        Argument(help="Files or folders: text, PDF, DOCX, HTML, notebooks, or chunks as JSON or CSV."),
    ] = None,
    question: Annotated[str | None, Option(help="Ask this about the documents.")] = None,
    questions: Annotated[
        Path | None, Option(help="Ask each question in this file: one a line, or a table with their answers.")
    ] = None,
    field: Annotated[list[str] | None, Option(help=FIELD_HELP, metavar="NAME=COLUMN")] = None,
    prompt: Annotated[
        Path | None, Option(help="Instead of documents, inspect this whole prompt: text, or chat messages as JSON.")
    ] = None,
    model: Annotated[str, Option(help="The model: a Hub id or a folder.")] = defaults.MODEL,
    answer: Annotated[str | None, Option(help="The right answer, to see if the model gave it, and its loss.")] = None,
    judge: JudgeName = None,
    heads: Annotated[
        Path | None, Option(help="Read attention in the heads that this file lists, and not in the retrieval heads.")
    ] = None,
    fix: Annotated[
        str | None, Option(help="Also ask in this way: keep:N, sort, highlight or sharpen:X.", metavar="NAME")
    ] = None,
    system: Annotated[str | None, Option(help=SYSTEM_HELP)] = None,
    template: Annotated[str | None, Option(help=TEMPLATE_HELP)] = None,
    think: Annotated[int, Option(help="Let the model think first, for up to so many tokens.")] = 0,
    chat_arg: ChatArg = None,
    as_json: Json = False,
    out: Annotated[
        Path | None, Option(help="Write an HTML page. With --questions, write their rows as .csv or .jsonl.")
    ] = None,
    write: Annotated[Path | None, Option(help="Save the chunks as .jsonl or .csv, the most relevant first.")] = None,
    keep: Annotated[int | None, Option(help="Save only so many chunks.")] = None,
    prefer: Annotated[str | None, Option(help="Settle a conflict by the greatest value of this field.")] = None,
) -> None:
    """Name the document that a model's answer came from, and the documents that conflict."""
    if questions and write and not out:  # with several questions, their rows are all that there is to write
        out, write = write, None
    if write is None and (keep is not None or prefer is not None):
        warn("Note: --keep and --prefer shape the file that --write saves, and none is named.")
    found = attnshare.inspect(
        *documents or (),
        question=question,
        questions=questions,
        prompt=prompt,
        model=model,
        answer=answer,
        judge=judge,
        heads=heads,
        fix=fix,
        system=system,
        template=template,
        think=think,
        chat_args=chat_args(chat_arg),
        fields=field_mapping(field),
        out=out,
        write=write,
        keep=keep,
        prefer=prefer,
        **loading,
    )
    if questions:
        _say_rows(found.astype(object).where(found.notna(), None).to_dict("records"), as_json)
    else:
        _say_inspection(found, as_json)
    if write:
        warn(f"Saved {len(found.cleaned)} of {len(found.chunks)} chunks to {write}")
    if out:
        warn(f"{'Rows' if questions else 'Page'}: {out}")


def _say_rows(rows: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        say_json(rows, indent=2)
        return
    table = {
        "question": [brief(row["question"], WIDEST_CELL) for row in rows],
        "answer": [brief(row["answer"], WIDEST_CELL) for row in rows],
        "source": [row["source"] or "none" for row in rows],
        "conflicts": ["; ".join(map(", ".join, row["conflicts"])) for row in rows],
    }
    if any(row["possible_conflicts"] for row in rows):
        table["possible conflicts"] = ["; ".join(map(", ".join, row["possible_conflicts"])) for row in rows]
    if "fix" in rows[0]:
        table[f"with {rows[0]['fix']}"] = [brief(row["fixed_answer"], WIDEST_CELL) for row in rows]
    for key, heading in (("correct", "correct"), ("fixed_correct", "correct with the fix")):
        if key in rows[0]:
            table[heading] = [{True: "yes", False: "no", None: ""}[row[key]] for row in rows]
    if "diagnosis" in rows[0]:
        table["diagnosis"] = [row["diagnosis"] or "" for row in rows]
    say_table("Each question's answer and its source", list(table), list(zip(*table.values(), strict=True)))


def _say_inspection(found: "Inspection", as_json: bool) -> None:
    from attnshare.inspection.result import as_record, ranked_chunks

    if as_json:
        say_json(as_record(found), indent=2)
        return
    say(repr(found))
    chunks = ranked_chunks(found)
    table = {
        "support, nats": ["" if chunk["support"] is None else f"{chunk['support']:z.1f}" for chunk in chunks],
        "relevance": [f"{chunk['share']:.1%}" for chunk in chunks],
        "id": [chunk["id"] for chunk in chunks],
    }
    if any(chunk["title"] not in ("", chunk["id"]) for chunk in chunks):
        table["title"] = [chunk["title"] for chunk in chunks]
    title = "\nWhat the answer loses without each chunk, and the chunk's part of the question's attention"
    say_table(title, list(table), list(zip(*table.values(), strict=True)))
    for group in (*found._conflicts.groups, *found._conflicts.possible):
        rows = [[member.id, brief(member.answer, WIDEST_CELL)] for member in group]
        say_table("What each of these says", ("id", "its answer"), rows)
