"""Bring the columns of a table of trials, ours or anyone's, to our names and types."""

import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from attnshare.errors import AttnshareError
from attnshare.readers.files import column_name
from attnshare.results.column import FLAG, REAL, TEXT, WHOLE, Column
from attnshare.results.columns import COLUMNS, LABEL_PREFIX

HARNESS = {  # the published harness's names for our columns
    "l": "length",
    "l_eff": "n_tokens",
    "nd": "distractors",
    "d_sim": "loss",
    "a_star_mean": "share",
    "a_star_short": "share_short",
    "a_dist_mean": "share_distractors",
    "a_fill_mean": "share_filler",
    "a_sink_mean": "share_sink",
}
CHECKED = [column for column in COLUMNS.values() if column.is_checked]
KEYWORDS = [column.name for column in CHECKED if column.type == TEXT]
WHOLE_NUMBERS = {column.name for column in CHECKED if column.type == WHOLE} - {"tokens_run"} | {"planted"}
RETOKENIZED = Column("retokenized", FLAG, "a column of the published harness")
FLAG_SPELLINGS = dict.fromkeys(["true", "1", "1.0", "yes"], True) | dict.fromkeys(["false", "0", "0.0", "no"], False)
BLANKS = ["", "nan", "na", "n/a", "#n/a", "null", "none"]  # in a column of numbers; elsewhere they are text
NO_ERROR = [*BLANKS, "false", "0", "0.0", "no", "-", "<na>"]
# In a table that names no task, these are somebody's own columns.
ONLY_WITH_A_TASK = ("empty", "score", "top_k", "planted")
LARGEST_COUNT = 10**12


def has(trials: pd.DataFrame, *columns: str) -> bool:
    """Tell whether each of these columns has a value in at least one row."""
    return all(column in trials and trials[column].notna().any() for column in columns)


def given(trials: pd.DataFrame, *columns: str) -> pd.Series:
    """Flag the rows that have a value in any of these columns."""
    return trials.reindex(columns=list(columns)).notna().any(axis=1)


def our_name(name: str) -> str:
    return HARNESS.get(column_name(name), column_name(name))


def typed(table: pd.DataFrame, where: str) -> pd.DataFrame:
    """Give each column that every task may have its type. `where` and a row's index name that row in a message."""
    if "task" not in table:
        table = table.rename(columns={name: LABEL_PREFIX + name for name in ONLY_WITH_A_TASK})
    table = with_types(table, where, [RETOKENIZED, *(one for one in CHECKED if not one.is_label_elsewhere)])
    for name in table.columns.intersection([*KEYWORDS, "model", "variant"]):
        # Two spellings of a model or a condition would be fitted apart.
        text = _respelt(table[name], _keyword if name in KEYWORDS else _visible)
        blanks = ["", "na", "nan", "null", "n/a"] if name in ("intervention", "rival_style") else [""]
        table[name] = text.mask(text.isin(blanks))
    return table


def with_types(table: pd.DataFrame, where: str, columns: Sequence[Column]) -> pd.DataFrame:
    """Turn these columns into numbers and flags, where the table has them. A value that is neither is refused."""
    numbers = {column.name for column in columns if column.type in (WHOLE, REAL)}
    flags = {column.name for column in columns if column.type == FLAG}
    table = table.copy(deep=False)
    for name in table.columns:
        if name in numbers:
            table[name] = _numbers(table[name], where)
        elif name in flags and not pd.api.types.is_bool_dtype(table[name]):
            text = stripped(table[name]).str.lower()
            _require(text.isin([*FLAG_SPELLINGS, *BLANKS]) | text.isna(), table[name], where, "true or false")
            table[name] = text.map(FLAG_SPELLINGS).astype("boolean")
    return table


def has_failed(table: pd.DataFrame) -> pd.Series:
    """Flag the rows that stand for a failed trial. The published harness writes those with an `error`."""
    if "error" not in table:
        return pd.Series(False, table.index)
    text = stripped(table["error"])
    return text.notna() & ~text.str.lower().isin(NO_ERROR)


def stripped(column: pd.Series) -> pd.Series:
    return column.astype("str").str.strip()


def _respelt(column: pd.Series, spelling: Callable[[str], str]) -> pd.Series:
    text = stripped(column)
    return text.map({word: spelling(word) for word in text.dropna().unique()}).astype("str")


def _visible(name: str) -> str:
    """Drop the characters of a name that cannot be seen, and give it one kind of space."""
    kinds = ((character, unicodedata.category(character)) for character in unicodedata.normalize("NFC", name))
    return "".join(" " if kind == "Zs" else character for character, kind in kinds if kind != "Cf").strip()


def _keyword(word: str) -> str:
    return column_name(unicodedata.normalize("NFKC", _visible(word))).rstrip(".")


def _numbers(column: pd.Series, where: str) -> pd.Series:
    numbers = column if pd.api.types.is_numeric_dtype(column) else _parsed(column, where)
    if column.name in WHOLE_NUMBERS:
        _require(numbers.isna() | ((numbers >= 0) & (numbers % 1 == 0)), column, where, "a whole number, 0 or more")
        _require(~(numbers > LARGEST_COUNT), column, where, f"a count of at most {LARGEST_COUNT:,}")
    if COLUMNS[str(column.name)].is_share:
        _require(numbers.isna() | numbers.between(0, 1.01), column, where, "a share from 0 to 1")
    return numbers


def _parsed(column: pd.Series, where: str) -> pd.Series:
    """Read numbers that were saved as text, with a decimal comma or with separators between their thousands."""
    text = stripped(column).str.lower().str.replace("−", "-")
    if column.name in WHOLE_NUMBERS:  # in a count, 2,048 can only be 2048
        _require(~text.str.fullmatch(r"[1-9]\d{0,2}\.\d{3}"), column, where, "a whole number without a point")
        has_thousands = text.str.fullmatch(r"\d{1,3}([,'\s\xa0]\d{3})+")
        text = text.mask(has_thousands, text.str.replace(r"\D", "", regex=True))
    elif not text.str.contains(".", regex=False).any():
        text = text.str.replace(",", ".")
    text = text.mask(text.isin(BLANKS))
    _require(pd.to_numeric(text, errors="coerce").notna() | text.isna(), column, where, "a plain number")
    return text.astype(float)


def _require(is_good: pd.Series, column: pd.Series, where: str, expected: str) -> None:
    if not is_good.all():
        row = int(np.argmin(is_good.to_numpy(dtype=bool)))
        raise AttnshareError(
            f"{where} {column.index[row]}: {column.name} is '{column.iloc[row]}'; expected {expected}."
        )


def has_lists(trials: pd.DataFrame, column: str) -> bool:
    """Tell whether a column holds lists. A CSV file can only hold their text."""
    return has(trials, column) and not isinstance(trials[column].dropna().iloc[0], str)
