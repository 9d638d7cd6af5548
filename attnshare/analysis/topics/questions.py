"""A user's own questions: each reply, why the wrong ones are wrong, and what confidence is worth."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from attnshare.analysis.display.phrases import Claims, Row, listed, under
from attnshare.analysis.plots.bars import stacked_bars
from attnshare.analysis.plots.layout import Drawn
from attnshare.analysis.plots.series import Panel
from attnshare.analysis.plots.sheet import Sheet
from attnshare.analysis.statistics.groups import DESIGN, Labels, common_design, groups, unfixed
from attnshare.analysis.statistics.intervals import auroc, rate
from attnshare.analysis.topic import Table, Topic, Writer
from attnshare.judging.diagnosis import DIAGNOSES
from attnshare.output import brief
from attnshare.results.column import Holds
from attnshare.results.column_types import given, has
from attnshare.results.columns import REPLY_SOURCE
from attnshare.results.contents import holding, holds
from attnshare.results.declarations import Declarations

# In the table of questions, `source` is that of the reply.
QUESTION_DESIGN = [key for key in DESIGN if key != "source"]
QUESTION = ["fix", "condition", "length", "question", "id", "question_text", "expected", "output", "correct"]
QUESTION += [
    "diagnosis",
    REPLY_SOURCE,
    "source_is_gold",
    "risk",
    "confidence",
    "loss",
    "loss_reply",
    "share",
    "share_words",
]
QUESTION += ["unsupported_sentences", "top_document", "share_top_document", "share_golds"]
WORST = 3
# Each outcome's place in seaborn's "Paired", in which the kinds of one family are neighbours.
COLOUR_OF = dict(zip(DIAGNOSES, (2, 0, 5, 7, 9, 8, 6, 11), strict=True))


def worst_first(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Order the replies: wrong before right, and known questions before others. Then by loss, or else by risk."""
    replies = trials[holding(trials, Holds.QUESTIONS) & ~declared.is_baseline(trials)]
    columns = replies.reindex(columns=["correct", "correct_short", "loss", "risk"])
    is_right = columns["correct"].isin([True])
    keys = columns.assign(correct=is_right, correct_short=~is_right & ~columns["correct_short"].isin([True]))
    # A flagged reply comes first among those that have no answer to be judged on.
    is_flagged = given(replies, "risk") & (replies.get("unsupported_sentences", 0) > 0) & ~given(replies, "correct")
    keys.insert(1, "is_not_flagged", ~is_flagged)
    return replies.loc[keys.sort_values(list(keys), ascending=[True, True, True, False, False], kind="stable").index]


