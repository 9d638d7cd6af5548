"""Findings about a user's own questions: why replies are wrong, which are worst, and what confidence is worth."""

import pandas as pd

from attnshare.analysis.display.numbers import cell
from attnshare.analysis.findings.phrases import Claims, Row, large_enough, listed, under
from attnshare.analysis.statistics.groups import DESIGN, given, groups, has, unfixed
from attnshare.analysis.statistics.multiplicity import clear_signs
from attnshare.analysis.tables.questions import QUESTION_DESIGN
from attnshare.judging.diagnosis import DIAGNOSES
from attnshare.output import brief
from attnshare.results.declarations import Declarations

WORST = 3


def diagnoses(table: pd.DataFrame, declared: Declarations) -> Claims:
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
        sentence = f"{start}, of {n_wrong:,} wrong {replies}, {listed(causes)} ({n_replies:,} replies in all)."
        if n_without := wrong["without_gold"].sum():
            sentence += f" For {n_without:,} of them, no document is marked as gold or supports the answer."
        yield labels, sentence


def agreement(table: pd.DataFrame, declared: Declarations) -> Claims:
    for row in table.to_dict("records"):
        sentence = (
            f"the judge agreed with {row['agreed']:,} of your {row['n']:,} verdicts ({row['agreed'] / row['n']:.0%}). "
            f"It rejected {row['too_strict']:,} that you accept, and accepted {row['too_lenient']:,} that you reject."
        )
        yield row, sentence


def _counted(count: int, diagnosis: str) -> str:
    singular, plural = ("is", "are") if diagnosis in ("fails_alone", "unknown") else ("was", "were")
    return f"{count:,} {singular if count == 1 else plural} {DIAGNOSES[diagnosis]}"


def worst_questions(table: pd.DataFrame, declared: Declarations) -> Claims:
    """Name the first few wrong replies. Where there are no answers, name the least sure replies instead."""
    if not has(table, "confidence"):
        return
    for labels, group in groups(unfixed(table), QUESTION_DESIGN):
        if has(group, "correct"):
            worst = group[group["correct"].isin([False])]
        else:
            worst = group
            n_ungrounded = (~given(group, "source")).sum()
            sentence = (
                f"with no answers to check, {n_ungrounded:,} of {len(group):,} replies rest on no document. "
                f"The median confidence is {group['confidence'].median():.2g}, and the least sure replies follow."
            )
            yield labels, sentence
        for row in worst.drop_duplicates("question").head(WORST).to_dict("records"):
            yield labels, _about_reply({key: value for key, value in row.items() if pd.notna(value) is True})


def _about_reply(row: Row) -> str:
    name = f"“{brief(row['question_text'], 70)}”" if "question_text" in row else f"question {row['question']:.0f}"
    sentence = f"{name} got “{brief(row['output'], 40)}”" if "output" in row else name
    if "expected" in row:
        sentence += f", not “{brief(row['expected'], 30)}”"
    source = f"“{brief(row['source'], 50)}”" if "source" in row else "no document"
    if "diagnosis" not in row:
        return f"{sentence}, from {source}, with confidence {row['confidence']:.2g}."
    if row["diagnosis"] == "distracted":
        return f"{sentence}: taken from {source}."
    return f"{sentence}: {DIAGNOSES[row['diagnosis']]}."


def confidence(table: pd.DataFrame, declared: Declarations) -> Claims:
    table = large_enough(table)
    if not has(table, "auroc"):
        return
    over_chance = table.assign(**{f"auroc{end}": table[f"auroc{end}"] - 0.5 for end in ("", "_low", "_high")})
    for row, sign in zip(table.to_dict("records"), clear_signs(over_chance, ["auroc"])["auroc"], strict=True):
        if sign > 0:
            sentence = (
                f"{under(row, declared)}, a low confidence warns of a wrong reply (AUROC {cell(row, 'auroc')}): the "
                f"surest half is {cell(row, 'accuracy_surest_half')} right, against {cell(row, 'accuracy')} of all."
            )
            yield row, sentence
