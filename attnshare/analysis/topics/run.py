"""What a reader must know about the run itself: what is missing from it, what it could not see, and its audit."""

from collections.abc import Iterable

import pandas as pd

from attnshare.analysis.finding import RUN, Finding
from attnshare.analysis.study import Study
from attnshare.analysis.topic import Topic
from attnshare.results.column import Holds
from attnshare.results.contents import holding
from attnshare.results.folder import RunRecord
from attnshare.results.progress import Shortfall, shortfalls


def missing_findings(shortfalls: Iterable[Shortfall]) -> list[Finding]:
    """Write one sentence for each model, about its variant that lacks most."""
    by_model: dict[str, list[Shortfall]] = {}
    for shortfall in shortfalls:
        by_model.setdefault(shortfall.model_variant.partition(" [")[0], []).append(shortfall)
    findings = []
    for own in by_model.values():
        name, stored, planned = min(own, key=lambda shortfall: shortfall.stored / shortfall.planned)
        others = f" {len(own) - 1:,} more of the model's variants lack some too." if len(own) > 1 else ""
        sentence = (
            f"These results are incomplete: {planned - stored:,} of the {planned:,} planned haystacks or questions of "
            f"{name} are missing ({1 - stored / planned:.0%}).{others} Resume the run, or add its other shards."
        )
        findings.append(Finding((), sentence, RUN, ""))
    return findings


def hybrid_findings(records: Iterable[RunRecord]) -> list[Finding]:
    models = {
        model_variant["model"]: model_variant.get("layers_seen")
        for record in records
        for model_variant in record["models"].values()
        if "model" in model_variant
    }
    sentences = [
        f"The share sees {seen} layers of {model}. The others have no attention, and may carry the answer unseen."
        for model, seen in models.items()
        if seen
    ]
    return [Finding((), sentence, RUN, "") for sentence in sentences]


def audit_findings(records: Iterable[RunRecord]) -> list[str]:
    """Write one sentence for all the audits in these records. If none was audited, write nothing."""
    summaries = [summary for record in records for summary in record.get("audit", {}).values()]
    n_compared = sum(summary["compared"] for summary in summaries)
    unchecked = sorted({n_tokens for summary in summaries for n_tokens in summary["unchecked"]})
    parts = []
    if n_compared:
        longest, nats, share = (
            max(t[key] for t in summaries) for key in ("longest", "largest_error", "largest_share_error")
        )
        parts.append(
            f"an ordinary transformers pass measured {n_compared:,} prompts of up to {longest:,} tokens again, and "
            f"agreed within {nats:.1e} nats and {100 * share:.2g}% of the share"
        )
    elif any(summary["is_ordinary"] for summary in summaries):
        parts.append("every trial was itself an ordinary transformers pass")
    if unchecked:
        parts.append(f"prompts of {unchecked[0]:,} tokens and more are unchecked, as that pass did not fit in memory")
    return [f"Audit: {'; '.join(parts)}."] if parts else []


def stand_in_findings(trials: pd.DataFrame) -> list[Finding]:
    models = trials.loc[holding(trials, Holds.LOGGED), "model"].unique()
    sentence = "The replies are your logged ones. {} only stands in to trace them, and gives every loss."
    return [Finding((), sentence.format(model), RUN, "") for model in models]


def _notes(study: Study) -> list[Finding]:
    missing = missing_findings(shortfalls(study.records))
    return [*missing, *hybrid_findings(study.records.values()), *stand_in_findings(study.trials)]


TOPIC = Topic(notes=_notes)
