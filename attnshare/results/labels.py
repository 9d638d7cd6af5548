"""Keep a user's own columns from passing for ours.

A column called `size` or `fix` has a meaning only in trials that hold positions or fixes. In any other trials it is a
label, and the analysis holds it under a prefix. Users get it back under both names.
"""

import pandas as pd

from attnshare.errors import AttnshareError, suggest
from attnshare.readers.files import column_name
from attnshare.results.column import Holds
from attnshare.results.columns import COLUMNS, LABEL_PREFIX, REPLY_SOURCE
from attnshare.results.contents import holding, holds, without_contents
from attnshare.results.task_designs import KIND_NAMES, LITERAL

SHARED_NAMES = [one for one in COLUMNS.values() if one.is_label_elsewhere]
# The analysis makes columns of these names, or reads them in other people's tables. No task of ours stores one.
COMPUTED = ("n", "accuracy", "hop", "planted", "read_at", "head_set", "error", "known")
MOST_GROUPS = 200


def set_labels_apart(trials: pd.DataFrame) -> pd.DataFrame:
    """Move the values that are only labels into columns with a prefix. The trials are marked with their contents."""
    for column in SHARED_NAMES:
        if column.name in trials:
            trials = _moved(trials, column.name, ~holding(trials, *column.parts))
    if "kind" in trials:  # it is ours only where it names a kind of needle
        trials = _moved(trials, "kind", ~trials["kind"].isin(KIND_NAMES))
    if "source" in trials and holds(trials, Holds.TRACED):
        is_reply = holding(trials, Holds.TRACED)
        trials = trials.assign(**{REPLY_SOURCE: trials["source"].where(is_reply)})
        trials = (
            trials.drop(columns="source") if is_reply.all() else trials.assign(source=trials["source"].mask(is_reply))
        )
    for name in COMPUTED if "ids_sha256" in trials and "task" in trials else ():
        trials = _moved(trials, name, pd.Series(True, trials.index))
    return trials


def _moved(trials: pd.DataFrame, name: str, is_label: pd.Series) -> pd.DataFrame:
    if name not in trials or not (is_label & trials[name].notna()).any():
        return trials
    label = trials[name].where(is_label)
    if LABEL_PREFIX + name in trials:  # a table that we returned has it under both names
        label = label.where(label.notna(), trials[LABEL_PREFIX + name])
    trials = trials.assign(**{LABEL_PREFIX + name: label, name: trials[name].mask(is_label)})
    return trials.drop(columns=name) if is_label.all() else trials


def with_plain_names(trials: pd.DataFrame) -> pd.DataFrame:
    """Give each label that was set apart its own name too, unless some of the trials use that name."""
    trials = without_contents(trials)
    if REPLY_SOURCE in trials:
        sources = trials[REPLY_SOURCE]
        if "source" in trials:
            sources = sources.where(sources.notna(), trials["source"])
        trials = trials.assign(source=sources).drop(columns=REPLY_SOURCE)
    if LABEL_PREFIX + "kind" in trials and "kind" in trials and trials["kind"].eq(LITERAL).all():
        trials = trials.drop(columns="kind")  # the analysis filled it in, in a table that has a label of that name
    names = [
        name
        for name in (*(column.name for column in SHARED_NAMES), *COMPUTED)
        if LABEL_PREFIX + name in trials and name not in trials
    ]
    return trials.assign(**{name: trials[LABEL_PREFIX + name] for name in names})


def column_of(trials: pd.DataFrame, label: str) -> str | None:
    """Find the column that holds a label, whether or not it has the prefix."""
    plain = column_name(label)
    names = (
        LABEL_PREFIX + plain,
        REPLY_SOURCE if plain == "source" else plain,
        plain,
        plain.removeprefix(LABEL_PREFIX),
    )
    return next((name for name in names if name in trials), None)


def column_to_group_by(trials: pd.DataFrame, label: str) -> str:
    name = column_of(trials, label)
    if name is None or not pd.api.types.is_scalar(next(iter(trials[name].dropna()), None)):
        raise AttnshareError(f"The trials have no label named {label!r}. {suggest(label, trials.columns)}")
    n_values = trials[name].nunique()
    if n_values > MOST_GROUPS:
        raise AttnshareError(
            f"{label} has {n_values:,} values, and {MOST_GROUPS} groups is the limit. Put it into bands first."
        )
    return name
