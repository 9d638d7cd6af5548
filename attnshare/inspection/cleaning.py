"""The chunks worth sending: the likeliest first, settled conflicts removed, and the others flagged."""

import csv
import io
import json
import logging
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from attnshare.errors import AttnshareError, suggest
from attnshare.inspection.conflicts import Member
from attnshare.inspection.preference import greatest
from attnshare.readers.chunks import Chunk
from attnshare.readers.files import Record, kind, require_output, spreadsheet_text, writing

log = logging.getLogger(__name__)
SHARE, CONFLICTS = "attention_share", "conflicts_with"
CLEANED_SUFFIXES = (".jsonl", ".csv")


def require_field(chunks: Sequence[Chunk], field: str) -> None:
    if all(chunk.field(field) is None for chunk in chunks):
        known = dict.fromkeys(key for chunk in chunks for key in chunk.fields)
        raise AttnshareError(f"No chunk has a field {field!r} to prefer by. {suggest(field, known)}")


def require_apart(out: Path, suffixes: Sequence[str], documents: Sequence[object]) -> None:
    for path in (Path(document) for document in documents if isinstance(document, str | PathLike)):
        if out.resolve().is_relative_to(path.resolve()) or (out.exists() and path.exists() and out.samefile(path)):
            raise AttnshareError(f"{out} is among the inputs, which are never changed. Write somewhere else.")
    require_output(out, suffixes)


def clean(
    chunks: Sequence[Chunk],
    shares: np.ndarray,
    conflicts: Sequence[Sequence[Member]],
    keep: int | None,
    prefer: str | None,
) -> list[Record]:
    share = {chunk.id: float(own) for chunk, own in zip(chunks, shares, strict=True)}
    dropped = {id for group in conflicts if prefer for id in _losers(group, prefer)}
    opposes = {member.chunk.id: sorted(member.opposes - dropped) for group in conflicts for member in group}
    # A conflict's members stay together at the place of the likeliest, so that a cut cannot settle it.
    together = [[member.chunk for member in group] for group in conflicts]
    together += [[chunk] for chunk in chunks if chunk.id not in opposes]
    kept: list[Chunk] = []
    for group in sorted(together, key=lambda group: -max(share[chunk.id] for chunk in group)):
        for chunk in sorted((chunk for chunk in group if chunk.id not in dropped), key=lambda chunk: -share[chunk.id]):
            if keep is None or len(kept) < keep or any(other.id in opposes.get(chunk.id, ()) for other in kept):
                kept.append(chunk)
    if keep and len(kept) > keep:
        log.warning(f"{len(kept)} chunks are kept, not {keep}: a cut there would settle a conflict by attention alone.")
    return [
        chunk.record
        | {
            "id": chunk.id if chunk.record.get("id") in (None, "") else chunk.record["id"],
            SHARE: share[chunk.id],
            CONFLICTS: opposes.get(chunk.id, []),
        }
        for chunk in kept
    ]


def _losers(group: Sequence[Member], field: str) -> set[str]:
    try:
        winners = [group[i] for i in greatest([member.chunk.field(field) for member in group])]
        if any(other.chunk.id in winner.opposes for winner in winners for other in winners):
            raise ValueError("they are tied")
    except ValueError as error:
        names = ", ".join(member.chunk.id for member in group)
        log.warning(f"{field} does not settle the conflict between {names}: {error}. They are kept and flagged.")
        return set()
    return {id for winner in winners for id in winner.opposes}


def write_records(records: Sequence[Record], out: Path) -> None:
    text = io.StringIO()
    if kind(out) == ".csv":
        writer = csv.writer(text)
        names = list(dict.fromkeys(key for record in records for key in record))
        writer.writerows([map(_cell, row) for row in (names, *(map(record.get, names) for record in records))])
    else:
        text.writelines(json.dumps(record, default=str) + "\n" for record in records)
    with writing(out):
        out.write_text(text.getvalue(), encoding="utf-8-sig" if kind(out) == ".csv" else "utf-8", newline="")


def _cell(value: object) -> object:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False) if value else ""
    return spreadsheet_text(value) if isinstance(value, str) else value
