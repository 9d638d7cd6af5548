"""Fit the meaning judge's weights, and measure how often each judge agrees with people.

    python -m experiments.judge_agreement judged-replies.jsonl.gz data/judge-agreement.csv

Each row of the input has `set`, `question`, `answers`, `reply`, and `accepted`, the verdict of people. The rows are
split by question. The weights are fitted on one half, and agreement is measured on the other with the weights that
`attnshare.judging.meaning` holds.
"""

import sys
import zlib

import pandas as pd
from sklearn.linear_model import LogisticRegression

from attnshare.judging import meaning
from attnshare.judging.judge import JUDGES, Case, ruling_on
from attnshare.question import Question


def cases_of(rows: pd.DataFrame) -> list[Case]:
    return [(Question(row.question, answers=tuple(row.answers)), str(row.reply)) for row in rows.itertuples()]


def fit(rows: pd.DataFrame) -> LogisticRegression:
    rulings = pd.Series([ruling_on(*case) for case in cases_of(rows)], rows.index)
    undecided = rulings[rulings.map(lambda ruling: isinstance(ruling, meaning.Undecided))]
    return LogisticRegression().fit(meaning.features(undecided.tolist()), rows["accepted"][undecided.index])


def agreement(rows: pd.DataFrame, judge: str) -> pd.DataFrame:
    rows = rows.assign(judge=judge, correct=JUDGES[judge].verdicts(cases_of(rows)))
    rows["agrees"] = rows["correct"] == rows["accepted"]
    return rows.groupby(["judge", "set"]).agg(
        replies=("agrees", "size"),
        agreement=("agrees", "mean"),
        accuracy=("correct", "mean"),
        accuracy_by_people=("accepted", "mean"),
    )


def main(source: str, out: str) -> None:
    rows = pd.read_json(source, lines=True, dtype=False)
    is_for_fitting = rows["question"].map(lambda question: zlib.crc32(question.encode()) % 2 == 0)
    fitted = fit(rows[is_for_fitting])
    print("Fitted weights:", fitted.coef_[0].round(3), fitted.intercept_.round(3))
    table = pd.concat(agreement(rows[~is_for_fitting], judge) for judge in JUDGES).round(4)
    table.to_csv(out)
    print(table)


if __name__ == "__main__":
    main(*sys.argv[1:])
