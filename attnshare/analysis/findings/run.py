"""Findings about a run itself: how much of its plan is missing, and how closely its audit agreed."""

from collections.abc import Iterable

from attnshare.analysis.findings.catalogue import Finding
from attnshare.results.folder import RunRecord
from attnshare.results.progress import Shortfall


def missing_findings(shortfalls: Iterable[Shortfall]) -> list[Finding]:
    sentences = [
        f"These results are incomplete: {planned - stored:,} of the {planned:,} planned haystacks or questions of "
        f"{arm} are missing ({1 - stored / planned:.0%}). Resume the run, or add its other shards."
        for arm, stored, planned in shortfalls
    ]
    return [Finding((), sentence, "plan", "") for sentence in sentences]


def hybrid_findings(records: Iterable[RunRecord]) -> list[Finding]:
    models = {
        arm["model"]: arm.get("layers_seen")
        for record in records
        for arm in record["models"].values()
        if "model" in arm
    }
    sentences = [
        f"The share sees {seen} layers of {model}. The others have no attention, and may carry the answer unseen."
        for model, seen in models.items()
        if seen
    ]
    return [Finding((), sentence, "plan", "") for sentence in sentences]


def audit_findings(records: Iterable[RunRecord]) -> list[str]:
    """Write one sentence for all the audits in these records. If none was audited, write nothing."""
    tallies = [tally for record in records for tally in record.get("audit", {}).values()]
    n_compared = sum(tally["compared"] for tally in tallies)
    unchecked = sorted({n_tokens for tally in tallies for n_tokens in tally["unchecked"]})
    parts = []
    if n_compared:
        longest, nats, share = (
            max(t[key] for t in tallies) for key in ("longest", "largest_error", "largest_share_error")
        )
        parts.append(
            f"an ordinary transformers pass measured {n_compared:,} prompts of up to {longest:,} tokens again, and "
            f"agreed within {nats:.1e} nats and {100 * share:.2g}% of the share"
        )
    elif any(tally["is_ordinary"] for tally in tallies):
        parts.append("every trial was itself an ordinary transformers pass")
    if unchecked:
        parts.append(f"prompts of {unchecked[0]:,} tokens and more are unchecked, as that pass did not fit in memory")
    return [f"Audit: {'; '.join(parts)}."] if parts else []
