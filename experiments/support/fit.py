"""Fit the scores of sentences on seven sources in ten of RAGTruth, and measure them on the others.

python -m experiments.support.fit inputs/ragtruth.jsonl.gz SCRATCH_FOLDER

It writes attnshare/grounding/fitted.json, and data/support.csv.gz with each held-out sentence's label and risks. The
penalty and the threshold are chosen by cross-validation over the sources that are fitted on.
"""

import json
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold

from attnshare.grounding import features
from attnshare.grounding.documents import documents_of
from attnshare.grounding.fitted import FILE, Fitted, Logistic
from attnshare.grounding.rules import CONTRADICTED, ruling
from experiments.support.corpus import Labelled, labelled, readings_of
from experiments.support.rates import RESULTS, by_reply, summary

CREDIT = "Fitted on RAGTruth, by Niu et al. and their annotators (github.com/ParticleMedia/RAGTruth, MIT)."
N_WORD_FEATURES, N_PLAIN_FEATURES = 8, 13
PENALTY = 0.03  # scikit-learn's C
QUESTION_WEIGHT = 3  # replies to questions are what users bring
MOST_FALSE_ALARMS = 0.17  # among faithful replies to questions; the aim is a fifth, and this leaves a margin


def described(replies: Sequence[Labelled], scratch: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """Make a row for each sentence, and its features."""
    rows, values = [], []
    for number, (reply, readings) in enumerate(zip(replies, readings_of(replies, scratch), strict=True)):
        question, documents = reply.passage.question, documents_of(reply.passage.documents)
        for sentence, reading, is_marked in zip(reply.passage.sentences, readings, reply.is_unsupported, strict=True):
            row = {"reply": number, "kind": reply.kind, "source": reply.source, "is_held_out": reply.is_held_out}
            rows.append(row | {"marked": is_marked, "rule": ruling(sentence, documents)})
            values.append(features.of_sentence(sentence, question, documents, reading))
    return pd.DataFrame(rows), np.array(values)


def _logistic(
    values: np.ndarray, labels: pd.Series, weights: np.ndarray | None = None, penalty: float = 1.0
) -> Logistic:
    """Fit on standardized values. The few features that are no head's attention are hardly penalized."""
    centre, scale = values.mean(axis=0), values.std(axis=0) + 1e-9
    scale[:N_PLAIN_FEATURES] /= 5
    fit = LogisticRegression(C=penalty, max_iter=2000).fit((values - centre) / scale, labels, weights)
    slopes = fit.coef_[0] / scale
    return Logistic(slopes.round(6).tolist(), round(float(fit.intercept_[0] - slopes @ centre), 6))


def _of_sentences(table: pd.DataFrame, values: np.ndarray) -> tuple[Logistic, dict[str, float]]:
    is_open = table["rule"].isna().to_numpy()
    weights = np.where(table["kind"] == "qa", QUESTION_WEIGHT, 1)
    by_rule = table.groupby("rule")["marked"].agg(lambda marked: round((marked.sum() + 1) / (len(marked) + 2), 4))
    return _logistic(values[is_open], table["marked"][is_open], weights[is_open], PENALTY), by_rule.to_dict()


def _risks(table: pd.DataFrame, values: np.ndarray, sentence: Logistic, by_rule: Mapping[str, float]) -> pd.Series:
    return (
        table["rule"].map(by_rule).fillna(pd.Series(expit(values @ sentence.weights + sentence.intercept), table.index))
    )


def _flagged(table: pd.DataFrame, threshold: float) -> pd.Series:
    return (table["rule"] == CONTRADICTED) | (table["rule"].isna() & (table["risk"] >= threshold))


def fit(table: pd.DataFrame, values: np.ndarray) -> Fitted:
    table = table.assign(risk=np.nan)
    for kept, left_out in GroupKFold(5).split(values, groups=table["source"]):
        risks = _risks(table.iloc[left_out], values[left_out], *_of_sentences(table.iloc[kept], values[kept]))
        table.loc[risks.index, "risk"] = risks
    replies = table.groupby("reply")
    of_reply = _logistic(np.array(list(replies["risk"].agg(list).map(features.of_reply))), replies["marked"].any())
    leading = table[table["kind"] == "qa"] if (table["kind"] == "qa").any() else table

    def worth(threshold: float) -> tuple[bool, float]:
        rates = by_reply(leading.assign(flagged=_flagged(leading, threshold)))
        return rates["false_alarms"] <= MOST_FALSE_ALARMS, rates["f1"]

    threshold = max(np.arange(0.1, 0.95, 0.02).round(2).tolist(), key=worth)
    sentence, by_rule = _of_sentences(table, values)
    return Fitted(sentence, of_reply, threshold, by_rule, math.nan, math.nan)


def scored(table: pd.DataFrame, values: np.ndarray, model: Fitted) -> pd.DataFrame:
    table = table.assign(risk=_risks(table, values, model.sentence, model.risk_by_rule))
    of_reply = table.groupby("reply")["risk"].transform(lambda risks: model.reply(features.of_reply(list(risks))))
    return table.assign(flagged=_flagged(table, model.threshold), reply_risk=of_reply).drop(columns="is_held_out")


def main(corpus: str, scratch: str) -> None:
    table, values = described(labelled(Path(corpus)), Path(scratch))
    is_held_out, is_question = table["is_held_out"].to_numpy(), (table["kind"] == "qa").to_numpy()
    ways = {
        "as shipped": (~is_held_out, is_held_out, values),
        "words alone": (~is_held_out, is_held_out, values[:, :N_WORD_FEATURES]),
        "fitted without questions": (~is_held_out & ~is_question, is_held_out & is_question, values),
    }
    models = {name: fit(table[fitted], its[fitted]) for name, (fitted, _, its) in ways.items()}
    results = pd.concat(
        scored(table[tried], its[tried], models[name]).assign(way=name) for name, (_, tried, its) in ways.items()
    )
    results.round(4).to_csv(RESULTS, index=False)
    rates = by_reply(results.query("way == 'as shipped' and kind == 'qa'"))
    shipped = replace(
        models["as shipped"], found=round(rates["found"], 3), false_alarms=round(rates["false_alarms"], 3)
    )
    FILE.write_text(json.dumps({"credit": CREDIT, **asdict(shipped)}, indent=1) + "\n", encoding="utf-8")
    print(summary(results).round(2).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
