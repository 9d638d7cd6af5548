"""Tables about the share: which heads give it, at which row it predicts best, and which gold document lost it."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from attnshare.analysis.statistics.groups import DESIGN, Labels, given, groups, has, of_known_questions, untreated
from attnshare.analysis.statistics.intervals import Estimate, auroc, mean, mean_of, regress
from attnshare.analysis.tables.fits import fittable, log_inverse
from attnshare.results.declarations import Declarations


def _has_lists(trials: pd.DataFrame, column: str) -> bool:
    """Tell whether a column holds lists. A CSV file can only hold their text."""
    return has(trials, column) and not isinstance(trials[column].dropna().iloc[0], str)


def by_head(trials: pd.DataFrame) -> pd.DataFrame:
    """Count how often each head is among a trial's top ones. `chosen` is that count as a part of the trials."""
    if not _has_lists(trials, "heads"):
        return pd.DataFrame()
    tables = []
    for labels, group in groups(trials.dropna(subset="heads"), DESIGN):
        pairs = np.concatenate([head for heads in group["heads"] for head in heads]).reshape(-1, 2)
        counts = pd.DataFrame(pairs, columns=["layer", "head"]).value_counts().sort_index()
        table = counts.sort_values(ascending=False, kind="stable").reset_index()
        table = table.assign(**labels, chosen=table["count"] / len(group))
        tables.append(table[[*labels, "layer", "head", "chosen", "count"]])
    return pd.concat(tables, ignore_index=True)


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


def by_hop(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Give each gold document's share where the answer is right and where it is wrong.

    `share_drop` is the difference.
    """
    if not _has_lists(trials, "share_golds") or not has(trials, "correct"):
        return pd.DataFrame()
    several = trials[(trials["share_golds"].map(len, na_action="ignore") > 1) & ~declared.is_baseline(trials)]
    numbered = several.assign(hop=[range(1, len(shares) + 1) for shares in several["share_golds"]])
    hops = numbered.explode(["hop", "share_golds"]).reset_index(drop=True)
    rows = []
    for labels, group in groups(hops, [*DESIGN, "condition", "hop"]):
        share, is_right = group["share_golds"].astype(float), group["correct"].astype(bool)
        haystacks = group["haystack"]
        row = labels | {"n": len(group), "haystacks": haystacks.nunique()} | mean("share", share, haystacks, (0, 1))
        row |= mean("share_right", share.where(is_right), haystacks, (0, 1))
        row |= mean("share_wrong", share.mask(is_right), haystacks, (0, 1))
        if min(haystacks[is_right].nunique(), haystacks[~is_right].nunique()) > 2:
            # The other kind counts as zeros, so that both means are deleted over the same haystacks.
            right, wrong = (
                mean_of(share.where(is_kind, 0), haystacks) / mean_of(is_kind, haystacks)
                for is_kind in (is_right, ~is_right)
            )
            row |= (right - wrong).columns("share_drop")
        rows.append(row)
    return pd.DataFrame(rows)
