"""Choose the chunks that are worth sending: the most relevant first, without the losers of a settled conflict."""

import logging
from collections.abc import Sequence

import numpy as np

from attnshare.errors import AttnshareError, suggest
from attnshare.inspection.conflicts import Member
from attnshare.inspection.preference import greatest
from attnshare.question import Document
from attnshare.readers.documents.chunks import field_of, flattened
from attnshare.readers.tables import Record

log = logging.getLogger(__name__)
RELEVANCE, CONFLICTS = "attention_share", "conflicts_with"  # the fields that a cleaned record gains


def require_field(chunks: Sequence[Document], field: str) -> None:
    if all(field_of(chunk, field) is None for chunk in chunks):
        known = dict.fromkeys(key for chunk in chunks for key in flattened(chunk.record))
        raise AttnshareError(f"No chunk has a field {field!r} to prefer by. {suggest(field, known)}")


def clean(
    chunks: Sequence[Document],
    relevance: np.ndarray,
    conflicts: Sequence[Sequence[Member]],
    keep: int | None,
    prefer: str | None,
) -> list[Record]:
    """Return the records of at most `keep` chunks. A conflict is settled by the field `prefer`, or else flagged."""
    relevance_of = {chunk.id: float(value) for chunk, value in zip(chunks, relevance, strict=True)}
    losers = {loser for group in conflicts if prefer for loser in _losers(group, prefer)}
    opponents: dict[object, list[str]] = {
        member.id: sorted(member.opposes - losers) for group in conflicts for member in group
    }

    # The members of a conflict stay together at the place of the most relevant, so that a cut cannot settle it.
    groups = [[member.chunk for member in group] for group in conflicts]
    groups += [[chunk] for chunk in chunks if chunk.id not in opponents]
    groups.sort(key=lambda group: -max(relevance_of[chunk.id] for chunk in group))
    kept: list[Document] = []
    for group in groups:
        for chunk in sorted(group, key=lambda chunk: -relevance_of[chunk.id]):
            opposes_a_kept_one = any(other.id in opponents.get(chunk.id, ()) for other in kept)
            if chunk.id not in losers and (keep is None or len(kept) < keep or opposes_a_kept_one):
                kept.append(chunk)
    if keep and len(kept) > keep:
        log.warning(f"{len(kept)} chunks are kept, not {keep}: a cut there would settle a conflict by attention alone.")

    records = []
    for chunk in kept:
        given_id = chunk.record.get("id")
        added = {RELEVANCE: relevance_of[chunk.id], CONFLICTS: opponents.get(chunk.id, [])}
        records.append(dict(chunk.record) | {"id": chunk.id if given_id in (None, "") else given_id} | added)
    return records


def _losers(group: Sequence[Member], field: str) -> set[str]:
    """Give the ids of the members that oppose the one with the greatest value of a field. A tie settles nothing."""
    try:
        winners = [group[index] for index in greatest([field_of(member.chunk, field) for member in group], field)]
        if any(other.id in winner.opposes for winner in winners for other in winners):
            raise ValueError("they are tied")
    except ValueError as error:
        names = ", ".join(member.id for member in group)
        log.warning(f"{field} does not settle the conflict between {names}: {error}. They are kept and flagged.")
        return set()
    return {loser for winner in winners for loser in winner.opposes}
