"""Findings that come from the trials themselves: who traced logged replies, and sentences without a source."""

import pandas as pd

from attnshare.analysis.findings.catalogue import Finding
from attnshare.analysis.statistics.groups import given, has, unfixed
from attnshare.results.declarations import Declarations


def stand_in_findings(trials: pd.DataFrame) -> list[Finding]:
    models = trials.loc[given(trials, "reply_logged"), "model"].unique()
    sentence = "The replies are your logged ones. {} only stands in to trace them, and gives every loss and confidence."
    return [Finding((), sentence.format(model), "plan", "") for model in models]


def unsupported_findings(trials: pd.DataFrame, declared: Declarations) -> list[Finding]:
    if not has(trials, "unsupported_sentences"):
        return []
    counts = unfixed(trials[declared.has_role(trials, "as_given")])["unsupported_sentences"].dropna()
    if not counts.any():
        return []
    sentence = (
        f"As given, a sentence that no document supports stands in {(counts > 0).sum():,} of the {len(counts):,} "
        "replies that have several. The report shows each."
    )
    return [Finding((), sentence, "questions", "")]
