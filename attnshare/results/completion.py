"""Complete a table of trials with the columns that say which belong together, and drop rows that cannot be used."""

import logging

import numpy as np
import pandas as pd

from attnshare.defaults import BASE
from attnshare.errors import AttnshareError
from attnshare.results.column import Holds
from attnshare.results.column_types import WHOLE_NUMBERS, has, stripped
from attnshare.results.columns import LABEL_PREFIX
from attnshare.results.contents import holding
from attnshare.results.declarations import Declarations
from attnshare.results.task_designs import LITERAL, NEEDLE

log = logging.getLogger(__name__)
UNSPECIFIED = "unspecified"  # the condition of trials that name none
IF_ABSENT = {"task": NEEDLE, "model": "unnamed model", "condition": UNSPECIFIED, "chat_template": False}
IF_BLANK = {"needles": 1, "intervention": "none", "dose": 0.0, "rival_style": "none", "wording": "published"}


def completed(table: pd.DataFrame, source: str, declared: Declarations) -> pd.DataFrame:
    if "loss" not in table and {"lp_short", "lp_long"} <= set(table):
        table["loss"] = table["lp_short"] - table["lp_long"]
    if not any(has(table, column) for column in ("loss", "output", "confidence")):
        raise AttnshareError(f"{source} has no values in a column named loss or d_sim.")

    table = table.assign(**{name: value for name, value in IF_ABSENT.items() if name not in table})
    table["variant"] = table["variant"].fillna(BASE) if "variant" in table else BASE
    is_needle = table["task"] == NEEDLE
    if is_needle.any():
        kinds = table.reindex(columns=["kind"])["kind"].astype("str")
        table["kind"] = kinds.mask(is_needle & kinds.isna(), LITERAL)
    table = _without_broken_rows(_with_treatments(table), source, declared)
    table["haystack"] = _haystacks(table, source)
    for name in ("task", "model", "condition", "haystack"):
        if table[name].isna().any():
            raise AttnshareError(f"{source}: {name} is blank in {table[name].isna().sum():,} rows. Fill it in.")
    without_gaps = [name for name in WHOLE_NUMBERS & set(table) if table[name].notna().all()]
    return table.astype(dict.fromkeys(without_gaps, "int64"))


def _with_treatments(table: pd.DataFrame) -> pd.DataFrame:
    """Fill in a blank treatment as none. Only a steered trial has a target and a dose; elsewhere those are labels."""
    varies_in_length = ~holding(table, Holds.POSITIONS, Holds.GAPS)
    if not varies_in_length.any():
        return table
    for name, value in IF_BLANK.items():
        if has(table, name):
            table[name] = table[name].mask(varies_in_length & table[name].isna(), value)
        else:
            table[name] = pd.Series(value, table.index).where(varies_in_length)
    is_steered = table["intervention"].notna() & (table["intervention"] != "none")
    for name, blank in (("target", None), ("dose", 0.0)):
        if name in table and (table[name].notna() & (table[name] != blank) & ~is_steered).any():
            table[LABEL_PREFIX + name] = table[name]
            table[name] = table[name].where(is_steered, blank)
    if is_steered.any():
        targets = stripped(table["target"]).str.lower() if "target" in table else pd.Series(None, table.index, "str")
        table["target"] = targets.fillna("needle").where(is_steered)
    return table


def _without_broken_rows(table: pd.DataFrame, source: str, declared: Declarations) -> pd.DataFrame:
    """Drop the rows that lack a number which the others have.

    A baseline, or a question without gold, needs no share.
    """
    may_lack_numbers = declared.is_baseline(table) | holding(table, Holds.POSITIONS, Holds.GAPS, Holds.QUESTIONS)
    measured = [name for name in ("loss", "share", "length") if has(table, name)]
    numbers = table[measured].astype(float)
    is_broken = np.isinf(numbers).any(axis=1) | (numbers.isna().any(axis=1) & ~may_lack_numbers)
    if is_broken.all():
        raise AttnshareError(f"{source}: no row has a finite {' and '.join(measured)}.")
    if not is_broken.any():
        return table
    log.warning(f"{source}: {is_broken.sum():,} rows lack a finite {' or '.join(measured)}, and are left out.")
    return table[~is_broken]


def _haystacks(table: pd.DataFrame, source: str) -> pd.Series:
    """Say which haystack each trial is from. Its seed serves if the table has no such column."""
    if "haystack" in table or "seed" in table:
        haystacks = table["haystack" if "haystack" in table else "seed"]
    else:
        log.warning(f"{source} has no haystack or seed column, so each trial counts as a haystack of its own.")
        haystacks = pd.Series(source + ":" + table.index.astype("str"), table.index)
    if pd.api.types.is_integer_dtype(haystacks):
        return haystacks
    text = stripped(haystacks).str.removesuffix(".0")
    return text.astype("int64") if text.str.fullmatch(r"\d{1,18}").all() else text.mask(text == "")
