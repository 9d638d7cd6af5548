"""Which of several gold documents lost its share where the answer is wrong."""

import pandas as pd

from attnshare.analysis.display.numbers import cell
from attnshare.analysis.display.phrases import Claims, headline, under
from attnshare.analysis.statistics.groups import DESIGN, groups, unfixed
from attnshare.analysis.statistics.intervals import mean, mean_of
from attnshare.analysis.statistics.multiplicity import clear_signs
from attnshare.analysis.topic import Table, Topic, Writer
from attnshare.results.column_types import has, has_lists
from attnshare.results.declarations import Declarations


def by_hop(trials: pd.DataFrame, declared: Declarations) -> pd.DataFrame:
    """Give each gold document's share where the answer is right and where it is wrong.

    `share_drop` is the difference.
    """
    if not has_lists(trials, "share_golds") or not has(trials, "correct"):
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


def _drops(table: pd.DataFrame, declared: Declarations) -> Claims:
    leading = headline(table, declared)
    dropped = leading[clear_signs(leading, ["share_drop"])["share_drop"] > 0]
    for labels, group in groups(dropped, [*DESIGN, "condition"]):
        drops = ", ".join(f"{row['hop']} (by {cell(row, 'share_drop')})" for row in group.to_dict("records"))
        yield labels, f"{under(labels, declared)}, wrong answers have less share on gold document {drops}."


TOPIC = Topic(
    tables=[
        Table(
            "hops",
            "Each gold document's share",
            "condition hop n share share_right share_wrong",
            lambda study: by_hop(unfixed(study.by_length), study.declared),
            rank=170,
        )
    ],
    headings={"share_right": "share, if right", "share_wrong": "share, if wrong"},
    writers=[Writer("hops", _drops, rank=230)],
)