def by_question(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    replies = worst_first(trials, declared)
    if not holds(replies, Holds.SUPPORT):
        replies = replies.drop(columns="unsupported_sentences", errors="ignore")
    table = replies[[name for name in (*QUESTION_DESIGN, *QUESTION) if has(replies, name)]]
    return table.rename(columns={REPLY_SOURCE: "source"}).reset_index(drop=True)


def by_diagnosis(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Count the replies with each diagnosis. `without_gold` counts those whose question has no gold."""
    if not has(trials, "diagnosis"):
        return pd.DataFrame()
    replies = trials[given(trials, "diagnosis") & ~declared.is_baseline(trials)]
    replies = replies.reset_index(drop=True)
    is_logged_with_gold = holding(replies, Holds.LOGGED) & (replies.reindex(columns=["golds"])["golds"] > 0)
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
        rows.append(common_design(trials) | labels | counts | {"too_lenient": (~by_user & by_judge).sum()})
    return pd.DataFrame(rows)


def _causes(table: pd.DataFrame, declared: Declarations) -> Claims:
    for labels, group in groups(unfixed(table), [*DESIGN, "condition"]):
        wrong = group[group["diagnosis"] != "right"]
        n_replies, n_wrong = group["n"].sum(), wrong["n"].sum()
        start = under(labels, declared)
        if not n_wrong:
            yield labels, f"{start}, no reply is wrong ({n_replies:,} in all)."
            continue
        counts = wrong.groupby("diagnosis")["n"].sum()
        causes = [_counted(counts[name], name) for name in DIAGNOSES if name in counts]
        replies = "reply" if n_wrong == 1 else "replies"
        sentence = f"{start}, of {n_wrong:,} wrong {replies}, {listed(causes)} ({n_replies:,} in all)."
        if n_without := wrong["without_gold"].sum():
            sentence += f" For {n_without:,} of them, no document is marked as gold or supports the answer."
        yield labels, sentence


def _agreement(table: pd.DataFrame, declared: Declarations) -> Claims:
    for row in table.to_dict("records"):
        sentence = (
            f"the judge agreed with {row['agreed']:,} of your {row['n']:,} verdicts ({row['agreed'] / row['n']:.0%}). "
            f"It rejected {row['too_strict']:,} that you accept, and accepted {row['too_lenient']:,} that you reject."
        )
        yield row, sentence


def _counted(count: int, diagnosis: str) -> str:
    singular, plural = ("is", "are") if diagnosis in ("fails_alone", "unknown") else ("was", "were")
    return f"{count:,} {singular if count == 1 else plural} {DIAGNOSES[diagnosis]}"


def _worst_questions(table: pd.DataFrame, declared: Declarations) -> Claims:
    """Name the first few wrong replies. Where there are no answers, name the riskiest of those that were flagged."""
    for labels, group in groups(unfixed(table), QUESTION_DESIGN):
        if has(group, "diagnosis"):
            worst = group[group["correct"].isin([False]) & given(group, "diagnosis")]
        elif has(group, "risk") and not has(group, "correct"):
            worst = group[group["unsupported_sentences"] > 0]
        else:
            continue
        for row in worst.drop_duplicates("question").head(WORST).to_dict("records"):
            yield labels, _about_reply({key: value for key, value in row.items() if pd.notna(value) is True})


def _about_reply(row: Row) -> str:
    name = f"“{brief(row['question_text'], 70)}”" if "question_text" in row else f"question {row['question']:.0f}"
    sentence = f"{name} got “{brief(row['output'], 40)}”" if "output" in row else name
    if "expected" in row:
        sentence += f", not “{brief(row['expected'], 30)}”"
    source = f"“{brief(row['source'], 50)}”" if "source" in row else "no document"
    if "diagnosis" not in row:
        return f"{sentence}, with a risk of {row['risk']:.0%} that it is not supported."
    if row["diagnosis"] == "distracted":
        return f"{sentence}: taken from {source}."
    return f"{sentence}: {DIAGNOSES[row['diagnosis']]}."


def _plot(table: pd.DataFrame, panel: Panel) -> None:
    """Draw a stacked bar for each condition and length, from the `diagnoses` table of one design."""
    parts = {}
    for labels, rows in groups(table, ["task", "condition", "length"]):
        name = panel.declared.condition(labels).in_table
        parts[f"{name}, {labels['length']:,}" if labels.get("length") else name] = rows.groupby("diagnosis")[
            "part"
        ].sum()
    present = [name for name in DIAGNOSES if name in set(table["diagnosis"])]
    frame = pd.DataFrame(parts).T.reindex(columns=present).fillna(0).rename(columns=DIAGNOSES)
    stacked_bars(frame, {DIAGNOSES[name]: colour for name, colour in COLOUR_OF.items()}, panel)


def _figures(sheet: Sheet) -> Iterator[Drawn]:
    by_design = list(groups(unfixed(sheet.study.table("diagnoses")), DESIGN))
    for figure in sheet.panels(_plot, by_design, 1.5):
        yield Drawn("diagnoses", "diagnoses", figure, "Why the wrong replies are wrong.")


TOPIC = Topic(
    needs=Holds.QUESTIONS,
    tables=[
        Table(
            "questions",
            "The worst questions",
            "condition length question_text expected output diagnosis source risk loss share",
            lambda study: by_question(study.by_length, study.declared),
            rank=130,
            in_summary=unfixed,
            first_rows=10,
            design=QUESTION_DESIGN,
        ),
        Table(
            "diagnoses",
            "Why replies are wrong",
            "condition length diagnosis n part",
            lambda study: by_diagnosis(study.by_length, study.declared),
            rank=140,
            in_summary=unfixed,
        ),
        Table(
            "agreement",
            "The judge against your own verdicts",
            "n agreed too_strict too_lenient",
            lambda study: by_agreement(study.by_length),
            rank=150,
        ),
        Table(
            "confidence",
            "Confidence as a warning of a wrong reply",
            "condition n auroc accuracy accuracy_surest_half",
            lambda study: by_confidence(unfixed(study.by_length), study.declared),
            rank=160,
            in_summary=lambda table: table.iloc[:0],  # confidence has been at chance wherever it was measured
        ),
    ],
    headings={"accuracy_surest_half": "on the surest half"},
    writers=[
        Writer("diagnoses", _causes, rank=20, figure="diagnoses", opens={"verdict": "wrong"}),
        Writer("agreement", _agreement, rank=30),
        Writer("questions", _worst_questions, rank=40, figure="diagnoses"),
    ],
    figures_of_all=_figures,
)
