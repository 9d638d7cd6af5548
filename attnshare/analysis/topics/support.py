"""Which replies have a sentence that their documents do not support."""

import pandas as pd

from attnshare.analysis.display.phrases import Claims, under
from attnshare.analysis.finding import AS_GIVEN
from attnshare.analysis.statistics.groups import DESIGN, groups, unfixed
from attnshare.analysis.statistics.intervals import rate
from attnshare.analysis.topic import Table, Topic, Writer
from attnshare.grounding.fitted import fitted
from attnshare.results.column import Holds
from attnshare.results.column_types import given
from attnshare.results.contents import holding
from attnshare.results.declarations import Declarations


def by_support(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Count the replies with a sentence that is not supported. `unchecked` counts those that got no verdict."""
    replies = trials[holding(trials, Holds.SUPPORT) & ~declared.is_baseline(trials)]
    rows = []
    for labels, group in groups(replies, [*DESIGN, "fix", "condition"]):
        checked = group[given(group, "risk")]
        if len(checked):
            is_unsupported = checked["unsupported_sentences"] > 0
            counts = {
                "n": len(checked),
                "unsupported": int(is_unsupported.sum()),
                "unchecked": len(group) - len(checked),
            }
            rows.append(labels | counts | rate("unsupported_part", is_unsupported, checked["haystack"]))
    return pd.DataFrame(rows)


def _unsupported(table: pd.DataFrame, declared: Declarations) -> Claims:
    for row in unfixed(table[declared.has_role(table, "as_given")]).to_dict("records"):
        replies = f"{row['unsupported']:,} of {row['n']:,} {'reply' if row['n'] == 1 else 'replies'}"
        verb = "has" if row["unsupported"] == 1 else "have"
        sentences = [f"{under(row, declared)}, {replies} {verb} a sentence that the documents do not support."]
        if row["unchecked"]:
            sentences.append(f"{row['unchecked']:,} more got no verdict, being empty, unfinished or not in English.")
        yield row, " ".join([*sentences, fitted().rates])


TOPIC = Topic(
    needs=Holds.SUPPORT,
    tables=[
        Table(
            "support",
            "Replies with a sentence that the documents do not support",
            "condition n unsupported unsupported_part unchecked",
            lambda study: by_support(study.by_length, study.declared),
            rank=145,
            in_summary=unfixed,
        )
    ],
    headings={"unsupported_part": "their part", "unchecked": "no verdict"},
    writers=[Writer("support", _unsupported, rank=35, opens={"support": "unsupported", "asked": AS_GIVEN})],
)
