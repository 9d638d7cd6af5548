"""Bring a table of trials, ours or the published harness's, to our column names and types."""

import logging
import unicodedata

import numpy as np
import pandas as pd

from attnshare.errors import AttnshareError
from attnshare.folder import BASE, LABEL_PREFIX
from attnshare.readers.files import column_name

log = logging.getLogger(__name__)

HARNESS = {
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
SHARES = {"share", "share_short", "share_distractors", "share_filler", "share_sink", "share_rivals", "share_answer"}
REALS = SHARES | {"loss", "lp_short", "lp_long", "lp_rival", "depth", "dose", "score"}
COUNTS = {
    "length",
    "n_tokens",
    "distractors",
    "needles",
    "needle_index",
    "rivals",
    "size",
    "position",
    "gap",
    "planted",
    "top_k",
    "options",
}
FLAGS = {
    "correct",
    "correct_short",
    "retokenized",
    "chat_template",
    "empty",
    "recall",
    "gold_first",
    "gold_first_short",
}
WORDS = {"task", "condition", "filler", "intervention", "rival_style", "prefers"}
FLAG_SPELLINGS = dict.fromkeys(["true", "1", "1.0", "yes"], True) | dict.fromkeys(["false", "0", "0.0", "no"], False)
BLANKS = ["", "nan", "na", "n/a", "#n/a", "null", "none"]  # in a column of numbers; elsewhere they are text
DEFAULTS = {"needles": 1, "intervention": "none", "dose": 0.0, "rival_style": "none", "wording": "published"}
# In a table that names no task, these are somebody's own columns, such as a model's size or the source of a text.
OF_TASKS = {"size", "position", "gap", "source", "recall", "empty", "options", "score", "top_k", "planted"}
BASELINES = ["oracle", "closed_book"]
LARGEST_COUNT = 10**12


def our_name(name: str) -> str:
    return HARNESS.get(column_name(name), column_name(name))


def typed(table: pd.DataFrame, where: str) -> pd.DataFrame:
    """`where` and a row's index name that row in a message."""
    table = table.copy(deep=False)
    if "task" not in table:
        table = table.rename(columns={name: LABEL_PREFIX + name for name in OF_TASKS})
    for name in table.columns:
        if name in REALS | COUNTS:
            table[name] = _numbers(table[name], where)
        elif name in FLAGS and not pd.api.types.is_bool_dtype(table[name]):
            text = _text(table[name]).str.lower()
            _require(text.isin([*FLAG_SPELLINGS, *BLANKS]) | text.isna(), table[name], where, "true or false")
            table[name] = text.map(FLAG_SPELLINGS).astype("boolean")
        elif name == "error":
            text = _text(table[name])
            table[name] = text.mask(text.str.lower().isin([*BLANKS, "false", "0", "0.0", "no", "-", "<na>"]))
        elif name in WORDS | {"model", "variant"}:
            # Two spellings of a model or a condition would be fitted apart.
            text, spelling = _text(table[name]), _keyword if name in WORDS else _visible
            text = text.map({word: spelling(word) for word in text.dropna().unique()}).astype("str")
            table[name] = text.mask(text.isin(["", *(["na", "nan", "null", "n/a"] if name in DEFAULTS else ())]))
    return table


def _visible(name: str) -> str:
    """Without the characters that cannot be seen, and with one kind of space."""
    kinds = ((character, unicodedata.category(character)) for character in unicodedata.normalize("NFC", name))
    return "".join(" " if kind == "Zs" else character for character, kind in kinds if kind != "Cf").strip()


def _keyword(word: str) -> str:
    return column_name(unicodedata.normalize("NFKC", _visible(word))).rstrip(".")


def _text(column: pd.Series) -> pd.Series:
    return column.astype("str").str.strip()


def _numbers(column: pd.Series, where: str) -> pd.Series:
    numbers = column
    if not pd.api.types.is_numeric_dtype(column):
        text = _text(column).str.lower().str.replace("−", "-")
        if column.name in COUNTS:  # in a count, 2,048 can only be 2048
            _require(~text.str.fullmatch(r"[1-9]\d{0,2}\.\d{3}"), column, where, "a whole number without a point")
            text = text.mask(text.str.fullmatch(r"\d{1,3}([,'\s\xa0]\d{3})+"), text.str.replace(r"\D", "", regex=True))
        elif not text.str.contains(".", regex=False).any():
            text = text.str.replace(",", ".")
        text = text.mask(text.isin(BLANKS))
        _require(pd.to_numeric(text, errors="coerce").notna() | text.isna(), column, where, "a plain number")
        numbers = text.astype(float)
    if column.name in COUNTS:
        _require(numbers.isna() | ((numbers >= 0) & (numbers % 1 == 0)), column, where, "a whole number, 0 or more")
        _require(~(numbers > LARGEST_COUNT), column, where, f"a count of at most {LARGEST_COUNT:,}")
    if column.name in SHARES:
        _require(numbers.isna() | numbers.between(0, 1.01), column, where, "a share from 0 to 1")
    return numbers


def _require(good: pd.Series, column: pd.Series, where: str, expected: str) -> None:
    if not good.all():
        row = int(np.argmin(good.to_numpy(dtype=bool)))
        raise AttnshareError(
            f"{where} {column.index[row]}: {column.name} is '{column.iloc[row]}'; expected {expected}."
        )


def completed(table: pd.DataFrame, source: str) -> pd.DataFrame:
    """With the columns that say which trials belong together, and only the trials that can be fitted."""
    if "loss" not in table and {"lp_short", "lp_long"} <= set(table):
        table["loss"] = table["lp_short"] - table["lp_long"]
    if not any(name in table and table[name].notna().any() for name in ("loss", "output")):
        raise AttnshareError(f"{source} has no values in a column named loss or d_sim.")

    defaults = {"task": "needle", "model": "unnamed model", "condition": "unspecified", "chat_template": False}
    table = table.assign(**{name: value for name, value in defaults.items() if name not in table})
    table = _with_defaults(table.assign(variant=table["variant"].fillna(BASE) if "variant" in table else BASE))
    # A baseline, or a question without gold, has no share to lack.
    excused = table["condition"].isin(BASELINES) | table.reindex(columns=["size", "gap", "golds"]).notna().any(axis=1)
    measured = [name for name in ("loss", "share", "length") if name in table and table[name].notna().any()]
    numbers = table[measured].astype(float)
    if (broken := np.isinf(numbers).any(axis=1) | (numbers.isna().any(axis=1) & ~excused)).all():
        raise AttnshareError(f"{source}: no row has a finite {' and '.join(measured)}.")
    if broken.any():
        log.warning(f"{source}: {broken.sum():,} rows lack a finite {' or '.join(measured)}, and are left out.")
        table = table[~broken]
    if "haystack" not in table:
        if "seed" not in table:
            log.warning(f"{source} has no haystack or seed column, so each trial counts as a haystack of its own.")
        table["haystack"] = table["seed"] if "seed" in table else source + ":" + table.index.astype("str")
    if not pd.api.types.is_integer_dtype(table["haystack"]):
        text = _text(table["haystack"]).str.removesuffix(".0")
        table["haystack"] = text.astype("int64") if text.str.fullmatch(r"\d{1,18}").all() else text.mask(text == "")
    for name in ("task", "model", "condition", "haystack"):
        if table[name].isna().any():
            raise AttnshareError(f"{source}: {name} is blank in {table[name].isna().sum():,} rows. Fill it in.")
    whole = [name for name in COUNTS & set(table) if table[name].notna().all()]
    return table.astype(dict.fromkeys(whole, "int64"))


def _with_defaults(table: pd.DataFrame) -> pd.DataFrame:
    """A blank treatment is none. Only a steered trial has a target and a dose: elsewhere those are the user's own."""
    if not (applies := table.reindex(columns=["size", "gap"]).isna().all(axis=1)).any():
        return table
    for name, value in DEFAULTS.items():
        own = table[name] if name in table and table[name].notna().any() else None
        table[name] = (
            pd.Series(value, table.index).where(applies) if own is None else own.mask(applies & own.isna(), value)
        )
    steered = table["intervention"].notna() & (table["intervention"] != "none")
    for name, blank in (("target", None), ("dose", 0.0)):
        if name in table and (table[name].notna() & (table[name] != blank) & ~steered).any():
            table[LABEL_PREFIX + name] = table[name]
            table[name] = table[name].where(steered, blank)
    if steered.any():
        targets = _text(table["target"]).str.lower() if "target" in table else pd.Series(None, table.index, "str")
        table["target"] = targets.fillna("needle").where(steered)
    return table
