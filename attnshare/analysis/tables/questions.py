"""Tables about a user's own questions: each reply, why the wrong ones are wrong, and what confidence is worth."""

import numpy as np
import pandas as pd

from attnshare.analysis.statistics.groups import DESIGN, Labels, given, groups, has
from attnshare.analysis.statistics.intervals import auroc, rate
from attnshare.judging.diagnosis import DIAGNOSES
from attnshare.results.columns import REPLY_SOURCE
from attnshare.results.declarations import Declarations

# In the table of questions, `source` is that of the reply.
QUESTION_DESIGN = [key for key in DESIGN if key != "source"]
QUESTION = ["fix", "condition", "length", "question", "id", "question_text", "expected", "output", "correct"]
QUESTION += ["diagnosis", REPLY_SOURCE, "source_is_gold", "confidence", "loss", "loss_reply", "share", "share_words"]
QUESTION += ["top_document", "share_top_document", "share_golds"]


def worst_first(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Order the replies: wrong before right, and known questions before others. Then by loss, or else by doubt."""
    replies = trials[given(trials, "golds") & ~declared.is_baseline(trials)]
    columns = replies.reindex(columns=["correct", "correct_short", "loss", "confidence"])
    is_right = columns["correct"].isin([True])
    keys = columns.assign(correct=is_right, correct_short=~is_right & ~columns["correct_short"].isin([True]))
    return replies.loc[keys.sort_values(list(keys), ascending=[True, True, False, True], kind="stable").index]


def by_question(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    if not has(trials, "golds"):
        return pd.DataFrame()
    replies = worst_first(trials, declared)
    table = replies[[name for name in (*QUESTION_DESIGN, *QUESTION) if has(replies, name)]]
    return table.rename(columns={REPLY_SOURCE: "source"}).reset_index(drop=True)


def by_diagnosis(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Count the replies with each diagnosis. `without_gold` counts those whose question has no gold."""
    if not has(trials, "diagnosis"):
        return pd.DataFrame()
    replies = trials[given(trials, "diagnosis") & ~declared.is_baseline(trials)]
    replies = replies.reset_index(drop=True)
    is_logged_with_gold = given(replies, "reply_logged") & (replies.reindex(columns=["golds"])["golds"] > 0)
    has_gold = given(replies, "correct_short") | is_logged_with_gold
    rows = []
    for labels, group in groups(replies, [*DESIGN, "fix", "condition", "length"]):
        for diagnosis in DIAGNOSES:
            alike = group[group["diagnosis"] == diagnosis]
            if len(alike):
                counts = {"n": len(alike), "part": len(alike) / len(group)}
                counts["without_gold"] = int((~has_gold[alike.index]).sum())
                rows.append(labels | {"diagnosis": diagnosis} | counts)
    return pd.DataFrame(rows)


def by_confidence(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Say how well a low confidence tells a wrong reply, and how accurate the surer half of the replies is."""
    if not has(trials, "confidence", "correct"):
        return pd.DataFrame()
    replies = trials[given(trials, "confidence") & given(trials, "correct") & ~declared.is_baseline(trials)]
    rows = []
    for labels, group in groups(replies, [*DESIGN, "condition"]):
        haystacks, distinct = pd.factorize(group["haystack"])
        surest = group.nlargest((len(group) + 1) // 2, "confidence")
        row: Labels = labels | {"n": len(group), "haystacks": len(distinct)}
        row |= rate("accuracy", group["correct"], group["haystack"])
        row |= rate("accuracy_surest_half", surest["correct"], surest["haystack"])
        row["confidence_surest_half"] = surest["confidence"].min()
        if area := auroc(-np.asarray(group["confidence"], float), ~group["correct"].to_numpy(bool), haystacks):
            row |= area.columns("auroc", (0, 1))
        rows.append(row)
    return pd.DataFrame(rows)


def by_agreement(trials: pd.DataFrame) -> pd.DataFrame:
    """Count how often the judge agreed with the user's own verdicts. A reply that came several times counts once."""
    if not has(trials, "verdict_by_user"):
        return pd.DataFrame()
    checked = trials[given(trials, "verdict_by_user")].drop_duplicates(["model", "question", "output"])
    rows = []
    for labels, group in groups(checked, ["task", "model", "judge"]):
        by_user, by_judge = (group[name].astype(bool) for name in ("verdict_by_user", "verdict_by_judge"))
        counts = {"n": len(group), "agreed": (by_user == by_judge).sum(), "too_strict": (by_user & ~by_judge).sum()}
        rows.append(labels | counts | {"too_lenient": (~by_user & by_judge).sum()})
    return pd.DataFrame(rows)
