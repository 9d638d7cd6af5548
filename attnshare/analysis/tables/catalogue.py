"""List the tables that a set of trials supports. Their columns and their tasks' declarations decide which those are."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import pandas as pd

from attnshare.analysis.statistics.groups import ARM, DESIGN, given, has, only, tabulate, unfixed, untreated
from attnshare.analysis.statistics.outcomes import outcomes
from attnshare.analysis.tables import comparisons, fixes, lengths, positions, questions, shares, thoughts, usable
from attnshare.analysis.tables.all_heads import all_heads
from attnshare.analysis.tables.fits import fit, side_by_side
from attnshare.analysis.tables.published import by_published_bin, published
from attnshare.analysis.tables.written import by_written
from attnshare.results.columns import OF_DESIGN
from attnshare.results.declarations import Declarations
from attnshare.results.labels import column_of
from attnshare.results.sources import Source

Tables = dict[str, pd.DataFrame]
Makers = dict[str, Callable[[], pd.DataFrame]]


def table_makers(
    trials: pd.DataFrame,
    declared: Declarations,
    by: Sequence[str] = (),
    reference: str | None = None,
    sources: Sequence[Source] = (),
) -> Makers:
    """Give a function for each table, by the table's name.

    A function returns an empty table if it has nothing to show. `reference` is the variant that the others are
    compared with, and `sources` are searched for every head's attention.
    """
    # The trials are repeated for each count of heads. The tables that are not about the share take the first count.
    once = trials[trials["top_k"] == trials.groupby(ARM)["top_k"].transform("first")]
    fits = cache(partial(fit, unfixed(trials), declared, by))
    makers: Makers = {"fits": fits, "regression": lambda: side_by_side(fits(), by)}
    makers |= _length_tables(only(once, ~given(once, "size", "gap")), declared)
    if has(once, "gap"):
        makers["gaps"] = partial(positions.by_gap, only(once, given(once, "gap")), declared)
        makers["published_gaps"] = partial(published, "multiple_choice")
    if has(once, "size"):
        makers |= _position_tables(only(once, given(once, "size")), declared)
    for axis, column in further_axes(once, declared).items():
        makers[f"by_{axis}"] = partial(_by_axis, only(once, given(once, column)), axis, column)
    if by:
        makers["by"] = partial(by_label, once, by)
    return makers | {
        "variants": partial(comparisons.by_variant, once, declared, reference),
        "fixes": partial(fixes.by_fix, once, declared),
        "models": partial(comparisons.by_model, once, declared),
        "deciding": partial(shares.by_row, unfixed(trials), declared, partial(all_heads, sources=sources)),
        "thoughts": partial(thoughts.by_thought, unfixed(once), declared),
        "thought_fits": partial(thoughts.by_share_after_thought, unfixed(once), declared),
        "written": partial(by_written, unfixed(once), declared, sources),
        "published_bins": partial(by_published_bin, trials),
        "heads": partial(shares.by_head, unfixed(trials)),
    }


def _length_tables(trials: pd.DataFrame, declared: Declarations) -> Makers:
    if trials.empty:
        return {}
    return {
        "lengths": partial(lengths.by_length, trials),
        "rivals": partial(lengths.by_rivals, trials),
        "rivals_by_length": partial(lengths.by_rivals, trials, within_length=True),
        "planted_rivals": partial(lengths.by_planted_rivals, trials),
        "doses": partial(lengths.by_dose, trials),
        "usable": partial(usable.by_usable_length, unfixed(trials), declared),
        "causes": partial(usable.by_cause, trials, declared),
        "hops": partial(shares.by_hop, unfixed(trials), declared),
        "questions": partial(questions.by_question, trials, declared),
        "diagnoses": partial(questions.by_diagnosis, trials, declared),
        "agreement": partial(questions.by_agreement, trials),
        "confidence": partial(questions.by_confidence, unfixed(trials), declared),
    }


def _position_tables(trials: pd.DataFrame, declared: Declarations) -> Makers:
    if "position" not in trials:
        trials = trials.assign(position=float("nan"))
    of_swept_models = trials[declared.has_role(trials, "swept").groupby(trials["model"]).transform("any")]
    return {
        "positions": partial(positions.by_position, of_swept_models, declared),
        "position_effect": partial(positions.position_effect, of_swept_models, declared),
        "retrieved": partial(positions.by_retrieved, trials, declared),
    }


def further_axes(trials: pd.DataFrame, declared: Declarations) -> dict[str, str]:
    """Find the axes that tasks vary beyond their design's, which has tables of its own. Give each with its column."""
    axes = {}
    for task in trials["task"].unique():
        declaration = declared.by_task[task]
        for axis in declaration.axes:
            column = column_of(trials, axis)
            if axis not in ("length", *OF_DESIGN[declaration.design]) and column and has(trials, column):
                axes[axis] = column
    return axes


def _by_axis(trials: pd.DataFrame, axis: str, column: str) -> pd.DataFrame:
    return by_label(trials, [column]).rename(columns={column: axis})


def by_label(trials: pd.DataFrame, labels: Sequence[str]) -> pd.DataFrame:
    return tabulate(untreated(trials), list(dict.fromkeys([*DESIGN, "condition", *labels])), outcomes)
