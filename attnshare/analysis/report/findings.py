"""What the tables say, in sentences. A claim is made only where its interval supports it."""

from collections.abc import Mapping

import pandas as pd

from attnshare.analysis.report import comparison_findings, length_findings, position_findings, share_findings
from attnshare.analysis.report.numbers import short_names
from attnshare.analysis.results.declarations import Declarations

# Each function writes sentences about one table. The most wanted come first.
WRITERS = (
    ("models", comparison_findings.models),
    ("variants", comparison_findings.variants),
    ("lengths", length_findings.benchmark_scores),
    ("usable", length_findings.usable_lengths),
    ("causes", length_findings.costliest_cause),
    ("lengths", length_findings.accuracy),
    ("planted_rivals", length_findings.planted_rivals),
    ("doses", length_findings.steering),
    ("gaps", position_findings.gaps),
    ("position_effect", position_findings.position_effect),
    ("positions", position_findings.gold_alone),
    ("retrieved", position_findings.retrieval),
    ("regression", share_findings.regression),
    ("deciding", share_findings.deciding_token),
    ("hops", share_findings.hops),
)


def findings(tables: Mapping[str, pd.DataFrame], declared: Declarations | None = None) -> list[str]:
    """Write every finding that the tables support. By default, the tasks are attnshare's own."""
    declared = declared or Declarations()
    present = [(tables[name], write) for name, write in WRITERS if name in tables]
    names = short_names(model for table, _ in present for model in table["model"])
    sentences: list[str] = []
    for table, write in present:
        sentences += write(table.replace({"model": names, "reference": names}), declared)
    return sentences
