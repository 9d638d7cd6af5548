"""The share itself: which heads give it, at which row it predicts best, and which gold document lost it."""

import numpy as np
import pandas as pd

from attnshare.analysis.results.columns import BASELINES
from attnshare.analysis.statistics.groups import DESIGN, Labels, given, groups, has, untreated
from attnshare.analysis.statistics.intervals import auroc, mean, mean_of, regress
from attnshare.analysis.tables.fits import fittable, log_inverse

QUESTION = ["condition", "length", "question", "id", "question_text", "expected", "output", "correct", "loss", "share"]


def by_head(trials: pd.DataFrame) -> pd.DataFrame:
    """`chosen` is the fraction of trials that have the head among their top ones."""
    if not has(trials, "heads") or isinstance(trials["heads"].dropna().iloc[0], str):
        return pd.DataFrame()
    tables = []
    for labels, own in groups(trials.dropna(subset="heads"), DESIGN):
        pairs = np.concatenate([head for heads in own["heads"] for head in heads]).reshape(-1, 2)
        counts = pd.DataFrame(pairs, columns=["layer", "head"]).value_counts().sort_index()
        table = counts.sort_values(ascending=False, kind="stable").reset_index()
        tables.append(
            table.assign(**labels, chosen=table["count"] / len(own))[[*labels, "layer", "head", "chosen", "count"]]
        )
    return pd.concat(tables, ignore_index=True)


def by_row(trials: pd.DataFrame) -> pd.DataFrame:
    """The published row against the deciding token: R² on log(1/share), and the AUROC for a wrong answer."""
    rows = []
    trials = untreated(fittable(trials))
    for labels, own in groups(trials[given(trials, "share")], [*DESIGN, "condition"]):
        haystacks, distinct = pd.factorize(own["haystack"])
        shares = {"": own["share"]} | ({"_answer": own["share_answer"]} if given(own, "share_answer").all() else {})
        fits = {
            end: regress(own["loss"].to_numpy(float), log_inverse(share), haystacks) for end, share in shares.items()
        }
        measures = {"r2": {end: fit.r2 for end, fit in fits.items() if fit}}
        if given(own, "correct").all():
            wrong = ~own["correct"].to_numpy(bool)
            areas = {end: auroc(-share.to_numpy(float), wrong, haystacks) for end, share in shares.items()}
            measures["auroc"] = {end: area for end, area in areas.items() if area}
        row: Labels = {}
        for name, estimates in measures.items():
            for end, estimate in estimates.items():
                row |= estimate.columns(name + end, (0, 1))
            if len(estimates) == 2:
                row |= (estimates["_answer"] - estimates[""]).columns(f"{name}_gain", (-1, 1))
        rows += [labels | {"n": len(own), "haystacks": len(distinct)} | row] * bool(row)
    return pd.DataFrame(rows)


def by_hop(trials: pd.DataFrame) -> pd.DataFrame:
    """Each gold document's share where the answer is right and where it is wrong. `share_drop` is their difference."""
    if not has(trials, "share_golds", "golds", "correct") or isinstance(trials["share_golds"].dropna().iloc[0], str):
        return pd.DataFrame()
    several = trials[(trials["golds"] > 1) & ~trials["condition"].isin(BASELINES)]
    hops = several.assign(hop=[range(1, len(own) + 1) for own in several["share_golds"]]).explode(
        ["hop", "share_golds"]
    )
    rows = []
    for labels, own in groups(hops.reset_index(drop=True), [*DESIGN, "condition", "hop"]):
        share, right, haystacks = own["share_golds"].astype(float), own["correct"].astype(bool), own["haystack"]
        row = labels | {"n": len(own)} | mean("share", share, haystacks, (0, 1))
        row |= mean("share_right", share.where(right), haystacks, (0, 1)) | mean(
            "share_wrong", share.mask(right), haystacks, (0, 1)
        )
        if min(haystacks[right].nunique(), haystacks[~right].nunique()) > 2:
            # Zeros for the other kind, so that both means are deleted over the same haystacks.
            means = [mean_of(share * kind, haystacks) / mean_of(kind, haystacks) for kind in (right, ~right)]
            row |= (means[0] - means[1]).columns("share_drop")
        rows.append(row)
    return pd.DataFrame(rows)


def by_question(trials: pd.DataFrame) -> pd.DataFrame:
    """Every trial that has a reply, the worst first."""
    if not has(trials, "golds"):
        return pd.DataFrame()
    own = trials[given(trials, "golds") & ~trials["condition"].isin(BASELINES)]
    columns = [
        name for name in (*DESIGN, *QUESTION, "top_document", "share_top_document", "share_golds") if has(own, name)
    ]
    own = own.sort_values("loss", ascending=False, kind="stable") if "loss" in own else own
    return own[columns].reset_index(drop=True)
