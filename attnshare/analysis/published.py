"""The numbers that the study published, to show beside ours."""

from pathlib import Path

import numpy as np
import pandas as pd

from attnshare.analysis.statistics.groups import DESIGN, groups
from attnshare.analysis.statistics.intervals import mean
from attnshare.defaults import BASE
from attnshare.results.column_types import has
from attnshare.results.task_designs import LITERAL, PUBLISHED_CONDITION
from attnshare.share import TOP_K

FEWEST_FOR_BINS = 100  # trials
_HERE = Path(__file__).parent
# A wheel carries a copy of the checkout's data/published.
FOLDER = _HERE / "published_figures" if (_HERE / "published_figures").is_dir() else _HERE.parents[1] / "data/published"
AS_PUBLISHED = {"intervention": "none", "rival_style": "none", "wording": "published", "chat_template": False}
AS_PUBLISHED |= {"top_k": TOP_K, "read_at": "query", "kind": LITERAL}


def published(name: str) -> pd.DataFrame:
    return pd.read_csv(FOLDER / f"{name}.csv")


def with_published(ours: pd.DataFrame, name: str, on: list[str], **also: str) -> pd.DataFrame:
    """Add `published_` columns to our table, and fill them in the rows that follow the published protocol."""
    if ours.empty or not set(on) <= set(ours):
        return ours
    theirs = published(name).set_index(on).add_prefix("published_")
    added = ours[_follows_study(ours, **also)].join(theirs, on=on)[theirs.columns]
    return ours.join(added.dropna(axis=1, how="all"))


def _follows_study(ours: pd.DataFrame, **also: str) -> pd.Series:
    comparable = pd.Series(True, index=ours.index)
    for column, value in (AS_PUBLISHED | also).items():
        if column in ours:
            comparable &= ours[column] == value
    if "variant" in ours:  # a dtype or a pinned commit is still the study's model
        comparable &= ours["variant"].str.fullmatch(rf"{BASE}|b?float\d+|[0-9a-f]{{40}}")
    if "head_set" in ours:
        comparable &= ours["head_set"].isna()
    return comparable


def published_bins(trials: pd.DataFrame) -> pd.DataFrame:
    """Give the study's bins of the share for these trials of one design, or none if they are not like the study's."""
    bins = published("loss_by_share")
    is_alike = _follows_study(trials, condition=PUBLISHED_CONDITION).all() and published_lengths(trials) == "short"
    return bins[(bins["model"] == trials["model"].iloc[0]) & is_alike]


def by_published_bin(trials: pd.DataFrame) -> pd.DataFrame:
    """Set each trial's loss against the study's at the same share, which is interpolated between its bins.

    Trials outside the range of those bins are left out. `loss_distance` is the mean absolute difference of ten bins.
    """
    if not has(trials, "share", "loss"):
        return pd.DataFrame()
    trials = trials[_follows_study(trials, condition=PUBLISHED_CONDITION) & trials["loss"].notna()]
    rows = []
    for labels, group in groups(trials, DESIGN):
        bins = published_bins(group)
        group = group[group["share"].between(bins["share"].min(), bins["share"].max())]
        if len(group) < FEWEST_FOR_BINS:
            continue
        theirs = np.interp(np.log(group["share"]), np.log(bins["share"]), bins["loss"])
        differences = group["loss"] - theirs
        by_bin = differences.groupby(pd.qcut(group["share"].rank(method="first"), 10)).mean()
        row = labels | {"n": len(group), "loss": group["loss"].mean(), "published_loss": theirs.mean()}
        rows.append(
            row | mean("loss_difference", differences, group["haystack"]) | {"loss_distance": by_bin.abs().mean()}
        )
    return pd.DataFrame(rows)


def published_lengths(trials: pd.DataFrame) -> str:
    """Say which of the study's two regressions, if either, has lengths like those of these trials."""
    if "length" not in trials or trials["length"].max() <= 4096:
        return "short"
    return "long" if trials["length"].min() >= 8000 else "neither"
