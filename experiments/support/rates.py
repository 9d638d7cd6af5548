"""How well the verdicts on sentences agree with people's, from data/support.csv.gz."""

from pathlib import Path

import pandas as pd
from sklearn.metrics import f1_score, roc_auc_score

from attnshare.analysis.statistics.intervals import auroc

RESULTS = Path(__file__).parents[2] / "data/support.csv.gz"
KINDS = {"qa": "questions", "summary": "summaries", "data2txt": "records"}


def by_reply(sentences: pd.DataFrame) -> dict[str, float]:
    """A reply is marked, or flagged, if any of its sentences is."""
    replies = sentences.groupby("reply")[["marked", "flagged"]].any()
    marked, flagged = replies["marked"], replies["flagged"]
    return {"f1": f1_score(marked, flagged), "found": flagged[marked].mean(), "false_alarms": flagged[~marked].mean()}


def summary(results: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (way, kind), sentences in results.groupby(["way", "kind"], sort=False):
        replies = sentences.groupby("reply").agg({"marked": "any", "reply_risk": "first", "source": "first"})
        row = {"way": way, "kind": KINDS[kind], "n": len(replies)} | by_reply(sentences)
        area = auroc(replies["reply_risk"].to_numpy(), replies["marked"].to_numpy(), pd.factorize(replies["source"])[0])
        assert area
        row |= area.columns("auroc", (0, 1)) | {
            "auroc_sentences": roc_auc_score(sentences["marked"], sentences["risk"])
        }
        rows.append(row | {"f1_sentences": f1_score(sentences["marked"], sentences["flagged"])})
    return pd.DataFrame(rows)
