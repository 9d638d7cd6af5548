"""How well the share predicts the loss and a wrong answer, at the last query token and at the deciding token."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from attnshare.analysis.display.numbers import cell, number
from attnshare.analysis.display.phrases import Claims, headline, large_enough, subject_of
from attnshare.analysis.statistics.all_heads import all_heads
from attnshare.analysis.statistics.fits import fittable, log_inverse
from attnshare.analysis.statistics.groups import DESIGN, Labels, groups, of_known_questions, unfixed, untreated
from attnshare.analysis.statistics.intervals import Estimate, auroc, regress
from attnshare.analysis.statistics.multiplicity import clear_signs
from attnshare.analysis.topic import Table, Topic, Writer
from attnshare.results.column_types import given
from attnshare.results.declarations import Declarations


def by_row(
    trials: pd.DataFrame, declared: Declarations, of_all_heads: Callable[[pd.DataFrame], Labels]
) -> pd.DataFrame:
    """Compare how well the share predicts the loss and a wrong answer, at the query and at the deciding token."""
    trials = untreated(fittable(trials, declared))
    trials = trials[given(trials, "share")]
    keys = [*DESIGN, "condition", "known"]
    rows = []
    for labels, group in (*groups(trials, keys), *groups(of_known_questions(trials), keys)):
        haystacks, distinct = pd.factorize(group["haystack"])
        shares = [group["share"]]
        if given(group, "share_answer").all():
            shares.append(group["share_answer"])
        fits = [regress(group["loss"].to_numpy(float), log_inverse(share), haystacks) for share in shares]
        row = _at_both_rows("r2", *(fit.r2 if fit else None for fit in fits))
        if given(group, "correct").all():
            is_wrong = ~group["correct"].to_numpy(bool)
            row |= _at_both_rows("auroc", *(auroc(-share.to_numpy(float), is_wrong, haystacks) for share in shares))
        if row:
            rows.append(labels | {"n": len(group), "haystacks": len(distinct)} | row | of_all_heads(group))
    return pd.DataFrame(rows)


def _at_both_rows(name: str, at_query: Estimate | None, at_answer: Estimate | None = None) -> Labels:
    row: Labels = {}
    if at_query:
        row |= at_query.columns(name, (0, 1))
    if at_answer:
        row |= at_answer.columns(f"{name}_answer", (0, 1))
    if at_query and at_answer:
        row |= (at_answer - at_query).columns(f"{name}_gain", (-1, 1))
    return row


def _better_row(table: pd.DataFrame, declared: Declarations) -> Claims:
    leading = large_enough(headline(table, declared))
    for row, sign in zip(leading.to_dict("records"), clear_signs(leading, ["r2_gain"])["r2_gain"], strict=True):
        if sign:
            sentence = (
                f"{subject_of(row, declared)}, the share predicts {'better' if sign > 0 else 'worse'} when it is "
                f"read at the deciding token (R² {number(row['r2_answer'], 'r2')}; a change of {cell(row, 'r2_gain')})."
            )
            yield row, sentence


TOPIC = Topic(
    tables=[
        Table(
            "deciding",
            "The share as a predictor of loss, and of a wrong answer",
            "condition known n r2 r2_answer r2_gain r2_softplus r2_softplus_answer "
            "r2_all_heads r2_all_heads_answer "
            "auroc auroc_answer",
            lambda study: by_row(unfixed(study.trials), study.declared, partial(all_heads, sources=study.sources)),
            rank=210,
            in_summary=large_enough,
        )
    ],
    headings={
        "r2_answer": "R², deciding token",
        "r2_gain": "gain",
        "r2_all_heads": "R², all heads",
        "r2_all_heads_answer": "all heads, deciding token",
        "r2_softplus": "R², softplus",
        "r2_softplus_answer": "softplus, deciding token",
        "auroc": "AUROC",
        "auroc_answer": "AUROC, deciding token",
    },
    writers=[Writer("deciding", _better_row, rank=210)],
)
