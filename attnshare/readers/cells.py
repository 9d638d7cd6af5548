"""Read one cell of a user's table: as text, as a flag, or as the list or record that it spells out.

A CSV cell can only hold text, so a list arrives as JSON, or as Python or NumPy print it. Such a cell is either read as
the list that it stands for, or refused. It is never kept as its source text. A fault is raised as ValueError, and the
caller adds the file and the line.
"""

import ast
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import numpy as np

from attnshare.writing_systems import SURROGATE

TRUE, FALSE = ("true", "yes", "1", "1.0"), ("false", "no", "0", "0.0", "")
# A cell that starts like this can only be meant as a list or a record: ['a', [{, [Document(, {"a", array([
STRUCTURE_START = re.compile(r"""\[[\s\[]*(?:['"{‘“]|[\w.]+\()|\{\s*['"‘“]|array\(\[""")
UNQUOTED_LIST = re.compile(r"\[[^\[\]]*,[^\[\]]*\]")  # such as [Ada, Bram]
PYTHON_TOKEN = re.compile(r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"|[-+]?[\w.]+(?:[-+]\d+)?|\S""", re.DOTALL)
DECIMAL = re.compile(r"[-+]?\d+\.\d+")
NAMED_VALUES = {"nan": None, "null": None, "true": True, "false": False, "np.True_": True, "np.False_": False}
WRAPPERS = re.compile(r"(?:np\.)?array|list|np\.(?:str_|u?int\d+|float\d+)")  # NumPy prints these around values


class WrittenNumber(float):
    """A number that remembers how its file spelt it, so that an answer of 3.50 is not scored as 3.5."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling

    def __str__(self) -> str:
        return self.spelling


def as_json(value: Any, ensure_ascii: bool = True) -> str:
    """Write a value as JSON, with each number spelt as its file had it. Version 1.10 must not become 1.1."""
    if isinstance(value, WrittenNumber):
        return value.spelling
    if isinstance(value, Mapping):
        pairs = (f"{as_json(str(key), ensure_ascii)}: {as_json(item, ensure_ascii)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(as_json(item, ensure_ascii) for item in value)}]"
    return json.dumps(value, default=str, ensure_ascii=ensure_ascii)


def plain(value: Any) -> Any:
    """Turn what a DataFrame holds into ordinary values: an array becomes a list, and NaN or NA becomes None."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype == np.float32:  # 3.1 would otherwise become 3.0999999
            value = value.astype(str).astype(float)
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if (isinstance(value, float) and math.isnan(value)) or type(value).__name__ in ("NAType", "NaTType"):
        return None
    return value


def is_blank(value: object) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


def cell_text(value: object) -> str:
    """Return a cell's text as the user wrote it. True and false become yes and no."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if not isinstance(value, str | int | float | Decimal | date | time):
        raise ValueError(f"expected text, and found {value!r:.60}")
    text = str(value)
    if not text.isascii() and SURROGATE.search(text):
        raise ValueError("its text has half of a Unicode surrogate pair")
    return text


def flag(value: object, name: str) -> bool | None:
    """Read true or false, in any of the usual spellings. `name` says in a message what the flag is."""
    if value is None or isinstance(value, bool):
        return value
    word = str(value).strip().lower()
    if word not in TRUE + FALSE:
        raise ValueError(f"{name} is {value!r:.40}; expected true or false")
    return word in TRUE


def looks_structured(value: object) -> bool:
    """Tell whether a cell's text can only be meant as a list or a record."""
    if not isinstance(value, str):
        return False
    return bool(STRUCTURE_START.match(value.strip()) or UNQUOTED_LIST.fullmatch(value.strip()))


def structured(value: Any, column: str) -> Any:
    """Return the list or the record that a cell spells out. Any other cell is returned as it is."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{", "array([")):
        return value
    for parse in (_from_json, _from_python):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return plain(parse(value.strip()))
    if looks_structured(value):
        raise ValueError(
            f"{column} looks like a list or a record, but cannot be read as one: {value.strip()[:60]!r}. "
            'Write it as JSON, as in ["one", "two"], or save the rows as JSON Lines'
        )
    return value


def _from_json(text: str) -> Any:
    return json.loads(text, parse_float=WrittenNumber, strict=False)


def _from_python(text: str) -> Any:
    """Read a list as Python prints it, or as NumPy does. NumPy puts no commas between items, so those are added."""
    tokens: list[str] = []
    for token in PYTHON_TOKEN.findall(text):
        if tokens and tokens[-1] not in "[{(,:=" and token not in "]}),:=(":
            tokens.append(",")
        tokens.append(f"written({token!r})" if DECIMAL.fullmatch(token) else token)
    node = ast.parse("".join(tokens), mode="eval").body
    if not isinstance(node, ast.List | ast.Dict | ast.Call):
        raise ValueError("this is more than one list")
    return _value_of(node)


def _value_of(node: ast.expr | None) -> Any:
    """Evaluate literals, and NumPy's wrappers around them. Nothing is ever called."""
    match node:
        case ast.List(items) | ast.Tuple(items):
            return list(map(_value_of, items))
        case ast.Dict(keys, values):
            return dict(zip(map(_value_of, keys), map(_value_of, values), strict=True))
        case ast.Call(ast.Name("written"), [ast.Constant(str(spelling))]):
            return WrittenNumber(spelling)
        case ast.Call(function, [argument]) if WRAPPERS.fullmatch(ast.unparse(function)):
            return _value_of(argument)
        case ast.Name() | ast.Attribute() if ast.unparse(node) in NAMED_VALUES:
            return NAMED_VALUES[ast.unparse(node)]
    value = ast.literal_eval(node)  # type: ignore[arg-type]
    if not isinstance(value, str | int | float | None):  # such as the ... with which NumPy shortens a long array
        raise ValueError(f"{value!r} is not a value")
    return value
