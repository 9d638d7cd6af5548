"""Tell whether two amounts are the same, such as 60 minutes and 1 hour. Pint knows the units."""

import math
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

from attnshare.judging.stop_words import STOP_WORDS

CURRENCIES = {
    **dict.fromkeys(["$", "usd", "dollar", "dollars"], "dollar"),
    **dict.fromkeys(["€", "eur", "euro", "euros"], "euro"),
    **dict.fromkeys(["£", "gbp", "pound", "pounds"], "pound"),
    **dict.fromkeys(["¥", "jpy", "yen"], "yen"),
    **dict.fromkeys(["₹", "inr", "rupee", "rupees"], "rupee"),
}
# Terms are in lower case, in which Pint would read these as other units, or as none.
SPELLINGS = {"°c": "degC", "°f": "degF", "kb": "kB", "mb": "MB", "gb": "GB", "tb": "TB", "hrs": "hour", "m": "metre"}
SPELLINGS |= {"w": "W", "kw": "kW", "mw": "MW", "v": "V", "hz": "Hz", "khz": "kHz", "mhz": "MHz", "ghz": "GHz"}
NO_SUFFIXES = ("st", "nd", "rd", "th")  # after digits, these make an ordinal


@cache
def _registry() -> Any:
    import pint  # it takes a second, and most answers have no unit

    return pint.UnitRegistry()


@lru_cache(maxsize=4096)
def _unit(word: str) -> Any:
    name = SPELLINGS.get(word, word)
    if not name.isalpha() or name in STOP_WORDS:
        return None
    candidates = _registry().parse_unit_name(name)
    return _registry().Unit(name) if candidates else None


def is_unit(word: str, is_joined: bool = False) -> bool:
    """Tell whether a word is a unit. `is_joined` says that no space parts it from its number, as in 12kg."""
    if is_joined and (word in NO_SUFFIXES or (len(word) == 1 and word not in "mglh")):
        return False
    return word in CURRENCIES or _unit(word.lower()) is not None


def are_same_amount(value: Decimal, unit: str, other_value: Decimal, other_unit: str) -> bool:
    ours, theirs = _unit(unit), _unit(other_unit)
    if ours is None or theirs is None or ours.dimensionality != theirs.dimensionality:
        return False
    return math.isclose(_registry().Quantity(float(value), ours).m_as(theirs), other_value, rel_tol=1e-9)
