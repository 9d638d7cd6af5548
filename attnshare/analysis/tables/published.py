"""The numbers that the study published, to show beside ours."""

from pathlib import Path

import pandas as pd

from attnshare.results.folder import BASE
from attnshare.results.task_designs import LITERAL
from attnshare.share import TOP_K

_HERE = Path(__file__).parent
# A wheel carries a copy of the checkout's data/published.
FOLDER = _HERE / "published_figures" if (_HERE / "published_figures").is_dir() else _HERE.parents[2] / "data/published"
AS_PUBLISHED = {"intervention": "none", "rival_style": "none", "wording": "published", "chat_template": False}
AS_PUBLISHED |= {"top_k": TOP_K, "read_at": "query", "kind": LITERAL}


def published(name: str) -> pd.DataFrame:
    return pd.read_csv(FOLDER / f"{name}.csv")


def with_published(ours: pd.DataFrame, name: str, on: list[str], **also: str) -> pd.DataFrame:
    """Add `published_` columns to our table, and fill them in the rows that follow the published protocol."""
    if ours.empty or not set(on) <= set(ours):
        return ours
    theirs = published(name).set_index(on).add_prefix("published_")
    comparable = pd.Series(True, index=ours.index)
    for column, value in (AS_PUBLISHED | also).items():
        if column in ours:
            comparable &= ours[column] == value
    if "variant" in ours:  # a dtype or a pinned commit is still the study's model
        comparable &= ours["variant"].str.fullmatch(rf"{BASE}|b?float\d+|[0-9a-f]{{40}}")
    if "head_set" in ours:
        comparable &= ours["head_set"].isna()
    added = ours[comparable].join(theirs, on=on)[theirs.columns]
    return ours.join(added.dropna(axis=1, how="all"))


def published_lengths(trials: pd.DataFrame) -> str:
    """Say which of the study's two regressions, if either, has lengths like those of these trials."""
    if "length" not in trials or trials["length"].max() <= 4096:
        return "short"
    return "long" if trials["length"].min() >= 8000 else "neither"
