"""How well the verdicts on sentences agree with people's, from data/support.csv.gz."""

from pathlib import Path

import pandas as pd
from sklearn.metrics import f1_score, roc_auc_score

from attnshare.analysis.statistics.intervals import auroc, rate

RESULTS = Path(__file__).parents[2] / "data/support.csv.gz"
RISK_BINS, FEWEST_IN_BIN = (0, 0.1, 0.25, 0.5, 0.75, 1), 10
KINDS = {"qa": "questions", "summary": "summaries", "data2txt": "records"}


def by_reply(sentences: pd.DataFrame) -> dict[str, float]:
    """A reply is marked, or flagged, if any of its sentences is."""
    replies = sentences.groupby("reply")[["marked", "flagged"]].any()
    marked, flagged = replies["marked"], replies["flagged"]
    return {"f1": f1_score(marked, flagged), "found": flagged[marked].mean(), "false_alarms": flagged[~marked].mean()}


def replies_of(sentences: pd.DataFrame) -> pd.DataFrame:
    columns = {"marked": "any", "reply_risk": "first", "source": "first", "kind": "first"}
    return sentences.groupby("reply").agg(columns).rename(columns={"reply_risk": "risk"})


def calibration(rows: pd.DataFrame) -> pd.DataFrame:
    """Give the mean risk and the part that people marked, in each bin of risk that has enough rows."""
    bins = [rows for _, rows in rows.groupby(pd.cut(rows["risk"], RISK_BINS)) if len(rows) >= FEWEST_IN_BIN]
    return pd.DataFrame({"risk": one["risk"].mean()} | rate("marked", one["marked"], one["source"]) for one in bins)


def summary(results: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (way, kind), sentences in results.groupby(["way", "kind"], sort=False):
        replies = replies_of(sentences)
        row = {"way": way, "kind": KINDS[kind], "n": len(replies)} | by_reply(sentences)
        area = auroc(replies["risk"].to_numpy(), replies["marked"].to_numpy(), pd.factorize(replies["source"])[0])
        assert area
        row |= area.columns("auroc", (0, 1)) | {
            "auroc_sentences": roc_auc_score(sentences["marked"], sentences["risk"])
        }
        rows.append(row | {"f1_sentences": f1_score(sentences["marked"], sentences["flagged"])})
    return pd.DataFrame(rows)
